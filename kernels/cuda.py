"""Triton kernels for scoring tiles on CUDA. Every tensor is contiguous, with one row for each byte.

Block sizes are fixed. Choosing them by timing would let a resumed shard round differently.
"""

import triton
import triton.language as tl
from triton.language import constexpr
from triton.language import tensor as Tensor


@triton.jit
def subtree_ends(depths: Tensor, ends: Tensor, TILE: constexpr, ROWS: constexpr) -> None:
    """For each row, the first later one that is not below it; at most the end of its tile."""
    first = tl.program_id(0) * ROWS
    rows, stop = first + tl.arange(0, ROWS), (first // TILE + 1) * TILE
    depth, end = tl.load(depths + rows), tl.zeros([ROWS], tl.int32) + stop
    for start in range(first, stop, ROWS):
        later = start + tl.arange(0, ROWS)
        closes = later[None, :] > rows[:, None]
        closes &= tl.load(depths + later)[None, :] <= depth[:, None]
        end = tl.minimum(end, tl.min(tl.where(closes, later[None, :], stop), 1))
    tl.store(ends + rows, end)


@triton.jit
def normalise(
    x: Tensor,
    out: Tensor,
    eps: Tensor,
    WIDTH: constexpr,
    PADDED: constexpr,
    ROWS: constexpr,
) -> None:
    """RMS norm with no gain."""
    rows, columns = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)
    at, inside = rows[:, None] * WIDTH + columns[None, :], columns[None, :] < WIDTH
    values = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1) / WIDTH + eps)
    tl.store(out + at, values * scale[:, None], inside)


@triton.jit
def gated_product(
    x: Tensor,
    gate: Tensor,
    up: Tensor,
    out: Tensor,
    WIDTH: constexpr,
    HIDDEN: constexpr,
    ROWS: constexpr,
    COLUMNS: constexpr,
    STEP: constexpr,
) -> None:
    """silu(x @ gate) * (x @ up). Neither product is written to memory."""
    across = tl.cdiv(HIDDEN, COLUMNS)  # neighbouring programs share their rows, through the cache
    first = (tl.program_id(0) // across).to(tl.int64) * ROWS
    x, out, rows = x + first * WIDTH, out + first * HIDDEN, tl.arange(0, ROWS)[:, None]
    columns = (tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    gates, ups = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, WIDTH, STEP):
        inner = start + tl.arange(0, STEP)
        inputs = tl.load(x + rows * WIDTH + inner[None, :], inner[None, :] < WIDTH, 0.0)
        at, inside = (
            inner[:, None] * HIDDEN + columns,
            (inner[:, None] < WIDTH) & (columns < HIDDEN),
        )
        gates = tl.dot(inputs, tl.load(gate + at, inside, 0.0), gates, input_precision="ieee")
        ups = tl.dot(inputs, tl.load(up + at, inside, 0.0), ups, input_precision="ieee")
    tl.store(out + rows * HIDDEN + columns, gates * tl.sigmoid(gates) * ups, columns < HIDDEN)


@triton.jit
def _rotated(
    heads: Tensor,
    cos: Tensor,
    sin: Tensor,
    depth: Tensor,
    HALF: constexpr,
    PADDED: constexpr,
) -> tuple[Tensor, Tensor]:
    """The two halves of one head in each row, turned by the row's depth."""
    channels = tl.arange(0, PADDED)[None, :]
    angles, inside = depth[:, None] * HALF + channels, channels < HALF
    cosine, sine = tl.load(cos + angles, inside, 0.0), tl.load(sin + angles, inside, 0.0)
    low, high = (
        tl.load(heads + channels, inside, 0.0),
        tl.load(heads + HALF + channels, inside, 0.0),
    )
    return (low * cosine - high * sine).to(low.dtype), (low * sine + high * cosine).to(low.dtype)


@triton.jit
def attend(
    qkv: Tensor,
    depths: Tensor,
    ends: Tensor,
    cos: Tensor,
    sin: Tensor,
    out: Tensor,
    reach: Tensor,
    HEADS: constexpr,
    KV_HEADS: constexpr,
    HALF: constexpr,
    PADDED: constexpr,
    TILE: constexpr,
    ROWS: constexpr,
) -> None:
    """Each row attends to itself and its ancestors, with no mask in memory. A head has 2 * HALF
    channels, and PADDED is HALF as a power of two. The softmax is summed block by block."""
    head, first = tl.program_id(0) % HEADS, tl.program_id(0) // HEADS * ROWS
    tile = first // TILE * TILE  # rows count from here
    first, width = first - tile, (HEADS + 2 * KV_HEADS) * 2 * HALF
    qkv, depths, ends = qkv + tile.to(tl.int64) * width, depths + tile, ends + tile
    keys = qkv + (HEADS + head // (HEADS // KV_HEADS)) * 2 * HALF
    rows, channels = first + tl.arange(0, ROWS), tl.arange(0, 2 * PADDED)[None, :]
    depth = tl.load(depths + rows)
    low, high = _rotated(
        qkv + rows[:, None] * width + head * 2 * HALF, cos, sin, depth, HALF, PADDED
    )
    # An earlier row that any row here sees is an ancestor of the first, and within `reach` of one.
    every = tl.arange(0, TILE)
    is_ancestor = (every <= first) & (tl.load(ends + every) - tile > first)
    is_near = tl.load(depths + every) > tl.min(depth) - reach
    earliest = tl.min(tl.where(is_ancestor & is_near, every, first))
    most, total = tl.full([ROWS], -1e30, tl.float32), tl.zeros([ROWS], tl.float32)
    mixed = tl.zeros([ROWS, 2 * PADDED], tl.float32)
    for start in range(earliest // ROWS * ROWS, first + ROWS, ROWS):
        others = start + tl.arange(0, ROWS)
        above, at = tl.load(depths + others), keys + others[:, None] * width
        key_low, key_high = _rotated(at, cos, sin, above, HALF, PADDED)
        scores = tl.dot(low, tl.trans(key_low), input_precision="ieee")
        scores = tl.dot(high, tl.trans(key_high), scores, input_precision="ieee")
        seen = others[None, :] <= rows[:, None]
        seen &= rows[:, None] < (tl.load(ends + others) - tile)[None, :]
        seen &= depth[:, None] - reach < above[None, :]
        scores = tl.where(seen, scores, -float("inf"))
        new_most = tl.maximum(most, tl.max(scores, 1))
        weights, kept = tl.exp(scores - new_most[:, None]), tl.exp(most - new_most)
        values = tl.load(at + KV_HEADS * 2 * HALF + channels, channels < 2 * HALF, 0.0)
        mixed = tl.dot(weights.to(low.dtype), values, mixed * kept[:, None], input_precision="ieee")
        most, total = new_most, total * kept + tl.sum(weights, 1)
    out += (tile.to(tl.int64) * HEADS + head) * 2 * HALF
    at = out + rows[:, None] * HEADS * 2 * HALF + channels
    tl.store(at, mixed / total[:, None], channels < 2 * HALF)
