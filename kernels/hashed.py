"""Inference of the hashed model, all in integers. `compressor.models.hashed_twin` is its twin.

Each of a byte's eight contexts picks a row of 31 int8 weights, or its "missing" row if the tag in
the row's last byte is another context's. The rows are summed with clipping. One head turns the sum
into 16 logits for the high nibble, and the head of that nibble into 16 for the low one.

Why it is written so:
- A row is one AVX2 register, so the sum is one instruction a row, and a head is 16 `vpmaddubsw`.
- The table is larger than the L2 cache. While a block is computed, the rows of the next are
  prefetched, a few in each loop. That hides nearly all the waiting; with all of them in one loop,
  or with blocks of 128 bytes, a byte took half as long again.
- Each stage is a loop of its own over a block. One byte's way through all of them is too long for
  the CPU to overlap with the next byte's.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels import contexts
from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.contexts import BLOCK, CONTEXTS, SLOTS_SIZE, STATES_SIZE
from compressor.kernels.intrinsics import choose, prefetch
from compressor.kernels.jit import inner_kernel, kernel
from compressor.kernels.vectors import (
    Lanes,
    clipped_sum,
    convert,
    filled,
    largest,
    load,
    minimum,
    pair_products,
    store,
    total,
    view,
)

WIDTH, TAG = 32, 31  # bytes in a row, and the place of its tag
HEADS = 17  # that of the high nibble, and then one for each value of it
MOST_HEAD_WEIGHT = 63  # two of them times 255 stay within int16
UNIT_BITS = 9
UNIT = 1 << UNIT_BITS  # logits and scores count in 1 / UNIT bits
MOST_GAP = 13 * UNIT  # a logit this far below the largest has no weight
LIKELY_WEIGHT = 256  # a sixteenth of the largest weight
# LOGS[sum >> 4] is log2(sum / 4096), for a sum of weights of which the largest is 4095.
LOGS = np.round(UNIT * np.log2(np.arange(1, 4097) / 256)).astype(np.int16)


class Table(NamedTuple):
    """A model's arrays, flat."""

    rows: Array  # int8 [2^row_bits + CONTEXTS, WIDTH]; the last are the missing rows
    heads: Array  # int8 [HEADS, pair of inputs, logit, 2]
    biases: Array  # int16 [HEADS, logit], for inputs that are 128 too high
    row_bits: int


@inner_kernel
def sum_rows(table: Table, slots: Array, at: int, inputs: Array, position: int) -> None:
    """Store the heads' input for slots[at + context * BLOCK]: 32 uint8, as 16 uint16."""
    rows = table.rows
    summed = filled(np.int8(0), WIDTH)
    for context in range(CONTEXTS):
        slot = slots[u(at + context * BLOCK)]
        row, missing = (slot >> 8) * WIDTH, ((1 << table.row_bits) + context) * WIDTH
        is_owner = rows[u(row + TAG)] == np.int8(slot)
        summed = clipped_sum(summed, load(rows, choose(is_owner, row, missing), WIDTH))
    store(inputs, 16 * position, view(summed ^ -128, np.uint16))


@inner_kernel
def logits_of(table: Table, head: int, inputs: Array, position: int) -> Lanes:
    logits = load(table.biases, 16 * head, 16)
    for pair in range(16):
        both = view(filled(inputs[u(16 * position + pair)], 16), np.uint8)
        logits += pair_products(both, load(table.heads, (16 * head + pair) * WIDTH, WIDTH))
    return logits


@inner_kernel
def gaps_of(logits: Lanes) -> Lanes:
    """How far each logit is below the largest, as uint16."""
    return view(filled(largest(logits), 16) - logits, np.uint16)


@inner_kernel
def weights_of(gaps: Lanes) -> Lanes:
    """4095 * 2^(-gap / UNIT). A parabola gives the power of the fraction, to within 0.4%."""
    gaps = minimum(gaps, MOST_GAP)
    fraction = gaps >> UNIT_BITS - 8 & 255
    slope = filled(np.uint16(171), 16) - (fraction * 43 >> 8)
    return (fraction * slope ^ 0xFFFF) >> 4 >> (gaps >> UNIT_BITS)


