"""The coder for widths that have a full codebook: a walk over `trie.double_array`, and back.

Descending to a child is the arithmetic coder's narrowing step, done ahead of time: a node's code
is the low end of its interval. `starts` are rising offsets into the text; 0 may be left out.
"""

import numpy as np

from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.intrinsics import COPY_BYTES, choose, copy_block, lowest_bit, small_ones
from compressor.kernels.jit import brief_kernel, kernel
from compressor.kernels.trie import LABEL_BITS, LEAF_BASE

LABEL_MASK = (1 << LABEL_BITS) - 1
CUT = 512  # added to a byte, so that it matches no label
NO_CODE = 0xFFFFFFFF  # the symbol of a node inside a character, at which no window may end
PIECE = 8192
# One array holds a piece's bytes, the slot before them and the slot after each, so that a lane
# needs a single register for its place.
BEFORE, AFTER = PIECE, PIECE + 1


@kernel
def _base(slots: Array, slot: int) -> int:
    """As int64: Numba makes a float of a variable that is signed here and unsigned there."""
    return int64(slots[u(slot)]) >> LABEL_BITS


@kernel
def _step(slots: Array, work: Array, i: int, base: int) -> int:
    """Take byte i from the node at `base`, or start a window with it. Has no branch."""
    key = int64(work[u(i)])
    byte = key & 255
    slot = choose((slots[u(base + byte)] ^ key) & LABEL_MASK == 0, base + byte, byte)
    work[u(i) + u(AFTER)] = slot
    return _base(slots, slot)


@kernel
def _walk(slots: Array, work: Array, n: int) -> None:
    """One walk waits on each load, so six run in step over sixths of the piece.

    Five begin with a guess, a fresh window, and are then walked again from the true state until
    the two agree, which takes a few windows.
    """
    stride = n // 6
    a = _base(slots, work[BEFORE])
    b = c = d = e = f = LEAF_BASE
    for i in range(stride):
        a = _step(slots, work, i, a)
        b = _step(slots, work, i + stride, b)
        c = _step(slots, work, i + 2 * stride, c)
        d = _step(slots, work, i + 3 * stride, d)
        e = _step(slots, work, i + 4 * stride, e)
        f = _step(slots, work, i + 5 * stride, f)
    for lane in range(1, 7):
        base = _base(slots, work[BEFORE + lane * stride])
        for i in range(lane * stride, (lane + 1) * stride if lane < 6 else n):
            guess = work[AFTER + i]
            base = _step(slots, work, i, base)
            if lane < 6 and work[AFTER + i] == guess:  # the bytes left over had no lane
                break


@kernel
def encode_all(slots: Array, symbols: Array, data: Array, starts: Array) -> Array:
    """Code every window of every segment. One that stops inside a character may give NO_CODE."""
    work = np.empty(AFTER + PIECE + 64, np.uint32)
    out = np.empty(len(data) + 1, np.uint32)  # a dummy, and then the symbols
    count, cut, one = u(0), 0, u(1)
    work[BEFORE] = 0
    for first in range(0, len(data), PIECE):
        piece = data[first : first + PIECE]
        n = len(piece)
        for i in range(n):
            work[i] = piece[i]
        if first == 0:
            work[0] |= CUT
        while cut < len(starts) and starts[cut] < first + n:
            work[u(starts[cut] - first)] |= CUT
            cut += 1
        _walk(slots, work, n)
        work[AFTER + n : AFTER + n + 64] = 256
        for at in range(BEFORE, BEFORE + n, 64):
            openers = small_ones(work, at + 1)  # a first byte's slot is below 256
            while openers:
                out[count] = symbols[work[u(at) + lowest_bit(openers)]]
                count, openers = count + one, openers & openers - one
        work[BEFORE] = work[BEFORE + n]
    out[count] = symbols[work[BEFORE]]
    return out[1 : int64(count) + 1].astype(np.int64)


@kernel
def encode_some(
    slots: Array, symbols: Array, data: Array, starts: Array, iterative: bool, raw_up_to: int
) -> Array:
    """As `encode_all`, but windows of at most `raw_up_to` bytes stay raw, and so does the rest of
    a segment after its first window unless `iterative`. A window ends at its last node with a code.
    """
    out = np.empty(len(data), np.int64)
    count = start = 0
    for cut in range(len(starts) + 1):
        stop = starts[cut] if cut < len(starts) else len(data)
        while start < stop:
            slot, end = int64(data[start]), start + 1
            symbol = int64(symbols[slot])
            for at in range(end, stop):
                byte = data[u(at)]
                slot = _base(slots, slot) + byte
                if slots[u(slot)] & LABEL_MASK != byte:
                    break
                longer = int64(symbols[u(slot)])
                symbol = choose(longer != NO_CODE, longer, symbol)
                end = choose(longer != NO_CODE, at + 1, end)
            if end - start > raw_up_to:
                out[count] = symbol
                count, start = count + 1, end
            while start < (end if iterative else stop):
                out[count] = data[start]
                count, start = count + 1, start + 1
    return out[:count].copy()


@kernel
def encode(
    slots: Array, symbols: Array, data: Array, starts: Array, iterative: bool, raw_up_to: int
) -> Array:
    """The fast walk cannot step back, so a text in which it would have to takes the plain one."""
    if iterative and not raw_up_to:
        coded = encode_all(slots, symbols, data, starts)
        if not len(coded) or coded.max() != NO_CODE:
            return coded
    return encode_some(slots, symbols, data, starts, iterative, raw_up_to)


@kernel
def encode_many(
    slots: Array,
    symbols: Array,
    data: Array,
    starts: Array,
    places: Array,
    iterative: bool,
    raw_up_to: int,
) -> tuple[Array, Array]:
    """Many texts in one call: their symbols end to end, and the bounds between them.

    places[t] is where text t begins in `data` and in `starts`.
    """
    out, bounds = np.empty(len(data), np.int64), np.zeros(len(places), np.int64)
    for t in range(len(places) - 1):
        text, cuts = data[places[t, 0] : places[t + 1, 0]], starts[places[t, 1] : places[t + 1, 1]]
        coded = encode(slots, symbols, text, cuts, iterative, raw_up_to)
        for i in range(len(coded)):
            out[u(bounds[t] + i)] = coded[i]
        bounds[t + 1] = bounds[t] + len(coded)
    return out[: bounds[-1]].copy(), bounds


@brief_kernel
def decode(offsets: Array, strings: Array, symbols: Array) -> tuple[Array, int]:
    """The bytes of the symbols, and the index of the first unknown symbol, or -1.

    Symbol s is strings[offsets[s] : offsets[s + 1]]; `strings` ends with 16 spare bytes.
    """
    total, known = int64(0), u(len(offsets) - 1)
    for i in range(len(symbols)):
        symbol = u(symbols[i])
        if symbol >= known:
            return np.empty(0, np.uint8), i
        total += int64(offsets[symbol + u(1)]) - int64(offsets[symbol])
    out = np.empty(total + COPY_BYTES, np.uint8)
    at = int64(0)
    for i in range(len(symbols)):
        symbol = u(symbols[i])
        start = int64(offsets[symbol])
        length = int64(offsets[symbol + u(1)]) - start
        copy_block(out, at, strings, start)
        if length > COPY_BYTES:
            for done in range(COPY_BYTES, length, COPY_BYTES):
                copy_block(out, at + done, strings, start + done)
        at += length
    return out[:total], -1
