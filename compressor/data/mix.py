"""The proxy-training mix of raw and compressed forms, with the trainer's ids."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from compressor import ids
from compressor.errors import require
from compressor.kernels.arrays import Array, Frame

_ORDERS = ("raw_compressed", "compressed_raw", "random")
MODES = (
    "sentinel",
    *(f"{way}_{order}" for way in ("translation", "parallel") for order in _ORDERS),
)


@dataclass(frozen=True)
class Schedule:
    """The mix for each training step.

    Args:
        points: Each is (step, compression_rate, mode), and the first step is 0. The rate moves
            linearly between points, and a mode holds until the next.
        samples_per_step: How many samples one rank uses in a step.
    """

    points: Sequence[tuple[int, float, str]]
    samples_per_step: int = 1

    def __post_init__(self) -> None:
        shapes = {len(point) if isinstance(point, Sequence) else 0 for point in self.points}
        require(shapes <= {3}, "a schedule's points must each be (step, compression_rate, mode)")
        steps = [step for step, _, _ in self.points]
        rising = all(a < b for a, b in pairwise(steps))
        require(steps[:1] == [0] and rising, "a schedule's steps must start at 0 and rise")
        require(self.samples_per_step > 0, "samples_per_step must be at least 1")
        for _, rate, mode in self.points:
            require(0 <= rate <= 1, f"compression_rate must be between 0 and 1, not {rate}")
            require(mode in MODES, f"mode must be one of {', '.join(MODES)}, not {mode!r}")

    @classmethod
    def paper(cls, samples_per_step: int, warmup_steps: int = 10_000) -> "Schedule":
        """The paper's: a rate from 0.4 to 0.9 over `warmup_steps` of "translation_random", and then
        "sentinel". `samples_per_step` counts one rank's samples.
        """
        return cls(
            ((0, 0.4, "translation_random"), (warmup_steps, 0.9, "sentinel")), samples_per_step
        )

    def describe(self) -> str:
        """The mix in words, for a log."""
        points = (f"{rate:g} ({mode}) from step {step:,}" for step, rate, mode in self.points)
        said = f"The mix has a compression_rate of {', '.join(points)}"
        if all(rate == 1 for _, rate, _ in self.points):
            return said
        return said + "; the rest is raw bytes. To validate on symbols alone, pass a rate of 1"

    def at(self, step: float) -> tuple[float, str]:
        """The rate and the mode at `step`."""
        index = bisect_right(self.points, step, key=lambda point: point[0]) - 1
        start, rate, mode = self.points[index]
        if index + 1 < len(self.points):
            end, later, _ = self.points[index + 1]
            rate += (later - rate) * (step - start) / (end - start)
        return rate, mode


def chances(rate: float, mode: str) -> tuple[float, float]:
    """The probabilities that a document is compressed alone, and that it is a pair."""
    if mode == "sentinel":
        return rate, 0.0
    return (2 - 1 / rate, 1 / rate - 1) if rate > 0.5 else (0.0, rate / (1 - rate))


def samples(
    raw: Callable[[], Array],
    compressed: Callable[[], Array],
    rate: float,
    mode: str,
    draws: Array,
    frame: Frame = ids.COMPRESSED,
) -> list[Array]:
    """One document's samples, each bos to eos. `draws` are two numbers uniform in [0, 1), and
    `frame` is that of a sample which holds only the compressed form."""
    alone, paired = chances(rate, mode)
    if draws[0] < alone:
        return [frame.around(compressed())]
    raw_sample = ids.RAW.around(raw())
    if draws[0] >= alone + paired:
        return [raw_sample]
    is_one_sample = mode.startswith("translation")
    pair = [raw_sample, (ids.COMPRESSED if is_one_sample else frame).around(compressed())]
    if mode.endswith("compressed_raw") or (mode.endswith("random") and draws[1] < 0.5):
        pair.reverse()
    if is_one_sample:
        return [np.concatenate((pair[0][:-1], pair[1][1:]))]  # with one bos and one eos
    return pair
