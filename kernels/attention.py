"""The steps between a transformer's matrix products, over a prefix tree in depth-first order."""

import numpy as np

from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.intrinsics import LANES, weighted_rows
from compressor.kernels.jit import float_kernel


@float_kernel
def normalise(x: Array, eps: float, out: Array) -> None:
    """RMS-normalise each row. The gain is folded into the weights that follow."""
    rows, dim = x.shape
    for row in range(rows):
        total = np.float32(0)
        for i in range(dim):
            total += x[row, i] * x[row, i]
        scale = np.float32(1 / np.sqrt(total / dim + eps))
        for i in range(dim):
            out[row, i] = x[row, i] * scale


@float_kernel
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, within 1e-5: a series for exp(x / 32), squared five times."""
    y = max(x, np.float32(-24)) * np.float32(1 / 32)
    p = np.float32(1 / 24) + y * np.float32(1 / 120)
    p = np.float32(1 / 2) + y * (np.float32(1 / 6) + y * p)
    p = np.float32(1) + y * (np.float32(1) + y * p)
    for _ in range(5):
        p *= p
    return p


@float_kernel
def attend(
    qkv: Array, depths: Array, cos: Array, sin: Array, heads: int, window: int, out: Array
) -> None:
    """Rotary attention of each row to its ancestors.

    qkv is [rows, (heads + 2 kv_heads) * head_dim]. Its queries are already scaled, and the two
    members of each rotary pair lie half a head apart. In depth-first order a row's ancestors are
    the latest rows of each smaller depth, so keys and values live on a stack indexed by depth.
    """
    half = cos.shape[1]
    size = 2 * half
    kv_heads = (qkv.shape[1] // size - heads) // 2
    reach = (int64(depths.max()) + 2 * LANES) // LANES * LANES
    padded = (size + LANES - 1) // LANES * LANES
    keys = np.zeros(kv_heads * size * reach, np.float32)  # [kv head, channel, depth]
    values = np.zeros(kv_heads * reach * padded, np.float32)  # [kv head, depth, channel]
    turned = np.empty((heads + kv_heads) * size, np.float32)
    weights = np.empty(reach, np.float32)
    mixed = np.empty(padded, np.float32)
    for row in range(len(depths)):
        depth = int(depths[row])
        for head in range(heads + kv_heads):
            for i in range(half):
                low, high = u(head * size + i), u(head * size + half + i)
                c, s = cos[u(depth), i], sin[u(depth), i]
                a, b = qkv[row, low], qkv[row, high]
                turned[low], turned[high] = a * c - b * s, a * s + b * c
        for i in range(kv_heads * size):
            keys[u(i * reach + depth)] = turned[u(heads * size + i)]
        for kv in range(kv_heads):
            into, origin = (kv * reach + depth) * padded, (heads + kv_heads + kv) * size
            for i in range(size):
                values[u(into + i)] = qkv[row, u(origin + i)]
        first = max(0, depth + 1 - window)
        count = depth + 1 - first
        for head in range(heads):
            kv = head * kv_heads // heads
            for at in range(0, count, LANES):
                start = kv * size * reach + first + at
                weighted_rows(weights, at, turned, head * size, size, keys, start, reach)
            top = weights[0]
            for i in range(count):
                top = max(top, weights[i])
            total = np.float32(0)
            for i in range((count + LANES - 1) // LANES * LANES):
                weight = _exp(weights[i] - top) if i < count else np.float32(0)
                weights[i] = weight
                total += weight
            for at in range(0, size, LANES):
                start = (kv * reach + first) * padded + at
                weighted_rows(mixed, at, weights, 0, count, values, start, padded)
            scale = np.float32(1) / total
            for i in range(size):
                out[row, u(head * size + i)] = mixed[i] * scale
