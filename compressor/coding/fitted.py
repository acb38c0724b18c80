"""Fitted codebooks: any set of strings, with the edges that their windows keep to.

Codes are the strings' ranks in sorted order. A single byte needs no code, and stays raw. No step
looks more than 64 bytes ahead, so time is linear, and more text changes only the last symbols.
"""

import codecs
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import uncut
from compressor.coding.listed import ListedCoder
from compressor.coding.pieces import Edges, end_to_end
from compressor.coding.uncut import UncutCoder
from compressor.coding.vocabulary import BYTES
from compressor.errors import require
from compressor.kernels import cached_matching, matching, trie
from compressor.kernels.arrays import NO_FRAME, Array
from compressor.kernels.chunks import subtree_ends
from compressor.kernels.edges import EDGE_BEFORE_LAST, EDGE_BEFORE_THIS
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.kernels.piece_cache import MARGIN, Room
from compressor.settings import CodeSettings
from compressor.storage import JsonObject
from compressor.text import as_array, code_points

VERSION = 2
_STRINGS_PER_WORD = 4  # of the filter, at most
_TYPES = {"costs": "|u1", "fitted_on": "<i8", **Edges.TYPES}


def build(
    strings: Sequence[bytes],
    costs: Array,
    edges: Edges,
    bits: int,
    source: JsonObject,
    fitted_on: Array,
) -> ArrayFile:
    """`strings` are sorted. costs[symbol] is its unigram surprisal, in eighths of a bit."""
    data, offsets = end_to_end([*BYTES, *strings])
    about = {
        "version": VERSION,
        "kind": "fitted",
        "bits": bits,
        "max_window_bytes": matching.LONGEST,
        "source": source,
    }
    arrays = {
        "offsets": offsets.astype(np.uint32),
        "strings": np.pad(data, (0, COPY_BYTES)),
        "costs": costs,
        "fitted_on": fitted_on,
        **edges.arrays,
    }
    return ArrayFile.of(about, arrays)


def trie_for(strings: Sequence[bytes], costs: Array) -> tuple[Array, Array]:
    """Sorted, distinct strings of two bytes or more, as the slots and prices of `matching`."""
    data, offsets = end_to_end(strings)
    labels, lengths, numbers = trie.prefixes(offsets, data)
    slots, nodes = trie.double_array(labels, subtree_ends(lengths))
    symbols = np.append(np.zeros(256, np.int64), np.where(numbers < 0, 0, 256 + numbers))
    slots |= symbols[nodes] << matching.SYMBOL_SHIFT
    return slots, matching.prices_of(slots, costs)


