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
from compressor.coding import piece_kernel
from compressor.coding.coder import FITTED_ON
from compressor.coding.listed import ListedCoder
from compressor.coding.piece_kernel import PieceKernel
from compressor.coding.pieces import Edges, end_to_end
from compressor.coding.vocabulary import BYTES
from compressor.errors import require
from compressor.kernels import cached_matching, matching, trie
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import subtree_ends
from compressor.kernels.edges import EDGE_BEFORE_LAST, EDGE_BEFORE_THIS
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.kernels.piece_cache import MARGIN
from compressor.settings import CodeSettings
from compressor.storage import JsonObject
from compressor.text import as_array, code_points

VERSION = 2
CACHE_BYTES = 16 << 20  # of pieces, for each thread
_STRINGS_PER_WORD = 4  # of the filter, at most
_TYPES = {"costs": "|u1", **Edges.TYPES}


def build(
    strings: Sequence[bytes],
    costs: Array,
    edges: Edges,
    bits: int,
    source: JsonObject,
    fitted_on: Array,
    kind: str = "fitted",
) -> ArrayFile:
    """`strings` are sorted. costs[symbol] is its unigram surprisal, in eighths of a bit."""
    data, offsets = end_to_end([*BYTES, *strings])
    about = {
        "version": VERSION,
        "kind": kind,
        "bits": bits,
        "max_window_bytes": matching.LONGEST,
        "source": source,
    }
    arrays = {
        "offsets": offsets.astype(np.uint32),
        "strings": np.pad(data, (0, COPY_BYTES)),
        "costs": costs,
        FITTED_ON: fitted_on,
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
    def _tables(self) -> cached_matching.Tables:
        pairs = _pairs(self._edges, self._offsets, self._strings)
        arrays = piece_kernel.in_huge_pages(pairs, *self._trie)
        return cached_matching.Tables(piece_kernel.automaton_of(self._edges), *arrays)

    @cached_property
    def uncut(self) -> PieceKernel | None:
        return self._kernel(cached_matching.encode)

    @cached_property
    def _at_cuts(self) -> PieceKernel | None:
        return self._kernel(cached_matching.encode_at_cuts)

    def _kernel(self, kernel: Callable[..., int]) -> PieceKernel | None:
        """The faster way, unless the edges' automaton is too large for it."""
        if not piece_kernel.can_follow(self._edges):
            return None
        return PieceKernel(
            kernel, self._tables, cached_matching.new_scratch, most_cache=CACHE_BYTES
        )

    def encode(self, data: Array, starts: Array) -> Array:
        return self._encode_many(data, starts, np.array([(0, 0), (len(data), len(starts))]))[0]

    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        bounds, start_bounds = places.T.copy()
        if len(data) < piece_kernel.MOST_BYTES and self._at_cuts:
            cuts = starts, start_bounds
            return self._at_cuts.encode(data.tobytes(), bounds=bounds, more=cuts), bounds
        marks = self._edges.marks(data, bounds, starts + bounds[:-1].repeat(np.diff(start_bounds)))
        symbols, ends = matching.encode(*self._trie, data, marks, bounds)
        return symbols.astype(np.int64), ends

    def _open_end(self, text: bytes) -> Callable[[int, int], bool]:
        """More text spells the last piece anew, and may put an edge before the last character."""
        if not self._edges.arrays["moves"].any():  # the whole segment is one piece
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
    """The filter of the pairs of pieces that could be neighbours in a string, in any text."""
    ends = offsets[1:].astype(np.int64)
    text = np.insert(strings[: ends[-1]], ends, 0)  # so that no character spans two strings
    ends += np.arange(len(ends))
    starts = np.append(0, ends[:-1] + 1)
    could_divide = _could_divide(rules, text, ends)
    could_divide[starts] = could_divide[ends] = True
    places = np.flatnonzero(could_divide)
    bounds = np.append(places.searchsorted(starts), len(places))
    pairs = np.zeros(1 << (len(ends) // _STRINGS_PER_WORD).bit_length(), np.uint64)
    cached_matching.note_pairs(np.pad(text, MARGIN), places + MARGIN, bounds, pairs)
    return pairs


def _could_divide(rules: Edges, text: Array, ends: Array) -> Array:
    """Whether an edge comes before each byte in some context, going by the characters on either
    side and the one after those. Any may follow at the `ends`. Beside a stray byte, an edge is
    assumed."""
    classes, moves = rules.tables
    second: Array = moves[moves >> 2]  # [state, first class, second class]
    opens_later = moves[second >> 2] & EDGE_BEFORE_LAST
    by_class = (second[..., None] & EDGE_BEFORE_THIS | opens_later).any(axis=0)
    by_class = np.dstack((by_class, by_class.any(axis=2)))  # the last class stands for any
    points, sizes, is_stray = code_points(text)
    kinds, starts = classes[points].astype(np.int64), sizes.cumsum() - sizes
    following = np.where(is_stray, -1, kinds)
    following[starts.searchsorted(ends)] = -1
    found = np.zeros(len(text), bool)
    may_open = by_class[kinds[:-1], kinds[1:], np.append(following, -1)[2:]]
    found[starts[1:]] = may_open | is_stray[:-1] | is_stray[1:]
    return found
