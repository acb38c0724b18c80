"""Choose a codebook's strings for text whose cuts are given. Each round codes the text, adds the
commonest pairs of neighbouring windows, and drops the strings that save the fewest symbols.

Both `fit` on splits and `train --preset hashed` use it. A string that too few documents use saves
nothing, and so gets no code.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import counted, fitted
from compressor.coding.pieces import Edges, end_to_end, no_edges
from compressor.coding.vocabulary import BYTES
from compressor.fitting.join_rule import Pairs, Rule, Windows
from compressor.fitting.sample import Sample
from compressor.kernels import counting, matching
from compressor.kernels.arrays import Array, Ragged
from compressor.progress import Progress
from compressor.settings import SplitSettings
from compressor.splitting import piece_edges
from compressor.storage import JsonObject

# Across an edge: the most bits that a join may cost, by `joining.Rule`, and what a symbol that it
# saves counts. More of either is denser, and harder to learn.
_MAX_SURPRISAL, _JOIN_WORTH = 6.0, 0.5
# For each round: the shares of the codebook's size that it may add, and may keep.
_GROWING, _GROWING_ROUNDS = (0.25, 1.1), 13  # one more for each bit above 16
_CLOSING = ((0.08, 1.1), (0.08, 1.1), (0.08, 1.04), (0, 1.04), (0, 1))
_FIRST_ADDITIONS = 300  # doubled each round: early pairs are only steps towards longer strings


@dataclass(frozen=True)
class Chosen:
    strings: list[bytes]  # sorted
    costs: Array  # of each symbol
    edges: Edges
    symbols: Ragged  # of the sample's texts

    def codebook(self, bits: int, source: JsonObject, fitted_on: Array) -> ArrayFile:
        about = bits, source, fitted_on, counted.KIND
        return fitted.build(self.strings, self.costs, self.edges, *about)


def choose_strings(sample: Sample, split: SplitSettings, size: int) -> Chosen:
    """At most `size` strings. If the sample was cut between pieces, a string is part of one piece,
    or joins whole ones."""
    assert sample.starts is not None
    edges = piece_edges.edges() if split.score == "piece" else no_edges()
    data, bounds = end_to_end(sample.texts)
    cuts = np.concatenate([starts + at for starts, at in zip(sample.starts, bounds, strict=False)])
    marks = edges.marks(data, bounds, cuts)
    plan = [*[_GROWING] * (_GROWING_ROUNDS + max(0, size.bit_length() - 16)), *_CLOSING]
    strings: list[bytes] = []
    known: dict[bytes, float] = {}  # damped uses
    with Progress("Fitting", len(plan), " rounds") as progress:
        for number, (added, kept) in enumerate(plan):
            trie = fitted.trie_for(strings, _costs(strings, known))
            symbols, ends = matching.encode(*trie, data, marks, bounds)
            weights, uses = sample.count(symbols, 256 + len(strings), ends)
            windows = _windows(strings, trie, edges, weights, uses)
            windows.weights[sample.too_rare(windows.strings, symbols, ends)] = 0
            known = dict(zip(windows.strings, windows.weights.tolist(), strict=True))
            worth = np.where(windows.is_join, _JOIN_WORTH, 1) * windows.weights
            saved = worth[256:] * (np.diff(windows.part_bounds) - 1)
            savings = dict(zip(strings, saved.tolist(), strict=True))
            if most := min(int(size * added), _FIRST_ADDITIONS << number):
                keys = counting.pairs(symbols, windows.lengths, marks, matching.LONGEST, True)
                pairs = Pairs.of(keys, len(windows.strings), partial(sample.count, bounds=ends))
                pairs = pairs.take(Rule(_MAX_SURPRISAL).allowed(pairs, windows, most))
                worth = np.where(pairs.is_join, _JOIN_WORTH, 1) * pairs.weights
                best = np.argsort(-worth, kind="stable")[:most]
                for string, pair in zip(pairs.spell(windows.strings, best), best, strict=True):
                    known.setdefault(string, pairs.weights[pair])
                    savings.setdefault(string, worth[pair])
            ranked = sorted(savings, key=lambda string: (-savings[string], string))
            strings = sorted(s for s in ranked[: int(size * kept)] if savings[s] > 0)
            progress.update(number + 1)
    costs = _costs(strings, known)
    coded = matching.encode(*fitted.trie_for(strings, costs), data, marks, bounds)
    return Chosen(strings, costs, edges, Ragged(*coded))


def _windows(
    strings: list[bytes], trie: tuple[Array, Array], edges: Edges, weights: Array, uses: Array
) -> Windows:
    spelled, bounds = end_to_end(strings)
    marks = edges.marks(spelled, bounds)
    parts = matching.encode_each_without_itself(*trie, spelled, marks, bounds)
    counts = np.diff(np.flatnonzero(marks).searchsorted(bounds))
    return Windows([*BYTES, *strings], uses, weights, np.pad(counts > 1, (256, 0)), *parts)


def _costs(strings: list[bytes], weights: dict[bytes, float]) -> Array:
    counts = np.array([weights.get(string, 0) for string in (*BYTES, *strings)]) + 0.5
    costs: Array = (-8 * np.log2(counts / counts.sum())).clip(1, 255).astype(np.uint8)
    return costs
