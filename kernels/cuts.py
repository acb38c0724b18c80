"""Quantiles of scores, and the cuts they give."""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import brief_kernel, kernel


@kernel
def quantile(values: Array, q: float) -> float:
    """numpy.quantile's linear method in float64, for finite values. Sorts only one bucket."""
    n = len(values)
    position = q * (n - 1)
    below = int(position)
    above = min(below + 1, n - 1)
    least = most = values[0]
    for value in values:
        least, most = min(least, value), max(most, value)
    if least == most:
        return float(least)
    buckets = min(n, 1024)
    origin = np.float64(least)
    scale = (buckets - 1) / (np.float64(most) - origin)
    bucket_of = np.empty(n, np.uint16)
    for i in range(n):
        bucket_of[i] = np.int32((values[i] - origin) * scale)
    counts = np.zeros(buckets, np.int64)
    for bucket in bucket_of:
        counts[bucket] += 1
    first = skipped = 0
    while skipped + counts[first] <= below:
        skipped += counts[first]
        first += 1
    last, held = first, counts[first]
    while skipped + held <= above:
        last += 1
        held += counts[last]
    near = np.empty(held + 1, np.float64)
    held = 0
    for i in range(n):
        near[held] = values[i]
        held += (bucket_of[i] >= first) & (bucket_of[i] <= last)
    near = np.sort(near[:held])
    low, high, t = near[below - skipped], near[above - skipped], position - below
    return float(high - (high - low) * (1 - t) if t >= 0.5 else low + (high - low) * t)


@kernel
def thresholds(scores: Array, rules: Array) -> tuple[float, float]:
    """One document's thresholds for scores and for rises.

    `rules` is float64: the two quantiles, then the two fixed thresholds (NaN where not set).
    """
    level, rise = rules[2], rules[3]
    if np.isnan(level):
        level = quantile(scores, rules[0]) if len(scores) else np.inf
    if np.isnan(rise):
        rise = quantile(scores[1:] - scores[:-1], rules[1]) if len(scores) > 1 else np.inf
    return level, rise


@kernel
def segment_starts(scores: Array, rules: Array) -> Array:
    """Byte 0, and every byte whose score or rise is above its threshold."""
    level, rise = thresholds(scores, rules)
    starts = np.zeros(len(scores) + 1, np.int64)
    count = min(len(scores), 1)
    for t in range(1, len(scores)):
        starts[count] = t
        count += (scores[t] > level) | (scores[t] - scores[t - 1] > rise)
    return starts[:count].copy()


@brief_kernel
def are_starts(starts: Array, size: int) -> bool:
    """Whether they rise strictly, inside a text of this size."""
    falls = 0
    for i in range(len(starts) - 1):
        falls += starts[i] >= starts[i + 1]
    return not len(starts) or (not falls and starts[0] >= 0 and starts[-1] < size)
