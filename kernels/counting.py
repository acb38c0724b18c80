"""Counts over long runs of integers, for fitting a codebook and for the n-gram judge."""

import numpy as np

from compressor.kernels.arrays import SPREAD, Array, int64
from compressor.kernels.edges import CUT, EDGE
from compressor.kernels.jit import inner_kernel, kernel

_SYMBOL_BITS = 21


@kernel
def _home(table: Array, key: int) -> int:
    """The row of an open-addressed table that holds the key, or the free one where it belongs."""
    mask = len(table) - 1
    row = np.int64(np.uint64(key) * SPREAD >> np.uint64(32)) & mask
    while table[row, 0] != key and table[row, 0] >= 0:
        row = row + 1 & mask
    return int(row)


@kernel
def number(keys: Array) -> tuple[Array, Array]:
    """Number the distinct keys in order of first sight: each key's number, and each number's key.

    A negative key is no key, and gets -1.
    """
    table = np.full((1024, 2), -1, np.int64)
    numbers, count = np.full(len(keys), -1, np.int32), 0
    for i in range(len(keys)):
        if keys[i] < 0:
            continue
        row = _home(table, keys[i])
        if table[row, 0] < 0:
            table[row, 0], table[row, 1] = keys[i], count
            count += 1
        numbers[i] = table[row, 1]
        if 2 * count > len(table):
            old, table = table, np.full((2 * len(table), 2), -1, np.int64)
            for k in range(len(old)):
                if old[k, 0] >= 0:
                    row = _home(table, old[k, 0])
                    table[row, 0], table[row, 1] = old[k, 0], old[k, 1]
    distinct = np.empty(count, np.int64)
    for row in range(len(table)):
        if table[row, 0] >= 0:
            distinct[table[row, 1]] = table[row, 0]
    return numbers, distinct


@kernel
def seen_before(numbers: Array, bounds: Array, count: int) -> Array:
    """How often each number stood earlier in its document, numbers[bounds[d] : bounds[d + 1]]."""
    seen, out = np.zeros(count, np.int32), np.empty(len(numbers), np.int32)
    for d in range(len(bounds) - 1):
        for i in range(bounds[d], bounds[d + 1]):
            out[i] = seen[numbers[i]]
            seen[numbers[i]] += 1
        for i in range(bounds[d], bounds[d + 1]):
            seen[numbers[i]] = 0
    return out


@kernel
def damped_counts(
    numbers: Array, bounds: Array, projects: Array, weights: Array, count: int
) -> tuple[Array, Array]:
    """Each number's uses with repeats damped, and its plain uses. Negative numbers are skipped.

    A document counts the square root of its uses, and a project the square root of its documents'
    sum, times their weight. A project's documents are next to each other.
    """
    uses, in_document = np.zeros(count, np.int32), np.zeros(count, np.int32)
    in_project, total = np.zeros(count), np.zeros(count)
    touched, held = np.empty(count, np.int32), 0
    for d in range(len(bounds) - 1):
        for i in range(bounds[d], bounds[d + 1]):
            if numbers[i] >= 0:
                in_document[numbers[i]] += 1
        for i in range(bounds[d], bounds[d + 1]):
            n = numbers[i]
            if n >= 0 and in_document[n]:
                if not in_project[n]:
                    touched[held] = n
                    held += 1
                in_project[n] += np.sqrt(in_document[n])
                uses[n] += in_document[n]
                in_document[n] = 0
        if d + 1 == len(projects) or projects[d + 1] != projects[d]:
            for n in touched[:held]:
                total[n] += weights[d] * np.sqrt(in_project[n])
                in_project[n] = 0
            held = 0
    return total, uses


@kernel
def documents_using(
    symbols: Array, bounds: Array, is_counted: Array, merges: Array, count: int
) -> Array:
    """In how many documents each symbol stands, by itself or inside a merge.

    Symbol 256 + i is the pair merges[i], as far as there are any.
    """
    found, last_document = np.zeros(count, np.int32), np.full(count, -1, np.int32)
    waiting = np.empty(count + 1, np.int64)
    for d in np.flatnonzero(is_counted):
        for i in range(bounds[d], bounds[d + 1]):
            waiting[0], held = symbols[i], 1
            while held:
                held -= 1
                symbol = waiting[held]
                if last_document[symbol] != d:
                    last_document[symbol] = d
                    found[symbol] += 1
                    if 256 <= symbol < 256 + len(merges):
                        waiting[held] = merges[symbol - 256, 0]
                        waiting[held + 1] = merges[symbol - 256, 1]
                        held += 2
    return found


@inner_kernel
def _pack_pair(first: int, second: int, is_join: bool) -> int:
    """One key for two symbols, and for whether an edge lies between them."""
    return (int64(first) << _SYMBOL_BITS | second) << 1 | is_join


def unpack_pair(keys: Array) -> tuple[Array, Array, Array]:
    symbols, is_join = np.divmod(keys, 2)
    firsts, seconds = np.divmod(symbols, 1 << _SYMBOL_BITS)
    return firsts, seconds, is_join == 1


@kernel
def pairs(symbols: Array, lengths: Array, marks: Array, longest: int, joins: bool) -> Array:
    """A key for each window with the next, or -1 where no single window could hold the two.
    Only with `joins` may one cross an edge.

    """
    keys, start = np.full(len(symbols), -1, np.int64), 0
    for i in range(len(symbols) - 1):
        middle = start + lengths[symbols[i]]
        end = middle + lengths[symbols[i + 1]]
        crosses = marks[middle] != 0
        fits = end - start <= longest and not marks[middle] & CUT
        if fits and (not crosses or (joins and marks[start] and marks[end])):
            keys[i] = _pack_pair(symbols[i], symbols[i + 1], crosses)
        start = middle
    return keys


@kernel
def hashes(data: Array, bounds: Array) -> Array:
    """A key for each data[bounds[i] : bounds[i + 1]], as `number` takes them."""
    keys = np.empty(len(bounds) - 1, np.int64)
    for i in range(len(keys)):
        key = np.uint64(bounds[i + 1] - bounds[i])
        for byte in data[bounds[i] : bounds[i + 1]]:
            key = ((key ^ key >> np.uint64(29)) + byte) * SPREAD
        keys[i] = key >> np.uint64(1)
    return keys


@kernel
def stray_uses(symbols: Array, lengths: Array, marks: Array, keys: Array) -> Array:
    """How often each of these sorted keys' pairs stands with an outer end inside a piece."""
    uses, start = np.zeros(len(keys), np.int64), 0
    for i in range(len(symbols) - 1):
        middle = start + lengths[symbols[i]]
        if marks[middle] == EDGE and not (marks[start] and marks[middle + lengths[symbols[i + 1]]]):
            key = _pack_pair(symbols[i], symbols[i + 1], True)
            at = np.searchsorted(keys, key)
            if at < len(keys) and keys[at] == key:
                uses[at] += 1
        start = middle
    return uses
