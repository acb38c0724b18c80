"""The coder for widths that have a full codebook: a walk over `trie.double_array`, and back.

Descending to a child is the arithmetic coder's narrowing step, done ahead of time: a node's code
is the low end of its interval. `cuts` holds 1 where a segment starts and 0 elsewhere.
"""

import numpy as np

from compressor.kernels.jit import Array, kernel
from compressor.kernels.simd import COPY_BYTES, copy_block
from compressor.kernels.trie import LABEL_BITS

LABEL_MASK = (1 << LABEL_BITS) - 1
STRETCH = 2048  # four stretches of states fit the first-level cache


@kernel
def _step(slots: Array, data: Array, cuts: Array, states: Array, i: int, entry: int) -> int:
    """Take byte i from the node `entry`, or start a window with it. Has no branch to mispredict."""
    at = np.uint64(i)
    byte = np.int64(data[at])
    slot = (entry >> LABEL_BITS) + byte
    miss = ((np.int64(slots[np.uint64(slot)]) & LABEL_MASK) ^ byte) | np.int64(cuts[at])
    slot = byte + ((entry >> LABEL_BITS) & ((miss - 1) >> 63))
    states[at] = slot
    return np.int64(slots[np.uint64(slot)])  # type: ignore[return-value]


@kernel
def _walk(slots: Array, data: Array, cuts: Array, entry: int, states: Array) -> None:
    """states[i] = the slot reached after byte i, starting from the node `entry`.

    One walk waits on each load, so four run in step over quarters of the text. Three begin with a
    guess, a fresh window, and are then walked again from the true state until the two agree.
    """
    n = len(data)
    quarter = n // 4
    a = entry
    b = c = d = 256 << LABEL_BITS
    for i in range(quarter):
        a = _step(slots, data, cuts, states, i, a)
        b = _step(slots, data, cuts, states, i + quarter, b)
        c = _step(slots, data, cuts, states, i + 2 * quarter, c)
        d = _step(slots, data, cuts, states, i + 3 * quarter, d)
    d = d if quarter else entry
    for i in range(4 * quarter, n):
        d = _step(slots, data, cuts, states, i, d)
    for lane in range(1, 4 if quarter else 0):
        entry = slots[states[lane * quarter - 1]]
        for i in range(lane * quarter, n if lane == 3 else (lane + 1) * quarter):
            guess = states[i]
            entry = _step(slots, data, cuts, states, i, entry)
            if states[i] == guess:
                break


@kernel
def encode_all(slots: Array, symbols: Array, data: Array, cuts: Array) -> Array:
    """Code every window of every segment. An empty `cuts` means no cuts."""
    n, piece = len(data), 4 * STRETCH
    states = np.empty(min(n, piece), np.uint32)
    no_cuts = np.zeros(0 if len(cuts) else len(states), np.uint8)
    ends = np.empty(n + 1, np.uint32)  # the slot at which each window ends, after one dummy
    count, last, entry = np.uint64(0), np.uint32(0), 256 << LABEL_BITS
    for start in range(0, n, piece):
        stop = min(n, start + piece)
        _walk(slots, data[start:stop], cuts[start:stop] if len(cuts) else no_cuts, entry, states)
        for i in range(stop - start):
            ends[count] = last
            last = states[i]
            count += np.uint64(last < 256)
        entry = slots[last]
    ends[count] = last
    out = np.empty(np.int64(count), np.int64)
    for i in range(len(out)):
        out[i] = symbols[ends[i + 1]]
    return out


@kernel
def encode_some(
    slots: Array, symbols: Array, data: Array, cuts: Array, iterative: bool, raw_up_to: int
) -> Array:
    """As `encode_all`, but windows of at most `raw_up_to` bytes stay raw, and so does the rest of
    a segment after its first window unless `iterative`."""
    n = len(data)
    out = np.empty(n, np.int64)
    count = start = 0
    while start < n:
        slot, end = np.int64(data[start]), start + 1
        while end < n and not cuts[end]:
            step = np.int64(slots[slot] >> LABEL_BITS) + data[end]
            if slots[step] & LABEL_MASK != data[end]:
                break
            slot, end = step, end + 1
        if end - start > raw_up_to:
            out[count] = symbols[slot]
            count, start = count + 1, end
        while not iterative and end < n and not cuts[end]:
            end += 1
        while start < end:
            out[count] = data[start]
            count, start = count + 1, start + 1
    return out[:count].copy()


@kernel
def decode(offsets: Array, strings: Array, symbols: Array) -> tuple[Array, int]:
    """The bytes of the symbols, and the index of the first unknown symbol, or -1.

    Symbol s is strings[offsets[s] : offsets[s + 1]]; `strings` ends with 16 spare bytes.
    """
    total, known = np.int64(0), np.uint64(len(offsets) - 1)
    for i in range(len(symbols)):
        symbol = np.uint64(symbols[i])
        if symbol >= known:
            return np.empty(0, np.uint8), i
        total += np.int64(offsets[symbol + np.uint64(1)]) - np.int64(offsets[symbol])
    out = np.empty(total + COPY_BYTES, np.uint8)
    at = np.int64(0)
    for i in range(len(symbols)):
        symbol = np.uint64(symbols[i])
        start = np.int64(offsets[symbol])
        length = np.int64(offsets[symbol + np.uint64(1)]) - start
        copy_block(out, at, strings, start)
        if length > COPY_BYTES:
            for done in range(COPY_BYTES, length, COPY_BYTES):
                copy_block(out, at + done, strings, start + done)
        at += length
    return out[:total], -1
