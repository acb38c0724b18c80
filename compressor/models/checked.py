"""Scoring on an accelerator: tiles if they agree there with plain fp32, and else plain batches."""

import copy
import logging
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from compressor.errors import CompressorError, first_line, require
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import chunk_spans
from compressor.models.device_tiles import DeviceTiles, Logits, MaskedModel
from compressor.models.scorers import BatchScorer, PackedScorer, TreeScorer, float_scores
from compressor.models.transformer import ByteModel

log = logging.getLogger(__name__)
T = TypeVar("T")
PLAIN = "plain fp32 batches"
COMPARED_SPANS = 32
# In bits: the most that the mean difference, and that of all but one byte in 100, may be.
TOLERANCES = {torch.float32: (0.02, 0.2), torch.bfloat16: (0.15, 1.0)}
_WORDS = "def return self. the of value = ( ) , : 0 17 import class Name in is for é"


class CheckedScorer:
    """Takes the fastest way that passes a probe, and leaves tiles for good if they ever fail."""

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
        self._device, self._kind, self._lock = device, kind, threading.Lock()
        reference = copy.deepcopy(model).to(device, torch.float32)
        scores = partial(float_scores, reference)
        self._plain = BatchScorer(scores, device, max(1, batch_rows // longest))
        self._probe, self._tuned = _probe(batch_rows, longest), None
        expected = self._compared(self._plain, whole=False)
        for make, instead in _ways(device.type == "cuda" and dtype == torch.bfloat16):
            try:
                tiles = DeviceTiles(make(reference, dtype), batch_rows, device)
                scorer = PackedScorer(tiles) if packed else TreeScorer(tiles)
                _require_close(self._compared(scorer, whole=True), expected, dtype)
            except Exception as problem:
                self._warn_of(problem, instead)
            else:
                self._tuned = scorer
                break

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        self._use(lambda scorer: scorer.score(data, begins, ends, kind, out))

    def next_byte(self, strings: Array, lengths: Array) -> Array:
        return self._use(lambda scorer: scorer.next_byte(strings, lengths))

    def _use(self, work: Callable[[TreeScorer | BatchScorer], T]) -> T:
        if (tuned := self._tuned) is not None:
            try:
                return work(tuned)
            except CompressorError:
                raise
            except Exception as problem:  # such as compiling a kernel for a new size of tile
                with self._lock:
                    if self._tuned is not None:
                        self._warn_of(problem, PLAIN)
                    self._tuned = None
        return work(self._plain)

    def _warn_of(self, problem: Exception, instead: str) -> None:
        log.warning(
            "Warning: scoring with %s, which is slower, since the faster way does not work on "
            "%s: %s",
            instead,
            self._device,
            _reason(problem),
        )

    def _compared(self, scorer: TreeScorer | BatchScorer, whole: bool) -> Array:
        """The scores of a few spans from all over the probe, scored alone or with the rest."""
        data, begins, ends = self._probe
        few = np.unique(np.linspace(0, len(begins) - 1, COMPARED_SPANS).astype(int))
        scores, given = np.zeros(len(data), np.float32), slice(None) if whole else few
        scorer.score(data, begins[given], ends[given], self._kind, scores)
        return np.concatenate([scores[begins[span] + 1 : ends[span]] for span in few])


def _ways(fused: bool) -> list[tuple[Callable[[ByteModel, torch.dtype], Logits], str]]:
    """The ways to run the model on tiles, fastest first, each with what takes its place.

    The fused kernels gain nothing in fp32, where their products cannot use the tensor cores.
    """
    return [*([(_cuda_model, "torch's own kernels")] if fused else []), (MaskedModel, PLAIN)]


def _cuda_model(model: ByteModel, dtype: torch.dtype) -> Logits:
    from compressor.models.cuda_model import CudaModel  # Triton comes only with some torch builds

    return CudaModel(model, dtype)


def _require_close(found: Array, expected: Array, dtype: torch.dtype) -> None:
    gaps, (mean, most) = np.abs(found - expected), TOLERANCES[dtype]
    require(
        gaps.mean() <= mean and np.quantile(gaps, 0.99) <= most,
        f"its scores are off by {gaps.mean():.2f} bits on average",
    )


def _reason(problem: Exception) -> str:
    """Torch's message, less the words that make launch scripts take a log for a failure's."""
    return re.sub("[Ee]rror|failed", "fault", first_line(problem))


def _probe(batch_rows: int, longest: int) -> tuple[Array, Array, Array]:
    """Spans of made-up text, enough for a full batch and part of a second. Most are short lines.
    The first and the last, which are always compared, are as long as a chunk can be."""
    size = max(batch_rows * 3 // 2, 4 * longest)
    words = np.random.default_rng(0).choice([*_WORDS.split(), "\n"], size // 2)
    text = " ".join(words).encode()
    full = text[:longest].replace(b"\n", b" ")
    data = np.frombuffer(full + text[: size - 2 * longest - 1] + b"\n" + full, np.uint8)
    return data, *chunk_spans(data, np.array([0, len(data)]), longest, True)
