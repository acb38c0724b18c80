"""What the coders of text with no cuts share: finding its pieces, and a cache of their symbols.

Most pieces of a text have been seen before, so the work is one hash and one comparison for each,
and the tricks here all save a wait for memory or a mispredicted branch:

- ASCII goes through the edges' automaton 64 bytes at a time, by one shift for each byte.
- A cached piece and its symbols fill one line of the CPU's cache. Its place is known some pieces
  ahead, so the line is on its way by the time it is needed.
- Bytes and symbols are copied in whole blocks, into arrays with room to spare.

The cache compares whole pieces, so it never changes a symbol.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import SPREAD, Array, Frame, int64, u
from compressor.kernels.edges import character
from compressor.kernels.intrinsics import (
    bit_count,
    bits_of,
    choose,
    equal_bytes,
    lowest_bit,
    prefetch,
    put_word,
    word,
)
from compressor.kernels.jit import inner_kernel
from compressor.kernels.vectors import load, store, view

MARGIN = 128  # spare items around a text, so that it can be read in words and vectors
_THIS, _LAST = 6, 7  # the bits of a step that put an edge before this character, or the last
_BLOCK, _AHEAD, _EDGES_AT_ONCE = 64, 64, 20
# A row of the cache: a piece's 32 bytes, six int32 symbols, six bytes of a note that the coder
# keeps with them, the piece's size, and the number of symbols.
ROW_BYTES = 64
_MOST_BYTES, _MOST_SYMBOLS, _NOTE, _SIZE, _COUNT = 32, 6, 56, 62, 63
MAY_JOIN = 1  # added to a piece's place in the cache, if one window might hold it and the next
_NO_SIZE = 256  # more than a row can hold, so it matches none


class Automaton(NamedTuple):
    """steps[byte], or steps[128 + class], has a byte for each of eight states: the next state times
    eight, and the edges found. So one shift makes a move."""

    steps: Array
    classes: Array  # by code point


class Room(NamedTuple):
    """One thread's buffers. All but the cache have an item for each byte of text, and margins."""

    text: Array
    flags: Array  # the automaton's step at each byte
    edges: Array  # int32: where each piece starts in `text`
    rows: Array  # int32: where each piece belongs in the cache
    symbols: Array  # int32
    ids: Array  # int64: the result
    cache: Array  # its length is a power of two


@inner_kernel
def hash_of(text: Array, start: int, end: int) -> int:
    """Of a piece's length, and its first and last eight bytes. The high bits are the good ones."""
    size = int64(end) - start
    spare = u(64 - 8 * choose(size < 8, size, 8))
    first, last = word(text, start) << spare, word(text, end - 8) >> spare
    return ((first >> u(9) | first << u(55)) + last + u(size)) * SPREAD


@inner_kernel
def row_of(room: Room, hashed: int) -> int:
    return hashed >> u(64) - lowest_bit(u(len(room.cache))) & ~u(ROW_BYTES - 1)


