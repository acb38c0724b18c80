"""The coder for fitted codebooks, whose strings need not include their prefixes.

From an edge, it takes the longest window that ends on an edge. A piece that has no such window is
spelled in its cheapest way. No step looks more than LONGEST bytes ahead, so time is linear.

A slot is `trie.double_array`'s, with its string's symbol above bit 40; 0 there means that the
node is only a prefix. A single byte is its own symbol. `marks` are those of `edges`.
"""

import numpy as np

from compressor.kernels.arrays import Array, int64, u
from compressor.kernels.edges import CUT
from compressor.kernels.intrinsics import choose
from compressor.kernels.jit import inner_kernel, kernel
from compressor.kernels.trie import LABEL_BITS

SYMBOL_SHIFT = 40
LONGEST = 56  # with the two characters that decide an edge, 64 bytes
_LABEL_MASK, _BASE_MASK = (1 << LABEL_BITS) - 1, (1 << SYMBOL_SHIFT - LABEL_BITS) - 1
# A "way" is one spelling of a piece's last bytes, packed in an int64 so that the least is the best:
#   bits 32 to 61   its cost
#   bits 24 to 31   the bytes left after its first window; so of equal costs, a longer window wins
#   bits 0 to 23    that window's symbol
_COST, _LEFT = 32, 24
_NO_WAY = 1 << 62
_AS_REST = LONGEST + 1  # ways[_AS_REST + n] is ways[n] less its symbol, to be added to a price
WAYS = 2 * _AS_REST


@inner_kernel
def _place(slot: int, byte: int) -> int:
    """Where the slot's child for this byte is, if it has one."""
    return u((slot >> LABEL_BITS & _BASE_MASK) + byte)


@inner_kernel
def child(slots: Array, slot: int, byte: int) -> int:
    """The slot's child for this byte, or 0."""
    found = slots[_place(slot, byte)]
    return found if found & _LABEL_MASK == byte else 0


def prices_of(slots: Array, costs: Array) -> Array:
    """For each slot, its window as a way with nothing after it."""
    symbols = np.append(np.arange(256), slots[256:] >> SYMBOL_SHIFT)
    is_window = np.append(np.ones(256, bool), symbols[256:] > 0)
    return np.where(is_window, costs[symbols].astype(np.int64) << _COST | symbols, _NO_WAY)


@inner_kernel
def _cheapest(slots: Array, prices: Array, data: Array, stop: int, size: int, ways: Array) -> None:
    """Set ways[n] to the cheapest way of coding the n bytes before `stop`, for n up to `size`."""
    ways[_AS_REST] = 0
    for n in range(1, size + 1):
        place, left = u(data[u(stop - n)]), n - 1
        slot, best = slots[place], prices[place] + ways[u(_AS_REST + left)]
        while left:
            byte = data[u(stop - left)]
            place, left = _place(slot, byte), left - 1
            slot = slots[place]
            if slot & _LABEL_MASK != byte:
                break
            way = prices[place] + ways[u(_AS_REST + left)]
            best = choose(way < best, way, best)
        ways[u(n)], ways[u(_AS_REST + n)] = best, best >> _COST << _COST | n << _LEFT


@inner_kernel
def spell(
    slots: Array,
    prices: Array,
    data: Array,
    at: int,
    stop: int,
    ways: Array,
    out: Array,
    count: int,
) -> int:
    """Append the cheapest symbols for the piece data[at:stop] to out[:count]; the new count."""
    while at < stop:
        size = min(stop - at, LONGEST)
        _cheapest(slots, prices, data, at + size, size, ways)
        # Of a longer piece, only the windows that begin in this stretch's first half are final.
        done, final = 0, size if at + size == stop else LONGEST // 2
        while done < final:
            way = ways[u(size - done)]
            out[u(count)] = way & (1 << _LEFT) - 1
            done, count = size - (way >> _LEFT & 255), count + 1
        at += done
    return count


@kernel
def _encode(
    slots: Array,
    prices: Array,
    data: Array,
    marks: Array,
    at: int,
    stop: int,
    ways: Array,
    out: Array,
    count: int,
) -> int:
    """Append the symbols of data[at:stop], which ends at a cut, to out[:count]; the new count."""
    while at < stop:
        symbol = int64(data[u(at)])
        slot, end = slots[u(symbol)], at + 1
        mark = marks[u(end)]
        found = end if mark else at
        while not mark & CUT:
            slot = child(slots, slot, int64(data[u(end)]))
            if not slot:
                break
            end += 1
            mark = marks[u(end)]
            is_window = (mark != 0) & (slot >> SYMBOL_SHIFT != 0)
            found = choose(is_window, end, found)
            symbol = choose(is_window, slot >> SYMBOL_SHIFT, symbol)
        if found > at:
            out[u(count)] = symbol
            at, count = found, count + 1
            continue
        end = at + 1
        while not marks[u(end)]:
            end += 1
        at, count = end, spell(slots, prices, data, at, end, ways, out, count)
    return count


@kernel
def encode(
    slots: Array, prices: Array, data: Array, marks: Array, bounds: Array
) -> tuple[Array, Array]:
    """The symbols of the texts data[bounds[t] : bounds[t + 1]] end to end, and their bounds."""
    out, ends = np.empty(len(data), np.int32), np.zeros(len(bounds), np.int64)
    ways = np.empty(WAYS, np.int64)
    for t in range(len(bounds) - 1):
        ends[t + 1] = _encode(
            slots, prices, data, marks, bounds[t], bounds[t + 1], ways, out, ends[t]
        )
    return out[: ends[-1]], ends


@kernel
def encode_each_without_itself(
    slots: Array, prices: Array, data: Array, marks: Array, bounds: Array
) -> tuple[Array, Array]:
    """As `encode`, for texts that are the codebook's strings: what each costs if it is dropped."""
    out, ends = np.empty(len(data), np.int32), np.zeros(len(bounds), np.int64)
    ways = np.empty(WAYS, np.int64)
    for t in range(len(bounds) - 1):
        place = u(data[bounds[t]])
        for i in range(bounds[t] + 1, bounds[t + 1]):
            place = _place(slots[place], int64(data[i]))
        slot, price = slots[place], prices[place]
        slots[place], prices[place] = slot & (1 << SYMBOL_SHIFT) - 1, _NO_WAY
        ends[t + 1] = _encode(
            slots, prices, data, marks, bounds[t], bounds[t + 1], ways, out, ends[t]
        )
        slots[place], prices[place] = slot, price
    return out[: ends[-1]], ends
