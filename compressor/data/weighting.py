"""Several sources, read side by side in given shares."""

from collections.abc import Iterator, Sequence

from compressor.data.order import RECORD_OVERHEAD, START, Buffer, Cursor, Order
from compressor.outputs.manifest import Counts
from compressor.records.source import Source, even_share


def record_rates(totals: Sequence[Counts], shares: Sequence[float]) -> list[int]:
    """How many of each source's records an epoch has, to give it its share of the text."""
    text = sum(counts.text_bytes for counts in totals)
    pairs = zip(totals, shares, strict=True)
    return [
        max(1, round(share * text / counts.text_bytes * counts.records)) for counts, share in pairs
    ]


class WeightedOrder:
    """Each source goes round in its own `Order`, and the one that is furthest behind gives the
    next record. So the shares hold in every buffer, and not only over an epoch.

    A cursor has, for each source, the number of records taken and then that order's cursor.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[Source]],
        rates: Sequence[int],
        reader: int,
        readers: int,
        seed: list[int] | None,
    ) -> None:
        self._orders = [Order(group, reader, readers, seed, True) for group in groups]
        shares = (even_share(rate, reader, readers) for rate in rates)
        self._quotas, self._rates = [stop - start for start, stop in shares], rates

    def buffers(self, cursor: Cursor, size: int, endless: bool) -> Iterator[tuple[Buffer, Cursor]]:
        flat = cursor if len(cursor) > len(START) else (0, *START) * len(self._orders)
        taken = list(flat[::4])
        cursors = [tuple(flat[at + 1 : at + 4]) for at in range(0, len(flat), 4)]
        streams = [o.buffers(c, 0, True) for o, c in zip(self._orders, cursors, strict=True)]
        buffer: Buffer = []
        held, every = 0, range(len(streams))

        def unfinished() -> list[int]:
            return [i for i in every if endless or taken[i] < self._quotas[i]]

        waiting = unfinished()
        while waiting:
            which = min(waiting, key=lambda i: (taken[i] + 0.5) / self._rates[i])
            (record,), cursors[which] = next(streams[which])
            taken[which] += 1
            buffer.append(record)
            held, waiting = held + len(record[1].data) + RECORD_OVERHEAD, unfinished()
            if held >= size or not waiting:
                yield buffer, tuple(n for i in every for n in (taken[i], *cursors[i]))
                buffer, held = [], 0
