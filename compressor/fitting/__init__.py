"""Fit a recipe to a corpus."""
