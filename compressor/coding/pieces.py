"""Pieces of text, and the edges between them that a fitted codebook's windows keep to.

The rules become two tables, which each codebook stores. So changing the rules here changes only
what is fitted from then on.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from compressor.kernels import edges
from compressor.kernels.arrays import Array

NO_CUTS = np.zeros(0, np.int64)


class Kind(IntEnum):
    """A character's class."""

    OTHER = 0
    DIGIT = 1
    LETTER = 2
    HAN_OR_KANA = 3
    SOUTHEAST_ASIAN = 4


UNSPACED = (Kind.HAN_OR_KANA, Kind.SOUTHEAST_ASIAN)  # scripts with no spaces between words
_BLOCKS = (  # the kind of the letters in each range
    (0x0E00, 0x0EFF, Kind.SOUTHEAST_ASIAN),  # Thai and Lao
    (0x1000, 0x109F, Kind.SOUTHEAST_ASIAN),  # Myanmar
    (0x1780, 0x17FF, Kind.SOUTHEAST_ASIAN),  # Khmer
    (0x2000, 0x2BFF, Kind.OTHER),  # punctuation and symbols
    (0x2E00, 0x2E7F, Kind.OTHER),
    (0x3005, 0x30FF, Kind.HAN_OR_KANA),
    (0x3400, 0x9FFF, Kind.HAN_OR_KANA),
    (0xF900, 0xFAFF, Kind.HAN_OR_KANA),
    (0xFE00, 0xFE1F, Kind.OTHER),  # variation selectors, which follow emoji
    (0xFF66, 0xFF9F, Kind.HAN_OR_KANA),
    (0x1F000, 0x1FFFF, Kind.OTHER),  # emoji
    (0x20000, 0x3FFFF, Kind.HAN_OR_KANA),
)
_CHARACTERS = {
    "0123456789": Kind.DIGIT,
    "\u200c": Kind.LETTER,  # the non-joiner, which stands inside Persian words
}


class Edges:
    """An automaton over the classes of characters.

    Code points from class_starts[i] on have class_ids[i]. `moves` is `kernels.edges`'s, flattened.
    """

    TYPES: ClassVar = {"class_starts": "<u4", "class_ids": "|u1", "moves": "<u2"}

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.arrays = {name: np.asarray(arrays[name], kind) for name, kind in self.TYPES.items()}

    @classmethod
    def of(cls, classes: Array, moves: Sequence[int]) -> "Edges":
        """From the class of each code point."""
        starts = np.append(0, np.flatnonzero(np.diff(classes)) + 1)
        return cls({"class_starts": starts, "class_ids": classes[starts], "moves": np.array(moves)})

    def is_same(self, other: "Edges") -> bool:
        return all(map(np.array_equal, self.arrays.values(), other.arrays.values()))

    def is_consistent(self) -> bool:
        starts, ids, moves = self.arrays.values()
        if len(starts) != len(ids) or not len(ids) or not len(moves):
            return False
        states, rest = divmod(len(moves), int(ids.max()) + 1)
        rising = starts[0] == 0 and (starts[1:] > starts[:-1]).all()
        return bool(
            rising and starts[-1] < edges.CODE_POINTS and not rest and moves.max() >> 2 < states
        )

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        starts, ids, moves = self.arrays.values()
        classes = ids.repeat(np.diff([*starts.tolist(), edges.CODE_POINTS]))
        return classes, moves.reshape(-1, int(ids.max()) + 1).copy()

    def marks(self, data: Array, bounds: Array, cuts: Array = NO_CUTS) -> Array:
        """The edges and cuts of texts that lie end to end."""
        return edges.mark_texts(*self.tables, data, bounds, cuts)


def end_to_end(texts: Sequence[bytes]) -> tuple[Array, Array]:
    """The texts' bytes, and the bounds between them."""
    return np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])


def no_edges() -> Edges:
    """For a codebook whose windows keep only to the cuts that it is given."""
    return Edges(dict.fromkeys(Edges.TYPES, np.zeros(1)))


@cache
def character_kinds() -> Array:
    """Each code point's `Kind`. It reads Unicode 3.2, the one version that is the same in every
    Python; what was unassigned then counts as a letter, except in the blocks that `_BLOCKS` gives
    to symbols."""
    categories = np.array([unicodedata.ucd_3_2_0.category(chr(point)) for point in range(0x20000)])
    kinds = np.full(edges.CODE_POINTS, Kind.OTHER, np.uint8)
    is_letter = np.isin(categories.astype("U1"), ["L", "M"]) | (categories == "Cn")
    kinds[:0x20000][is_letter] = Kind.LETTER
    for first, last, kind in _BLOCKS:
        block = kinds[first : last + 1]
        block[(block == Kind.LETTER) | (first >= 0x20000)] = kind
    for characters, kind in _CHARACTERS.items():
        kinds[list(map(ord, characters))] = kind
    return kinds
