"""Find the edges between a text's pieces, by an automaton over classes of characters.

marks[i] describes the place before byte i, and marks[len(text)] the text's end.
"""

import numpy as np

from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.jit import inner_kernel, kernel

EDGE, CUT = 1, 2  # a window may cross an edge, and never a cut
# moves[state, class] is the next state times 4, plus these.
EDGE_BEFORE_THIS, EDGE_BEFORE_LAST = 1, 2
CODE_POINTS = 0x200000  # all that four bytes can spell, so that no look-up needs a check
NOT_A_CHARACTER = CODE_POINTS - 1


@inner_kernel
def character(data: Array, at: int) -> tuple[int, int]:
    """The code point that a byte over 127 opens, and its size. A stray byte is one by itself."""
    byte = int64(data[at])
    size = 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
    if byte < 0xC2 or byte > 0xF4 or at + size > len(data):
        return NOT_A_CHARACTER, 1
    point = byte & 0x7F >> size
    for i in range(at + 1, at + size):
        if data[i] & 0xC0 != 0x80:
            return NOT_A_CHARACTER, 1
        point = point << 6 | int64(data[i]) & 0x3F
    return point, size


@kernel
def mark(classes: Array, moves: Array, data: Array, marks: Array) -> None:
    """Add one text's edges to its len(data) + 1 marks, and a cut at each end."""
    at = last = state = int64(0)
    while at < len(data):
        point, size = int64(data[u(at)]), 1
        if point > 127:
            point, size = character(data, at)
        move = int64(moves[u(state), classes[u(point)]])
        marks[u(at)] |= move & 1
        marks[u(last)] |= move >> 1 & 1
        at, last, state = at + size, at, move >> 2
    marks[0] |= CUT
    marks[len(data)] |= CUT


@kernel
def mark_texts(classes: Array, moves: Array, data: Array, bounds: Array, cuts: Array) -> Array:
    """The marks of texts that lie end to end, data[bounds[t] : bounds[t + 1]], with more cuts."""
    marks = np.zeros(len(data) + 1, np.uint8)
    for t in range(len(bounds) - 1):
        mark(classes, moves, data[bounds[t] : bounds[t + 1]], marks[bounds[t] :])
    for at in cuts:
        marks[at] |= CUT
    return marks
