"""JSON text: its structure, found without parsing values or recursing, and its strings."""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import Array, u
from compressor.kernels.intrinsics import COPY_BYTES, SCAN_BYTES, copy_block, find_byte
from compressor.kernels.jit import bare_kernel, brief_kernel, inner_kernel

QUOTE, BACKSLASH, COLON, COMMA = b'"\\:,'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"
SPARE = bytes(SCAN_BYTES)
_U = ord("u")
# JSON writes a character past U+FFFF as a high and a low surrogate, each with ten of its bits.
_HIGH_SURROGATE, _LOW_SURROGATE, _PAST_SURROGATES = 0xD800, 0xDC00, 0xE000
# The first characters that take two, three and four bytes in UTF-8.
_TWO_BYTES, _THREE_BYTES, _FOUR_BYTES = 0x80, 0x800, 0x10000
# The marks on UTF-8's first byte, by how many follow it; and on each that follows.
_FIRST_MARKS, _FOLLOWING_MARK = int.from_bytes(b"\x00\xc0\xe0\xf0", "little"), 0x80
_ESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


@brief_kernel
def outline(line: bytes) -> tuple[int, int]:
    """The deepest nesting, and the number of members of the outermost object."""
    n = len(line)
    depth = deepest = members = i = 0
    while i < n:
        byte = line[i]
        if byte == QUOTE:
            escaped = True
            while escaped:
                i += 1
                while i + SCAN_BYTES <= n:
                    ahead = find_byte(line, i, QUOTE)
                    i += ahead
                    if ahead < SCAN_BYTES:
                        break
                while i < n and line[u(i)] != QUOTE:
                    i += 1
                before = i - 1
                while line[before] == BACKSLASH:
                    before -= 1
                escaped = i < n and (i - before) % 2 == 0
        elif byte in (OPEN_ARRAY, OPEN_OBJECT):
            depth += 1
            deepest = max(deepest, depth)
        elif byte in (CLOSE_ARRAY, CLOSE_OBJECT):
            depth -= 1
        elif byte == COLON and depth == 1:
            members += 1
        i += 1
    return deepest, members


class Nesting(NamedTuple):
    depth: int = 0
    is_in_string: bool = False
    follows_backslash: bool = False


@brief_kernel
def element_end(data: bytes, start: int, state: Nesting) -> tuple[int, Nesting]:
    """Where the array element being read ends: its comma or the closing bracket, or -1.

    The state that it returns is for the next buffer.
    """
    depth, quoted, escaped = state
    found = -1
    for i in range(start, len(data)):
        byte = data[i]
        if escaped:
            escaped = False
        elif byte == QUOTE:
            quoted = not quoted
        elif quoted:
            escaped = byte == BACKSLASH
        elif depth == 0 and byte in (COMMA, CLOSE_ARRAY):
            found = i
            break
        elif byte in (OPEN_ARRAY, OPEN_OBJECT):
            depth += 1
        elif byte in (CLOSE_ARRAY, CLOSE_OBJECT) and depth:
            depth -= 1
    return found, Nesting(depth, quoted, escaped)


@inner_kernel
def _hex(data: bytes, at: int) -> int:
    """Four hex digits. A letter's low four bits are its value less 9, and it has bit 6 set."""
    value = 0
    for i in range(4):
        digit = data[u(at + i)]
        value = 16 * value + (digit & 15) + 9 * (digit >> 6)
    return value


@bare_kernel
def unquote(data: bytes, bounds: Array, out: Array, spans: Array) -> None:
    """Write each valid JSON value data[bounds[v] : bounds[v + 1]] as UTF-8, to a span of `out`.

    A value that is no string, or has a lone surrogate, gets a span that ends at -1. `data` ends in
    SPARE, and `out` is as long.
    """
    n = 0
    for v in range(len(spans)):
        at, stop, spans[v, 0] = bounds[v] + 1, bounds[v + 1] - 1, n
        is_text = data[at - 1] == QUOTE
        while is_text and at < stop:
            copy_block(out, n, data, at)
            copy_block(out, n + COPY_BYTES, data, at + COPY_BYTES)
            plain = find_byte(data, at, BACKSLASH)
            if plain >= stop - at:
                n += stop - at
                break
            at, n = at + plain, n + plain
            if plain == SCAN_BYTES:
                continue
            if data[u(at + 1)] != _U:
                out[u(n)] = _ESCAPED[data[u(at + 1)]]
                at, n = at + 2, n + 1
                continue
            point, at = _hex(data, at + 2), at + 6
            is_high = _HIGH_SURROGATE <= point < _LOW_SURROGATE
            if is_high and data[at] == BACKSLASH and data[at + 1] == _U:
                low, at = _hex(data, at + 2), at + 6
                if _LOW_SURROGATE <= low < _PAST_SURROGATES:
                    point = _FOUR_BYTES + (point - _HIGH_SURROGATE << 10) + low - _LOW_SURROGATE
            is_text = not _HIGH_SURROGATE <= point < _PAST_SURROGATES
            more = int(point >= _TWO_BYTES) + int(point >= _THREE_BYTES) + int(point >= _FOUR_BYTES)
            out[u(n)] = (_FIRST_MARKS >> 8 * more & 255) | point >> 6 * more
            for i in range(1, 4):  # six bits each; the spare ones are written over
                out[u(n + i)] = _FOLLOWING_MARK | point >> (6 * (more - i) & 63) & 63
            n += 1 + more
        spans[v, 1] = n if is_text else -1
