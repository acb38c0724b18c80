"""The kernels' arguments, apart from them so that naming one loads no Numba."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
_HUGE_PAGE = 2 << 20


class Ragged(NamedTuple):
    """Arrays of any lengths, end to end: the texts of a batch, or their scores, cuts or symbols."""

    values: Array
    bounds: Array  # int64, from 0. Row i is values[bounds[i] : bounds[i + 1]]

    @classmethod
    def of_texts(cls, texts: Sequence[Any]) -> "Ragged":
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


def _bounds(rows: Sequence[Any]) -> Array:
    return np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)


def zeros_in_huge_pages(size: int, dtype: DTypeLike = np.uint8) -> Array:
    """Linux can map them in pages of 2 MB, which makes scattered reads faster."""
    size *= np.dtype(dtype).itemsize
    spacious = np.zeros(size + 2 * _HUGE_PAGE, np.uint8)
    return spacious[-spacious.ctypes.data % _HUGE_PAGE :][:size].view(dtype)
