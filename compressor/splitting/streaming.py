"""Cuts for text that is still being written."""

from collections.abc import Callable

import numpy as np

from compressor.kernels import cuts
from compressor.kernels.arrays import CutRules
from compressor.settings import SplitSettings
from compressor.text import Text, as_bytes

# Takes more bytes of one text, and gives the entropy of the byte after them.
Follower = Callable[[bytes], float]


class CutStream:
    """From `Splitter.stream`. Its answers are the cuts that `split` makes in the whole text."""

    def __init__(
        self, settings: SplitSettings, rules: CutRules, follow: Follower | None, first_score: float
    ) -> None:
        self._settings, self._rules, self._follow = settings, rules, follow
        self._size, self._score, self._opens = 0, first_score, True

    def push(self, data: Text) -> bool:
        """Add `data` to the text. Returns whether the next byte opens a segment."""
        if new := as_bytes(data):
            self._size += len(new)
            self._opens = self._opens_after(new)
        return self._opens

    def _opens_after(self, new: bytes) -> bool:
        if self._follow is not None:
            before = self._follow(new[:-1]) if len(new) > 1 else self._score
            self._score = self._follow(new[-1:])
            scores = np.array([before, self._score], np.float32)
            return len(cuts.segment_starts(scores, self._rules)) == 2
        if self._settings.segmentation == "fixed":
            return self._size % self._settings.segment_size == 0
        return self._settings.segmentation == "lines" and new.endswith(b"\n")
