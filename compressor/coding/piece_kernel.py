"""The kernels that are built on `piece_cache`, with their memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from compressor.coding.pieces import Edges
from compressor.kernels.arrays import NO_FRAME, Array, Frame, Ragged, zeros_in_huge_pages
from compressor.kernels.jit import for_types_of
from compressor.kernels.piece_cache import MARGIN, Automaton, Room
from compressor.threads import in_groups

MOST_STATES = 8
MOST_BYTES = 1 << 30  # the kernels count in 32 bits
_USUAL_BYTES = 3 << 20
# A large cache spares a long job many merges, but clearing it would delay a short one.
_FIRST_CACHE, _GROWN_CACHE, _BYTES_BEFORE_GROWING = 8 << 20, 64 << 20, 10 << 20


@dataclass
class _Buffers:
    room: Room
    scratch: object
    bounds: Array  # of one text
    coded_bytes: int = 0


class PieceKernel:
    """Reuses buffers between calls: allocating them takes longer than coding a short text."""

    def __init__(
        self,
        kernel: Callable[..., int],
        tables: object,
        new_scratch: Callable[[int], object],
        seed: Callable[[Room], object] = lambda room: None,
        seed_bytes: int = 0,
        most_cache: int = _GROWN_CACHE,
    ) -> None:
        """The kernel has the arguments of `cached_matching.encode`. `new_scratch` is told the most
        bytes of text. `seed` puts common pieces in a new cache, given a room for `seed_bytes`."""
        self._kernel, self._tables, self._new_scratch = kernel, tables, new_scratch
        self._seed, self._seed_bytes, self._most_cache = seed, seed_bytes, most_cache
        self._compiled: Callable[..., int] | None = None
        self._idle: list[_Buffers] = []

    def encode(
        self,
        data: bytes,
        frame: Frame = NO_FRAME,
        bounds: Array | None = None,
        dtype: DTypeLike = np.int64,
        more: tuple[Array, ...] = (),
    ) -> Array:
        """`bounds` divide `data` into texts, and are changed to divide the result. `more` are
        the kernel's last arguments, if it has any after `frame`."""
        try:
            kept = self._idle.pop()
        except IndexError:
            kept = self._seeded(min(_FIRST_CACHE, self._most_cache))
        if kept.coded_bytes > _BYTES_BEFORE_GROWING and len(kept.room.cache) < self._most_cache:
            kept = self._seeded(self._most_cache)
        size = len(data)
        if bounds is None:
            bounds, kept.bounds[1] = kept.bounds, size
        else:
            size += frame.size * len(bounds)
        used = kept if size <= _USUAL_BYTES else self._buffers(size, kept.room.cache)
        arguments = self._tables, used.room, used.scratch, data, bounds, frame, *more
        if self._compiled is None:
            self._compiled = for_types_of(self._kernel, *arguments)
        ids = used.room.ids[: self._compiled(*arguments)].astype(dtype)
        kept.coded_bytes += len(data)
        self._idle.append(kept)
        return ids

    def encode_batch(self, texts: Ragged, threads: int) -> Ragged:
        def encode_group(first: int, stop: int) -> Ragged:
            data, bounds = texts.part(first, stop)
            return Ragged(self.encode(data.tobytes(), bounds=bounds), bounds)

        return Ragged.concatenate(in_groups(encode_group, texts, threads))

    def _seeded(self, cache_bytes: int) -> _Buffers:
        size = max(self._seed_bytes, _USUAL_BYTES)
        buffers = self._buffers(size, zeros_in_huge_pages(cache_bytes))
        self._seed(buffers.room)
        return buffers

    def _buffers(self, size: int, cache: Array) -> _Buffers:
        size += 2 * MARGIN
        text, flags = np.empty((2, size), np.uint8)
        edges, rows, symbols = np.empty((3, size), np.int32)
        room = Room(text, flags, edges, rows, symbols, np.empty(size, np.int64), cache)
        return _Buffers(room, self._new_scratch(size), np.zeros(2, np.int64))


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
