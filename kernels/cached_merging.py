"""The coder for portable codebooks, which gives the symbols of plain byte-pair encoding, faster.

Every merge inside a piece ranks before every join of pieces. So a piece's symbols do not depend on
its neighbours and can come from `piece_cache`, and only the joins are merged for each text.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import Array, Frame, int64, u
from compressor.kernels.jit import bare_kernel, inner_kernel
from compressor.kernels.merging import (
    PairTable,
    Work,
    add_run,
    merge,
    merge_runs,
    new_work,
)
from compressor.kernels.piece_cache import (
    MARGIN,
    Automaton,
    Room,
    append_ids,
    find_pieces,
    hash_of,
    recall,
    remember,
    row_of,
)
from compressor.kernels.vectors import load, store

DIGIT_GROUP = 3
_MISSES_AT_ONCE = 8  # more gain little, and a new piece that comes again among them is merged twice


class Tables(NamedTuple):
    automaton: Automaton
    inside: PairTable
    joins: PairTable
    byte_ranks: Array  # from `ranks_of_bytes`


class Scratch(NamedTuple):
    """What this coder needs besides a `Room`."""

    work: Work
    coded: Array  # int32: the symbols of the text so far
    missed: Array  # int32: the pieces that wait to be merged
    gaps: Array  # int32: where each of those belongs among the recalled symbols


def new_scratch(size: int) -> Scratch:
    missed, gaps = np.empty((2, _MISSES_AT_ONCE + 1), np.int32)
    return Scratch(new_work(size), np.empty(size, np.int32), missed, gaps)


@inner_kernel
def _merge_missed(tables: Tables, room: Room, scratch: Scratch, count: int) -> None:
    """Lay the missed pieces end to end, and merge each. Digits go in groups, from the right."""
    table, work, size, runs = tables.inside, scratch.work, 0, 0
    for i in range(count):
        piece = scratch.missed[u(i)]
        at, stop = int64(room.edges[u(piece)]), int64(room.edges[u(piece + 1)])
        is_number = ord("0") <= room.text[u(at)] <= ord("9")
        while at < stop:
            length = (stop - at - 1) % DIGIT_GROUP + 1 if is_number else stop - at
            for j in range(length):
                byte, following = room.text[u(at + j)], room.text[u(at + j + 1)]
                work.symbols[u(size + j)], work.widths[u(size + j)] = byte, 1
                work.ranks[u(size + j)] = tables.byte_ranks[u(256 * byte + following)]
            runs = add_run(table, work, runs, size, size + length)
            at, size = at + length, size + length
    merge_runs(table, work, runs, work.places)


@inner_kernel
def _fill_gaps(room: Room, scratch: Scratch, count: int, n: int) -> int:
    """Write the recalled symbols from coded[n] on, with the merged pieces between them, and cache
    those. Returns where they end."""
    coded, merged, taken, at = scratch.coded, scratch.work.symbols, 0, 0
    for i in range(count + 1):
        gap = int64(scratch.gaps[u(i)])
        for j in range(0, gap - taken, 16):
            store(coded, n + j, load(room.symbols, taken + j, 16))
        n, taken = n + gap - taken, gap
        if i < count:
            piece, first = int64(scratch.missed[u(i)]), n
            stop = at + room.edges[u(piece + 1)] - room.edges[u(piece)]
            while at < stop:
                coded[u(n)] = merged[u(at)]
                at, n = at + scratch.work.widths[u(at)], n + 1
            remember(room, piece, coded, first, n - first, 0)
    return n


@inner_kernel
def _code_pieces(tables: Tables, room: Room, scratch: Scratch, count: int) -> int:
    """Fill `coded` with the symbols of each piece by itself, and return their number."""
    for k in range(count):
        room.rows[u(k)] = row_of(room, hash_of(room.text, room.edges[u(k)], room.edges[u(k + 1)]))
    k = n = 0
    while k < count:
        recalled = missed = 0
        while k < count:
            written, _ = recall(room, k, recalled)
            recalled, k = recalled + written, k + 1
            if not written:
                scratch.missed[u(missed)], scratch.gaps[u(missed)] = k - 1, recalled
                missed += 1
                if missed == _MISSES_AT_ONCE:
                    break
        scratch.gaps[u(missed)] = recalled
        _merge_missed(tables, room, scratch, missed)
        n = _fill_gaps(room, scratch, missed, n)
    return n


@bare_kernel
def seed(strings: Array, offsets: Array, room: Room) -> None:
    """Cache each of these strings as its own symbol, which is what its bytes merge into."""
    for i in range(offsets[-1]):
        room.text[u(MARGIN + i)] = strings[u(i)]
    for symbol in range(len(offsets) - 2, -1, -1):  # the commonest last, so they keep their rows
        room.edges[0], room.edges[1] = MARGIN + offsets[symbol], MARGIN + offsets[symbol + 1]
        room.rows[0] = row_of(room, hash_of(room.text, room.edges[0], room.edges[1]))
        room.symbols[0], zero = symbol, symbol - symbol
        remember(room, zero, room.symbols, zero, zero + 1, zero)


@bare_kernel
def encode(
    tables: Tables, room: Room, scratch: Scratch, data: bytes, bounds: Array, frame: Frame
) -> int:
    """As `cached_matching.encode`."""
    n, start = bounds[0], bounds[0]
    _, ranks, widths, places, runs = scratch.work
    for t in range(1, len(bounds)):
        count = find_pieces(tables.automaton, room, data, start, bounds[t], bounds[:0])
        count = _code_pieces(tables, room, scratch, count)
        merge(tables.joins, Work(scratch.coded, ranks, widths, places, runs), count)
        n = append_ids(scratch.coded, count, True, frame, room.ids, n)
        start, bounds[t] = bounds[t], n
    return n
