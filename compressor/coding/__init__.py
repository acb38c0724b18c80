"""Bytes to symbols and back: codebooks, the coder and the stored field."""
