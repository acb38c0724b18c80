"""Where the score "piece" divides text. These rules are part of fast-v2, and never change.

A piece is a run of letters, a group of up to three digits, a run of spaces, or a run of anything
else. The last space before a piece belongs to it. So does a lone dot, underscore or apostrophe
between a letter or digit and a letter. Newlines go with the spaces or punctuation before them.
"""

import string
from enum import IntEnum
from functools import cache

import numpy as np

from compressor.coding.pieces import Edges
from compressor.kernels.edges import CODE_POINTS, EDGE_BEFORE_LAST, EDGE_BEFORE_THIS


class _Kind(IntEnum):
    """The first six are the classes of characters. All eight are the automaton's states."""

    NEWLINE = 0  # also the state before a text, so that every line begins alike
    OTHER = 1
    SPACE = 2
    LINK = 3
    LETTER = 4
    DIGIT = 5
    SECOND_DIGIT = 6
    THIRD_DIGIT = 7


# Beyond ASCII every character is a letter, but for these ranges of punctuation and symbols.
_NOT_LETTERS = (
    (0x0080, 0x00BF),  # Latin-1
    (0x00D7, 0x00D7),
    (0x00F7, 0x00F7),
    (0x0589, 0x058A),  # Armenian
    (0x0609, 0x060F),  # Arabic
    (0x061B, 0x061F),
    (0x066A, 0x066D),
    (0x06D4, 0x06D4),
    (0x0964, 0x0965),  # Indic
    (0x0F0D, 0x0F14),  # Tibetan
    (0x104A, 0x104B),  # Myanmar
    (0x1360, 0x1368),  # Ethiopic
    (0x17D4, 0x17DA),  # Khmer
    (0x2000, 0x200B),  # the two joiners that follow stand inside words
    (0x200E, 0x2BFF),
    (0x2E00, 0x2E7F),
    (0x3000, 0x3004),  # Chinese, Japanese and Korean
    (0x3008, 0x3020),
    (0x30FB, 0x30FB),
    (0xFE00, 0xFE6F),
    (0xFEFF, 0xFF20),
    (0xFF3B, 0xFF40),
    (0xFF5B, 0xFF65),
    (0xFFE0, 0xFFFF),
    (0x1F000, 0x1FFFF),  # emoji
    (0xE0000, CODE_POINTS - 1),  # tags, private use, and bytes that are no character
)
_CHARACTERS = {
    "\n": _Kind.NEWLINE,
    " \t": _Kind.SPACE,
    "._'\N{RIGHT SINGLE QUOTATION MARK}": _Kind.LINK,
    string.ascii_letters: _Kind.LETTER,
    string.digits: _Kind.DIGIT,
}


def _move(last: _Kind, this: _Kind) -> tuple[_Kind, int]:
    """The state after a character, and the edge that it gives, if any."""
    after_word = last >= _Kind.LETTER
    if this == _Kind.LINK and not after_word:
        this = _Kind.OTHER
    if this == _Kind.NEWLINE:
        return this, EDGE_BEFORE_THIS if after_word else 0
    if last == _Kind.SPACE:
        return this, 0 if this == _Kind.SPACE else EDGE_BEFORE_LAST
    if this == _Kind.DIGIT:
        is_open = last in (_Kind.DIGIT, _Kind.SECOND_DIGIT)
        return (_Kind(last + 1), 0) if is_open else (this, EDGE_BEFORE_THIS)
    goes_on = this == last or (last == _Kind.LINK and this != _Kind.SPACE)
    return this, 0 if goes_on else EDGE_BEFORE_THIS


@cache
def edges() -> Edges:
    classes = np.full(CODE_POINTS, _Kind.LETTER, np.uint8)
    for first, last in ((0, 0x7F), *_NOT_LETTERS):
        classes[first : last + 1] = _Kind.OTHER
    for characters, kind in _CHARACTERS.items():
        classes[list(map(ord, characters))] = kind
    moves = [_move(last, this) for last in _Kind for this in _Kind if this <= _Kind.DIGIT]
    return Edges.of(classes, [4 * state + edge for state, edge in moves])
