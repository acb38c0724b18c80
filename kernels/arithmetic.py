"""The arithmetic coder for widths that have no full codebook.

It walks a tree of the strings met so far, and stops where a node's intervals are not known yet.
Its caller runs the model on those nodes, calls `divide`, and walks again. Node 0 is the empty
string. All ranges are uint64.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import kernel

RAW, OPENS_WINDOW, INSIDE_WINDOW = 0, 1, 2
FREE, ASKED, NEXT_ITEM = 0, 1, 2  # entries of `Tree.counts`


class Tree(NamedTuple):
    bounds: Array  # [nodes, 257]: byte b has [bounds[b], bounds[b + 1]), past the node's own code
    children: Array  # [nodes, 256]; 0 for none
    paths: Array  # [nodes, longest]: the node of each prefix, the node itself last
    labels: Array
    lengths: Array  # 0 for a free node
    known: Array
    free: Array  # a stack of free nodes
    asked: Array  # nodes that wait for the model
    counts: Array


@kernel
def divide(room: np.uint64, frequencies: Array, bounds: Array) -> None:
    """Share `room` values out by largest remainder; among equal remainders the lower byte wins."""
    total = np.uint64(frequencies.sum())
    whole, part = room // total, room % total
    keys = np.empty(256, np.int64)
    left = room
    for byte in range(256):
        frequency = np.uint64(frequencies[byte])
        bounds[byte + 1] = whole * frequency + part * frequency // total
        keys[byte] = np.int64(part * frequency % total) << 8 | 255 - byte
        left -= bounds[byte + 1]
    losers = 256 - np.int64(left)
    least = np.partition(keys, losers)[losers] if left else 1 << 62
    bounds[0] = 0
    for byte in range(256):
        bounds[byte + 1] += bounds[byte]
        if keys[byte] >= least:
            bounds[byte + 1] += np.uint64(1)


@kernel
def fill(tree: Tree, nodes: Array, frequencies: Array) -> None:
    for i, node in enumerate(nodes):
        parent = tree.paths[node, tree.lengths[node] - 2] if tree.lengths[node] > 1 else 0
        byte = np.int64(tree.labels[node])
        width = tree.bounds[parent, byte + 1] - tree.bounds[parent, byte]
        divide(width - np.uint64(1), frequencies[i], tree.bounds[node])
        tree.known[node] = True


@kernel
def _descend(tree: Tree, node: int, byte: int) -> int:
    """The child, if its intervals are known. Otherwise it is asked for, and the result is -1."""
    child = tree.children[node, byte]
    if not child:
        tree.counts[FREE] -= 1
        child = tree.children[node, byte] = tree.free[tree.counts[FREE]]
        length = tree.lengths[node]
        for level in range(length):
            tree.paths[child, level] = tree.paths[node, level]
        tree.paths[child, length], tree.children[child] = child, 0
        tree.labels[child], tree.lengths[child], tree.known[child] = byte, length + 1, False
        tree.asked[tree.counts[ASKED]] = child
        tree.counts[ASKED] += 1
    return child if tree.known[child] else -1


@kernel
def _take_item(tree: Tree, lanes: Array, lane: int, items: int) -> bool:
    """Whether the lane has work, after giving it the next item if it had none."""
    if lanes[lane] < 0 and tree.counts[NEXT_ITEM] < items:
        lanes[lane] = tree.counts[NEXT_ITEM]
        tree.counts[NEXT_ITEM] += 1
    return lanes[lane] >= 0


@kernel
def encode(
    tree: Tree,
    lanes: Array,
    data: Array,
    cursors: Array,
    ends: Array,
    iterative: bool,
    raw_up_to: int,
    roles: Array,
    codes: Array,
) -> None:
    """Code the segments data[cursors[s] : ends[s]] until every lane waits or all are done.

    Sets each byte's role, and the code at each byte that opens a window.
    """
    one, longest = np.uint64(1), tree.paths.shape[1]
    for lane in range(len(lanes)):
        node = 0
        while node >= 0 and _take_item(tree, lanes, lane, len(ends)):
            segment = lanes[lane]
            start = at = cursors[segment]
            node, low = 0, np.uint64(0)
            while node >= 0:
                byte = np.int64(data[at])
                width = tree.bounds[node, byte + 1] - tree.bounds[node, byte]
                if not width:
                    break
                low += tree.bounds[node, byte]
                if node > 0:  # the lowest value is the code of the window so far
                    low += one
                at += 1
                if at == ends[segment] or at - start == longest or width == one:
                    break
                node = _descend(tree, node, byte)  # type: ignore[arg-type]
            if node >= 0:
                if at - start > raw_up_to:
                    roles[start:at] = INSIDE_WINDOW
                    roles[start], codes[start] = OPENS_WINDOW, low
                cursors[segment] = max(at, start + 1)
                if cursors[segment] == ends[segment] or not iterative:
                    lanes[lane] = -1


@kernel
def decode(tree: Tree, lanes: Array, codes: Array, strings: Array, lengths: Array) -> None:
    """Spell codes until every lane waits or all are done. One that no string has gets length 0."""
    one, longest = np.uint64(1), tree.paths.shape[1]
    for lane in range(len(lanes)):
        node = 0
        while node >= 0 and _take_item(tree, lanes, lane, len(codes)):
            item = lanes[lane]
            node, length, offset = 0, 0, codes[item]
            while node >= 0 and offset < tree.bounds[node, 256]:
                byte = np.searchsorted(tree.bounds[node], offset, side="right") - 1
                strings[item, length], length = byte, length + 1
                offset -= tree.bounds[node, byte]
                if not offset:
                    lengths[item] = length
                if not offset or length == longest:
                    break
                node, offset = _descend(tree, node, byte), offset - one
            if node >= 0:
                lanes[lane] = -1
