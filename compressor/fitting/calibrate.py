"""`entropy-window calibrate`: fixed thresholds for given quantiles, or for a wanted ratio.

Scores go into histograms and a temporary file, so the sample may be larger than memory.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np

from compressor.corpus import inputs
from compressor.errors import require
from compressor.kernels.arrays import Array
from compressor.kernels.cuts import segment_starts
from compressor.progress import Progress
from compressor.records import sampling
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings, SplitSettings
from compressor.splitting.scoring import cut_rules
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter

STEPS_PER_BIT, REACH = 1024, 128
_SEARCH_STEPS, _CLOSE_ENOUGH = 20, 0.001


@dataclass(frozen=True)
class Calibration:
    base_global_quantile: float
    base_monotonic_quantile: float
    global_threshold: float
    monotonic_threshold: float
    bytes_per_symbol: float
    sample_bytes: int


class _Sample:
    def __init__(self, spool: IO[bytes], codec: Codec) -> None:
        self._spool, self._codec, self._batches, self.size = spool, codec, 0, 0
        self._histograms = np.zeros((2, 2 * REACH * STEPS_PER_BIT + 1), np.int64)

    def add(self, texts: list[bytes], scores: list[Array]) -> None:
        for histogram, values in zip(self._histograms, (scores, map(np.diff, scores)), strict=True):
            steps = np.ceil(np.concatenate(list(values)).clip(-REACH, REACH) * STEPS_PER_BIT)
            bins = steps.astype(np.int64) + REACH * STEPS_PER_BIT
            histogram += np.bincount(bins, minlength=len(histogram))
        np.save(self._spool, np.cumsum([len(text) for text in texts]))
        np.save(self._spool, np.frombuffer(b"".join(texts), np.uint8))
        np.save(self._spool, np.concatenate(scores))
        self._batches, self.size = self._batches + 1, self.size + sum(map(len, texts))

    def at(self, quantiles: tuple[float, float]) -> Calibration:
        level, rise = (
            float(REACH if q == 1 else h.cumsum().searchsorted(q * h.sum()) / STEPS_PER_BIT - REACH)
            for h, q in zip(self._histograms, quantiles, strict=True)
        )
        rules = np.array([1.0, 1.0, level, rise])
        symbols = 0
        for texts, scores in self._read():
            starts = [segment_starts(document, rules) for document in scores]
            symbols += sum(map(len, self._codec.encode_batch(texts, starts)))
        return Calibration(*quantiles, level, rise, self.size / symbols, self.size)

    def _read(self) -> Iterator[tuple[list[bytes], list[Array]]]:
        self._spool.seek(0)
        for _ in range(self._batches):
            ends, data, scores = (np.load(self._spool) for _ in range(3))
            yield (
                [text.tobytes() for text in np.split(data, ends[:-1])],
                np.split(scores, ends[:-1]),
            )


def calibrate(
    input_file: str,
    reading: ReadSettings,
    split: SplitSettings,
    code: CodeSettings,
    sample_bytes: int | None,
    wanted: float | None,
) -> Calibration:
    """Quantiles are over the whole sample. For a wanted ratio, both rules get the same one; but
    words are not cut by their rise."""
    require(wanted is None or wanted > 0, f"--bytes_per_symbol must be above 0, not {wanted}")
    require(
        split.segmentation == "entropy", "this recipe cuts by no scores, so it has no thresholds"
    )
    sources = inputs.find(input_file, reading)
    splitter = Splitter(split)
    with tempfile.TemporaryFile() as spool:
        sample = _Sample(spool, Codec.with_settings(code))
        with Progress("Scoring", sample_bytes) as progress:
            for texts in sampling.text_batches(sources, sample_bytes):
                sample.add(texts, splitter.scores_batch(texts))
                progress.update(sample.size)
        require(sample.size, f"{input_file} has no text to calibrate on")
        if wanted is None:
            level, rise, _, _ = cut_rules(splitter.settings).tolist()
            return sample.at((level, rise))

        def at(quantile: float) -> Calibration:
            return sample.at((quantile, 1.0 if splitter.settings.score == "word" else quantile))

        low, high = at(0.0), at(1.0)
        require(
            low.bytes_per_symbol <= wanted <= high.bytes_per_symbol,
            f"this codebook gives {low.bytes_per_symbol:.2f} to {high.bytes_per_symbol:.2f} bytes "
            f"per symbol on this text, so {wanted:g} is out of reach",
        )
        for _ in range(_SEARCH_STEPS):
            if high.bytes_per_symbol - wanted < _CLOSE_ENOUGH:
                break
            quantile = (low.base_global_quantile + high.base_global_quantile) / 2
            middle = at(quantile)
            low, high = (middle, high) if middle.bytes_per_symbol < wanted else (low, middle)
        return high