class FittedCoder(ListedCoder):
    """It has no stock tokenizer: `tokenizers` breaks ties between spellings the other way, and has
    no way to prefer a whole piece or to spell a long one in stretches."""

    suits_any_cuts = False

    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings, _TYPES)
        self.vocabulary_codes = self.code_count
        self.finds_cuts = bool(codebook.arrays["moves"].any())  # not if it was fitted to a split
        self._costs, self._edges = codebook.arrays["costs"], Edges(codebook.arrays)
        lengths = np.diff(self._offsets)
        require(
            len(self._costs) == len(lengths)
            and self._strings[: self._offsets[256]].tobytes() == bytes(range(256))
            and ((lengths[256:] > 1) & (lengths[256:] <= matching.LONGEST)).all()
            and self._edges.is_consistent(),
            self._inconsistent,
        )

    @cached_property
    def _trie(self) -> tuple[Array, Array]:
        """Built on first use: decoding needs no trie, and the file is a third of the size."""
        strings = self.strings[256:]
        require(all(a < b for a, b in pairwise(strings)), self._inconsistent)
        return trie_for(strings, self._costs)

    @cached_property
    def uncut(self) -> UncutCoder | None:
        """The faster way for text without cuts, unless the edges' automaton is too large for it."""
        if not uncut.can_follow(self._edges):
            return None
        listed = self._offsets, self._strings
        arrays = uncut.in_huge_pages(_pairs(self._edges, *listed), *self._trie)
        tables = cached_matching.Tables(uncut.automaton_of(self._edges), *arrays)
        # The commonest strings come last, so that they keep their rows of the cache.
        common = np.argsort(self._costs, kind="stable")[: 1 << 16][::-1]
        sizes = np.diff(self._offsets).astype(np.int64)[common]
        bounds = np.append(0, sizes.cumsum())
        places = np.arange(bounds[-1]) + (self._offsets[common] - bounds[:-1]).repeat(sizes)
        data = self._strings[places].tobytes()

        def seed(room: Room) -> None:
            ways = cached_matching.new_scratch(len(data))
            cached_matching.encode(tables, room, ways, data, bounds.copy(), NO_FRAME)

        return UncutCoder(cached_matching, tables, seed, len(data))

    def encode(self, data: Array, starts: Array) -> Array:
        return self._encode(data, np.array((0, len(data))), starts)[0]

    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        bounds = places[:, 0].copy()
        return self._encode(data, bounds, starts + bounds[:-1].repeat(np.diff(places[:, 1])))

    def _encode(self, data: Array, bounds: Array, cuts: Array) -> tuple[Array, Array]:
        if not len(cuts) and len(data) < uncut.MOST_BYTES and self.uncut:
            return self.uncut.encode(data.tobytes(), bounds=bounds), bounds
        marks = self._edges.marks(data, bounds, cuts)
        symbols, ends = matching.encode(*self._trie, data, marks, bounds)
        return symbols.astype(np.int64), ends

    def _open_end(self, text: bytes) -> Callable[[int, int], bool]:
        """More text spells the last piece anew, and may put an edge before the last character."""
        if not self.finds_cuts:  # the whole segment is one piece
            return lambda start, end: True
        whole = codecs.utf_8_decode(text[-4:], "surrogateescape", False)[0]
        size = len(text) - min(4, len(text)) + len(whole.encode(errors="surrogateescape"))
        marks = self._edges.marks(as_array(text[:size]), np.array([0, size]))
        last_piece = int(np.flatnonzero(marks[:size]).max(initial=0))
        last_character = size - len(whole[-1:].encode(errors="surrogateescape"))
        return lambda start, end: (
            start >= last_piece
            or (last_character > end and self.symbol_of(text[start:last_character]) is not None)
        )


def _pairs(rules: Edges, offsets: Array, strings: Array) -> Array:
    """The filter of the pairs of pieces with which a string could begin, in any text."""
    ends = offsets[1:].astype(np.int64)
    text = np.insert(strings[: ends[-1]], ends, 0)  # so that no character spans two strings
    ends += np.arange(len(ends))
    starts = np.append(0, ends[:-1] + 1)
    could_divide = _could_divide(rules, text)
    could_divide[starts] = could_divide[ends] = True
    places = np.flatnonzero(could_divide)
    bounds = np.append(places.searchsorted(starts), len(places))
    pairs = np.zeros(1 << (len(ends) // _STRINGS_PER_WORD).bit_length(), np.uint64)
    cached_matching.note_pairs(np.pad(text, MARGIN), places + MARGIN, bounds, pairs)
    return pairs


def _could_divide(rules: Edges, text: Array) -> Array:
    """Whether an edge comes before each byte in some context. Beside a stray byte it is assumed."""
    classes, moves = rules.tables
    second: Array = moves[moves >> 2]  # [state, first class, second class]
    opens_later = (moves & EDGE_BEFORE_LAST).max(axis=1) > 0
    by_class = ((second & EDGE_BEFORE_THIS > 0) | opens_later[second >> 2]).max(axis=0)
    points, sizes, is_stray = code_points(text)
    kinds = classes[points]
    found = np.zeros(len(text), bool)
    found[sizes.cumsum()[:-1]] = by_class[kinds[:-1], kinds[1:]] | is_stray[:-1] | is_stray[1:]
    return found
