"""Several sources, read side by side in given shares."""

from collections.abc import Iterator, Sequence
from itertools import islice

from compressor.data.order import RECORD_OVERHEAD, START, Buffer, Cursor, Order
from compressor.outputs.manifest import Counts


def passes_per_epoch(totals: Sequence[Counts], shares: Sequence[float]) -> list[float]:
    """How often an epoch goes through each source, to give it its share of the text."""
    text = sum(counts.text_bytes for counts in totals)
    return [share * text / counts.text_bytes for counts, share in zip(totals, shares, strict=True)]


def records_per_epoch(totals: Sequence[Counts], shares: Sequence[float]) -> list[int]:
    pairs = zip(totals, passes_per_epoch(totals, shares), strict=True)
    return [max(1, round(passes * counts.records)) for counts, passes in pairs]


class WeightedOrder:
    """Each source has its own `Order`, and the one that is furthest behind gives the next record.
    So the shares hold in every buffer, and not only over an epoch.

    A cursor has, for each source, the number of records taken and then that order's cursor.
    """

    def __init__(
        self, orders: Sequence[Order], records: Sequence[int], quotas: Sequence[int] | None
    ) -> None:
        """With `quotas`, each order goes on until it has given so many records."""
        self._orders, self._records, self._quotas = orders, records, quotas

    def buffers(self, cursor: Cursor, size: int, endless: bool) -> Iterator[tuple[Buffer, Cursor]]:
        flat = cursor if len(cursor) > len(START) else (0, *START) * len(self._orders)
        taken = list(flat[::4])
        cursors = [tuple(flat[at + 1 : at + 4]) for at in range(0, len(flat), 4)]
        streams = {}
        for which, order in enumerate(self._orders):
            streams[which] = order.buffers(cursors[which], 0, endless or bool(self._quotas))
            if self._quotas and not endless:
                streams[which] = islice(streams[which], max(0, self._quotas[which] - taken[which]))
        buffer: Buffer = []
        held = 0
        while streams:
            which = min(streams, key=lambda i: (taken[i] + 0.5) / self._records[i])
            if (found := next(streams[which], None)) is None:
                del streams[which]
            else:
                (record,), cursors[which] = found
                taken[which] += 1
                buffer.append(record)
                held += len(record[1].data) + RECORD_OVERHEAD
            if buffer and (held >= size or not streams):
                yield (
                    buffer,
                    tuple(n for i, count in enumerate(taken) for n in (count, *cursors[i])),
                )
                buffer, held = [], 0
