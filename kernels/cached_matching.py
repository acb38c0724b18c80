"""`matching.encode` through a cache, which gives the same symbols faster.

The trie's walk waits on a load for each byte, so here it is avoided. Pieces come from
`piece_cache`, each with its slot in the trie, and a filter tells where a window might go on into
the next piece. The filter errs only towards a walk, so it never changes a symbol. A cut changes
nothing where the filter has already said no, so the model is asked only about the other edges.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels import matching, piece_cuts
from compressor.kernels.arrays import Array, Frame, int64, u
from compressor.kernels.intrinsics import choose, lowest_bit
from compressor.kernels.jit import bare_kernel, inner_kernel
from compressor.kernels.piece_cache import (
    MARGIN,
    MAY_JOIN,
    Automaton,
    Room,
    append_ids,
    find_pieces,
    hash_of,
    recall,
    remember,
    row_of,
)
from compressor.kernels.trie import LABEL_BITS, LEAF_BASE


class Tables(NamedTuple):
    automaton: Automaton
    pairs: Array  # the filter
    slots: Array
    prices: Array


@inner_kernel
def _bits_of_pair(pairs: Array, one: int, following: int) -> tuple[int, int, int]:
    """A word of the filter, whose length is a power of two, and two of its bits."""
    both = u(5) * one + following
    return both >> u(64) - lowest_bit(u(len(pairs))), both >> u(32) & u(63), both >> u(38) & u(63)


@bare_kernel
def note_pairs(text: Array, edges: Array, bounds: Array, pairs: Array) -> None:
    """Set the bits of each two pieces that could be neighbours in a string.

    edges[bounds[s] : bounds[s + 1]] are string s's start, where an edge could be, and its end.
    """
    for s in range(len(bounds) - 1):
        for i in range(bounds[s] + 1, bounds[s + 1] - 1):
            for start in edges[bounds[s] : i]:
                one = hash_of(text, start, edges[i])
                for stop in edges[i + 1 : bounds[s + 1]]:
                    place, a, b = _bits_of_pair(pairs, one, hash_of(text, edges[i], stop))
                    pairs[place] |= u(1) << a | u(1) << b


@inner_kernel
def _find_rows(pairs: Array, room: Room, count: int) -> None:
    """Each piece's place in the cache, with MAY_JOIN. The last piece never has that."""
    text, edges = room.text, room.edges
    one = hash_of(text, edges[0], edges[1])
    for k in range(count):
        following = hash_of(text, edges[u(k + 1)], edges[u(k + 2)])
        place, a, b = _bits_of_pair(pairs, one, following)
        room.rows[u(k)] = row_of(room, one) | pairs[place] >> a & pairs[place] >> b & u(1)
        one = following
    room.rows[u(max(count - 1, 0))] &= ~MAY_JOIN


@inner_kernel
def _part_at(room: Room, cuts: Array) -> None:
    """Take MAY_JOIN from the piece before each cut. Every cut is one of the room's edges."""
    k, cut = 0, choose(len(cuts) > 0 and cuts[0] == 0, 1, 0)
    while cut < len(cuts):
        is_cut = room.edges[u(k + 1)] == MARGIN + cuts[u(cut)]
        room.rows[u(k)] &= ~choose(is_cut, MAY_JOIN, 0)
        k, cut = k + 1, choose(is_cut, cut + 1, cut)


@inner_kernel
def _further(slots: Array, slot: int, room: Room, k: int) -> tuple[int, int]:
    """Walk on from edge k: the longest window's symbol and last edge, which is k if it has none."""
    found, end = 0, k
    while slot and room.rows[u(k - 1)] & MAY_JOIN:
        at, k = int64(room.edges[u(k)]), k + 1
        while slot and at < room.edges[u(k)]:
            slot, at = matching.child(slots, slot, int64(room.text[u(at)])), at + 1
        symbol = slot >> matching.SYMBOL_SHIFT
        found, end = choose(symbol != 0, symbol, found), choose(symbol != 0, k, end)
    return found, end


