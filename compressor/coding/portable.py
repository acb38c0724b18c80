"""Portable codebooks: a byte-level BPE, which stock tools read, with our edges in its merge order.

Symbol 256 + i is merge i. First come the merges that make characters, then those that put a space,
dot or underscore before a letter, then those inside a piece, and last the joins of pieces. Every
string has one merge, and its bytes merge into it, so tools that go by rank alone give our ids.
"""

import codecs
import string
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import cached_property, partial

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import piece_kernel, pieces, tokenizer_json, vocabulary
from compressor.coding.coder import AS_TOKENIZER, FITTED_ON
from compressor.coding.listed import ListedCoder
from compressor.coding.piece_kernel import PieceKernel
from compressor.coding.pieces import Edges, Kind, end_to_end
from compressor.errors import require
from compressor.ids import FIRST_SYMBOL
from compressor.kernels import cached_merging, merging
from compressor.kernels.arrays import Array
from compressor.kernels.edges import EDGE_BEFORE_LAST, EDGE_BEFORE_THIS
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.kernels.matching import LONGEST
from compressor.settings import CodeSettings, Options
from compressor.storage import JsonObject
from compressor.text import as_array

VERSION = 3
LEADS = " ._"
_TYPES = {"merges": "<u4", **Edges.TYPES}


class _Class(IntEnum):
    """A character's class. The first eight are also the automaton's states."""

    OTHER = 0
    SPACE = 1
    DOT_OR_UNDERSCORE = 2
    NEWLINE = 3
    DIGIT = 4
    LETTER = 5
    HAN_OR_KANA = 6
    SOUTHEAST_ASIAN = 7
    TAKES_SPACE = 8  # a letter that has a merge with a space before it
    TAKES_ANY_LEAD = 9  # an ASCII letter


def line_edges(after_space: Collection[str] | None) -> Edges:
    """A piece is a word, a number, or what lies between those up to a line's end. A word takes the
    lead before it if its first letter is ASCII, and a space if that is in `after_space` (None for
    every letter)."""
    kinds = pieces.character_kinds()
    classes = np.zeros_like(kinds)
    classes[kinds == Kind.LETTER] = _Class.TAKES_SPACE if after_space is None else _Class.LETTER
    for kind in (Kind.DIGIT, *pieces.UNSPACED):
        classes[kinds == kind] = _Class[kind.name]
    for characters, found in (
        (after_space or "", _Class.TAKES_SPACE),
        ("\N{TIBETAN MARK INTERSYLLABIC TSHEG}", _Class.LETTER),  # it stands inside words
        (string.ascii_letters, _Class.TAKES_ANY_LEAD),
        (LEADS, _Class.DOT_OR_UNDERSCORE),
        (" ", _Class.SPACE),
        ("\r\n", _Class.NEWLINE),
    ):
        classes[list(map(ord, characters))] = found
    return Edges.of(classes, [_move(last, this) for last in list(_Class)[:8] for this in _Class])


def _move(last: _Class, this: _Class) -> int:
    state = _Class.LETTER if this >= _Class.TAKES_SPACE else this
    if (last == _Class.SPACE and this >= _Class.TAKES_SPACE) or (
        last == _Class.DOT_OR_UNDERSCORE and this == _Class.TAKES_ANY_LEAD
    ):
        return 4 * state + EDGE_BEFORE_LAST
    goes_on = state == last or (last < _Class.NEWLINE and state <= _Class.NEWLINE)
    return 4 * state if goes_on else 4 * state + EDGE_BEFORE_THIS


def edges_of(strings: Sequence[bytes]) -> Edges:
    """The edges between pieces, given the strings of the merges inside pieces."""
    texts = (text.decode(errors="ignore") for text in strings if text.startswith(b" "))
    letters, kinds = (text[1] for text in texts if len(text) == 2), pieces.character_kinds()
    return line_edges([letter for letter in letters if kinds[ord(letter)] == Kind.LETTER])


def strings_of(merges: Array) -> list[bytes]:
    strings = list(vocabulary.BYTES)
    for first, second in merges.tolist():
        strings.append(strings[first] + strings[second])
    return strings


