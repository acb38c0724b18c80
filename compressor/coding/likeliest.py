"""Find the strings a model thinks likeliest.

A window's expected length is the sum of the probabilities of all strings that have a code, so the
likeliest 2^bits strings are the best codebook the model can give.
"""

from dataclasses import dataclass

import numpy as np

from compressor.coding.prior import NextByte, Prior
from compressor.kernels.arrays import Array
from compressor.progress import Progress


@dataclass(frozen=True)
class Tree:
    """Strings that include all their prefixes, likeliest first, so parents precede children."""

    parents: Array  # -1 for a single byte
    labels: Array
    lengths: Array

    def spell(self, nodes: Array) -> tuple[Array, Array]:
        lengths = self.lengths[nodes]
        strings = np.zeros((len(nodes), lengths.max()), np.uint8)
        rows = np.arange(len(nodes))
        while len(nodes):
            strings[rows, self.lengths[nodes] - 1] = self.labels[nodes]
            nodes = self.parents[nodes]
            rows, nodes = rows[nodes >= 0], nodes[nodes >= 0]
        return strings, lengths


def likeliest_strings(next_byte: NextByte, prior: Prior, count: int, max_length: int) -> Tree:
    """Best first: extend the likeliest open strings in batches, and keep the best `count`."""
    first = np.flatnonzero(prior)
    first = first[np.argsort(-np.take(prior, first), kind="stable")][:count]
    costs = -np.log2(np.take(prior, first))
    tree = Tree(np.full(len(first), -1), first.astype(np.uint8), np.ones(len(first), np.int64))
    is_open = tree.lengths < max_length
    extended = 0
    with Progress("Finding the likeliest strings", count, " strings") as progress:
        while is_open.any():
            batch = min(max(64, extended // 3), count // 16 + 1, 16_384)
            nodes = np.flatnonzero(is_open)[:batch]
            is_open[nodes] = False
            extended += len(nodes)
            longer = costs[nodes, None] + np.maximum(next_byte(*tree.spell(nodes)), 0)
            rows, labels = np.nonzero(longer < (costs[-1] if len(costs) == count else np.inf))
            lengths = tree.lengths[nodes[rows]] + 1
            costs = np.append(costs, longer[rows, labels])
            kept = np.argsort(costs, kind="stable")[:count]  # on a tie, the parent stays ahead
            moved_to = np.full(len(costs) + 1, -1)
            moved_to[kept] = np.arange(len(kept))
            tree = Tree(
                moved_to[np.append(tree.parents, nodes[rows])[kept]],
                np.append(tree.labels, labels.astype(np.uint8))[kept],
                np.append(tree.lengths, lengths)[kept],
            )
            costs, is_open = costs[kept], np.append(is_open, lengths < max_length)[kept]
            progress.update(len(costs) - int(is_open.sum()))
    return tree
