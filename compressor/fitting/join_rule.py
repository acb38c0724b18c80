"""Which neighbouring windows may become one: the rule that keeps symbols learnable.

Inside a piece, any may. Across an edge, each must be little surprise beside the other. And in a
script without spaces, an edge is taken to lie between windows that do not attract each other.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compressor.coding import pieces
from compressor.kernels import counting
from compressor.kernels.arrays import Array
from compressor.tokenizing.splitter import Splitter

LEAST_ATTRACTION = 2.0  # bits by which a window must make the next one less surprising
# What a symbol saved across an edge counts, since rare joins cost a model more than they give.
JOIN_WORTH = 0.4
_PAIRS_AT_ONCE = 1 << 24  # bounds memory on text in which nearly every pair is new
_TRIED_FOR_EACH_ADDED = 8  # bounds a model's work


@dataclass(frozen=True)
class Windows:
    """The codebook so far, by symbol, and how the text uses it."""

    strings: list[bytes]
    uses: Array
    weights: Array  # the uses, damped
    is_join: Array  # whether a string crosses an edge
    parts: Array  # the symbols that would stand for each string from 256 on without it
    part_bounds: Array

    @cached_property
    def lengths(self) -> Array:
        return np.array(list(map(len, self.strings)))

    def uses_with_joins(self, at_start: bool) -> Array:
        """Each string's uses, with those at the start or at the end of a longer window."""
        outer = self.parts[self.part_bounds[:-1] if at_start else self.part_bounds[1:] - 1]
        totals = self.uses.astype(float)
        for length in range(self.lengths.max(), 1, -1):
            joins = np.flatnonzero(self.is_join & (self.lengths == length))
            np.add.at(totals, outer[joins - 256], totals[joins])
        return totals

    def last_kinds(self) -> Array:
        """The kind of each string's last character."""
        last = [ord(string.decode(errors="replace")[-1]) for string in self.strings]
        return pieces.character_kinds()[last]


@dataclass(frozen=True)
class Pairs:
    """Neighbouring symbols, commonest first."""

    keys: Array  # of `counting.pairs`
    firsts: Array
    seconds: Array
    is_join: Array
    uses: Array
    weights: Array

    @classmethod
    def of(
        cls, every: Array, symbols: int, count: Callable[[Array, int], tuple[Array, Array]]
    ) -> "Pairs":
        """Of the keys of `counting.pairs`, those that stand twice or more. `count` takes a number
        for each and how many there are, and gives their weights and uses."""
        passes, found = min(len(every), symbols**2) // _PAIRS_AT_ONCE + 1, []
        for part in range(passes):
            some = every
            if passes > 1:
                some = np.where(counting.unpack_pair(every)[0] % passes == part, every, -1)
            numbers, keys = counting.number(some)
            weights, uses = count(numbers, len(keys))
            found.append([column[uses > 1] for column in (keys, uses, weights)])
        keys, uses, weights = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((keys, -weights))
        firsts, seconds, is_join = counting.unpack_pair(keys[order])
        return cls(keys[order], firsts, seconds, is_join, uses[order], weights[order])

    def take(self, chosen: Array) -> "Pairs":
        return Pairs(*(column[chosen] for column in vars(self).values()))

    def spell(self, strings: list[bytes], chosen: Array) -> list[bytes]:
        firsts, seconds = self.firsts[chosen], self.seconds[chosen]
        return [
            strings[a] + strings[b] for a, b in zip(firsts.tolist(), seconds.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Rule:
    max_surprisal: float
    model: Splitter | None = None  # None takes surprisals from the counts
    _scored: dict[bytes, Array] = field(default_factory=dict)

    def allowed(self, pairs: Pairs, windows: Windows, most: int) -> Array:
        """The numbers of the pairs that may become windows."""
        allowed = ~pairs.is_join & _attract(pairs, windows)
        joins = np.flatnonzero(pairs.is_join)
        before, after = windows.uses_with_joins(True), windows.uses_with_joins(False)
        if self.model is None:
            forward = np.log2(before[pairs.firsts[joins]] / pairs.uses[joins])
        else:
            joins = joins[: most * _TRIED_FOR_EACH_ADDED]
            forward = self._by_model(self.model, pairs, windows, joins)
        # The first's surprisal given the second follows by Bayes' rule.
        backward = forward + np.log2(after[pairs.seconds[joins]] / before[pairs.firsts[joins]])
        allowed[joins] = (forward + backward.clip(0)) / 2 < self.max_surprisal
        return np.flatnonzero(allowed)

    def _by_model(self, model: Splitter, pairs: Pairs, windows: Windows, chosen: Array) -> Array:
        """The bits of each second window, when the model has seen the first alone."""
        strings = pairs.spell(windows.strings, chosen)
        new = [string for string in dict.fromkeys(strings) if string not in self._scored]
        self._scored.update(zip(new, model.scores_batch(new), strict=True))
        known = windows.lengths[pairs.firsts[chosen]]
        return np.array([self._scored[s][n:].sum() for s, n in zip(strings, known, strict=True)])


def _attract(pairs: Pairs, windows: Windows) -> Array:
    """False for the pairs of an unspaced script that are hardly commoner than by chance."""
    kinds, attract = windows.last_kinds(), np.ones(len(pairs.uses), bool)
    for kind in pieces.UNSPACED:
        inside = np.flatnonzero((kinds[pairs.firsts] == kind) & (kinds[pairs.seconds] == kind))
        shares = windows.uses[pairs.seconds[inside]] / windows.uses[kinds == kind].sum().clip(1)
        by_chance = windows.uses[pairs.firsts[inside]] * shares
        attract[inside] = np.log2(pairs.uses[inside] / by_chance) > LEAST_ATTRACTION
    return attract
