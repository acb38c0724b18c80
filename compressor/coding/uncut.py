"""The coder for text that has no cuts: a kernel built on `piece_cache`, with its memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from numpy.typing import DTypeLike

from compressor.coding.pieces import Edges
from compressor.kernels.arrays import NO_FRAME, Array, Frame, zeros_in_huge_pages
from compressor.kernels.jit import for_types_of
from compressor.kernels.piece_cache import MARGIN, Automaton, Room

MOST_STATES = 8
MOST_BYTES = 1 << 30  # the kernels count in 32 bits
_USUAL_BYTES = 3 << 20
# A large cache spares a long job many merges, but clearing it would delay a short one.
_FIRST_CACHE, _GROWN_CACHE, _BYTES_BEFORE_GROWING = 8 << 20, 64 << 20, 10 << 20


@dataclass
class _Buffers:
    encode: Callable[..., int]
    room: Room
    scratch: object  # from `new_scratch`
    bounds: Array  # of one text
    coded_bytes: int = 0


class UncutCoder:
    """Reuses buffers between calls: allocating them takes longer than coding a short text."""

    def __init__(
        self, kernels: ModuleType, tables: object, seed: Callable[[Room], object], size: int
    ) -> None:
        """`kernels` has `encode` and `new_scratch`. `seed` puts common pieces in a new cache,
        given a room for `size` bytes."""
        self._kernels, self._tables, self._seed, self._size = kernels, tables, seed, size
        self._idle: list[_Buffers] = []

    def encode(
        self,
        data: bytes,
        frame: Frame = NO_FRAME,
        bounds: Array | None = None,
        dtype: DTypeLike = np.int64,
    ) -> Array:
        """`bounds` divide `data` into texts, and are changed to divide the result."""
        try:
            kept = self._idle.pop()
        except IndexError:
            kept = self._seeded(_FIRST_CACHE)
        if kept.coded_bytes > _BYTES_BEFORE_GROWING and len(kept.room.cache) < _GROWN_CACHE:
            kept = self._seeded(_GROWN_CACHE)
        size = len(data)
        if bounds is None:
            bounds, kept.bounds[1] = kept.bounds, size
        else:
            size += frame.size * len(bounds)
        used = kept if size <= _USUAL_BYTES else self._buffers(size, kept.room.cache)
        count = kept.encode(self._tables, used.room, used.scratch, data, bounds, frame)
        ids = used.room.ids[:count].astype(dtype)
        kept.coded_bytes += len(data)
        self._idle.append(kept)
        return ids

    def _seeded(self, cache_bytes: int) -> _Buffers:
        buffers = self._buffers(max(self._size, _USUAL_BYTES), zeros_in_huge_pages(cache_bytes))
        self._seed(buffers.room)
        return buffers

    def _buffers(self, size: int, cache: Array) -> _Buffers:
        size += 2 * MARGIN
        text, flags = np.empty((2, size), np.uint8)
        edges, rows, symbols = np.empty((3, size), np.int32)
        room = Room(text, flags, edges, rows, symbols, np.empty(size, np.int64), cache)
        scratch, bounds = self._kernels.new_scratch(size), np.zeros(2, np.int64)
        arguments = self._tables, room, scratch, b"", bounds, NO_FRAME
        return _Buffers(for_types_of(self._kernels.encode, *arguments), room, scratch, bounds)


def can_follow(rules: Edges) -> bool:
    """Whether the automaton is small enough for the kernel. Those that `fit` makes are."""
    return bool(_groups(rules).max() < MOST_STATES)


def in_huge_pages(*arrays: Array) -> Iterator[Array]:
    rest = zeros_in_huge_pages(sum(array.nbytes for array in arrays))
    for array in arrays:
        copy, rest = rest[: array.nbytes].view(array.dtype), rest[array.nbytes :]
        copy[:] = array
        yield copy


def _groups(rules: Edges) -> Array:
    """A number for each state, shared by those that no text tells apart. The first has 0."""
    moves = rules.tables[1]
    group = np.zeros(len(moves), np.int64)
    for _ in range(MOST_STATES):  # each round that changes anything adds a group
        seen: dict[bytes, int] = {}
        rows = np.column_stack((moves & 3, group[moves >> 2]))
        group = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
    return group


def automaton_of(rules: Edges) -> Automaton:
    (classes, moves), group = rules.tables, _groups(rules)
    by_class = np.zeros((moves.shape[1], MOST_STATES), np.uint8)
    by_class[:, group] = (group[moves >> 2] * 8 + (moves & 3) * 64).T
    steps = by_class.view("<u8").ravel()
    return Automaton(np.concatenate((steps[classes[:128]], steps)), classes)
