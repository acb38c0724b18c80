"""Scores and cuts for whole documents, from any scorer."""

from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import numpy as np

from compressor.coding.prior import UNIFORM, Prior
from compressor.kernels import cuts, words
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.chunks import chunk_spans
from compressor.settings import SplitSettings
from compressor.threads import in_groups

if TYPE_CHECKING:
    from compressor.models.scorers import Scorer

PRIOR_FLOOR = 2.0**-24
SLAB_BYTES = 8 << 20  # the most text whose prefixes are shared at once; bounds the tree's memory


class TextScorer(Protocol):
    device: str

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        """Each byte's "surprisal" or "entropy" as float32. That of a text's first may be unset."""


class ChunkScorer:
    """Gives the texts to a transformer or its table in chunks. Those have their own threads."""

    def __init__(self, scorer: "Scorer", settings: SplitSettings, device: str) -> None:
        self._scorer, self.device = scorer, device
        self._chunking = settings.chunk_size, settings.apply_line_split

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        data, scores = texts.values, np.empty(len(texts.values), np.float32)
        begins, ends = chunk_spans(data, texts.bounds, *self._chunking)
        slabs = [*begins.searchsorted(range(0, len(data), SLAB_BYTES)), len(begins)]
        for low, high in pairwise(slabs):
            if low < high:
                origin, slab = begins[low], slice(begins[low], ends[high - 1])
                spans = begins[low:high] - origin, ends[low:high] - origin
                self._scorer.score(data[slab], *spans, kind, scores[slab])
        return scores


def first_byte_scores(prior: Prior | None, kind: str) -> Array:
    """Rounded to 1/4096 bit, which hides the last-digit differences between log2 functions."""
    prior = prior or UNIFORM
    surprisal = -np.log2(np.maximum(prior, PRIOR_FLOOR))
    bits = surprisal if kind == "surprisal" else np.full(256, (surprisal * prior).sum())
    scores: Array = (np.round(bits * 4096) / 4096).astype(np.float32)
    return scores


def score_documents(
    texts: Ragged, scorer: TextScorer, first_byte: Array, settings: SplitSettings, threads: int = 1
) -> Ragged:
    scores = scorer.score(texts, settings.byte_score, threads)

    def finish(first: int, stop: int) -> None:
        bounds = texts.bounds[first : stop + 1]
        cuts.score_first_bytes(texts.values, bounds, first_byte, scores)
        if settings.score == "word":
            words.gather(texts.values, bounds, scores)

    in_groups(finish, texts, threads)
    return Ragged(scores, texts.bounds)


def cut_documents(scores: Ragged, rules: Array, threads: int = 1) -> Ragged:
    def cut_group(first: int, stop: int) -> Ragged:
        return Ragged(*cuts.cut_each(scores.values, scores.bounds[first : stop + 1], rules))

    return Ragged.concatenate(in_groups(cut_group, scores, threads))


def cut_rules(settings: SplitSettings) -> Array:
    """The settings as `kernels.cuts` takes them; an unset threshold becomes NaN."""
    quantiles = settings.base_global_quantile, settings.base_monotonic_quantile
    return np.array([*quantiles, settings.global_threshold, settings.monotonic_threshold], float)
