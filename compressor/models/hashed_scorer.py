"""Scores from the hashed model: on the CPU, unless the user names another device."""

from collections.abc import Callable

import numpy as np

from compressor import telemetry
from compressor.errors import require
from compressor.kernels import contexts
from compressor.kernels import hashed as kernels
from compressor.kernels.arrays import Array, Ragged
from compressor.models import hashed
from compressor.option_names import option
from compressor.threads import in_groups


class HashedScorer:
    scores_first_byte = False

    def __init__(self, arrays: hashed.Arrays, device: str) -> None:
        self.table, self.device, self._twin = hashed.for_kernels(arrays), "cpu", None
        self._checked_kinds: set[str] = set()
        if device not in ("auto", "cpu"):
            from compressor.models.devices import choose_device
            from compressor.models.hashed_twin import Twin

            chosen = choose_device(device)
            self._twin, self.device = Twin(arrays, chosen), str(chosen)

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        """Every device must give the same integers, so a GPU's first batch is checked."""
        if self._twin is None:
            return self._on_cpu(texts, kind, threads)
        with telemetry.span("device", device=self.device):
            scores = self._twin.score(texts, kind == "entropy")
        if len(scores) and kind not in self._checked_kinds:
            require(
                np.array_equal(scores, self._on_cpu(texts, kind, threads)),
                f"{self.device} gives other scores than the CPU; use {option('device', 'cpu')}",
            )
            self._checked_kinds.add(kind)
        return scores

    def score_both(self, texts: Ragged, threads: int) -> tuple[Array, Array]:
        return self.score(texts, "entropy", threads), self.score(texts, "surprisal", threads)

    def follower(self) -> Callable[[bytes], float]:
        state, scratch = contexts.new_known(), kernels.new_scratch()

        def follow(data: bytes) -> float:
            return kernels.entropy_after(self.table, scratch, state, np.frombuffer(data, np.uint8))

        follow(bytes([contexts.END]))
        return follow

    def _on_cpu(self, texts: Ragged, kind: str, threads: int) -> Array:
        scores = np.empty(len(texts.values), np.float32)

        def score_group(first: int, stop: int) -> None:
            bounds = texts.bounds[first : stop + 1]
            kernels.score(self.table, texts.values, bounds, kind == "entropy", scores)

        in_groups(score_group, texts, threads)
        return scores
