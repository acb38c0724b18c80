"""Scores for whole documents, from a scorer of spans."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from compressor.coding.prior import Prior
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import chunk_spans
from compressor.settings import SplitSettings

if TYPE_CHECKING:
    from compressor.models.scorers import Scorer

PRIOR_FLOOR = 2.0**-24
SLAB_BYTES = 8 << 20  # the most text whose prefixes are shared at once; bounds the tree's memory


def first_byte_scores(prior: Prior, kind: str) -> Array:
    """Rounded to 1/4096 bit, which hides the last-digit differences between log2 functions."""
    surprisal = -np.log2(np.maximum(prior, PRIOR_FLOOR))
    bits = surprisal if kind == "surprisal" else np.full(256, (surprisal * prior).sum())
    scores: Array = (np.round(bits * 4096) / 4096).astype(np.float32)
    return scores


def score_documents(
    texts: Sequence[bytes], scorer: "Scorer", first_byte: Array, settings: SplitSettings
) -> list[Array]:
    data = np.frombuffer(b"".join(texts), np.uint8)
    offsets = np.cumsum([0, *map(len, texts)])
    scores = np.empty(len(data), np.float32)
    begins, ends = chunk_spans(data, offsets, settings.chunk_size, settings.apply_line_split)
    slabs = [*begins.searchsorted(range(0, len(data), SLAB_BYTES)), len(begins)]
    for low, high in pairwise(slabs):
        if low < high:
            origin, slab = begins[low], slice(begins[low], ends[high - 1])
            spans = begins[low:high] - origin, ends[low:high] - origin
            scorer.score(data[slab], *spans, settings.score, scores[slab])
    firsts = offsets[:-1][offsets[:-1] < offsets[1:]]
    scores[firsts] = first_byte[data[firsts]]
    return [scores[start:stop] for start, stop in pairwise(offsets.tolist())]


def cut_rules(settings: SplitSettings) -> Array:
    """The settings as `kernels.cuts` takes them; an unset threshold becomes NaN."""
    quantiles = settings.base_global_quantile, settings.base_monotonic_quantile
    return np.array([*quantiles, settings.global_threshold, settings.monotonic_threshold], float)
