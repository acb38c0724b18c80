"""Structure of JSON text, found without parsing values or recursing."""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import brief_kernel

QUOTE, BACKSLASH, COLON, COMMA = b'"\\:,'
OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = b"[]{}"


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
                while i < n and line[np.uint64(i)] != QUOTE:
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


@brief_kernel
def element_end(data: bytes, start: int, state: Array) -> int:
    """Where the array element being read ends: its comma or the closing bracket, or -1.

    `state` (depth, inside a string, after a backslash) carries over to the next buffer.
    """
    depth, quoted, escaped = state[0], state[1], state[2]
    found = -1
    for i in range(start, len(data)):
        byte = data[i]
        if escaped:
            escaped = 0
        elif byte == QUOTE:
            quoted = 1 - quoted
        elif quoted:
            escaped = byte == BACKSLASH
        elif depth == 0 and byte in (COMMA, CLOSE_ARRAY):
            found = i
            break
        elif byte in (OPEN_ARRAY, OPEN_OBJECT):
            depth += 1
        elif byte in (CLOSE_ARRAY, CLOSE_OBJECT) and depth:
            depth -= 1
    state[0], state[1], state[2] = depth, quoted, escaped
    return found
