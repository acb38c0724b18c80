"""From documents to the model's work: chunks, and the tree of their distinct prefixes.

A span is a chunk with the byte before it, which serves only as context.
"""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import kernel

NEWLINE = 10


@kernel
def chunk_spans(data: Array, offsets: Array, size: int, lines: bool) -> tuple[Array, Array]:
    """Where each span begins and ends. Document d is data[offsets[d] : offsets[d + 1]]."""
    most = len(data) // size + len(offsets)
    if lines:
        for byte in data:
            most += byte == NEWLINE
    begins, ends = np.empty(most, np.int64), np.empty(most, np.int64)
    count = 0
    for d in range(len(offsets) - 1):
        start, stop = offsets[d], offsets[d + 1]
        while start < stop:
            end = min(start + size, stop)
            if lines:
                for i in range(start, end):
                    if data[i] == NEWLINE:
                        end = i + 1
                        break
            begin = max(start - 1, offsets[d])
            if end - begin > 1:
                begins[count], ends[count] = begin, end
                count += 1
            start = end
    return begins[:count], ends[:count]


@kernel
def prefix_tree(data: Array, begins: Array, ends: Array) -> tuple[Array, Array, Array, Array]:
    """A trie of the spans: each node's byte, first child and next sibling, and each byte's node.

    Node 0 is the root, and 0 also means "none". Context bytes map to node 0.
    """
    most = (ends - begins).sum() + 1
    labels = np.zeros(most, np.uint8)
    child, sibling = np.zeros(most, np.int32), np.zeros(most, np.int32)
    node_of = np.zeros(len(data), np.int32)
    count = 1
    for span in range(len(begins)):
        node = 0
        for i in range(begins[span], ends[span]):
            step = child[node]
            while step and labels[step] != data[i]:
                step = sibling[step]
            if not step:
                step = count
                count += 1
                labels[step], sibling[step] = data[i], child[node]
                child[node] = step
            if node:
                node_of[i] = step
            node = step
    return labels[:count], child[:count], sibling[:count], node_of


@kernel
def lay_tiles(
    labels: Array, child: Array, sibling: Array, tile: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Lay the nodes that have children in depth-first rows, `tile` rows at a time.

    A tile opens by repeating its first node's ancestors, so it needs no other tile; `tile` must be
    at least twice the tree's depth. Returns each row's byte and depth; each edge's row and byte,
    ordered by row; and the edge that leads to each node.
    """
    nodes = len(labels)
    ids, depths = np.empty(2 * nodes, np.uint8), np.empty(2 * nodes, np.int32)
    edge_rows, edge_bytes = np.empty(nodes, np.int64), np.empty(nodes, np.int64)
    edge_of = np.zeros(nodes, np.int32)
    path = np.zeros(tile + 1, np.int32)
    path[0] = child[0]
    rows = edges = depth = 0
    while depth >= 0:
        node = path[depth]
        if not node:
            depth -= 1
            if depth >= 0:
                path[depth] = sibling[path[depth]]
        elif not child[node]:
            path[depth] = sibling[node]
        else:
            for level in range(0 if rows % tile == 0 else depth, depth + 1):
                ids[rows], depths[rows] = labels[path[level]], level
                rows += 1
            step = child[node]
            while step:
                edge_rows[edges], edge_bytes[edges], edge_of[step] = rows - 1, labels[step], edges
                edges += 1
                step = sibling[step]
            depth += 1
            path[depth] = child[node]
    return ids[:rows], depths[:rows], edge_rows[:edges], edge_bytes[:edges], edge_of


@kernel
def subtree_ends(depths: Array) -> Array:
    """For a forest in depth-first order: the row after each row's last descendant."""
    ends = np.empty(len(depths), np.int32)
    for row in range(len(depths) - 1, -1, -1):
        end = row + 1
        while end < len(depths) and depths[end] > depths[row]:
            end = ends[end]
        ends[row] = end
    return ends