def build(
    merges: Array, first_join: int, bits: int, source: JsonObject, fitted_on: Array
) -> ArrayFile:
    """`merges` are [count, 2]. The symbols from `first_join` on cross an edge."""
    strings = strings_of(merges)
    data, offsets = end_to_end(strings)
    about = {
        "version": VERSION,
        "kind": "portable",
        "bits": bits,
        "max_window_bytes": LONGEST,
        "first_join": first_join,
        "source": source,
    }
    arrays = {
        "offsets": offsets.astype(np.uint32),
        "strings": np.pad(data, (0, COPY_BYTES)),
        "merges": merges.astype(np.uint32).ravel(),
        FITTED_ON: fitted_on,
        **edges_of(strings[:first_join]).arrays,
    }
    return ArrayFile.of(about, arrays)


class PortableCoder(ListedCoder):
    finds_cuts, suits_any_cuts, usage = True, False, AS_TOKENIZER

    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings, _TYPES)
        self.vocabulary_codes, self._edges = self.code_count, Edges(codebook.arrays)
        self._first_join = codebook.about.get("first_join", 0)
        require(len(codebook.arrays["merges"]) == 2 * self.code_count, self._inconsistent)
        self.merges = codebook.arrays["merges"].reshape(-1, 2)
        lengths = np.diff(self._offsets)
        require(
            self._first_join in range(256, len(lengths) + 1)
            and self._strings[: self._offsets[256]].tobytes() == bytes(range(256))
            and (np.arange(256, len(lengths)) > self.merges.T).all()
            and (lengths[self.merges].sum(1) == lengths[256:]).all()
            and lengths.max() <= LONGEST
            and self._edges.is_consistent()
            and piece_kernel.can_follow(self._edges),
            self._inconsistent,
        )
        self._inside, self._joins = np.split(self.merges, [self._first_join - 256])

    @cached_property
    def uncut(self) -> PieceKernel:
        inside = merging.pair_table(self._inside, 256)
        joins = merging.pair_table(self._joins, self._first_join)
        automaton = piece_kernel.automaton_of(self._edges)
        tables = cached_merging.Tables(automaton, inside, joins, merging.ranks_of_bytes(inside))
        seed = partial(cached_merging.seed, self._strings, self._offsets[: self._first_join + 1])
        return PieceKernel(
            cached_merging.encode, tables, cached_merging.new_scratch, seed, len(self._strings)
        )

    def encode(self, data: Array, starts: Array) -> Array:
        return self._encode_many(data, starts, np.array([(0, 0), (len(data), len(starts))]))[0]

    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        """Each segment is coded as a text of its own."""
        require(
            len(data) < piece_kernel.MOST_BYTES,
            "a portable recipe codes under 1 GiB of text at once",
        )
        texts = places[:, 0]
        bounds = np.sort(np.append(texts, starts + texts[:-1].repeat(np.diff(places[:, 1]))))
        firsts = bounds.searchsorted(texts)
        return self.uncut.encode(data.tobytes(), bounds=bounds), bounds[firsts]

    def settled_windows(self, windows: Sequence[bytes]) -> int:
        """More text spells the last piece anew. Joins may carry that back, as far as a barrier."""
        text = b"".join(windows)
        size = codecs.utf_8_decode(text, "surrogateescape", False)[1]  # less a cut character
        marks = self._edges.marks(as_array(text[:size]), np.array([0, size]))
        last_piece, start = np.flatnonzero(marks[:size]).max(initial=0), len(text)
        heads, tails, seams = self._seams
        for count in range(len(windows) - 1, 0, -1):
            start -= len(windows[count])
            before, this = (self.symbol_of(w) or w[0] for w in windows[count - 1 : count + 1])
            if start < last_piece and (tails[before], heads[this]) not in seams:
                return count
        return 0

    @cached_property
    def _seams(self) -> tuple[Array, Array, set[tuple[int, int]]]:
        heads, tails = merging.outer_parts(self._joins, self._first_join)
        return (
            heads,
            tails,
            set(zip(tails[self._joins[:, 0]], heads[self._joins[:, 1]], strict=True)),
        )

    def stock_tokenizer(self, cuts: Options, tokens: Sequence[str]) -> JsonObject:
        merges = np.array(tokens, object)[FIRST_SYMBOL + self.merges].tolist()
        return tokenizer_json.bpe(tokens, merges)
