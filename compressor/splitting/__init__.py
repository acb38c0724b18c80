"""Bytes to scores to cuts."""
