"""Choose a codebook's strings for text whose cuts are given. Each round codes the text, adds the
commonest pairs of neighbouring windows, and drops the strings that save the fewest symbols."""

from functools import partial

import numpy as np

from compressor.coding import fitted, pieces
from compressor.coding.pieces import end_to_end
from compressor.coding.vocabulary import BYTES
from compressor.fitting.joining import Pairs
from compressor.fitting.sample import Sample
from compressor.kernels import counting, matching
from compressor.kernels.arrays import Array
from compressor.progress import Progress

# For each round: the shares of the codebook's size that it may add, and may keep.
_GROWING, _GROWING_ROUNDS = (0.25, 1.1), 13  # one more for each bit above 16
_CLOSING = ((0.08, 1.1), (0.08, 1.1), (0.08, 1.04), (0, 1.04), (0, 1))
_FIRST_ADDITIONS = 300  # doubled each round: early pairs are only steps towards longer strings


def choose_strings(sample: Sample, size: int) -> tuple[list[bytes], Array, int]:
    """At most `size` sorted strings, each symbol's cost, and the text's number of symbols."""
    assert sample.starts is not None
    data, bounds = end_to_end(sample.texts)
    cuts = np.concatenate([starts + at for starts, at in zip(sample.starts, bounds, strict=False)])
    marks = pieces.no_edges().marks(data, bounds, cuts)
    plan = [*[_GROWING] * (_GROWING_ROUNDS + max(0, size.bit_length() - 16)), *_CLOSING]
    strings: list[bytes] = []
    known: dict[bytes, float] = {}  # damped uses
    with Progress("Fitting", len(plan), " rounds") as progress:
        for number, (added, kept) in enumerate(plan):
            trie, windows = fitted.trie_for(strings, _costs(strings, known)), [*BYTES, *strings]
            symbols, ends = matching.encode(*trie, data, marks, bounds)
            weights = sample.count(symbols, len(windows), ends)[0]
            weights[sample.too_rare(windows, symbols, ends)] = 0
            known = dict(zip(windows, weights.tolist(), strict=True))
            saved = weights[256:] * (_symbols_without(strings, trie) - 1)
            savings = dict(zip(strings, saved.tolist(), strict=True))
            if most := min(int(size * added), _FIRST_ADDITIONS << number):
                lengths = np.array(list(map(len, windows)))
                keys = counting.pairs(symbols, lengths, marks, matching.LONGEST, False)
                pairs = Pairs.of(keys, len(windows), partial(sample.count, bounds=ends))
                best = np.arange(min(most, len(pairs.uses)))
                for string, weight in zip(pairs.spell(windows, best), pairs.weights, strict=False):
                    known.setdefault(string, weight)
                    savings.setdefault(string, weight)
            ranked = sorted(savings, key=lambda string: (-savings[string], string))
            strings = sorted(s for s in ranked[: int(size * kept)] if savings[s] > 0)
            progress.update(number + 1)
    costs = _costs(strings, known)
    symbols, _ = matching.encode(*fitted.trie_for(strings, costs), data, marks, bounds)
    return strings, costs, len(symbols)


def _symbols_without(strings: list[bytes], trie: tuple[Array, Array]) -> Array:
    """How many symbols would stand for each string if it had no code."""
    spelled, bounds = end_to_end(strings)
    marks = pieces.no_edges().marks(spelled, bounds)
    return np.diff(matching.encode_each_without_itself(*trie, spelled, marks, bounds)[1])


def _costs(strings: list[bytes], weights: dict[bytes, float]) -> Array:
    counts = np.array([weights.get(string, 0) for string in (*BYTES, *strings)]) + 0.5
    costs: Array = (-8 * np.log2(counts / counts.sum())).clip(1, 255).astype(np.uint8)
    return costs
