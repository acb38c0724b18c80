"""Scoring on an accelerator: tiles if they agree there with plain fp32, and else plain batches."""

import copy
import logging
import re
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import torch

from compressor.errors import CompressorError, first_line
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import chunk_spans
from compressor.models.config import ModelConfig
from compressor.models.device_tiles import DeviceTiles
from compressor.models.scorers import BatchScorer, PackedScorer, TreeScorer, float_scores
from compressor.models.transformer import ByteModel

log = logging.getLogger(__name__)
T = TypeVar("T")
# Bytes times width times layers, which unfused work goes by. Estimated from its memory traffic to
# take an H100 half a minute, about as long as compiling does.
COMPILE_FROM = 6e11
COMPARED_SPANS = 32
# In bits: the most that the mean difference, and that of all but one byte in 100, may be.
TOLERANCES = {torch.float32: (0.02, 0.2), torch.bfloat16: (0.15, 1.0)}
_WORDS = "def return self. the of value = ( ) , : 0 17 import class Name in is for é"


class CheckedScorer:
    """Tries the tiles on a probe when it is made, and leaves them for good if they ever fail."""

    def __init__(
        self,
        model: ByteModel,
        device: torch.device,
        dtype: torch.dtype,
        batch_rows: int,
        longest: int,
        kind: str = "surprisal",
        packed: bool = False,
    ) -> None:
        self._config, self._device, self._kind = model.config, device, kind
        self._tolerances, self._layout = TOLERANCES[dtype], PackedScorer if packed else TreeScorer
        reference = copy.deepcopy(model).to(device, torch.float32)
        self._tiles = partial(DeviceTiles, reference, dtype, batch_rows, device)
        scores = partial(float_scores, reference)
        self._plain = BatchScorer(scores, device, max(1, batch_rows // longest))
        self._probe, self._lock = _probe(batch_rows, longest), threading.Lock()
        self._expected = self._compared(self._plain, whole=False)
        self._tuned, self._is_large = None, False
        try:
            self._tuned = self._tried(compiled=False)
        except Exception as problem:
            self._warn_of(problem)

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        self._use(lambda scorer: scorer.score(data, begins, ends, kind, out))

    def next_byte(self, strings: Array, lengths: Array) -> Array:
        return self._use(lambda scorer: scorer.next_byte(strings, lengths))

    def expect(self, size: int) -> None:
        """Compile the model if this many bytes repay it. The choice goes by the size alone, so
        that a resumed shard rounds as an unbroken one does."""
        self._is_large = _repays_compiling(self._config, self._device, size)
        self._current()

    def _current(self) -> TreeScorer | None:
        return (self._tuned and self._is_large and self._compiled) or self._tuned

    @cached_property
    def _compiled(self) -> TreeScorer | None:
        log.info("Compiling the model for %s", self._device)
        try:
            return self._tried(compiled=True)
        except Exception as problem:
            log.warning("Warning: going on without compiling the model: %s", _reason(problem))
            return None

    def _use(self, work: Callable[[TreeScorer | BatchScorer], T]) -> T:
        if (tuned := self._current()) is not None:
            try:
                return work(tuned)
            except RuntimeError as problem:  # such as a capture of a new shape
                with self._lock:
                    if self._tuned is not None:
                        self._warn_of(problem)
                    self._tuned = None
        return work(self._plain)

    def _warn_of(self, problem: Exception) -> None:
        log.warning(
            "Warning: scoring with plain fp32 batches, which are slower, since the tuned path "
            "does not work on %s: %s",
            self._device, _reason(problem),
        )  # fmt: skip

    def _tried(self, compiled: bool) -> TreeScorer:
        scorer = self._layout(self._tiles(compiled))
        gaps = np.abs(self._compared(scorer, whole=True) - self._expected)
        if gaps.mean() > self._tolerances[0] or np.quantile(gaps, 0.99) > self._tolerances[1]:
            raise CompressorError(f"its scores are off by {gaps.mean():.2f} bits on average")
        return scorer

    def _compared(self, scorer: TreeScorer | BatchScorer, whole: bool) -> Array:
        """The scores of a few spans from all over the probe, scored alone or with the rest."""
        data, begins, ends = self._probe
        few = np.unique(np.linspace(0, len(begins) - 1, COMPARED_SPANS).astype(int))
        scores, given = np.zeros(len(data), np.float32), slice(None) if whole else few
        scorer.score(data, begins[given], ends[given], self._kind, scores)
        return np.concatenate([scores[begins[span] + 1 : ends[span]] for span in few])


def _repays_compiling(config: ModelConfig, device: torch.device, size: int) -> bool:
    return device.type == "cuda" and size * config.dim * config.n_layers >= COMPILE_FROM


def _reason(problem: Exception) -> str:
    """Torch's message, less the words that make launch scripts take a log for a failure's."""
    return re.sub("[Ee]rror|failed", "fault", first_line(problem))


def _probe(batch_rows: int, longest: int) -> tuple[Array, Array, Array]:
    """Spans of made-up text, enough for a full batch and part of a second."""
    size = max(batch_rows * 3 // 2, 4 * longest)
    words = np.random.default_rng(0).choice([*_WORDS.split(), "\n"], size // 2)
    data = np.frombuffer(" ".join(words).encode()[:size], np.uint8)
    return data, *chunk_spans(data, np.array([0, len(data)]), longest, True)
