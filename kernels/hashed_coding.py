"""The arithmetic coder for wide windows of the hashed model, which runs inside the loop.

The prior divides the range for a window's first byte. After each byte the lowest value is set aside
for the window's end, and the rest is divided for the high nibble and then for the low one. A window
that would end inside a character ends before it, unless that is its first.
All ranges are uint64.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels import contexts, hashed
from compressor.kernels.arithmetic import INSIDE_WINDOW, OPENS_WINDOW
from compressor.kernels.arrays import Array, int64
from compressor.kernels.hashed import Scratch, Table
from compressor.kernels.jit import inner_kernel, kernel
from compressor.kernels.vectors import load, minimum, store

# Nearly all the weight of the high nibble 15 is END's, which needs no share of the range.
_HIGH_CAPS = np.array([32767] * 15 + [-32768], np.int16)
_ONE = np.uint64(1)


class Model(NamedTuple):
    table: Table
    first_bounds: Array  # uint64: the first byte b has [first_bounds[b], first_bounds[b + 1])
    longest: int


@inner_kernel
def _weigh(table: Table, scratch: Scratch, head: int, weights: Array, sums: Array) -> None:
    """Set sums[n] to the weight of the nibbles below n. Each has some."""
    logits = hashed.logits_of(table, head, scratch.inputs, 0)
    if head == 0:
        logits = minimum(logits, load(_HIGH_CAPS, 0, 16))
    store(weights, 0, hashed.weights_of(hashed.gaps_of(logits)))
    for nibble in range(16):
        sums[nibble + 1] = sums[nibble] + weights[nibble] + _ONE


@inner_kernel
def _bound(width: np.uint64, sums: Array, nibble: int) -> np.uint64:
    """width * sums[nibble] / sums[16], to the nearest and with no overflow."""
    whole, part = width // sums[16], width % sums[16]
    return whole * sums[nibble] + (part * sums[nibble] + (sums[16] >> _ONE)) // sums[16]


@kernel
def encode(
    model: Model,
    scratch: Scratch,
    data: Array,
    edges: Array,
    iterative: bool,
    raw_up_to: int,
    roles: Array,
    codes: Array,
) -> None:
    """Code the segments data[edges[s] : edges[s + 1]], with results as `arithmetic.encode`."""
    weights, sums = np.empty(16, np.uint16), np.zeros(17, np.uint64)
    for segment in range(len(edges) - 1):
        start, stop = edges[segment], edges[segment + 1]
        while start < stop:
            byte, state = int64(data[start]), contexts.at_start()
            at, end, has_character = start, start, False
            code = low = model.first_bounds[byte]
            width = model.first_bounds[byte + 1] - low
            while width:
                at, state = at + 1, contexts.after(state, byte)
                is_whole = at == stop or data[at] & 0xC0 != 0x80
                if is_whole or not has_character:
                    code, end, has_character = low, at, is_whole
                if at == stop or at - start == model.longest or width == _ONE:
                    break
                hashed.look_up(model.table, state, scratch)
                byte, low, width = int64(data[at]), low + _ONE, width - _ONE
                for head, nibble in ((0, byte >> 4), (1 + (byte >> 4), byte & 15)):
                    _weigh(model.table, scratch, head, weights, sums)
                    below = _bound(width, sums, nibble)
                    low, width = low + below, _bound(width, sums, nibble + 1) - below
            if end - start > raw_up_to:
                roles[start:end] = INSIDE_WINDOW
                roles[start], codes[start] = OPENS_WINDOW, code
            start = max(end, start + 1) if iterative else stop


@kernel
def decode(model: Model, scratch: Scratch, codes: Array, strings: Array, lengths: Array) -> None:
    """Spell codes. One that no string has keeps its length of 0."""
    weights, sums = np.empty(16, np.uint16), np.zeros(17, np.uint64)
    for item, code in enumerate(codes):
        if code >= model.first_bounds[256]:
            continue
        byte = int64(np.searchsorted(model.first_bounds, code, side="right") - 1)
        offset, state = code - model.first_bounds[byte], contexts.at_start()
        width = model.first_bounds[byte + 1] - model.first_bounds[byte]
        for length in range(model.longest):
            strings[item, length], state = byte, contexts.after(state, byte)
            if not offset:
                lengths[item] = length + 1
                break
            hashed.look_up(model.table, state, scratch)
            offset, width, head, byte = offset - _ONE, width - _ONE, 0, int64(0)
            for _ in range(2):
                _weigh(model.table, scratch, head, weights, sums)
                nibble = 0
                for step in (8, 4, 2, 1):
                    if _bound(width, sums, nibble + step) <= offset:
                        nibble += step
                below = _bound(width, sums, nibble)
                offset, width = offset - below, _bound(width, sums, nibble + 1) - below
                head, byte = 1 + nibble, byte << 4 | nibble
