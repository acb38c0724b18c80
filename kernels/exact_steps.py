"""Three steps of exact inference, each fused into one pass for the CPU.

They give the same integers as the torch code in `compressor.models.exact`, which defines them.
Arrays are float64 and hold integers, so sums may be reordered; nothing else may be.
"""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import kernel


@kernel
def normalise(x: Array, floor: float, root_dim: float, out: Array) -> None:
    for row in range(len(x)):
        peak = floor
        for i in range(x.shape[1]):
            peak = max(peak, abs(x[row, i]))
        squares = np.int64(np.floor(floor * 2.0**14 / peak)) ** 2
        for i in range(x.shape[1]):
            out[row, i] = np.floor(x[row, i] * 2.0**14 / peak)
        for i in range(x.shape[1]):
            squares += np.int64(out[row, i]) * np.int64(out[row, i])
        root = np.floor(np.sqrt(np.float64(squares)))  # correctly rounded, so needs no mending
        for i in range(x.shape[1]):
            out[row, i] = np.floor(out[row, i] * root_dim / root)


@kernel
def swiglu(sums: Array, scales: Array, sigmoid: Array, limit: float, out: Array) -> None:
    """From the unscaled products [rows, gates and then ups] to the hidden values."""
    width, last = out.shape[1], len(sigmoid) - 1.0
    values, factors = np.empty(2 * width), np.empty(width)
    gates, ups = values[:width], values[width:]
    for row in range(len(sums)):
        for i in range(2 * width):
            values[i] = min(max(np.floor(sums[row, i] * scales[i]), -limit), limit)
        for i in range(width):
            index = min(max(gates[i] * 2.0**-4 + len(sigmoid) // 2, 0.0), last)
            factors[i] = sigmoid[np.uint32(np.int32(index))]
        for i in range(width):
            silu = np.floor(factors[i] * gates[i] * 2.0**-14)
            out[row, i] = min(max(np.floor(silu * ups[i] * 2.0**-12), -limit), limit)


@kernel
def attend(
    q: Array, cache: Array, paths: Array, lengths: Array, reach: int, exp2: Array, out: Array
) -> None:
    """Each node's queries [heads, size] over the cache rows paths[node, :lengths[node]]."""
    heads, size = q.shape[1], q.shape[2]
    products, mixed = np.empty(paths.shape[1], np.int64), np.empty(size, np.int64)
    query = np.empty(size, np.int32)
    for node in range(len(q)):
        seen = paths[node, max(0, lengths[node] - reach) : lengths[node]]
        for head in range(heads):
            kv = head * cache.shape[2] // heads
            for i in range(size):
                query[i], mixed[i] = q[node, head, i], 0
            top = -(1 << 62)
            for level in range(len(seen)):
                row, product = np.uint32(seen[level]), 0
                for i in range(size):
                    product += query[i] * cache[row, 0, kv, i]
                products[level], top = product, max(top, product)
            total = np.int64(0)
            for level in range(len(seen)):
                index = min(top - products[level] + (1 << 15) >> 16, len(exp2) - 1)
                row, weight = np.uint32(seen[level]), np.int32(exp2[index])
                total += weight
                for i in range(size):
                    mixed[i] += weight * cache[row, 1, kv, i]
            for i in range(size):
                out[node, head, i] = np.floor(mixed[i] / total)
