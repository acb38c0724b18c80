"""The coder for fitted codebooks, whose strings need not include their prefixes.

From an edge, it takes the longest window that ends on an edge. A piece that has no such window is
spelled in its cheapest way. No step looks more than LONGEST bytes ahead, so time is linear.

A slot is `trie.double_array`'s, with its string's symbol above bit 40; 0 there means that the
node is only a prefix. A single byte is its own symbol. `marks` are those of `edges`.
"""

from typing import Any

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.edges import CUT
from compressor.kernels.intrinsics import choose
from compressor.kernels.jit import kernel
from compressor.kernels.trie import LABEL_BITS

SYMBOL_SHIFT = 40
LONGEST = 56  # with the two characters that decide an edge, 64 bytes
_LABEL_MASK, _BASE_MASK = (1 << LABEL_BITS) - 1, (1 << SYMBOL_SHIFT - LABEL_BITS) - 1
COST, END, SYMBOL = range(3)


@kernel
def _place(slot: int, byte: Any) -> Any:
    """Where the slot's child for this byte is, if it has one."""
    return np.uint64((slot >> LABEL_BITS & _BASE_MASK) + byte)


@kernel
def _spell(slots: Array, costs: Array, data: Array, at: int, size: int, ways: Array) -> None:
    """Set ways[i] to the cheapest way of coding data[at + i : at + size]: its cost, and its first
    window's end and symbol. Of equally cheap ways, the one with the longer first window wins."""
    ways[size, COST] = 0
    for i in range(size - 1, -1, -1):
        symbol = np.int64(data[np.uint64(at + i)])
        slot, best, end = slots[symbol], costs[symbol] + ways[i + 1, COST], i + 1
        for k in range(i + 1, size):
            byte = np.int64(data[np.uint64(at + k)])
            slot = slots[_place(slot, byte)]
            if slot & _LABEL_MASK != byte:
                break
            own = slot >> SYMBOL_SHIFT
            if own and costs[np.uint64(own)] + ways[np.uint64(k + 1), COST] <= best:
                best, end, symbol = costs[np.uint64(own)] + ways[np.uint64(k + 1), COST], k + 1, own
        ways[i, COST], ways[i, END], ways[i, SYMBOL] = best, end, symbol


@kernel
def _encode(
    slots: Array, costs: Array, data: Array, marks: Array, at: int, stop: int, ways: Array,
    out: Array, count: int,
) -> int:  # fmt: skip
    """Append the symbols of data[at:stop], which ends at a cut, to out[:count]; the new count."""
    while at < stop:
        if marks[np.uint64(at)]:
            symbol = np.int64(data[np.uint64(at)])
            slot, end = slots[np.uint64(symbol)], at + 1
            mark = marks[np.uint64(end)]
            found = end if mark else at
            while not mark & CUT:
                byte = np.int64(data[np.uint64(end)])
                slot = slots[_place(slot, byte)]
                if slot & _LABEL_MASK != byte:
                    break
                end += 1
                mark = marks[np.uint64(end)]
                is_window = (mark != 0) & (slot >> SYMBOL_SHIFT != 0)
                found = choose(is_window, end, found)
                symbol = choose(is_window, slot >> SYMBOL_SHIFT, symbol)
            if found > at:
                out[np.uint64(count)] = symbol
                at, count = found, count + 1
                continue
        size = 1
        while size < LONGEST and not marks[np.uint64(at + size)]:
            size += 1
        _spell(slots, costs, data, at, size, ways)
        # Of a longer piece, only the windows that begin in this stretch's first half are final.
        done, final = 0, size if marks[np.uint64(at + size)] else LONGEST // 2
        while done < final:
            out[np.uint64(count)] = ways[done, SYMBOL]
            done, count = ways[done, END], count + 1
        at += done
    return count


@kernel
def encode(
    slots: Array, costs: Array, data: Array, marks: Array, bounds: Array
) -> tuple[Array, Array]:
    """The symbols of the texts data[bounds[t] : bounds[t + 1]] end to end, and their bounds."""
    out, ends = np.empty(len(data), np.int32), np.zeros(len(bounds), np.int64)
    ways = np.empty((LONGEST + 1, 3), np.int64)
    for t in range(len(bounds) - 1):
        ends[t + 1] = _encode(
            slots, costs, data, marks, bounds[t], bounds[t + 1], ways, out, ends[t]
        )
    return out[: ends[-1]], ends


@kernel
def encode_each_without_itself(
    slots: Array, costs: Array, data: Array, marks: Array, bounds: Array
) -> tuple[Array, Array]:
    """As `encode`, for texts that are the codebook's strings: what each costs if it is dropped."""
    out, ends = np.empty(len(data), np.int32), np.zeros(len(bounds), np.int64)
    ways = np.empty((LONGEST + 1, 3), np.int64)
    for t in range(len(bounds) - 1):
        place = np.uint64(data[bounds[t]])
        for i in range(bounds[t] + 1, bounds[t + 1]):
            place = _place(slots[place], np.int64(data[i]))
        slot = slots[place]
        slots[place] &= (1 << SYMBOL_SHIFT) - 1
        ends[t + 1] = _encode(
            slots, costs, data, marks, bounds[t], bounds[t + 1], ways, out, ends[t]
        )
        slots[place] = slot
    return out[: ends[-1]], ends
