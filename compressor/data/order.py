"""Which records a worker reads in an epoch, and in what order."""

from collections.abc import Iterator, Sequence
from math import ceil, floor

import numpy as np

from compressor.kernels.arrays import Array
from compressor.records.source import RawRecord, Source

UNIT_BYTES, MOST_UNITS, UNITS_PER_READER = 1 << 20, 1 << 20, 16
LEAST_UNITS = 8  # for each reader
Cursor = tuple[int, ...]  # a unit's place in the reader's list, a position, a record's number
START: Cursor = (0, -1, 0)
Buffer = list[tuple[Source, RawRecord]]
RECORD_OVERHEAD = 256
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractions of its multiples spread evenly from 0 to 1


class Order:
    """Inputs are cut into units, which are dealt out to the readers (ranks times workers).

    A unit is a share of an input that can seek, or every nth record of one that cannot. With
    `in_runs` it is always a share, and each reader gets a run of them. The readers' records, one
    reader after another, are then in the inputs' order.

    Each pass through the inputs has its own shuffle, unless `seed` is None. `passes` is the stretch
    of them to read: (0, 0.5) and (0.5, 1) together have each record once.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        reader: int,
        readers: int,
        seed: int | None,
        passes: tuple[float, float] = (0, 1),
        divides_groups: bool = True,
        in_runs: bool = False,
    ) -> None:
        self._sources, self._reader, self._readers, self._seed = sources, reader, readers, seed
        self._passes, self._divides_groups, self._in_runs = passes, divides_groups, in_runs
        sizes = [max(1, source.size()) for source in sources]
        total = sum(sizes)
        unit = min(max(UNIT_BYTES, total / MOST_UNITS), total / (UNITS_PER_READER * readers))

        def units_of(source: Source, size: int) -> int:
            if not source.seeks:
                return -(-size * readers // total)
            by_size = -int(-size // unit)
            if not divides_groups:
                return by_size
            # Each unit inside a row group decodes it from its start, so make few of those.
            return min(by_size, max(source.groups(), -(-size * readers * LEAST_UNITS // total)))

        self._counts = list(map(units_of, sources, sizes))
        self._firsts = np.cumsum([0, *self._counts])

    def buffers(self, cursor: Cursor, size: int, endless: bool) -> Iterator[tuple[Buffer, Cursor]]:
        """The reader's records, about `size` bytes at a time, each lot with the cursor after it.

        If endless, it goes on past its own units into everybody's, one unit at most to a buffer.
        """
        total, dealt = int(self._firsts[-1]), self._dealt()
        others = np.roll(
            self._units(floor(self._passes[0])), -total * self._reader // self._readers
        )
        place, position, number = cursor
        buffer: Buffer = []
        held = 0
        stop_at = max(place, len(dealt)) + total + 1 if endless else len(dealt)
        while place < stop_at:
            unit, low, high = int(others[(place - len(dealt)) % total]), 0, 1
            if place < len(dealt):
                unit, low, high = dealt[place].tolist()
            which = int(self._firsts.searchsorted(unit, "right")) - 1
            source, parts = self._sources[which], self._counts[which]
            index = int(unit - self._firsts[which])
            divide = source.share if self._divides_groups else source.share_of_groups
            is_share = source.seeks or self._in_runs
            start, stop = divide(index, parts) if is_share else divide(0, 1)
            for raw in source.read(max(start, position), stop) if start < stop else ():
                number += 1
                lot = (unit + (number if is_share else number // parts)) * _GOLDEN_RATIO % 1
                if (is_share or number % parts == index) and low <= lot < high:
                    buffer.append((source, raw))
                    if endless:  # it ends only after a whole round with no record
                        stop_at = max(stop_at, place + total + 1)
                    if (held := held + len(raw.data) + RECORD_OVERHEAD) >= size:
                        yield buffer, (place, raw.resume, number)
                        buffer, held = [], 0
            position, number = START[1:]
            if buffer and place >= len(dealt) - 1:
                yield buffer, (place + 1, position, number)
                buffer, held = [], 0
            place += 1

    def _units(self, number: int) -> Array:
        """In the order of that pass."""
        units = np.arange(self._firsts[-1])
        if self._seed is not None:
            np.random.default_rng([self._seed, number]).shuffle(units)
        return units

    def _dealt(self) -> Array:
        """The reader's units, each with the bounds of the lots to take. A record's lot is from 0 to
        1, so only the first and the last unit can lose records."""
        rows = [np.zeros((0, 3))]
        for number in range(floor(self._passes[0]), ceil(self._passes[1])):
            units = self._units(number)
            own = units[self._reader :: self._readers]
            if self._in_runs:
                own = np.array_split(units, self._readers)[self._reader]
            low, high = ((end - number) * len(own) - np.arange(len(own)) for end in self._passes)
            rows.append(np.stack((own, low, high), axis=1)[(low < 1) & (high > 0)])
        return np.concatenate(rows)
