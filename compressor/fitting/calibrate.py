"""`entropy-window calibrate`: fixed thresholds for given quantiles, a ratio or a patch size.

Scores go into histograms and a temporary file, so the sample may be larger than memory.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from compressor.errors import require
from compressor.kernels.arrays import Array, CutRules, Ragged
from compressor.outputs import kept_scores
from compressor.progress import Progress
from compressor.records import reading, record, sampling
from compressor.records.source import Source
from compressor.settings import SplitSettings
from compressor.splitting.description import describe
from compressor.splitting.scoring import cut_documents
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter

STEPS_PER_BIT, REACH = 1024, 128
MOST_MISS = 0.02  # of the figure that is aimed at
_SEARCH_STEPS, _CLOSE_ENOUGH, _BATCH_BYTES = 24, 0.001, 2 << 20


@dataclass(frozen=True)
class Aim:
    """What to calibrate for. With neither figure, the quantiles are those of the settings."""

    bytes_per_symbol: float | None = None
    patch_size: float | None = None
    moves_rise: bool = False  # whether the search gives the rise the same quantile as the score

    def __post_init__(self) -> None:
        require(
            self.bytes_per_symbol is None or self.patch_size is None,
            "give --bytes_per_symbol or --patch_size, not both",
        )
        for name in ("bytes_per_symbol", "patch_size"):
            value = getattr(self, name)
            require(value is None or value > 0, f"--{name} must be above 0, not {value}")


@dataclass(frozen=True)
class Calibration:
    base_global_quantile: float
    base_monotonic_quantile: float
    global_threshold: float
    monotonic_threshold: float  # REACH if the rule is off
    bytes_per_symbol: float | None  # None for a patch size, which needs no codebook
    patch_size: float
    sample_bytes: int


class _Sample:
    def __init__(self, spool: IO[bytes], codec: Codec | None, fixed_rise: float | None) -> None:
        self._spool, self._codec, self._fixed_rise = spool, codec, fixed_rise
        self._histograms = np.zeros((2, 2 * REACH * STEPS_PER_BIT + 1), np.int64)
        self._batches = self.size = 0

    def add(self, texts: list[bytes], scores: list[Array]) -> None:
        for histogram, values in zip(self._histograms, (scores, map(np.diff, scores)), strict=True):
            steps = np.ceil(np.concatenate(list(values)).clip(-REACH, REACH) * STEPS_PER_BIT)
            bins = steps.astype(np.int64) + REACH * STEPS_PER_BIT
            histogram += np.bincount(bins, minlength=len(histogram))
        for array in (*Ragged.of_texts(texts), np.concatenate(scores)):
            np.save(self._spool, array)
        self._batches, self.size = self._batches + 1, self.size + sum(map(len, texts))

    def at(self, quantiles: tuple[float, float]) -> Calibration:
        level, rise = map(_threshold, self._histograms, quantiles)
        rise = rise if self._fixed_rise is None else self._fixed_rise
        segments = symbols = 0
        self._spool.seek(0)
        for _ in range(self._batches):
            data, bounds, scores = (np.load(self._spool) for _ in range(3))
            data.flags.writeable = False  # as text is, so that no kernel is compiled twice
            starts = cut_documents(Ragged(scores, bounds), CutRules(1.0, 1.0, level, float(rise)))
            segments += len(starts.values)
            if self._codec is not None:
                symbols += len(self._codec.encode_joined(Ragged(data, bounds), starts, None).values)
        ratio = self.size / symbols if symbols else None
        return Calibration(*quantiles, level, rise, ratio, self.size / segments, self.size)


def calibrate(
    sources: Sequence[Source],
    split: SplitSettings,
    codec: Codec | None,
    sample_bytes: int | None,
    aim: Aim,
) -> Calibration:
    """Quantiles are over the whole sample. A patch size needs no `codec`."""
    require(
        split.segmentation == "entropy", "this recipe cuts by no scores, so it has no thresholds"
    )
    splitter = Splitter(split)
    level, rise = splitter.settings.base_global_quantile, splitter.settings.base_monotonic_quantile
    assert level is not None and rise is not None
    with tempfile.TemporaryFile() as spool:
        sample = _Sample(spool, codec, split.monotonic_threshold)
        with Progress("Scoring", sample_bytes) as progress:
            for texts, scores in _scored(sources, splitter, sample_bytes):
                sample.add(texts, scores)
                progress.update(sample.size)
        require(sample.size, f"{sources[0].label} has no text to calibrate on")

        def at(quantile: float) -> Calibration:
            return sample.at((quantile, quantile if aim.moves_rise else rise))

        if aim.patch_size is not None:
            return _search(at, "patch_size", aim.patch_size)
        if aim.bytes_per_symbol is not None:
            return _search(at, "bytes_per_symbol", aim.bytes_per_symbol)
        return sample.at((level, rise))


def _threshold(histogram: Array, quantile: float) -> float:
    if quantile == 1:
        return float(REACH)
    step = histogram.cumsum().searchsorted(quantile * histogram.sum())
    return float(step / STEPS_PER_BIT - REACH)


def _search(at: Callable[[float], Calibration], name: str, wanted: float) -> Calibration:
    def miss(found: Calibration) -> float:
        return float(getattr(found, name)) - wanted

    low, high = at(0.0), at(1.0)
    for _ in range(_SEARCH_STEPS):
        if miss(low) >= 0 or miss(high) < _CLOSE_ENOUGH:
            break
        middle = at((low.base_global_quantile + high.base_global_quantile) / 2)
        low, high = (middle, high) if miss(middle) < 0 else (low, middle)
    nearest = min(high, low, key=lambda found: abs(miss(found)))
    require(
        abs(miss(nearest)) <= MOST_MISS * wanted,
        f"--{name} {wanted:g} is out of reach: on this text the nearest thresholds give "
        f"{getattr(low, name):.2f} and {getattr(high, name):.2f}",
    )
    return nearest


def _scored(
    sources: Sequence[Source], splitter: Splitter, size: int | None
) -> Iterator[tuple[list[bytes], list[Array]]]:
    """Batches of about `size` bytes of text in all. The model scores what has kept no scores."""
    mark = kept_scores.mark_of(describe(splitter.settings))

    def take(text_key: str | None, fields: record.Record) -> tuple[bytes, Array | None]:
        text = record.text_of(fields, text_key)
        return text, kept_scores.scores_in(fields, len(text), mark)

    def completed() -> tuple[list[bytes], list[Array]]:
        unscored = [text for text, scores in batch if scores is None]
        new = iter(splitter.scores_batch(unscored) if unscored else ())
        return [text for text, _ in batch], [next(new) if s is None else s for _, s in batch]

    batch, held = list[tuple[bytes, Array | None]](), 0
    for source, raw in sampling.sample(sources, kept_scores.stored_size(sources, size)):
        if found := reading.extract(source, raw, partial(take, source.settings.text_key)):
            batch.append(found)
            held += len(found[0]) + 64
        if held >= _BATCH_BYTES:
            yield completed()
            batch, held = [], 0
    if batch:
        yield completed()
