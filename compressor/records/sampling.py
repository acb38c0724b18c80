"""Records from all over a corpus, without reading all of it."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from compressor.records import reading
from compressor.records.source import END, RawRecord, Source

PLACES, PLACE_BYTES = 64, 64_000
LEAST_PLACES = 16  # in a Parquet file of few row groups, where each place costs decoding up to it
COLUMNAR_COMPRESSION = 16
_STARTS_IN_A_PLACE = 1024


def sample(
    sources: Sequence[Source], size: int | None, rng: np.random.Generator | None = None
) -> Iterator[tuple[Source, RawRecord]]:
    """About `size` bytes of records, or all of them for None.

    They come from evenly spread places in inputs that can seek, and from the start of others. With
    `rng`, any record may come: each place has a random start, and the others are read to their end.
    """
    if not size or fits(sources, size):
        for source in sources:
            yield from ((source, raw) for raw in source.read(*source.share(0, 1)))
        return
    per_source = max(1, PLACES // len(sources))
    most = max(PLACES, size // PLACE_BYTES)  # a large sample may need many small files
    places = []
    for source in sources:
        count = min(per_source, max(source.groups(), LEAST_PLACES)) if source.seeks else 1
        places += [(source, index, count) for index in range(count)]
    if len(places) > most:
        shift = int(rng.integers(len(places))) if rng else 0
        places = [places[(i * len(places) + shift) // most] for i in range(most)]
    shares = [(place, *place[0].share(*place[1:])) for place in places]
    shares = [share for share in shares if share[1] < share[2]]  # a file may have few rows
    allowance = 0.0
    for (source, index, count), start, stop in shares:
        if (allowance := allowance + size / len(shares)) <= 0:
            continue
        records = source.read(start, stop)
        if rng and source.seeks:
            drawn = index * _STARTS_IN_A_PLACE + int(rng.integers(_STARTS_IN_A_PLACE))
            middle = min(max(start, source.share(drawn, count * _STARTS_IN_A_PLACE)[0]), stop)
            records = chain(source.read(middle, stop), source.read(start, middle))
        elif rng:
            records = _drawn(records, allowance, rng)
        for raw in records:
            yield source, raw
            if (allowance := allowance - len(raw.data)) <= 0:
                break


def _drawn(
    records: Iterator[RawRecord], size: float, rng: np.random.Generator
) -> Iterator[RawRecord]:
    """Just over `size` bytes of them, each with the same chance: a reservoir sample."""
    held: list[tuple[float, int, RawRecord]] = []
    for number, raw in enumerate(records):
        heapq.heappush(held, (rng.random(), number, raw))
        size -= len(raw.data)
        while size + len(held[0][2].data) <= 0:
            size += len(heapq.heappop(held)[2].data)
    return (raw for _, _, raw in sorted(held, reverse=True))


def fits(sources: Sequence[Source], size: int) -> bool:
    """Whether all their records are known to come to no more than this."""
    return sum(map(_most_bytes, sources)) <= size


def _most_bytes(source: Source) -> int:
    """How large its records may be. Parquet is usually compressed."""
    if not source.seeks:
        return END
    return source.size() * (1 if source.unit == "B" else COLUMNAR_COMPRESSION)


def text_batches(
    sources: Sequence[Source], size: int | None, batch_bytes: int = 2 << 20
) -> Iterator[list[bytes]]:
    batch, held = [], 0
    for source, raw in sample(sources, size):
        text = reading.text(source, raw)
        if text is not None:
            batch.append(text)
            held += len(text) + 64
        if held >= batch_bytes:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch
