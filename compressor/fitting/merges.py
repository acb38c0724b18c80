"""Choose a portable codebook's merges. Each stage makes more than will fit, in the order that
`coding.portable` describes, and at the end the ones that save the fewest symbols are dropped."""

import string
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np

from compressor import ids
from compressor.coding import portable
from compressor.coding.pieces import Edges, Kind, character_kinds, end_to_end
from compressor.coding.vocabulary import BYTES, LLAMA_CPP_CONTROLS
from compressor.fitting.join_rule import JOIN_WORTH, Pairs, Rule, Windows
from compressor.fitting.sample import Sample
from compressor.kernels import counting, merging
from compressor.kernels.arrays import Array
from compressor.kernels.cached_merging import DIGIT_GROUP
from compressor.kernels.edges import CUT, EDGE
from compressor.kernels.matching import LONGEST
from compressor.progress import Progress
from compressor.settings import CodeSettings
from compressor.text import code_points

MOST_STRAY = 0.25  # the share of a join's uses that may begin or end inside a word
_INSIDE_GROWTH, _JOIN_GROWTH = 0.12, 0.3  # what a round may add, as a share of its stage so far
_LEAST_BATCH = 24
_SPECIAL = {name.encode() for name in (*ids.special_names(()), *LLAMA_CPP_CONTROLS)}


class _Vocabulary:
    def __init__(self) -> None:
        self.strings, self.symbols = list(BYTES), {byte: byte[0] for byte in BYTES}
        self.merges: list[tuple[int, int]] = []
        self.least_worth: list[float] = [0] * 256  # whatever the text's uses come to
        self.first_join = 0

    def add(self, first: bytes, second: bytes, least_worth: float = 0) -> None:
        self.merges.append((self.symbols[first], self.symbols[second]))
        self.symbols[first + second] = len(self.strings)
        self.strings.append(first + second)
        self.least_worth.append(least_worth)

    def merges_from(self, first: int) -> Array:
        return np.array(self.merges[first - 256 :], np.int64).reshape(-1, 2)

    def windows(self, uses: Array, weights: Array) -> Windows:
        parts = self.merges_from(256).ravel()
        is_join = np.arange(len(self.strings)) >= (self.first_join or len(self.strings))
        return Windows(self.strings, uses, weights, is_join, parts, np.arange(0, len(parts) + 1, 2))


@dataclass
class _Text:
    symbols: Array
    bounds: Array
    marks: Array  # by byte

    def merge(self, vocabulary: _Vocabulary, first: int) -> None:
        table = merging.pair_table(vocabulary.merges_from(first), first)
        self.symbols, self.bounds = merging.merge_texts(table, self.symbols, self.bounds)


def choose_merges(sample: Sample, rule: Rule, size: int) -> tuple[Array, int]:
    """At most `size` merges, and the first symbol that is a join."""
    vocabulary = _Vocabulary()
    data, bounds = end_to_end(sample.texts)
    with Progress("Fitting", 2 * size, " merges") as progress:
        distinct, weights, uses = _distinct_pieces(sample, data, bounds)
        _add_characters(vocabulary, distinct, uses, size)
        _add_inside(vocabulary, distinct, weights, uses, rule, size, progress)
        vocabulary.first_join = len(vocabulary.strings)
        text = _coded(vocabulary, sample, data, bounds)
        worth = _add_joins(vocabulary, text, sample, rule, size, progress)
    # No part is worth less than its whole, or comes after it, so the parts of the best are kept.
    best = 256 + np.argsort(-worth[256:], kind="stable")[:size]
    kept = np.append(np.arange(256), np.sort(best[worth[best] > 0]))
    merges = kept.searchsorted(vocabulary.merges_from(256)[kept[256:] - 256])
    return merges, int(kept.searchsorted(vocabulary.first_join))


def _distinct_pieces(sample: Sample, data: Array, bounds: Array) -> tuple[_Text, Array, Array]:
    """Each piece once, as a text of its own, with its damped and its plain uses."""
    marks = portable.line_edges(None).marks(data, bounds)
    starts = np.flatnonzero(marks)
    is_number = np.isin(data[starts[:-1]], list(string.digits.encode()))
    is_long = np.diff(starts) > DIGIT_GROUP
    for number in np.flatnonzero(is_number & is_long):
        marks[starts[number + 1] : starts[number] : -DIGIT_GROUP] |= EDGE
    starts = np.flatnonzero(marks)
    numbers, keys = counting.number(counting.hashes(data, starts))
    weights, uses = sample.count(numbers, len(keys), starts.searchsorted(bounds))
    example = np.zeros(len(keys), np.int64)
    example[numbers] = np.arange(len(numbers))
    spans = zip(starts[example].tolist(), starts[example + 1].tolist(), strict=True)
    spelled, ends = end_to_end([data[start:stop].tobytes() for start, stop in spans])
    marks = np.zeros(len(spelled) + 1, np.uint8)
    marks[ends] = CUT
    return _Text(spelled.astype(np.int32), ends, marks), weights, uses


def _add_characters(vocabulary: _Vocabulary, pieces: _Text, uses: Array, size: int) -> None:
    """Characters compete by their plain uses. Damping would leave a script that stands in a few
    long documents without its letters."""
    spelled = pieces.symbols.astype(np.uint8)
    points, sizes, _ = code_points(np.insert(spelled, pieces.bounds[1:], 0))
    owners = (pieces.bounds + np.arange(len(pieces.bounds))).searchsorted(sizes.cumsum()) - 1
    counts, starts = np.bincount(points, np.where(sizes > 1, uses[owners], 0)), Counter[bytes]()
    for point in np.flatnonzero(counts).tolist():
        character = chr(point).encode()
        for length in range(2, len(character) + 1):
            starts[character[:length]] += int(counts[point])
    for start in sorted(starts, key=lambda start: (-starts[start], start))[:size]:
        if starts[start] > 1:
            vocabulary.add(start[:-1], start[-1:], starts[start])
    letters = [
        character
        for character in vocabulary.strings[256:]
        if _may_merge(character) and character_kinds()[ord(character.decode())] == Kind.LETTER
    ]
    for lead in portable.LEADS:
        for letter in string.ascii_letters:
            vocabulary.add(lead.encode(), letter.encode(), np.inf)
    for character in letters:
        vocabulary.add(b" ", character)
    pieces.merge(vocabulary, 256)


def _add_inside(
    vocabulary: _Vocabulary,
    pieces: _Text,
    weights: Array,
    uses: Array,
    rule: Rule,
    size: int,
    progress: Progress,
) -> None:
    def count(numbers: Array, distinct: int) -> tuple[Array, Array]:
        each = (column.repeat(np.diff(pieces.bounds)) for column in (weights, uses))
        damped, plain = (np.bincount(numbers + 1, column, distinct + 1)[1:] for column in each)
        return damped, plain

    begun, usable = len(vocabulary.strings), list(map(_may_merge, vocabulary.strings))
    while (first := len(vocabulary.strings)) - begun < size:
        windows = vocabulary.windows(*count(pieces.symbols, first)[::-1])
        keys = counting.pairs(pieces.symbols, windows.lengths, pieces.marks, LONGEST, False)
        pairs = Pairs.of(keys, first, count)
        most = _LEAST_BATCH + int(_INSIDE_GROWTH * (first - begun))
        allowed, is_usable = rule.allowed(pairs, windows, most), np.array(usable)
        allowed = allowed[is_usable[pairs.firsts[allowed]] & is_usable[pairs.seconds[allowed]]]
        if not _add_best(vocabulary, pairs, allowed[:most]):
            return
        usable += [True] * (len(vocabulary.strings) - first)
        pieces.merge(vocabulary, first)
        progress.update(min(size, first - begun))


def _coded(vocabulary: _Vocabulary, sample: Sample, data: Array, bounds: Array) -> _Text:
    """The whole sample, with every merge so far."""
    merges = vocabulary.merges_from(256)
    codebook = portable.build(merges, vocabulary.first_join, 21, {}, np.zeros(0, np.int64))
    coder = portable.PortableCoder(codebook, CodeSettings()).uncut
    coded = [coder.encode(text).astype(np.int32) for text in sample.texts]
    marks = Edges(codebook.arrays).marks(data, bounds)
    return _Text(np.concatenate(coded), np.cumsum([0, *map(len, coded)]), marks)


def _add_joins(
    vocabulary: _Vocabulary, text: _Text, sample: Sample, rule: Rule, size: int, progress: Progress
) -> Array:
    """Add joins in rounds, until no new one would be kept. Returns what each symbol is worth."""
    strings = vocabulary.strings
    usable = [_may_merge(text) and not text.isdigit() for text in strings]
    while True:
        first = len(strings)
        weights, uses = sample.count(text.symbols, first, text.bounds)
        windows = vocabulary.windows(uses, weights)
        worth = _worth(vocabulary, windows)
        worth[sample.too_rare(strings, text.symbols, text.bounds, vocabulary.merges_from(256))] = 0
        least = np.sort(worth[256:])[-size] if first - 256 >= size else 0
        keys = counting.pairs(text.symbols, windows.lengths, text.marks, LONGEST, True)
        # A pair is no commoner than its parts, so most need no counting.
        may_end = np.array(usable) & (JOIN_WORTH * weights > least)
        may_begin = may_end & np.array([string[-1] not in b"\r\n" for string in strings])
        keys[:-1][~(may_begin[text.symbols[:-1]] & may_end[text.symbols[1:]])] = -1
        pairs = Pairs.of(keys, first, partial(sample.count, bounds=text.bounds))
        pairs = pairs.take(pairs.is_join & (JOIN_WORTH * pairs.weights > least))
        keys, order = np.unique(pairs.keys, return_inverse=True)
        strays = counting.stray_uses(text.symbols, windows.lengths, text.marks, keys)[order]
        pairs = pairs.take(strays <= MOST_STRAY * (strays + pairs.uses))
        most = 4 * _LEAST_BATCH + int(_JOIN_GROWTH * (first - vocabulary.first_join))
        allowed = rule.allowed(pairs, windows, most)
        if len(allowed) <= (first - vocabulary.first_join) // 200:
            return worth
        if not _add_best(vocabulary, pairs, allowed[:most]):
            return worth
        usable += [True] * (len(strings) - first)
        text.merge(vocabulary, first)
        progress.update(size + min(size, first - vocabulary.first_join))


def _add_best(vocabulary: _Vocabulary, pairs: Pairs, best: Array) -> int:
    """Returns how many were added. Those that a better one overlaps go unused, and are dropped."""
    strings, known = vocabulary.strings, len(vocabulary.strings)
    for left, right in zip(pairs.firsts[best].tolist(), pairs.seconds[best].tolist(), strict=True):
        if strings[left] + strings[right] not in _SPECIAL:
            vocabulary.add(strings[left], strings[right])
    return len(strings) - known


def _worth(vocabulary: _Vocabulary, windows: Windows) -> Array:
    """How often each merge is applied, damped. A join counts for less."""
    worth = np.where(windows.is_join, JOIN_WORTH, 1) * windows.weights
    least, merges = np.array(vocabulary.least_worth), vocabulary.merges_from(256)
    for length in range(windows.lengths.max(), 1, -1):
        wholes = np.flatnonzero(windows.lengths == length)
        for parts in merges[wholes - 256].T:
            is_piece_of_join = windows.is_join[wholes] & ~windows.is_join[parts]
            np.add.at(worth, parts, worth[wholes] / np.where(is_piece_of_join, JOIN_WORTH, 1))
    return np.maximum(worth, least)


def _may_merge(text: bytes) -> bool:
    """Not part of a character. Nor a numeral beyond ASCII, which stock tools set apart, nor a
    character that a later Unicode may make one."""
    characters = text.decode(errors="ignore")
    return characters.encode() == text and not any(
        unicodedata.category(c) in ("Nd", "Nl", "No", "Cn") and not c.isascii() for c in characters
    )
