"""The quick judge: modified Kneser-Ney, mixed with the test document's own earlier n-grams.

The mixture stands for a model's ability to copy a name, which symbols can help or spoil. Its
weights are fitted on training documents that are kept out of the counts.
"""

from collections.abc import Sequence

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.counting import number, seen_before

ORDER = 4
TUNING_ONE_IN = 20
_EM_STEPS = 25


def costs(train: Sequence[Array], test: Sequence[Array], vocab_size: int) -> list[Array]:
    """The bits of each symbol of each test document, and then of its end."""
    tuning = train[1::TUNING_ONE_IN]
    counted = [document for i, document in enumerate(train) if i % TUNING_ONE_IN != 1]
    start, end = vocab_size + 1, vocab_size
    opening, closing = np.full(ORDER - 1, start), [end]
    documents = [*counted, *tuning, *test]
    stream = np.concatenate([p for d in documents for p in (opening, d, closing)], dtype=np.int64)
    bounds = np.cumsum([0, *(len(d) + ORDER for d in documents)])
    first_scored = bounds[len(counted)]
    scored_bounds = bounds[len(counted) :] - first_scored

    # grams[k][t] numbers the k symbols that end at t.
    grams = [np.zeros(len(stream), np.int32)]
    for _ in range(ORDER):
        grams.append(number(np.roll(grams[-1], 1).astype(np.int64) * (start + 1) + stream)[0])
    is_target = stream != start
    static, known = _kneser_ney(grams, is_target, first_scored, vocab_size + 1)
    copied, repeated = _within_document([g[first_scored - 1 :] for g in grams], scored_bounds)

    scored = np.flatnonzero(is_target[first_scored:])
    chances = np.vstack([static, *copied]).T[scored]
    # A context that the document has not had yet predicts nothing, so it gets no weight.
    usable = np.arange(ORDER + 1) <= np.arange(ORDER + 1).repeat(ORDER + 1)[:, None]
    cases = (repeated * (ORDER + 1) + known)[scored]
    is_tuning = scored < scored_bounds[len(tuning)]
    weights = _mixture_weights(chances[is_tuning], cases[is_tuning], usable)
    surprisals = -np.log2((chances * weights[cases]).sum(1))
    return np.split(surprisals, scored.searchsorted(scored_bounds[1:-1]))[len(tuning) :]


def _kneser_ney(
    grams: list[Array], is_target: Array, first_scored: int, outcomes: int
) -> tuple[Array, Array]:
    """From `first_scored` on: each symbol's probability, and how many orders knew its context."""
    counted = np.flatnonzero(is_target[:first_scored])
    chance = np.full(len(is_target) - first_scored, 1 / outcomes)
    known = np.zeros(len(chance), np.int64)
    for order in range(1, ORDER + 1):
        ngrams, contexts = grams[order], grams[order - 1]
        places = counted if order == ORDER else _one_of_each(grams[order + 1], counted)
        counts = np.bincount(ngrams[places], minlength=ngrams.max() + 1)
        discounted = _discounts(counts)[counts.clip(max=3)]
        places, size = _one_of_each(ngrams, counted), contexts.max() + 1
        totals = np.bincount(contexts[places - 1], counts[ngrams[places]], size)
        spare = np.bincount(contexts[places - 1], discounted[ngrams[places]], size)
        gram, context = ngrams[first_scored:], contexts[first_scored - 1 : -1]
        seen = totals[context] > 0
        mass = counts[gram] - discounted[gram] + spare[context] * chance
        chance = np.where(seen, mass / totals[context].clip(1), chance)
        known += seen
    return chance, known


def _one_of_each(numbers: Array, places: Array) -> Array:
    """One of these places for each distinct number at them."""
    chosen = np.full(numbers.max() + 1, -1)
    chosen[numbers[places]] = places
    return chosen[chosen >= 0]


def _discounts(counts: Array) -> Array:
    """The discounts for counts of 0, 1, 2 and more. Chen and Goodman's estimate, kept sane on
    little data."""
    n = np.bincount(counts.clip(max=5), minlength=6) + 1
    y = n[1] / (n[1] + 2 * n[2])
    return np.array([0, *(np.clip(k - (k + 1) * y * n[k + 1] / n[k], 0.1, k) for k in (1, 2, 3))])


def _within_document(grams: list[Array], bounds: Array) -> tuple[list[Array], Array]:
    """For each order, a symbol's share of what followed its context earlier in the document; and
    how many orders have had their context. `grams` begin one place before the documents."""
    shares, repeated = [], np.zeros(bounds[-1], np.int64)
    is_target = np.ones(bounds[-1], bool)
    is_target[bounds[:-1, None] + np.arange(ORDER - 1)] = False
    for order in range(1, ORDER + 1):
        repeats, contexts = (
            seen_before(np.where(is_target, numbers + 1, 0), bounds, numbers.max() + 2)
            for numbers in (grams[order][1:], grams[order - 1][:-1])
        )
        shares.append(repeats / contexts.clip(1))
        repeated += contexts > 0
    return shares, repeated


def _mixture_weights(chances: Array, cases: Array, usable: Array) -> Array:
    """[cases, parts], by EM. One imagined use of each part keeps every weight above zero."""
    weights = usable / usable.sum(1, keepdims=True)
    for _ in range(_EM_STEPS):
        shares = chances * weights[cases]
        shares /= shares.sum(1, keepdims=True)
        uses = [np.bincount(cases, share, len(usable)) for share in shares.T]
        weights = usable + np.stack(uses, 1, dtype=float)  # with no cases, those are integers
        weights /= weights.sum(1, keepdims=True)
    return weights