@inner_kernel
def _entropy(gaps: Lanes, weights: Lanes) -> int:
    products = convert(weights, np.uint32) * convert(gaps, np.uint32)
    mass = total(weights)
    return LOGS[mass >> 4] + int64(np.uint32(total(products) // mass))


@inner_kernel
def prefetch_rows(table: Table, slots: Array, at: int, first: int, stop: int) -> None:
    """Those of the contexts from `first` to before `stop`."""
    for context in range(first, stop):
        prefetch(table.rows, (slots[u(at + context * BLOCK)] >> 8) * WIDTH)


@inner_kernel
def surprisals(
    table: Table, inputs: Array, text: Array, ahead: Array, gaps: Array, out: Array
) -> None:
    for i in range(len(text)):
        prefetch_rows(table, ahead, i, 5, 8)
        high = logits_of(table, 0, inputs, i)
        low = logits_of(table, 1 + (text[i] >> 4), inputs, i)
        store(gaps, 32 * i, view(high, np.uint16))
        store(gaps, 32 * i + 16, view(low, np.uint16))
    for i in range(len(text)):
        prefetch_rows(table, ahead, i, 4, 5)
        for at in (32 * i, 32 * i + 16):
            store(gaps, at, gaps_of(view(load(gaps, at, 16), np.int16)))
    for i in range(len(text)):
        prefetch_rows(table, ahead, i, 1, 4)
        high = total(weights_of(load(gaps, 32 * i, 16)))
        low = total(weights_of(load(gaps, 32 * i + 16, 16)))
        target_gap = gaps[u(32 * i + (text[i] >> 4))] + gaps[u(32 * i + 16 + (text[i] & 15))]
        units = np.int32(target_gap) + LOGS[high >> 4] + LOGS[low >> 4]
        out[i] = np.float32(units) * np.float32(1 / UNIT)


@inner_kernel
def _entropies(table: Table, inputs: Array, ahead: Array, spare: Array, out: Array) -> None:
    """The high nibble's, plus the mean of the low nibble's after each likely high one."""
    for i in range(len(out)):
        prefetch_rows(table, ahead, i, 1, CONTEXTS)
        gaps = gaps_of(logits_of(table, 0, inputs, i))
        weights = weights_of(gaps)
        store(spare, 0, weights)
        likely = summed = mass = int64(0)
        for nibble in range(16):
            spare[16 + likely] = nibble
            likely = choose(spare[nibble] >= LIKELY_WEIGHT, likely + 1, likely)
        for nibble in spare[16 : 16 + likely]:
            low = gaps_of(logits_of(table, 1 + nibble, inputs, i))
            summed += spare[nibble] * _entropy(low, weights_of(low))
            mass += spare[nibble]
        units = _entropy(gaps, weights) + int64(u(summed) // u(mass))
        out[i] = np.float32(units) * np.float32(1 / UNIT)


@kernel
def score(table: Table, data: Array, bounds: Array, by_entropy: bool, out: Array) -> None:
    """Set the float32 bits of each byte of the texts data[bounds[t] : bounds[t + 1]]."""
    states, slots = np.zeros(STATES_SIZE, np.uint32), np.zeros(2 * SLOTS_SIZE, np.uint32)
    inputs, gaps = np.empty(16 * BLOCK, np.uint16), np.empty(32 * BLOCK, np.uint16)
    for t in range(len(bounds) - 1):
        state, end = contexts.at_start(), bounds[t + 1]
        start = stop = bounds[t]
        here, ahead = 0, SLOTS_SIZE  # the halves of `slots`
        while start < end:  # the first round only hashes
            coming = min(BLOCK, end - stop)
            state = contexts.hash_block(
                state, data, stop, coming, table.row_bits, states, slots, ahead
            )
            for i in range(stop - start):
                sum_rows(table, slots, here + i, inputs, i)
            if by_entropy:
                _entropies(table, inputs, slots[ahead:], gaps, out[start:stop])
            else:
                surprisals(table, inputs, data[start:stop], slots[ahead:], gaps, out[start:stop])
            start, stop, here, ahead = stop, stop + coming, ahead, here


class Scratch(NamedTuple):
    """Buffers for predicting one byte at a time."""

    states: Array
    slots: Array
    inputs: Array


def new_scratch() -> Scratch:
    states, slots = np.zeros(STATES_SIZE, np.uint32), np.zeros(SLOTS_SIZE, np.uint32)
    return Scratch(states, slots, np.zeros(16, np.uint16))


@inner_kernel
def look_up(table: Table, state: contexts.State, scratch: Scratch) -> None:
    """Put the heads' input after this state at position 0 of `scratch.inputs`."""
    contexts.note(state, scratch.states, 0)
    contexts.hash_states(scratch.states, 1, table.row_bits, scratch.slots, 0)
    sum_rows(table, scratch.slots, 0, scratch.inputs, 0)


@kernel
def next_logits(table: Table, scratch: Scratch, strings: Array, lengths: Array) -> Array:
    """[strings, HEADS, 16]: every head's logits after each strings[i, :lengths[i]]."""
    out = np.empty((len(strings), HEADS, 16), np.int16)
    for i in range(len(strings)):
        state = contexts.at_start()
        for at in range(lengths[i]):
            state = contexts.after(state, strings[i, at])
        look_up(table, state, scratch)
        for head in range(HEADS):
            store(out, 16 * (i * HEADS + head), logits_of(table, head, scratch.inputs, 0))
    return out


@kernel
def entropy_after(table: Table, scratch: Scratch, known: Array, data: Array) -> float:
    """That of the next byte, when `data` follows the int64 state in `known`, which it moves on."""
    state = contexts.State(known[0], known[1], known[2], known[3])
    for byte in data:
        state = contexts.after(state, byte)
    known[0], known[1], known[2], known[3] = state
    look_up(table, state, scratch)
    out = np.empty(1, np.float32)
    _entropies(table, scratch.inputs, scratch.slots, np.empty(32, np.uint16), out)
    return float(out[0])
