"""Where the hashed model scores. Every device gives the same integers, so only speed decides."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from compressor import telemetry
from compressor.errors import CompressorError, require
from compressor.kernels import contexts
from compressor.kernels import hashed as kernels
from compressor.kernels.arrays import Array, Ragged
from compressor.models import hashed
from compressor.threads import has_gpu_driver, in_groups, in_worker_process

if TYPE_CHECKING:
    from compressor.models.hashed_twin import Twin

log = logging.getLogger(__name__)
LEAST_GPU_BYTES = 1 << 20  # under "auto", a smaller batch is not worth the way there and back


class HashedScorer:
    """Under the device "auto", the first large batch is timed on the GPU and on `cores` threads."""

    scores_first_byte = False

    def __init__(self, arrays: hashed.Arrays, device: str, cores: int) -> None:
        self._arrays, self._table, self._cores = arrays, hashed.for_kernels(arrays), cores
        self._is_auto, self._lock = device == "auto", threading.Lock()
        self._is_undecided = self._is_auto and has_gpu_driver() and not in_worker_process()
        self.device = "cpu"
        self._twin: Twin | None = None
        if device not in ("auto", "cpu"):
            self._twin, self.device = self._load_twin(device)

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        by_entropy, is_large = kind == "entropy", len(texts.values) >= LEAST_GPU_BYTES
        if is_large and self._is_undecided:
            with self._lock:
                if self._is_undecided:
                    self._race(texts, by_entropy)
                    self._is_undecided = False
        if self._twin is not None and (is_large or not self._is_auto):
            # One huge document may not fit on the GPU, and under "auto" the CPU then takes it.
            allowed = (RuntimeError,) if self._is_auto else ()
            with suppress(*allowed), telemetry.span("device", device=self.device):
                return self._twin.score(texts, by_entropy)
        return self._on_cpu(texts, by_entropy, threads)

    def score_both(self, texts: Ragged, threads: int) -> tuple[Array, Array]:
        return self.score(texts, "entropy", threads), self.score(texts, "surprisal", threads)

    def follower(self) -> Callable[[bytes], float]:
        state, scratch = np.zeros(len(contexts.State._fields), np.int64), kernels.new_scratch()

        def follow(data: bytes) -> float:
            return kernels.entropy_after(self._table, scratch, state, np.frombuffer(data, np.uint8))

        follow(bytes([contexts.END]))
        return follow

    def _on_cpu(self, texts: Ragged, by_entropy: bool, threads: int) -> Array:
        scores = np.empty(len(texts.values), np.float32)

        def score_group(first: int, stop: int) -> None:
            bounds = texts.bounds[first : stop + 1]
            kernels.score(self._table, texts.values, bounds, by_entropy, scores)

        in_groups(score_group, texts, threads)
        return scores

    def _load_twin(self, name: str) -> tuple["Twin", str]:
        from compressor.models.devices import choose_device
        from compressor.models.hashed_twin import Twin

        device = choose_device(name)
        return Twin(self._arrays, device), str(device)

    def _race(self, texts: Ragged, by_entropy: bool) -> None:
        """Time the GPU and the CPU, and keep the faster. Each first runs untimed, to load its
        kernels."""
        expected = self._on_cpu(texts, by_entropy, self._cores)
        try:
            twin, device = self._load_twin("auto")
            require(device != "cpu", "torch finds none")
            agrees = np.array_equal(twin.score(texts, by_entropy), expected)
        except (RuntimeError, CompressorError) as problem:
            log.debug("Not scoring on a GPU: %s", problem)
            return
        if not agrees:
            log.warning("Warning: scoring on the CPU, since %s gives other scores", device)
            return
        began = time.perf_counter()
        twin.score(texts, by_entropy)
        halfway = time.perf_counter()
        self._on_cpu(texts, by_entropy, self._cores)
        if halfway - began < time.perf_counter() - halfway:
            self._twin, self.device = twin, device
        log.info("Scoring on %s, which is the faster device here", self.device)
