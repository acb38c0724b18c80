"""The score "piece": the surprisal of a piece, given only the end of the piece before it.

So two pieces are cut apart wherever they stand, or nowhere. That lets the hashed model remember
its answers. `piece_edges` says what a piece is.
"""

import math
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from compressor.coding import piece_kernel
from compressor.kernels import piece_cuts
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.hashed import UNIT
from compressor.kernels.piece_cuts import CONTEXT_BYTES, IS_DIGIT, MOST_BITS, NEWLINE, SURE_CUT_BITS
from compressor.models.hashed_scorer import HashedScorer
from compressor.settings import SplitSettings
from compressor.splitting.piece_edges import edges
from compressor.splitting.scoring import TextScorer
from compressor.threads import in_groups

_KERNELS: WeakKeyDictionary[HashedScorer, piece_kernel.PieceKernel] = WeakKeyDictionary()


def starts(text: bytes) -> Array:
    return np.flatnonzero(edges().marks(*Ragged.of_texts([text]))[:-1])


def scores(texts: Ragged, scorer: TextScorer, first_byte: Array, threads: int) -> Array:
    is_short = len(texts.values) < piece_kernel.MOST_BYTES
    if not (isinstance(scorer, HashedScorer) and scorer.device == "cpu" and is_short):
        return scores_of_pairs(texts, scorer, threads)
    if scorer not in _KERNELS:
        model = piece_cuts.Model(scorer.table, MOST_BITS * UNIT)
        _KERNELS[scorer] = _kernel(piece_cuts.score, model)
    found = np.zeros(len(texts.values), np.float32)

    def score_group(first: int, stop: int) -> None:
        data, bounds = texts.part(first, stop)
        _KERNELS[scorer].encode(data.tobytes(), bounds=bounds, more=(found[texts.bounds[first] :],))

    in_groups(score_group, texts, threads)
    return found


def scores_of_pairs(texts: Ragged, scorer: TextScorer, threads: int) -> Array:
    """The plain way, for any model and device: each piece with its context is scored as a text."""
    openers = texts.bounds[:-1] + np.arange(len(texts.bounds) - 1)
    data = np.insert(texts.values, texts.bounds[:-1], NEWLINE)  # a text begins as a line does
    data.flags.writeable = False  # as text is, so that no kernel is compiled twice
    bounds = np.append(np.column_stack((openers, openers + 1)), len(data))
    places = np.flatnonzero(edges().marks(data, np.unique(bounds)))
    is_piece = ~np.isin(places[1:-1], openers)
    before, start, stop = places[:-2][is_piece], places[1:-1][is_piece], places[2:][is_piece]
    before = np.maximum(before, start - CONTEXT_BYTES)
    ends = np.append(0, (stop - before).cumsum())
    pairs = data[np.arange(ends[-1]) + (before - ends[:-1]).repeat(stop - before)]
    pairs.flags.writeable = False
    surprisals = scorer.score(Ragged(pairs, ends), "surprisal", threads)
    spans = np.column_stack((ends[1:] - (stop - start), ends[1:])).ravel()
    bits = np.add.reduceat(np.append(surprisals, 0), spans, dtype=np.float64)[::2]
    is_sure = (data[start - 1] == NEWLINE) | IS_DIGIT[data[stop - 1]]
    found = np.zeros(len(data), np.float32)
    found[start] = np.minimum(bits, MOST_BITS) + SURE_CUT_BITS * is_sure
    return np.delete(found, openers)


def _kernel(kernel: Callable[..., int], model: piece_cuts.Model) -> piece_kernel.PieceKernel:
    tables = piece_cuts.Tables(piece_kernel.automaton_of(edges()), model)

    def new_scratch(text_bytes: int) -> piece_cuts.Scratch:
        return piece_cuts.new_scratch(piece_cuts.MEMO_BYTES)

    return piece_kernel.PieceKernel(kernel, tables, new_scratch, most_cache=0)


class Cutter:
    """Finds the cuts at a fixed threshold, and scores only the bytes that can decide one."""

    def __init__(self, scorer: HashedScorer, threshold: float) -> None:
        self.model = piece_cuts.Model(scorer.table, math.floor(threshold * UNIT))
        self.edges, self._kernel = edges(), _kernel(piece_cuts.find_starts, self.model)

    def split(self, texts: Ragged, threads: int) -> Ragged:
        return self._kernel.encode_batch(texts, threads)


def cutter_for(scorer: HashedScorer, settings: SplitSettings) -> Cutter | None:
    """None if these cuts need every piece's whole score, or if a GPU is to score."""
    threshold = settings.global_threshold
    has_rise = settings.monotonic_threshold is not None or settings.base_monotonic_quantile != 1
    if settings.score != "piece" or threshold is None or has_rise or scorer.device != "cpu":
        return None
    return Cutter(scorer, threshold) if 0 <= threshold < SURE_CUT_BITS else None
