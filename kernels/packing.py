"""Stored forms: symbols as 9-bit values, and segment lengths as variable-length integers.

A code of `bits` bits is bits / pack_bits symbols, most significant first.
"""

from itertools import product

import numpy as np

from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.intrinsics import choose, put_word
from compressor.kernels.jit import bare_kernel, brief_kernel, inner_kernel, kernel

_LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_TWO_LETTERS = np.array([a | b << 8 for a, b in product(_LETTERS, repeat=2)], np.uint16)
_QUOTE, _PADDING = b'"='
_CODE_FLAG = 256  # the ninth bit of a value, which marks it as a byte of a code
_TWO_FLAGS = _CODE_FLAG | _CODE_FLAG << 9


@inner_kernel
def _pack(symbols: Array, start: int, stop: int, bits: int, pack_bits: int, out: Array) -> int:
    """How many bytes symbols[start:stop] fill; or -1 - i, if symbol i cannot be stored."""
    width, pieces = (bits + 7) // 8, bits // pack_bits
    code = held = buffer = filled = size = 0
    for i in range(start, stop):
        symbol = symbols[u(i)]
        if (u(symbol) >= u(256 + (1 << pack_bits))) | ((symbol < 256) & (held > 0)):
            return -1 - i
        if pack_bits == 16 == bits:  # the usual case, with no branch on the symbol
            high, low = (symbol - 256) >> 8, symbol & 255
            values = _TWO_FLAGS | high | low << 9  # a code is two values, its high byte first
            buffer |= choose(symbol < 256, symbol, values) << filled
            filled += choose(symbol < 256, 9, 18)
            put_word(out, size, buffer)
            size, buffer, filled = size + (filled >> 3), buffer >> (filled & 56), filled & 7
            continue
        count, flag = 1, 0
        if symbol < 256:
            code = symbol
        else:
            code, held = code << pack_bits | symbol - 256, held + 1
            if held < pieces:
                continue
            code, count, flag, held = code << 8 * width - bits, width, _CODE_FLAG, 0
        for k in range(1, count + 1):
            buffer |= (code >> 8 * (count - k) & 255 | flag) << filled
            put_word(out, size, buffer)
            filled += 9
            size, buffer, filled = size + (filled >> 3), buffer >> (filled & 56), filled & 7
        code = 0
    return -stop if held else size + (filled + 7) // 8


@inner_kernel
def _put_base64(packed: Array, size: int, out: Array, n: int) -> int:
    """Write packed[:size] in quotes at out[n], and return the end. Both need 8 spare bytes."""
    put_word(packed, size, 0)
    out[n], n = _QUOTE, n + 1
    for at in range(0, size, 3):
        a, b, c = packed[u(at)], packed[u(at + 1)], packed[u(at + 2)]
        first, second = _TWO_LETTERS[u(a << 4 | b >> 4)], _TWO_LETTERS[u((b & 15) << 8 | c)]
        put_word(out, n, first | second << 16)
        n += 4
    for i in range(-size % 3):
        out[n - 1 - i] = _PADDING
    out[n] = _QUOTE
    return n + 1


@bare_kernel
def write_fields(
    symbols: Array, bounds: Array, bits: int, pack_bits: int, packed: Array, out: Array
) -> int:
    """Write each symbols[bounds[t] : bounds[t + 1]] as 9-bit values, in base64 and in quotes.

    `bounds` start at 0, and become those in `out`. `packed` is room for the longest one's values.
    Returns the index of the first symbol that cannot be stored, or -1.
    """
    start = n = bounds[0]
    for t in range(1, len(bounds)):
        size = _pack(symbols, start, bounds[t], bits, pack_bits, packed)
        if size < 0:
            return -1 - size
        n = _put_base64(packed, size, out, n)
        start, bounds[t] = bounds[t], n
    return -1


@brief_kernel
def _value(packed: Array, index: int) -> int:
    at = u(9 * index >> 3)
    pair = u(packed[at]) | u(packed[at + u(1)]) << u(8)
    return pair >> u(index & 7) & u(511)


@brief_kernel
def unpack(packed: Array, bits: int, pack_bits: int) -> tuple[Array, int]:
    """The symbols, and the index of the first 9-bit value that `pack` never writes, or -1."""
    width, pieces = (bits + 7) // 8, bits // pack_bits
    values = len(packed) * 8 // 9
    out = np.empty(values * ((pieces + width - 1) // width), np.int64)
    spare = 8 * len(packed) - 9 * values
    if spare > 7 or (spare and packed[-1] >> (8 - spare)):
        return out[:0], values
    count = i = 0
    while i < values:
        value = _value(packed, i)
        if value < 256:
            out[count] = value
            count, i = count + 1, i + 1
            continue
        if i + width > values:
            return out[:0], i
        code = u(0)
        for k in range(width):
            value = _value(packed, i + k)
            if value < 256:
                return out[:0], i + k
            code = code << u(8) | value & u(255)
        if code & u((1 << 8 * width - bits) - 1):
            return out[:0], i
        for k in range(1, pieces + 1):
            out[count] = 256 + int64(code >> u(8 * width - k * pack_bits) & u(2**pack_bits - 1))
            count += 1
        i += width
    return out[:count], -1


@kernel
def write_lengths(starts: Array, bounds: Array, sizes: Array) -> tuple[Array, Array]:
    """The segments' lengths of each text in base64 and in quotes, and the bounds between those.

    Text t has sizes[t] bytes, and the starts starts[bounds[t] : bounds[t + 1]]. A length takes
    seven bits a byte, low bits first; a set top bit means that more follow.
    """
    most = len(starts) + 8
    for size in sizes:  # to load a kernel that calls `sum`, Numba imports SciPy
        most += size // 64
    packed, out = np.empty(most, np.uint8), np.empty(2 * most + 8 * len(sizes), np.uint8)
    ends = np.zeros(len(bounds), np.int64)
    for t in range(len(sizes)):
        count, cuts = 0, starts[bounds[t] : bounds[t + 1]]
        for i in range(len(cuts)):
            length = (cuts[u(i + 1)] if i + 1 < len(cuts) else sizes[t]) - cuts[u(i)]
            while length > 127:
                packed[u(count)] = length & 127 | 128
                count, length = count + 1, length >> 7
            packed[u(count)] = length
            count += 1
        ends[t + 1] = _put_base64(packed, count, out, ends[t])
    return out[: ends[-1]], ends


@kernel
def read_lengths(packed: Array, bounds: Array, sizes: Array) -> tuple[Array, Array, bool]:
    """From each text's lengths, packed[bounds[t] : bounds[t + 1]]: the starts, the bounds between
    those, and whether all lengths are positive and add up to their text's size."""
    starts, ends = np.empty(len(packed), np.int64), np.zeros(len(bounds), np.int64)
    count = 0
    for t in range(len(sizes)):
        at = length = shift = 0
        for byte in packed[bounds[t] : bounds[t + 1]]:
            length |= (int64(byte) & 127) << shift
            shift += 7
            if shift > 49 or (byte < 128 and not 0 < length <= sizes[t] - at):
                return starts, ends, False
            if byte < 128:
                starts[u(count)] = at
                count, at, length, shift = count + 1, at + length, 0, 0
        if at != sizes[t] or shift:
            return starts, ends, False
        ends[t + 1] = count
    return starts[:count], ends, True
