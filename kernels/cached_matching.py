"""`matching.encode` for text with no cuts, which gives the same symbols faster.

The trie's walk waits on a load for each byte, so here it is avoided. Pieces come from
`piece_cache`, each with its slot in the trie, and a filter tells where a window might go on into
the next piece. The filter errs only towards a walk, so it never changes a symbol.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels import matching
from compressor.kernels.arrays import Array, Frame, int64, u
from compressor.kernels.intrinsics import choose, lowest_bit
from compressor.kernels.jit import bare_kernel, inner_kernel
from compressor.kernels.piece_cache import (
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
    """Set the bits of each two pieces that could open a string.

    edges[bounds[s] : bounds[s + 1]] are string s's start, where an edge could be, and its end.
    """
    for s in range(len(bounds) - 1):
        for i in range(bounds[s] + 1, bounds[s + 1] - 1):
            one = hash_of(text, edges[bounds[s]], edges[i])
            for j in range(i + 1, bounds[s + 1]):
                place, a, b = _bits_of_pair(pairs, one, hash_of(text, edges[i], edges[j]))
                pairs[place] |= u(1) << a | u(1) << b


@inner_kernel
def _find_rows(pairs: Array, room: Room, count: int) -> None:
    """A piece's row gets 1 added if a window might go on from it."""
    text, edges = room.text, room.edges
    one = hash_of(text, edges[0], edges[1])
    for k in range(count):
        following = hash_of(text, edges[u(k + 1)], edges[u(k + 2)])
        place, a, b = _bits_of_pair(pairs, one, following)
        room.rows[u(k)] = row_of(room, one) | pairs[place] >> a & pairs[place] >> b & u(1)
        one = following


@inner_kernel
def _further(
    slots: Array, slot: int, text: Array, edges: Array, k: int, count: int
) -> tuple[int, int]:
    """Walk on from edge k: the longest window's symbol and last edge, which is k if it has none."""
    at, found, end = int64(edges[u(k)]), 0, k
    while k < count:
        slot = matching.child(slots, slot, int64(text[u(at)]))
        if not slot:
            break
        at += 1
        is_edge, symbol = at == edges[u(k + 1)], slot >> matching.SYMBOL_SHIFT
        k = choose(is_edge, k + 1, k)
        is_window = is_edge & (symbol != 0)
        found, end = choose(is_window, symbol, found), choose(is_window, k, end)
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


def new_scratch(size: int) -> Array:
    return np.empty(matching.WAYS, np.int64)


@bare_kernel
def encode(
    tables: Tables, room: Room, ways: Array, data: bytes, bounds: Array, frame: Frame
) -> int:
    """Fill the room's `ids` with a sample for each data[bounds[t] : bounds[t + 1]], and return
    their length. `bounds` start at 0, and become those of the samples."""
    done, start, edges = bounds[0], bounds[0], room.edges
    for t in range(1, len(bounds)):
        count = find_pieces(tables.automaton, room, data, start, bounds[t])
        _find_rows(tables.pairs, room, count)
        k = n = count - count  # with a literal 0, the inner kernels would be compiled twice
        while k < count:
            written, slot = recall(room, k, n)
            if not written:
                at, stop = int64(edges[u(k)]), edges[u(k + 1)]
                written, slot = _spell(tables, room, ways, at, stop, n)
                remember(room, k, room.symbols, n, written, slot)
            goes_on, k = room.rows[u(k)] & 1, k + 1
            if goes_on:
                symbol, end = _further(tables.slots, slot, room.text, edges, k, count)
                if end > k:
                    room.symbols[u(n)], written, k = symbol, 1, end
            n += written
        done = append_ids(room.symbols, n, False, frame, room.ids, done)
        start, bounds[t] = bounds[t], done
    return done
