"""From documents to the model's work: chunks, packed or as a tree of their prefixes.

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
            most += 1 if byte == NEWLINE else 0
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
    labels, parent = np.zeros(most, np.uint8), np.empty(most, np.int32)
    child, sibling = np.zeros(most, np.int32), np.zeros(most, np.int32)
    node_of = np.zeros(len(data), np.int32)
    count = 1
    for span in range(len(begins)):
        node = 0
        for i in range(begins[span], ends[span]):
            step, before = child[node], 0
            while step and labels[step] != data[i]:
                step, before = sibling[step], step
            if not step:
                step = count
                count += 1
                labels[step], parent[step], sibling[step] = data[i], node, child[node]
            elif before:  # move it to the front, where the next search finds it soonest
                sibling[before], sibling[step] = sibling[step], child[node]
            child[node] = step
            if node:
                node_of[i] = step
            node = step
    # Newest first again: the order of siblings decides the tiles, and so how scores round.
    child[:count] = 0
    for node in range(1, count):
        sibling[node], child[parent[node]] = child[parent[node]], node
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
def gather_scores(answers: Array, answer_of: Array, begins: Array, ends: Array, out: Array) -> None:
    for span in range(len(begins)):
        for i in range(begins[span] + 1, ends[span]):
            out[i] = answers[answer_of[i]]


@kernel
def pack_spans(
    data: Array, begins: Array, ends: Array, tile: int
) -> tuple[Array, Array, Array, Array]:
    """Lay the spans in rows one after another, with none across the edge of a tile.

    Returns each row's byte, depth and next byte, and each span's first row.
    """
    first_rows, rows = np.empty(len(begins), np.int64), 0
    for span in range(len(begins)):
        length = ends[span] - begins[span] - 1
        if rows % tile + length > tile:
            rows += -rows % tile
        first_rows[span] = rows
        rows += length
    ids, targets = np.zeros(rows, np.uint8), np.zeros(rows, np.uint8)
    depths = np.zeros(rows, np.int32)
    for span in range(len(begins)):
        text, row = data[begins[span] : ends[span]], np.uint64(first_rows[span])
        for depth in range(len(text) - 1):
            at = row + np.uint64(depth)
            ids[at], depths[at], targets[at] = text[depth], depth, text[depth + 1]
    return ids, depths, targets, first_rows


@kernel
def unpack_scores(
    answers: Array, first_rows: Array, begins: Array, ends: Array, out: Array
) -> None:
    for span in range(len(begins)):
        rows, scores = answers[first_rows[span] :], out[begins[span] + 1 : ends[span]]
        for i in range(len(scores)):
            scores[i] = rows[i]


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
