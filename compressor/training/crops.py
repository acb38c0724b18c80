"""Batches of crops that begin where the model's contexts begin in use.

Scoring starts at line ends and at arbitrary chunk edges; coding starts at window starts.
"""

import numpy as np
import torch

from compressor.kernels.arrays import Array

IGNORED = -100
# Where a crop begins, its length (0: the whole context), and its share of a batch's bytes.
MIX = (("anywhere", 0, 0.125), ("line", 64, 0.25), ("window", 28, 0.25), ("window", 10, 0.375))


class Crops:
    def __init__(self, passages: list[bytes], window_starts: list[Array] | None) -> None:
        lengths = np.array([len(passage) for passage in passages])
        self._data = np.frombuffer(b"".join(passages), np.uint8)
        self._passage_ends = lengths.cumsum()
        self._starts = {"line": np.flatnonzero(self._data == ord("\n"))}
        if len(self._starts["line"]) * 256 < len(self._data):  # text with hardly any lines
            del self._starts["line"]
        if window_starts is not None:
            origins = self._passage_ends - lengths
            shifted = [starts + at for starts, at in zip(window_starts, origins, strict=True)]
            self._starts["window"] = np.concatenate(shifted)

    def batch(self, size: int, context: int, rng: np.random.Generator) -> list[torch.Tensor]:
        """One [crops, length + 1] tensor for each entry of MIX, IGNORED past a passage's end."""
        tensors = []
        for place, length, share in MIX:
            length = min(length or context, context)
            count = max(1, round(size * share / length))
            starts = rng.choice(self._starts.get(place, len(self._data)), count)
            positions = starts[:, None] + np.arange(length + 1)
            ends = self._passage_ends[self._passage_ends.searchsorted(starts, "right")]
            crops = self._data.take(positions, mode="clip").astype(np.int64)
            tensors.append(torch.from_numpy(np.where(positions < ends[:, None], crops, IGNORED)))
        return tensors
