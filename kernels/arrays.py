"""The kernels' arguments, apart from them so that naming one loads no Numba."""

from collections.abc import Callable, Sequence, Sized
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
# Casts inside kernels. An index goes through `u`: Numba checks a signed one for being negative.
u = cast(Callable[[object], int], np.uint64)
int64 = cast(Callable[[object], int], np.int64)
_HUGE_PAGE = 2 << 20
SPREAD = u(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio: a product with it is a hash


class Ragged(NamedTuple):
    """Arrays of any lengths, end to end: the texts of a batch, or their scores, cuts or symbols."""

    values: Array
    bounds: Array  # int64, from 0. Row i is values[bounds[i] : bounds[i + 1]]

    @classmethod
    def of_texts(cls, texts: Sequence[bytes]) -> "Ragged":
        """Read-only, as every text is, so that no kernel is compiled twice."""
        return cls(np.frombuffer(b"".join(texts), np.uint8), _bounds(texts))

    @classmethod
    def of_integers(cls, rows: Sequence[Array]) -> "Ragged":
        """From contiguous int64 arrays. np.concatenate would hand the GIL over for each."""
        joined = bytearray().join(row.data for row in rows)
        return cls(np.frombuffer(joined, np.int64), _bounds(rows))

    @classmethod
    def of_one(cls, row: Array) -> "Ragged":
        return cls(row, np.array((0, len(row))))

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([np.diff(part.bounds) for part in parts])
        return cls(np.concatenate([part.values for part in parts]), np.append(0, lengths.cumsum()))

    def rows(self) -> list[Array]:
        return [self.values[start:stop] for start, stop in pairwise(self.bounds.tolist())]

    def part(self, first: int, stop: int) -> "Ragged":
        bounds = self.bounds[first : stop + 1]
        return Ragged(self.values[bounds[0] : bounds[-1]], bounds - bounds[0])

    def groups(self, size: int) -> list[tuple[int, int]]:
        """Ranges of rows that have about `size` values each, or a longer row alone."""
        inner = self.bounds.searchsorted(np.arange(size, len(self.values), size))
        return list(pairwise(sorted({0, *inner.tolist(), len(self.bounds) - 1})))


class Frame(NamedTuple):
    """How a text's symbols become a sample's ids."""

    first_id: int  # that of symbol 0
    opening: Array  # int64: the ids before the symbols
    closing: Array

    @classmethod
    def of(cls, first_id: int, opening: Sequence[int] = (), closing: Sequence[int] = ()) -> "Frame":
        return cls(first_id, np.array(opening, np.int64), np.array(closing, np.int64))

    @property
    def size(self) -> int:
        return len(self.opening) + len(self.closing)

    def around(self, symbols: Array) -> Array:
        ids = np.concatenate((self.opening, symbols, self.closing))
        ids[len(self.opening) : len(ids) - len(self.closing)] += self.first_id
        return ids


NO_FRAME = Frame.of(0)


class CutRules(NamedTuple):
    """For scores and for their rises. A threshold is NaN where the quantile is to give it."""

    level_quantile: float
    rise_quantile: float
    level_threshold: float
    rise_threshold: float


def _bounds(rows: Sequence[Sized]) -> Array:
    return np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)


def zeros_in_huge_pages(size: int, dtype: DTypeLike = np.uint8) -> Array:
    """Linux can map them in pages of 2 MB, which makes scattered reads faster."""
    size *= np.dtype(dtype).itemsize
    spacious = np.zeros(size + 2 * _HUGE_PAGE, np.uint8)
    return spacious[-spacious.ctypes.data % _HUGE_PAGE :][:size].view(dtype)
