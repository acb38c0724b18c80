"""Lay a tree of strings out for walking. Nodes come in sorted order, as (last byte, length)."""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import kernel

LABEL_BITS = 10
LEAF_BASE = 256  # belongs to no node with children
EMPTY = 256  # the label of a slot that no byte matches


@kernel
def sorted_order(parents: Array, labels: Array) -> Array:
    """The nodes in the order of their strings. A parent of -1 is the root."""
    count = len(parents)
    child, sibling = np.full(count + 1, -1, np.int64), np.full(count, -1, np.int64)
    for byte_order in np.argsort(labels, kind="mergesort")[::-1]:
        sibling[byte_order] = child[parents[byte_order]]
        child[parents[byte_order]] = byte_order
    order = np.empty(count, np.int64)
    node = child[-1]
    for rank in range(count):
        order[rank] = node
        if child[node] >= 0:
            node = child[node]
        else:
            while parents[node] >= 0 and sibling[node] < 0:
                node = parents[node]
            node = sibling[node]
    return order


@kernel
def spell(labels: Array, lengths: Array, out: Array) -> None:
    """Write every node's whole string, one after another."""
    path = np.zeros(256, np.uint8)
    at = 0
    for node in range(len(labels)):
        path[lengths[node] - 1] = labels[node]
        for i in range(lengths[node]):
            out[at] = path[i]
            at += 1


@kernel
def prefixes(offsets: Array, strings: Array) -> tuple[Array, Array, Array]:
    """The tree of every prefix of some sorted, distinct strings: each node's label and length, and
    the number of its string or -1. String i is strings[offsets[i] : offsets[i + 1]]."""
    labels, lengths = np.empty(len(strings), np.uint8), np.empty(len(strings), np.int32)
    numbers, count, before = np.full(len(strings), -1, np.int64), 0, offsets[0]
    for i in range(len(offsets) - 1):
        start, size, shared = offsets[i], offsets[i + 1] - offsets[i], 0
        while shared < min(size, start - before):
            if strings[before + shared] != strings[start + shared]:
                break
            shared += 1
        for k in range(shared, size):
            labels[count], lengths[count] = strings[start + k], k + 1
            count += 1
        numbers[count - 1], before = i, start
    return labels[:count], lengths[:count], numbers[:count]


@kernel
def double_array(labels: Array, ends: Array) -> tuple[Array, Array]:
    """Returns `slots` and the symbol of each slot. Node n's descendants are n + 1 to ends[n] - 1.

    A slot holds (base << 10) | label. The child of a node for byte b is at its base + b, if that
    slot's label is b: no two nodes with children share a base. Slots 0-255 are the first bytes,
    raw ones included.
    """
    count = len(labels)
    slots = np.full(4 * count + 4096, LEAF_BASE << LABEL_BITS | EMPTY, np.int64)
    symbols = np.zeros(len(slots), np.uint32)
    base_taken = np.zeros(len(slots), np.bool_)
    slot_of = np.empty(count, np.int64)
    for byte in range(256):
        slots[byte], symbols[byte] = LEAF_BASE << LABEL_BITS | byte, byte
    node = 0
    while node < count:
        slot_of[node], symbols[labels[node]] = labels[node], 256 + node
        node = ends[node]
    top = 257
    for node in range(count):
        if ends[node] == node + 1:
            continue
        base = max(257, top - 384) - 1  # holes further back are rarely usable
        fits = False
        while not fits:
            base += 1
            fits, step = not base_taken[base], node + 1
            while fits and step < ends[node]:
                fits, step = slots[base + labels[step]] & EMPTY != 0, ends[step]
        if base + 1024 > len(slots):
            slots = np.append(slots, np.full(len(slots), LEAF_BASE << LABEL_BITS | EMPTY, np.int64))
            symbols = np.append(symbols, np.zeros_like(symbols))
            base_taken = np.append(base_taken, np.zeros_like(base_taken))
        base_taken[base] = True
        slots[slot_of[node]] = base << LABEL_BITS | labels[node]
        step = node + 1
        while step < ends[node]:
            slot = slot_of[step] = base + labels[step]
            slots[slot], symbols[slot] = LEAF_BASE << LABEL_BITS | labels[step], 256 + step
            top, step = max(top, slot), ends[step]
    return slots[: top + 256].copy(), symbols[: top + 256].copy()