@inner_kernel
def _spell(tables: Tables, room: Room, ways: Array, at: int, stop: int, n: int) -> tuple[int, int]:
    """Write a piece's symbols from symbols[n] on. Returns their number, and the piece's slot."""
    slots, text, out = tables.slots, room.text, room.symbols
    slot, end, count = slots[text[u(at)]], at + 1, 1
    while slot and end < stop:
        slot, end = matching.child(slots, slot, int64(text[u(end)])), end + 1
    out[u(n)] = choose(stop - at > 1, slot >> matching.SYMBOL_SHIFT, text[u(at)])
    if stop - at > 1 and not out[u(n)]:
        count = matching.spell(slots, tables.prices, text, at, stop, ways, out, n) - n
    return count, choose(slot != 0, slot, LEAF_BASE << LABEL_BITS)


@inner_kernel
def _append_sample(
    tables: Tables, room: Room, ways: Array, count: int, frame: Frame, done: int
) -> int:
    """Write the sample of the room's `count` pieces from ids[done] on, and return its end."""
    k = n = count - count  # with a literal 0, the inner kernels would be compiled twice
    while k < count:
        written, slot = recall(room, k, n)
        if not written:
            at, stop = int64(room.edges[u(k)]), room.edges[u(k + 1)]
            written, slot = _spell(tables, room, ways, at, stop, n)
            remember(room, k, room.symbols, n, written, slot)
        goes_on, k = room.rows[u(k)] & MAY_JOIN, k + 1
        if goes_on:
            symbol, end = _further(tables.slots, slot, room, k)
            if end > k:
                room.symbols[u(n)], written, k = symbol, 1, end
        n += written
    return append_ids(room.symbols, n, False, frame, room.ids, done)


def new_scratch(text_bytes: int) -> Array:
    return np.empty(matching.WAYS, np.int64)


@bare_kernel
def encode(
    tables: Tables, room: Room, ways: Array, data: bytes, bounds: Array, frame: Frame
) -> int:
    """Fill the room's `ids` with a sample for each data[bounds[t] : bounds[t + 1]], and return
    their length. `bounds` start at 0, and become those of the samples."""
    done, start = bounds[0], bounds[0]
    for t in range(1, len(bounds)):
        count = find_pieces(tables.automaton, room, data, start, bounds[t], bounds[:0])
        _find_rows(tables.pairs, room, count)
        done = _append_sample(tables, room, ways, count, frame, done)
        start, bounds[t] = bounds[t], done
    return done


@bare_kernel
def encode_at_cuts(
    tables: Tables,
    room: Room,
    ways: Array,
    data: bytes,
    bounds: Array,
    frame: Frame,
    starts: Array,
    start_bounds: Array,
) -> int:
    """As `encode`. Text t is cut at starts[start_bounds[t] : start_bounds[t + 1]]."""
    done, start = bounds[0], bounds[0]
    for t in range(1, len(bounds)):
        cuts = starts[start_bounds[t - 1] : start_bounds[t]]
        count = find_pieces(tables.automaton, room, data, start, bounds[t], cuts)
        _find_rows(tables.pairs, room, count)
        _part_at(room, cuts)
        done = _append_sample(tables, room, ways, count, frame, done)
        start, bounds[t] = bounds[t], done
    return done


@bare_kernel
def cut_and_encode(
    both_tables: tuple[Tables, piece_cuts.Model],
    room: Room,
    scratch: tuple[Array, piece_cuts.Scratch],
    data: bytes,
    bounds: Array,
    frame: Frame,
) -> int:
    """As `encode`, at the cuts of `piece_cuts`."""
    (tables, model), (ways, for_model) = both_tables, scratch
    done, start = bounds[0], bounds[0]
    for t in range(1, len(bounds)):
        count = find_pieces(tables.automaton, room, data, start, bounds[t], bounds[:0])
        _find_rows(tables.pairs, room, count)
        piece_cuts.cut(model, room, count, for_model)
        done = _append_sample(tables, room, ways, count, frame, done)
        start, bounds[t] = bounds[t], done
    return done
