"""Which records a worker reads in an epoch, and in what order."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from compressor.records.source import RawRecord, Source

UNIT_BYTES, MOST_UNITS, UNITS_PER_READER = 1 << 20, 1 << 20, 16
LEAST_UNITS = 8  # for each reader
Cursor = tuple[int, ...]  # a unit's place in the reader's list, a position, a record's number
START: Cursor = (0, -1, 0)
Buffer = list[tuple[Source, RawRecord]]
RECORD_OVERHEAD = 256


class Order:
    """Inputs are cut into units, which are dealt out to the readers (ranks times workers).

    A unit is a share of an input that can seek, or every nth record of one that cannot. With
    `in_runs` it is always a share, and each reader gets a run of them. The readers' records, one
    reader after another, are then in the inputs' order.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        reader: int,
        readers: int,
        seed: list[int] | None,
        divides_groups: bool,
        in_runs: bool = False,
    ) -> None:
        self._sources, self._reader, self._readers, self._seed = sources, reader, readers, seed
        self._divides_groups, self._in_runs = divides_groups, in_runs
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
        total = int(self._firsts[-1])
        units = np.arange(total)
        if self._seed is not None:
            np.random.default_rng(self._seed).shuffle(units)
        dealt = units[self._reader :: self._readers]
        if self._in_runs:
            dealt = np.array_split(units, self._readers)[self._reader]
        others = np.roll(units, -total * self._reader // self._readers)
        first, position, number = cursor
        buffer: Buffer = []
        held = 0
        for place in count(first) if endless else range(first, len(dealt)):
            unit = int(dealt[place] if place < len(dealt) else others[(place - len(dealt)) % total])
            which = int(self._firsts.searchsorted(unit, "right")) - 1
            source, parts = self._sources[which], self._counts[which]
            index = unit - int(self._firsts[which])
            divide = source.share if self._divides_groups else source.share_of_groups
            is_share = source.seeks or self._in_runs
            start, stop = divide(index, parts) if is_share else divide(0, 1)
            for raw in source.read(max(start, position), stop) if start < stop else ():
                number += 1
                if is_share or number % parts == index:
                    buffer.append((source, raw))
                    if (held := held + len(raw.data) + RECORD_OVERHEAD) >= size:
                        yield buffer, (place, raw.resume, number)
                        buffer, held = [], 0
            position, number = START[1:]
            if buffer and place >= len(dealt) - 1:
                yield buffer, (place + 1, position, number)
                buffer, held = [], 0
