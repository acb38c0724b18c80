"""Text as the kernels take it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from compressor.errors import CompressorError, require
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
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # which iterate over their keys
        raise TypeError(f"expected a list of texts, not a {type(texts).__name__}; pass one column")
    return [as_bytes(text) for text in texts]


def as_integers(values: object, name: str) -> Array:
    """A list, array or tensor as a flat, contiguous int64 array."""
    if type(values) is np.ndarray and values.dtype == np.int64 and values.ndim == 1:
        return np.ascontiguousarray(values)
    return np.ascontiguousarray(
        as_flat(values, "iu", f"{name} must be a flat sequence of integers"), np.int64
    )


def as_flat(values: Any, kinds: str, refusal: str) -> Array:
    """`kinds` are NumPy's letters for the types that are allowed."""
    try:
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
    except (ValueError, TypeError):  # a ragged list
        raise CompressorError(refusal) from None
    require(array.ndim == 1 and (not array.size or array.dtype.kind in kinds), refusal)
    return array


def code_points(data: Array) -> tuple[Array, Array, Array]:
    """Each character's code point, its size in bytes, and whether it is a stray byte."""
    characters = data.tobytes().decode(errors="surrogateescape")
    points = np.frombuffer(characters.encode("utf-32-le", "surrogatepass"), "<u4")
    is_stray = points >> 8 == 0xDC
    sizes = 1 + np.searchsorted((0x80, 0x800, 0x10000), points, "right")
    return points, np.where(is_stray, 1, sizes), is_stray
