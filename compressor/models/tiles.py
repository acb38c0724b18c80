"""The distinct prefixes of many spans, as the model's input, and the way back to scores."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from compressor.kernels import chunks
from compressor.kernels.arrays import Array

_TO_BITS = -1 / math.log(2)


@dataclass(frozen=True)
class Tiles:
    """Rows in depth-first order. Every `size` rows form a tile, which needs no other tile."""

    size: int
    ids: Array
    depths: Array
    # What to read from the model's output: a row each, ascending, and the byte that came next.
    rows: Array | None  # None: every row
    targets: Array


def plan(data: Array, begins: Array, ends: Array, size: int) -> tuple[Tiles, Array]:
    """The tiles; and for each byte that has a context, its index into `rows`."""
    labels, child, sibling, node_of = chunks.prefix_tree(data, begins, ends)
    ids, depths, rows, targets, edge_of = chunks.lay_tiles(labels, child, sibling, size)
    return Tiles(size, ids, depths, rows, targets), edge_of.take(node_of)


def read_out(logits: Tensor, rows: Tensor, targets: Tensor, kind: str) -> Tensor:
    """From logits [n, 256], in bits: "surprisal" or "entropy" [rows], "both" entropy and surprisal
    [rows, 2], or "all" surprisals [rows, 256]. It runs on the model's device, so that only the
    answer leaves it."""
    log_p = logits.log_softmax(-1, dtype=torch.float32)
    if kind == "surprisal":
        nats = log_p[rows, targets]
    elif kind == "entropy":
        nats = (log_p.exp() * log_p).sum(-1)[rows]
    elif kind == "both":
        nats = torch.stack(((log_p.exp() * log_p).sum(-1)[rows], log_p[rows, targets]), 1)
    else:
        nats = log_p[rows]
    return nats * _TO_BITS
