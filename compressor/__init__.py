"""Lossless neural compression of text into fixed-width symbols."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from compressor.errors import CompressorError

if TYPE_CHECKING:
    from compressor.tokenizing.bits import bits_per_byte
    from compressor.tokenizing.codec import Codec
    from compressor.tokenizing.splitter import Splitter
    from compressor.tokenizing.tokenizer import Tokenizer

__version__ = "3.0.0"
__all__ = ["Codec", "CompressorError", "Splitter", "Tokenizer", "bits_per_byte"]

# Loaded on first use, so that --help and a finished shard do not wait for Numba.
_HOMES = {
    "Codec": "compressor.tokenizing.codec",
    "Splitter": "compressor.tokenizing.splitter",
    "Tokenizer": "compressor.tokenizing.tokenizer",
    "bits_per_byte": "compressor.tokenizing.bits",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'compressor' has no attribute {name!r}")
