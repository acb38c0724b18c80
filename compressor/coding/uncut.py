"""The coder for text that has no cuts: a kernel built on `piece_cache`, with its memory."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from compressor.coding.pieces import Edges
from compressor.kernels.arrays import Array, zeros_in_huge_pages
from compressor.kernels.piece_cache import MARGIN, Automaton, Room

MOST_STATES = 8
MOST_BYTES = 1 << 30  # the kernels count in 32 bits
NO_FRAME = np.zeros(1, np.int64)
_USUAL_BYTES = 3 << 20
# A large cache spares a long job many merges, but clearing it would delay a short one.
_FIRST_CACHE, _GROWN_CACHE, _BYTES_BEFORE_GROWING = 8 << 20, 64 << 20, 10 << 20


class UncutCoder:
    """Each call borrows a room, since a new one costs more than coding."""

    def __init__(
        self, kernel: Callable[..., int], tables: Any, seed: Callable[[Room], object], size: int
    ) -> None:
        """`seed` puts common pieces in a new cache, given a room for `size` bytes."""
        self._kernel, self._tables, self._seed, self._size = kernel, tables, seed, size
        self._rooms: list[tuple[Room, Array, int]] = []  # each with bounds, and the bytes it coded

    def encode(self, data: bytes, frame: Array = NO_FRAME, bounds: Array | None = None) -> Array:
        """`frame` and `bounds` are the kernel's. Without bounds, `data` is one text."""
        try:
            kept, whole, done = self._rooms.pop()
        except IndexError:
            kept, whole, done = self._new_room(_FIRST_CACHE), np.zeros(2, np.int64), 0
        if done > _BYTES_BEFORE_GROWING and len(kept.cache) < _GROWN_CACHE:
            kept = self._new_room(_GROWN_CACHE)
        if bounds is None:
            bounds, whole[1] = whole, len(data)
        room = kept if len(data) <= _USUAL_BYTES else _room(len(data), kept.cache)
        ids = room.ids[: self._kernel(self._tables, room, data, bounds, frame)].copy()
        self._rooms.append((kept, whole, done + len(data)))
        return ids

    def _new_room(self, cache_bytes: int) -> Room:
        room = _room(max(self._size, _USUAL_BYTES), zeros_in_huge_pages(cache_bytes))
        self._seed(room)
        return room


def can_follow(rules: Edges) -> bool:
    """Whether the automaton is small enough for the kernel. Those that `fit` makes are."""
    return bool(_groups(rules).max() < MOST_STATES)


def in_huge_pages(*arrays: Array) -> Iterator[Array]:
    rest = zeros_in_huge_pages(sum(array.nbytes for array in arrays))
    for array in arrays:
        copy, rest = rest[: array.nbytes].view(array.dtype), rest[array.nbytes :]
        copy[:] = array
        yield copy


def _room(size: int, cache: Array) -> Room:
    kinds = (np.int64, np.int32, np.uint8, np.uint8, np.int32, np.int32, np.int64)
    ids, symbols, *others = (np.empty(size + 2 * MARGIN, kind) for kind in kinds)
    return Room._make((ids, symbols, symbols.view(np.uint8), *others, cache))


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
