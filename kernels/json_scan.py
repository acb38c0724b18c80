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
            if point >> 10 == 0xD800 >> 10 and data[at] == BACKSLASH and data[at + 1] == _U:
                low, at = _hex(data, at + 2) - 0xDC00, at + 6
                point = point if low >> 10 else 0x10000 + (point - 0xD800 << 10) + low
            is_text = point >> 11 != 0xD800 >> 11
            more = 0 if point < 0x80 else 1 if point < 0x800 else 2 if point < 0x10000 else 3
            out[u(n)] = (0xF0E0C000 >> 8 * more & 255) | point >> 6 * more
            for i in range(1, 4):  # the spare ones are written over
                out[u(n + i)] = 0x80 | point >> (6 * (more - i) & 63) & 63
            n += 1 + more
        spans[v, 1] = n if is_text else -1
