"""Stored forms: symbols as 9-bit values, and segment lengths as variable-length integers.

A code of `bits` bits is bits / pack_bits symbols, most significant first.
"""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import brief_kernel


@brief_kernel
def pack(symbols: Array, bits: int, pack_bits: int) -> tuple[Array, int]:
    """The packed bytes, and the index of the first symbol that cannot be stored, or -1."""
    width, pieces = (bits + 7) // 8, bits // pack_bits
    words = np.empty(len(symbols) * width * 9 // 32 + 2, np.uint32)
    u = np.uint64
    buffer, code = u(0), u(0)
    held = filled = written = 0
    for i in range(len(symbols)):
        symbol = symbols[i]
        if symbol < 0 or symbol >= 256 + (1 << pack_bits) or (symbol < 256 and held):
            return np.empty(0, np.uint8), i
        values, flag = 1, u(0)
        if symbol < 256:
            code = u(symbol)
        else:
            code, held = code << u(pack_bits) | u(symbol - 256), held + 1
            if held < pieces:
                continue
            code, values, flag, held = code << u(8 * width - bits), width, u(256), 0
        for k in range(values - 1, -1, -1):
            buffer |= (code >> u(8 * k) & u(255) | flag) << u(filled)
            filled += 9
            words[written] = buffer & u(0xFFFFFFFF)
            written += filled >> 5
            buffer >>= u(filled & 32)
            filled &= 31
        code = u(0)
    words[written] = buffer
    packed = words.view(np.uint8)[: 4 * written + (filled + 7) // 8]
    return packed, len(symbols) - 1 if held else -1


@brief_kernel
def _value(packed: Array, index: int) -> np.uint64:
    at = np.uint64(9 * index >> 3)
    pair = np.uint64(packed[at]) | np.uint64(packed[at + np.uint64(1)]) << np.uint64(8)
    return pair >> np.uint64(index & 7) & np.uint64(511)


@brief_kernel
def unpack(packed: Array, bits: int, pack_bits: int) -> tuple[Array, int]:
    """The symbols, and the index of the first 9-bit value that `pack` never writes, or -1."""
    width, pieces = (bits + 7) // 8, bits // pack_bits
    values = len(packed) * 8 // 9
    out = np.empty(values * ((pieces + width - 1) // width), np.int64)
    u = np.uint64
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
            out[count] = 256 + np.int64(code >> u(8 * width - k * pack_bits) & u(2**pack_bits - 1))
            count += 1
        i += width
    return out[:count], -1


@brief_kernel
def pack_lengths(starts: Array, size: int) -> Array:
    """Each segment's length, seven bits a byte, low bits first; a set top bit means more follow."""
    out = np.empty(len(starts) + size // 64 + 1, np.uint8)
    count = 0
    for i in range(len(starts)):
        length = (starts[i + 1] if i + 1 < len(starts) else size) - starts[i]
        while length > 127:
            out[count] = length & 127 | 128
            count, length = count + 1, length >> 7
        out[count] = length
        count += 1
    return out[:count]


@brief_kernel
def unpack_lengths(packed: Array, size: int) -> tuple[Array, bool]:
    """The segment starts, and whether the lengths are positive and add up to `size`."""
    starts = np.empty(len(packed), np.int64)
    count = at = length = shift = 0
    for byte in packed:
        length |= (np.int64(byte) & 127) << shift  # type: ignore[assignment]
        shift += 7
        if shift > 49 or (byte < 128 and length == 0):
            return starts[:0], False
        if byte < 128:
            starts[count] = at
            count, at, length, shift = count + 1, at + length, 0, 0
            if at > size:
                return starts[:0], False
    return starts[:count], at == size and shift == 0
