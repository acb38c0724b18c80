"""Byte-pair encoding: merge the pair of lowest rank, leftmost first, until none is left.

A merge's rank is the symbol that it makes. Why the code is as it is:

- The table also holds each merge's seam: the two symbols that meet in its middle before anything is
  merged. No merge ever crosses a pair that the table lacks, so such barriers divide a text into
  runs, which are mostly a few symbols long and are merged one by one.
- Few pairs of a text are joins, so a small filter finds the places to look at. It errs only towards
  looking.
- The table is a perfect hash, nearly full. A look-up has no branch to mispredict, and the table is
  small enough to stay in the CPU's cache, for which new pieces would otherwise mostly wait.
- One merge waits for two look-ups, which wait for memory. So short runs take turns, one merge each,
  and the CPU overlaps their waits. That is several times as fast as one run after another.
- A long run gets a queue for each rank, which keeps the time linear.
"""

import itertools
from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import SPREAD, Array, int64, u
from compressor.kernels.intrinsics import choose, lowest_bit
from compressor.kernels.jit import bare_kernel, inner_kernel, kernel
from compressor.kernels.vectors import Lanes, load, minimum, smallest, view

# An entry of the table is the first symbol, the second, and a rank: 21, 21 and 22 bits.
SYMBOL_BITS, RANK_BITS = 21, 22
SEAM, BARRIER = 1 << SYMBOL_BITS, (1 << RANK_BITS) - 1  # as ranks, above every merge's
LANES = 16  # ranks that are searched at once
RUNS_AT_ONCE = 64  # more would overlap no better, and would leave the CPU's cache
_OFFSET_BITS = 8
_LONG_RUN, _MOST_SALT, _FILTER_BITS = 1 << _OFFSET_BITS, 0xFFFF, 18
_OFFSETS = np.arange(_LONG_RUN, dtype=np.uint32)
# From [_LONG_RUN - n], this has zeros in n lanes, and then all ones, whatever a buffer held.
_PAST_END = np.repeat(np.array([0, 2**32 - 1], np.uint32), (_LONG_RUN, LANES))
_FREE = ~u(0)


class PairTable(NamedTuple):
    entries: Array
    salts: Array  # by bucket: what its pairs are hashed with
    openers: Array  # the filter: a bit for each merge whose parts are not merged themselves
    symbols: int  # every rank is below this


class Work(NamedTuple):
    """Each array has an item for each symbol to be merged, and LANES items to spare."""

    symbols: Array  # int32; -1 once it is merged into the one before
    ranks: Array  # int32: that of a symbol with the next
    widths: Array  # uint8: how many items a symbol covers, at the first and the last of them
    places: Array  # int32: where a merge may be
    runs: Array  # int64: start << 32 | stop


@inner_kernel
def _scaled(hashed: int, size: int) -> int:
    """A place below `size`, by a hash's high bits."""
    return (hashed >> u(32)) * u(size) >> u(32)


@inner_kernel
def _bucket(table: PairTable, pair: int) -> int:
    return _scaled(u(pair) * SPREAD, len(table.salts))


@inner_kernel
def _home(table: PairTable, pair: int, salt: int) -> int:
    return _scaled((u(pair) * SPREAD ^ u(salt)) * SPREAD, len(table.entries))


@inner_kernel
def _rank(table: PairTable, first: int, second: int) -> int:
    pair = int64(first) << SYMBOL_BITS | second
    entry = table.entries[_home(table, pair, table.salts[_bucket(table, pair)])]
    # An entry of another pair keeps some high bit, and so is more than any rank.
    return int64(min(entry ^ u(pair) << u(RANK_BITS), u(BARRIER)))


@inner_kernel
def _filter_bit(first: int, second: int) -> int:
    return (u(first) | u(second) << u(32)) * SPREAD >> u(64 - _FILTER_BITS)


@bare_kernel
def _fill(table: PairTable, new: Array) -> bool:
    """Find each bucket a salt that sends its entries to free places. `new` has each bucket's
    entries together. Returns whether all found one."""
    first = 0
    while first < len(new):
        bucket, placed, salt = _bucket(table, new[first] >> u(RANK_BITS)), first, 0
        while placed < len(new) and _bucket(table, new[placed] >> u(RANK_BITS)) == bucket:
            home = _home(table, new[placed] >> u(RANK_BITS), salt)
            if table.entries[home] == _FREE:
                table.entries[home], placed = new[placed], placed + 1
                continue
            for entry in new[first:placed]:
                table.entries[_home(table, entry >> u(RANK_BITS), salt)] = _FREE
            placed, salt = first, salt + 1
            if salt > _MOST_SALT:
                return False
        table.salts[bucket], first = salt, placed
    return True


