"""BLT's entropy model, scored as BLT's own code does.

A text opens with bos and is divided into blocks of 8,192 ids, which see nothing of each other.
Attention has a sliding window, and the softmax is over all 260 ids.
"""

import math
import threading
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from compressor.kernels.arrays import Array, Ragged
from compressor.models.devices import BatchSize, limit_threads
from compressor.models.scorers import require_finite
from compressor.models.transformer import ByteModel, Past

BOS, FIRST_BYTE, BLOCK = 1, 4, 8192
_STEP = 512  # ids of a row that go through the model together, so that attention takes linear time


class BltScorer:
    scores_first_byte = True

    def __init__(
        self, model: ByteModel, device: torch.device, bf16: bool, batch_bytes: int, threads: int
    ) -> None:
        self._model = model.to(device, torch.bfloat16 if bf16 else torch.float32)
        self._block, self._threads = min(BLOCK, model.config.max_seqlen), threads
        self._rows, self._lock = BatchSize(max(1, batch_bytes // _STEP)), threading.Lock()
        self.device = str(device)

    def score(self, texts: Ragged, kind: str, threads: int) -> Array:
        entropies, surprisals = self.score_both(texts, threads)
        return entropies if kind == "entropy" else surprisals

    def score_both(self, texts: Ragged, threads: int) -> tuple[Array, Array]:
        targets = texts.values.astype(np.int64) + FIRST_BYTE
        given = np.roll(targets, 1)  # the id from which each byte is predicted
        given[texts.bounds[:-1][np.diff(texts.bounds) > 0]] = BOS
        blocks = [
            (start, min(start + self._block, stop))
            for first, stop in zip(texts.bounds[:-1], texts.bounds[1:], strict=True)
            for start in range(first, stop, self._block)
        ]
        blocks.sort(key=lambda block: block[0] - block[1])  # the longest first
        scores, done = np.empty((2, len(targets)), np.float32), 0

        def score_next(count: int) -> int:
            starts, stops = np.array(blocks[done : done + count]).T
            past: Past = defaultdict(list)
            for offset in range(0, stops[0] - starts[0], _STEP):
                width = min(_STEP, stops[0] - starts[0] - offset)
                places = (starts + offset)[starts + offset < stops, None] + np.arange(width)
                is_text = places < stops[: len(places), None]
                padded = np.where(is_text, places, 0)
                found = self._bits(given[padded], targets[padded], offset, past)
                scores[:, places[is_text]] = found[:, is_text]
            return len(starts)

        with self._lock, limit_threads(self._threads):
            while done < len(blocks):
                done += self._rows.run(score_next)
        return scores[0], scores[1]

    def follower(self) -> Callable[[bytes], float]:
        waiting, position, entropy = [BOS], 0, math.nan
        past: Past = defaultdict(list)

        def follow(data: bytes) -> float:
            nonlocal position, entropy
            waiting.extend(byte + FIRST_BYTE for byte in data)
            while waiting:
                if position == self._block:
                    position = 0
                    past.clear()
                ids = np.array([waiting[: min(_STEP, self._block - position)]])
                entropy = float(self._bits(ids, ids, position, past)[0, 0, -1])
                position += ids.size
                del waiting[: ids.size]
            return entropy

        return follow

    @torch.inference_mode()
    def _bits(self, ids: Array, targets: Array, position: int, past: Past) -> Array:
        """[entropy or surprisal, rows, length]."""

        def there(array: Array) -> Tensor:
            return torch.from_numpy(array).to(self.device)

        log_p = self._model.go_on(there(ids), position, past).log_softmax(-1, dtype=torch.float32)
        nats = (log_p.exp() * log_p).sum(-1), log_p.gather(-1, there(targets)[..., None])[..., 0]
        bits: Array = (torch.stack(nats) / -math.log(2)).cpu().numpy()
        require_finite(bits)
        return bits
