"""Quantiles of scores, and the cuts they give."""

import numpy as np

from compressor.kernels.arrays import Array, CutRules, int64, u
from compressor.kernels.intrinsics import choose, lowest_bit
from compressor.kernels.jit import brief_kernel, float_kernel, inner_kernel, kernel
from compressor.kernels.vectors import above, load

_LANES = 64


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
        held = choose((bucket_of[i] >= first) & (bucket_of[i] <= last), held + 1, held)
    near = np.sort(near[:held])
    low, high, t = near[below - skipped], near[above - skipped], position - below
    return float(high - (high - low) * (1 - t) if t >= 0.5 else low + (high - low) * t)


@kernel
def thresholds(scores: Array, rules: CutRules) -> tuple[float, float]:
    """One document's thresholds for scores and for rises."""
    level, rise = rules.level_threshold, rules.rise_threshold
    if np.isnan(level):
        level = quantile(scores, rules.level_quantile) if len(scores) else np.inf
    if np.isnan(rise):
        rise = np.inf
        if len(scores) > 1:
            rise = quantile(scores[1:] - scores[:-1], rules.rise_quantile)
    return level, rise


@kernel
def score_first_bytes(data: Array, bounds: Array, by_byte: Array, scores: Array) -> None:
    for t in range(len(bounds) - 1):
        if bounds[t] < bounds[t + 1]:
            scores[bounds[t]] = by_byte[data[bounds[t]]]


@float_kernel
def means(scores: Array, bounds: Array) -> Array:
    """Each text's mean score, or NaN for an empty one."""
    found = np.empty(len(bounds) - 1)
    for t in range(len(found)):
        text, total = scores[bounds[t] : bounds[t + 1]], 0.0
        for i in range(len(text)):
            total += text[i]
        found[t] = total / len(text)
    return found


@inner_kernel
def _float32_below(value: float) -> np.float32:
    """The largest float32 that is not above `value`. A float32 is above both or neither."""
    near = np.float32(value)
    return near if near <= value else np.nextafter(near, np.float32(-np.inf))


@kernel
def cut_each(scores: Array, bounds: Array, rules: CutRules) -> tuple[Array, Array]:
    """The starts of each scores[bounds[t] : bounds[t + 1]] end to end, and the bounds of those.

    They are byte 0, and every byte whose score or rise is above its threshold.
    """
    starts, ends = np.empty(bounds[-1] - bounds[0] + 1, np.int64), np.zeros(len(bounds), np.int64)
    count = 0
    level_quantile, rise_quantile, level, rise = rules
    # No score is above quantile 1, so that rule needs no sorting.
    level = np.inf if level_quantile == 1 and np.isnan(level) else level
    rise = np.inf if rise_quantile == 1 and np.isnan(rise) else rise
    applied = CutRules(level_quantile, rise_quantile, level, rise)
    for t in range(len(bounds) - 1):
        text = scores[bounds[t] : bounds[t + 1]]
        level, rise = thresholds(text, applied)
        if len(text):
            starts[count] = 0
            count += 1
        whole = 1 + max(len(text) - 1, 0) // _LANES * _LANES
        level32, rise32 = _float32_below(level), _float32_below(rise)
        for i in range(1, whole, _LANES):
            here, before = load(text, i, _LANES), load(text, i - 1, _LANES)
            found = above(here, level32) | above(here - before, rise32)
            while found:
                starts[u(count)] = i + int64(lowest_bit(found))
                count, found = count + 1, found & found - u(1)
        for i in range(whole, len(text)):
            starts[u(count)] = i
            is_cut = (text[u(i)] > level) | (text[u(i)] - text[u(i - 1)] > rise)
            count = choose(is_cut, count + 1, count)
        ends[t + 1] = count
    return starts[:count].copy(), ends


def segment_starts(scores: Array, rules: CutRules) -> Array:
    return cut_each(scores, np.array((0, len(scores))), rules)[0]


@brief_kernel
def are_starts(starts: Array, size: int) -> bool:
    """Whether they rise strictly, inside a text of this size."""
    falls = False
    for i in range(len(starts) - 1):
        falls |= starts[i] >= starts[i + 1]
    return not len(starts) or (not falls and starts[0] >= 0 and starts[-1] < size)