def outer_parts(merges: Array, first: int) -> tuple[Array, Array]:
    """For each symbol, the one below `first` that it begins with, and the one that it ends with.

    merges[i] are the two parts of symbol first + i. Each part is below its symbol.
    """
    heads, tails = np.arange(first + len(merges)), np.arange(first + len(merges))
    heads[first:], tails[first:] = merges.T
    while heads.max() >= first or tails.max() >= first:
        heads, tails = heads[heads], tails[tails]
    return heads, tails


def pair_table(merges: Array, first: int) -> PairTable:
    heads, tails = outer_parts(merges, first)
    lefts, rights = merges.astype(np.int64).T
    pairs = np.append(lefts << SYMBOL_BITS | rights, tails[lefts] << SYMBOL_BITS | heads[rights])
    pairs, index = np.unique(pairs, return_index=True)  # of a merge that is a seam, the merge's
    ranks = np.where(index < len(merges), first + index, SEAM)
    new = pairs.astype(np.uint64) << u(RANK_BITS) | ranks.astype(np.uint64)
    openers = np.zeros(1 << _FILTER_BITS, np.bool_)
    openers[_filter_bit.py_func(*merges[(merges < first).all(1)].T)] = True  # type: ignore[attr-defined]
    packed = np.packbits(openers, bitorder="little").view(np.uint64)
    for size in itertools.count(len(new) * 8 // 7 + 1, len(new) // 8 + 1):
        salts = np.zeros(size // 3 + 1, np.uint16)
        table = PairTable(np.full(size, _FREE), salts, packed, len(heads))
        buckets = _scaled.py_func(pairs.astype(np.uint64) * SPREAD, len(salts)).astype(np.int64)  # type: ignore[attr-defined]
        fullest_first = np.argsort(buckets - (np.bincount(buckets)[buckets] << 32))
        if _fill(table, new[fullest_first]):
            break
    return table


@inner_kernel
def _merge_at(table: PairTable, work: Work, at: int, start: int, stop: int) -> int:
    """Merge the symbol at `at` with the next, in the run [start, stop). Returns where the symbol
    before it is, or `at` if it is the first."""
    symbols, ranks, widths = work.symbols, work.ranks, work.widths
    symbol, second = ranks[u(at)], at + widths[u(at)]
    after = second + widths[u(second)]
    before = at - choose(at > start, widths[u(choose(at > start, at - 1, at))], 0)
    symbols[u(at)], symbols[u(second)], ranks[u(second)] = symbol, -1, BARRIER
    widths[u(at)] = widths[u(after - 1)] = after - at
    ranks[u(before)] = _rank(table, symbols[u(before)], symbol)
    following = _rank(table, symbol, symbols[u(choose(after < stop, after, at))])
    ranks[u(at)] = choose(after < stop, following, BARRIER)
    return before


@inner_kernel
def _keys(ranks: Array, start: int, offset: int, stop: int) -> Lanes:
    """LANES ranks of a run, from that offset on, each with its offset in its low bits."""
    some = view(load(ranks, start + offset, LANES), np.uint32)
    keys = (some << _OFFSET_BITS) + load(_OFFSETS, offset, LANES)
    return keys | load(_PAST_END, _LONG_RUN - (stop - start - offset), LANES)


@inner_kernel
def _best_merge(ranks: Array, start: int, stop: int) -> tuple[int, int]:
    """A short run's lowest rank, and the first place that has it."""
    best, offset = _keys(ranks, start, 0, stop), LANES
    while start + offset < stop:
        best, offset = minimum(best, _keys(ranks, start, offset, stop)), offset + LANES
    key = int64(smallest(best))
    return key >> _OFFSET_BITS, start + (key & _LONG_RUN - 1)


@kernel
def _merge_long(table: PairTable, work: Work, start: int, stop: int) -> None:
    """A merge makes only pairs of higher rank, so one pass over the ranks does all. A rank's queue
    fills from left to right, since its places all arise while one lower rank is merged."""
    heads, tails = np.empty(table.symbols, np.uint32), np.empty(table.symbols, np.uint32)
    waiting = np.zeros(table.symbols // 64 + 1, np.uint64)  # a bit for each rank with a queue
    places, links = np.empty((2, 3 * (stop - start)), np.uint32)
    count = 0

    def enqueue(at: int, item: int) -> int:
        rank = work.ranks[at]
        if rank >= SEAM:
            return item
        if waiting[rank >> 6] >> u(rank & 63) & u(1):
            links[tails[rank]] = item
        else:
            heads[rank] = item
        waiting[rank >> 6] |= u(1) << u(rank & 63)
        places[item], tails[rank] = at, item
        return item + 1

    for at in range(start, stop - 1):
        count = enqueue(at, count)
    for word in range(len(waiting)):
        while waiting[word]:
            rank = 64 * word + int64(lowest_bit(waiting[word]))
            waiting[word] &= waiting[word] - u(1)
            item = heads[rank]
            while True:
                place = int64(places[item])
                if work.ranks[place] == rank:  # else an earlier merge took one of the two
                    before = _merge_at(table, work, place, start, stop)
                    count = enqueue(place, enqueue(before, count) if before < place else count)
                if item == tails[rank]:
                    break
                item = links[item]


@kernel
def _merge_between_barriers(table: PairTable, work: Work, start: int, stop: int) -> None:
    """Merge a long piece whose ranks are set. Its runs may all be short, which is much faster."""
    runs, best_places = np.empty(RUNS_AT_ONCE, np.int64), np.empty(RUNS_AT_ONCE, np.int32)
    count = 0
    for end in range(start + 1, stop + 1):
        if work.ranks[u(end - 1)] != BARRIER:
            continue
        if end - start > _LONG_RUN:
            _merge_long(table, work, start, end)
        else:
            runs[u(count)], count = start << 32 | end, count + 1
        if count == RUNS_AT_ONCE or end == stop:
            listed = Work(work.symbols, work.ranks, work.widths, work.places, runs)
            merge_runs(table, listed, count, best_places)
            count = 0
        start = end


@inner_kernel
def add_run(table: PairTable, work: Work, count: int, start: int, stop: int) -> int:
    """List a run whose ranks are set, or merge it now if it is long. Returns the new count."""
    work.ranks[u(stop - 1)] = BARRIER
    if stop - start > _LONG_RUN:
        _merge_between_barriers(table, work, start, stop)
        return count
    work.runs[u(count)] = start << 32 | stop
    return count + 1


@kernel
def ranks_of_bytes(table: PairTable) -> Array:
    """At [256 * first + second]. It gives a piece's first ranks faster than the table does."""
    ranks = np.empty(256 * 256, np.int32)
    for pair in range(len(ranks)):
        ranks[pair] = _rank(table, pair >> 8, pair & 255)
    return ranks


@inner_kernel
def merge_runs(table: PairTable, work: Work, count: int, best_places: Array) -> None:
    """Merge the listed runs in rounds. A run leaves the list when it has no merge left."""
    while count:
        left = 0
        for i in range(count):
            run = work.runs[u(i)]
            rank, at = _best_merge(work.ranks, run >> 32, run & 0xFFFFFFFF)
            work.runs[u(left)], best_places[u(left)] = run, at
            left = choose(rank < SEAM, left + 1, left)
        count = left
        for i in range(count):
            run = work.runs[u(i)]
            _merge_at(table, work, int64(best_places[u(i)]), run >> 32, run & 0xFFFFFFFF)


@inner_kernel
def merge(table: PairTable, work: Work, size: int) -> None:
    """Merge work.symbols[:size] in place, which leaves -1 where a symbol has gone."""
    symbols, ranks, widths, places, _ = work
    count = 0
    for at in range(size - 1):
        bit = _filter_bit(symbols[u(at)], symbols[u(at + 1)])
        places[u(count)] = at
        count += int64(table.openers[bit >> u(6)] >> (bit & u(63)) & u(1))
    end = runs = 0
    for i in range(count):
        first = last = int64(places[u(i)])
        if first < end:
            continue
        while first > end:
            rank = _rank(table, symbols[u(first - 1)], symbols[u(first)])
            if rank == BARRIER:
                break
            first -= 1
            ranks[u(first)], widths[u(first)] = rank, 1
        while last + 1 < size:
            rank = _rank(table, symbols[u(last)], symbols[u(last + 1)])
            if rank == BARRIER:
                break
            ranks[u(last)], widths[u(last)] = rank, 1
            last += 1
        widths[u(last)], end = 1, last + 1
        if last == first + 1 and ranks[u(first)] < SEAM:  # the commonest run, which needs no search
            symbols[u(first)], symbols[u(last)] = ranks[u(first)], -1
            continue
        runs = add_run(table, work, runs, first, end)
        if runs == RUNS_AT_ONCE:
            merge_runs(table, work, runs, places)  # whose first items have been read
            runs = 0
    merge_runs(table, work, runs, places)


@kernel
def new_work(size: int) -> Work:
    symbols, ranks, places = np.empty((3, size + LANES), np.int32)
    return Work(
        symbols, ranks, np.empty(size + LANES, np.uint8), places, np.empty(size + LANES, np.int64)
    )


@kernel
def merge_texts(table: PairTable, symbols: Array, bounds: Array) -> tuple[Array, Array]:
    """The texts symbols[bounds[t] : bounds[t + 1]], merged in place, and their new bounds."""
    ends, work = np.zeros_like(bounds), new_work(np.diff(bounds).max())
    kept = 0
    for t in range(len(bounds) - 1):
        size = bounds[t + 1] - bounds[t]
        for i in range(size):
            work.symbols[i] = symbols[bounds[t] + i]
        merge(table, work, size)
        for symbol in work.symbols[:size]:
            if symbol >= 0:
                symbols[kept] = symbol
                kept += 1
        ends[t + 1] = kept
    return symbols[:kept], ends
