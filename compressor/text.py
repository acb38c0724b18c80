"""Text as the kernels take it."""

from collections.abc import Iterable

import numpy as np

from compressor.errors import CompressorError
from compressor.kernels.arrays import Array

Text = str | bytes


def as_bytes(text: Text) -> bytes:
    if isinstance(text, str):
        try:
            return text.encode()
        except UnicodeEncodeError as problem:
            raise CompressorError(
                f"the text has a lone surrogate at character {problem.start}, which UTF-8 cannot "
                "hold; pass bytes instead"
            ) from None
    if isinstance(text, bytes | bytearray | memoryview):
        return bytes(text)
    raise TypeError(f"text must be str or bytes, not {type(text).__name__}")


def as_array(text: Text) -> Array:
    return np.frombuffer(as_bytes(text), np.uint8)


def as_batch(texts: Iterable[Text]) -> list[bytes]:
    if isinstance(texts, str | bytes):
        raise TypeError("expected a list of texts, not one text")
    return [as_bytes(text) for text in texts]


def as_integers(values: object, name: str) -> Array:
    """A list, array or tensor as a flat, contiguous int64 array."""
    if type(values) is np.ndarray and values.dtype == np.int64 and values.ndim == 1:
        return np.ascontiguousarray(values)
    array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise CompressorError(f"{name} must be a flat sequence of integers")
    return np.ascontiguousarray(array, np.int64)