@inner_kernel
def find_pieces(
    automaton: Automaton, room: Room, data: bytes, start: int, end: int, cuts: Array
) -> int:
    """Copy data[start:end] to the room, fill its `edges`, and return the number of pieces.

    `cuts` are offsets from `start`, at which a piece opens whatever the automaton says.
    """
    (steps, classes), text, flags, edges = automaton, room.text, room.flags, room.edges
    stop = MARGIN + end - start
    for i in range(end - start):
        text[u(MARGIN + i)] = data[u(start + i)]
    for i in range(MARGIN):
        text[u(stop + i)] = 0
    at = last = MARGIN
    state = u(0)
    while at < stop:
        if last + 1 >= at and not bits_of(text, at, 7):
            for i in range(_BLOCK):
                state = steps[text[u(at + i)]] >> (state & u(63))
                flags[u(at + i)] = state
            at += _BLOCK
            last = at - 1
            continue
        end = choose(at + _BLOCK < stop, at + _BLOCK, stop)
        while at < end:
            point, size = int64(text[u(at)]), 1
            if point > 127:
                point, size = character(text, at)
                point = 128 + int64(classes[u(point)])
            state = steps[u(point)] >> (state & u(63))
            flags[u(at + 1)] = flags[u(at + 2)] = flags[u(at + 3)] = 0
            flags[u(at)] = state & u(1 << _THIS)
            flags[u(last)] |= state >> u(1) & u(1 << _THIS)
            at, last = at + size, at
    flags[MARGIN] |= 1 << _THIS
    for cut in cuts:
        flags[u(MARGIN + cut)] |= 1 << _THIS
    for i in range(_BLOCK + 1):
        flags[u(stop + i)] = 0
    count = 0
    for block in range(MARGIN, stop, _BLOCK):
        found = bits_of(flags, block, _THIS) | bits_of(flags, block + 1, _LAST)
        place, count = count, count + bit_count(found)
        while place < count:
            # Write that many edges whether or not there are so many: a branch for each costs more.
            for i in range(_EDGES_AT_ONCE):
                edges[u(place + i)] = u(block) + lowest_bit(found)
                found &= found - u(1)
            place += _EDGES_AT_ONCE
    edges[count], edges[count + 1] = stop, stop + 1
    return count


@inner_kernel
def _key(room: Room, piece: int) -> tuple[int, int]:
    """Where the bytes begin that a row holds, and the piece's size. A longer piece is known by its
    last bytes if all before them repeat the first of those, as in a deep indent."""
    at = int64(room.edges[u(piece)])
    size = room.edges[u(piece + 1)] - at
    if size > _MOST_BYTES:
        run, at = at, at + size - _MOST_BYTES
        while run < at and room.text[u(run)] == room.text[u(at)]:
            run += 1
        size = choose(run == at, size, _NO_SIZE)
    return at, size


@inner_kernel
def recall(room: Room, piece: int, n: int) -> tuple[int, int]:
    """Write the piece's symbols from symbols[n] on, if it is cached. Returns their number, which
    is 0 if it is not, and the note."""
    cache, row = room.cache, int64(room.rows[u(piece)]) & -ROW_BYTES
    prefetch(cache, int64(room.rows[u(piece + _AHEAD)]))
    at, size = _key(room, piece)
    is_same = equal_bytes(room.text, at, cache, row) >= min(size, _MOST_BYTES)
    if is_same & (cache[u(row + _SIZE)] == size):
        store(room.symbols, n, view(load(cache, row + _MOST_BYTES, 32), np.int32))
        return int64(cache[u(row + _COUNT)]), int64(word(cache, row + _NOTE))
    return 0, 0


@inner_kernel
def remember(room: Room, piece: int, symbols: Array, n: int, count: int, note: int) -> None:
    """Cache symbols[n : n + count] as the piece's, if they fit."""
    cache, row = room.cache, int64(room.rows[u(piece)]) & -ROW_BYTES
    at, size = _key(room, piece)
    if size < _NO_SIZE and count <= _MOST_SYMBOLS:
        store(cache, row, load(room.text, at, _MOST_BYTES))
        store(cache, row + _MOST_BYTES, view(load(symbols, n, 8), np.uint8))
        put_word(cache, row + _NOTE, note)
        cache[u(row + _SIZE)], cache[u(row + _COUNT)] = size, count


@inner_kernel
def append_ids(symbols: Array, count: int, has_gaps: bool, frame: Frame, ids: Array, n: int) -> int:
    """Write the sample of symbols[:count] from ids[n] on, and return where it ends. A gap is -1."""
    for i in range(len(frame.opening)):
        ids[u(n + i)] = frame.opening[i]
    n += len(frame.opening)
    if has_gaps:
        for i in range(count):
            ids[u(n)] = frame.first_id + symbols[u(i)]
            n = choose(symbols[u(i)] >= 0, n + 1, n)
    else:
        for i in range(count):
            ids[u(n + i)] = frame.first_id + symbols[u(i)]
        n += count
    for i in range(len(frame.closing)):
        ids[u(n + i)] = frame.closing[i]
    return n + len(frame.closing)
