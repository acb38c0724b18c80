"""Training of the hashed model, in float32 and one byte at a time.

A row is 31 weights and, in its last place, Adagrad's sum of squared gradients. A head's last input
is always 1, so its last weight is the bias.
"""

import numpy as np

from compressor.kernels.arrays import Array, int64
from compressor.kernels.contexts import CONTEXTS, END
from compressor.kernels.hashed import TAG, WIDTH
from compressor.kernels.intrinsics import prefetch
from compressor.kernels.jit import inner_kernel, kernel
from compressor.kernels.vectors import Lanes, filled, largest, load, maximum, store, total

_LAST_ONLY = (np.arange(WIDTH) == TAG).astype(np.float32)
_ALL_BUT_LAST = 1 - _LAST_ONLY
_LEAST_SQUARES = np.float32(0.01)
_AHEAD = 8  # bytes between a prefetch and its use


@kernel
def stretches_after_end(data: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """Each data[starts[i] : stops[i]] with END before it, and the bounds between those."""
    bounds = np.zeros(len(starts) + 1, np.int64)
    bounds[1:] = (stops - starts + 1).cumsum()
    out = np.full(bounds[-1], END, np.uint8)
    for i in range(len(starts)):
        for k in range(stops[i] - starts[i]):
            out[bounds[i] + 1 + k] = data[starts[i] + k]
    return out, bounds


@kernel
def count_slots(slots: Array, counts: Array) -> None:
    for i in range(len(slots)):
        prefetch(counts, slots[min(i + _AHEAD * CONTEXTS, len(slots) - 1)])
        counts[slots[i]] += 1


@kernel
def choose_rows(slots: Array, tags: Array) -> None:
    """Replace each slot by its row, or by its context's missing row if another owns that."""
    for i in range(len(slots)):
        for context in range(CONTEXTS):
            row, tag = slots[i, context] >> 8, slots[i, context] & 255
            slots[i, context] = row if tags[row] == tag else len(tags) + context


@inner_kernel
def _step_head(
    heads: Array, head: int, target: int, inputs: Lanes, step: Lanes, errors: Array
) -> Lanes:
    """Move one head against its gradient, and return the gradient of its inputs."""
    for logit in range(16):
        errors[logit] = total(load(heads, (16 * head + logit) * WIDTH, WIDTH) * inputs)
    logits = load(errors, 0, 16)
    powers = maximum(logits - largest(logits), -30.0) * 2.0**-12 + 1.0
    for _ in range(12):  # (1 + x / n)^n is e^x
        powers = powers * powers
    store(errors, 0, powers * (np.float32(1) / total(powers)))
    errors[target] -= 1
    gradient = filled(np.float32(0), WIDTH)
    for logit in range(16):
        at = (16 * head + logit) * WIDTH
        weights = load(heads, at, WIDTH)
        gradient += weights * errors[logit]
        store(heads, at, weights - step * errors[logit])
    return gradient


@kernel
def learn(
    rows: Array, heads: Array, chosen: Array, data: Array, row_rate: float, head_rate: float
) -> None:
    """One step for each data[i], whose rows are chosen[i]."""
    errors = np.empty(16, np.float32)
    last_only, all_but_last = load(_LAST_ONLY, 0, WIDTH), load(_ALL_BUT_LAST, 0, WIDTH)
    for i in range(len(data)):
        summed = filled(np.float32(0), WIDTH)
        for context in range(CONTEXTS):
            coming = WIDTH * int64(chosen[min(i + _AHEAD, len(data) - 1), context])
            prefetch(rows, coming)
            prefetch(rows, coming + WIDTH // 2)
            summed += load(rows, WIDTH * int64(chosen[i, context]), WIDTH)
        inputs, high = summed * all_but_last + last_only, int64(data[i] >> 4)
        step = inputs * head_rate
        gradient = _step_head(heads, 0, high, inputs, step, errors)
        gradient += _step_head(heads, 1 + high, data[i] & 15, inputs, step, errors)
        gradient = gradient * all_but_last
        square = total(gradient * gradient) / np.float32(TAG)
        for context in range(CONTEXTS):
            row = int64(chosen[i, context])
            rate = np.float32(row_rate) / np.sqrt(rows[row, TAG] + square + _LEAST_SQUARES)
            moved = load(rows, WIDTH * row, WIDTH) - gradient * rate + last_only * square
            store(rows, WIDTH * row, moved)
