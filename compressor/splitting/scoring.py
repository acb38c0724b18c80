"""Scores and cuts for whole documents, from any scorer."""

from importlib import import_module
from itertools import pairwise
from typing import TYPE_CHECKING, Protocol

import numpy as np

from compressor.coding.prior import UNIFORM, Prior
from compressor.kernels import cuts
from compressor.kernels.arrays import Array, CutRules, Ragged
from compressor.kernels.chunks import chunk_spans
from compressor.scores import Score
from compressor.settings import SplitSettings
from compressor.splitting.streaming import Follower
from compressor.threads import in_groups

if TYPE_CHECKING:
    from compressor.models.scorers import Scorer

PRIOR_FLOOR = 2.0**-24
SLAB_BYTES = 8 << 20  # the most text whose prefixes are shared at once; bounds the tree's memory


class TextScorer(Protocol):
    device: str
    scores_first_byte: bool  # if not, the prior scores it

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        """Each byte's "surprisal" or "entropy" as float32. That of a text's first may be unset."""

    def score_both(self, texts: Ragged, threads: int) -> tuple[Array, Array]:
        """The entropies and the surprisals."""

    def follower(self) -> Follower:
        """A function that scores one new text as it grows."""


class Rule(Protocol):
    """A module that divides text into units, such as words, and gives each one score."""

    def scores(self, texts: Ragged, scorer: TextScorer, first_byte: Array, threads: int) -> Array:
        """Float32 bits: each unit's score on its first byte, and 0 on its others."""

    def starts(self, text: bytes) -> Array:
        """Where its units start."""


class ChunkScorer:
    """Gives the texts to a transformer in chunks. It has threads of its own."""

    scores_first_byte = False

    def __init__(self, scorer: "Scorer", settings: SplitSettings, device: str) -> None:
        self._scorer, self.device = scorer, device
        self._chunking = settings.chunk_size, settings.apply_line_split

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        data = texts.values
        scores = np.zeros((2, len(data)) if kind == "both" else len(data), np.float32)
        begins, ends = chunk_spans(data, texts.bounds, *self._chunking)
        slabs = [*begins.searchsorted(range(0, len(data), SLAB_BYTES)), len(begins)]
        for low, high in pairwise(slabs):
            if low < high:
                origin, slab = begins[low], slice(begins[low], ends[high - 1])
                spans = begins[low:high] - origin, ends[low:high] - origin
                self._scorer.score(data[slab], *spans, kind, scores[..., slab])
        return scores

    def score_both(self, texts: Ragged, threads: int) -> tuple[Array, Array]:
        entropies, surprisals = self.score(texts, "both", threads)
        return entropies, surprisals

    def follower(self) -> Follower:
        """Scores the present chunk again for each call, which the chunk's size bounds."""
        size, ends_at_lines = self._chunking
        before, chunk = b"", b""  # a chunk has the byte before it as context

        def follow(data: bytes) -> float:
            nonlocal before, chunk
            chunk += data
            begun = chunk.rfind(b"\n") + 1 if ends_at_lines else 0
            begun += (len(chunk) - begun) // size * size
            if begun:
                before, chunk = chunk[begun - 1 : begun], chunk[begun:]
            span = np.frombuffer(before + chunk + b"?", np.uint8)  # no entropy depends on its byte
            scores = np.empty(len(span), np.float32)
            self._scorer.score(span, np.array([0]), np.array([len(span)]), "entropy", scores)
            return float(scores[-1])

        return follow


def first_byte_scores(prior: Prior | None, kind: str) -> Array:
    """Rounded to 1/4096 bit, which hides the last-digit differences between log2 functions."""
    prior = prior or UNIFORM
    surprisal = -np.log2(np.maximum(prior, PRIOR_FLOOR))
    bits = surprisal if kind == "surprisal" else np.full(256, (surprisal * prior).sum())
    scores: Array = (np.round(bits * 4096) / 4096).astype(np.float32)
    return scores


def rule_of(kind: Score) -> Rule | None:
    return import_module(f"compressor.splitting.{kind.module}") if kind.module else None


def score_documents(
    texts: Ragged, scorer: TextScorer, first_byte: Array, kind: Score, threads: int = 1
) -> Ragged:
    if rule := rule_of(kind):
        return Ragged(rule.scores(texts, scorer, first_byte, threads), texts.bounds)
    return with_first_bytes(texts, scorer.score(texts, kind.of_byte, threads), scorer, first_byte)


def with_first_bytes(texts: Ragged, scores: Array, scorer: TextScorer, first_byte: Array) -> Ragged:
    """Complete a scorer's scores, in place."""
    if not scorer.scores_first_byte:
        cuts.score_first_bytes(*texts, first_byte, scores)
    return Ragged(scores, texts.bounds)


def cut_documents(scores: Ragged, rules: CutRules, threads: int = 1) -> Ragged:
    def cut_group(first: int, stop: int) -> Ragged:
        return Ragged(*cuts.cut_each(scores.values, scores.bounds[first : stop + 1], rules))

    return Ragged.concatenate(in_groups(cut_group, scores, threads))


def cut_rules(settings: SplitSettings) -> CutRules:
    quantiles = settings.base_global_quantile, settings.base_monotonic_quantile
    thresholds = settings.global_threshold, settings.monotonic_threshold
    return CutRules(*(np.nan if v is None else float(v) for v in (*quantiles, *thresholds)))
