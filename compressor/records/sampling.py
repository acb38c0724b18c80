"""Records from all over a corpus, without reading all of it."""

from collections.abc import Iterator, Sequence

from compressor.records import reading
from compressor.records.source import END, RawRecord, Source

PLACES, PLACE_BYTES = 64, 64_000
LEAST_PLACES = 16  # in a table of few row groups, where each place costs decoding up to it
TABLE_COMPRESSION = 16


def sample(sources: Sequence[Source], size: int | None) -> Iterator[tuple[Source, RawRecord]]:
    """About `size` bytes of records, or all of them for None.

    They come from evenly spread places in inputs that can seek, and from the start of others.
    """
    per_source = max(1, PLACES // len(sources))
    most = max(PLACES, (size or 0) // PLACE_BYTES)  # a large sample may need many small files
    places = []
    for source in sources:
        count = min(per_source, max(source.groups(), LEAST_PLACES)) if size and source.seeks else 1
        places += [(source, index, count) for index in range(count)]
    whole = not size or sum(map(_most_bytes, sources)) <= size
    if not whole and len(places) > most:
        places = [places[i * len(places) // most] for i in range(most)]
    shares = [(source, *source.share(index, count)) for source, index, count in places]
    shares = [share for share in shares if share[1] < share[2]]  # a table may have few rows
    allowance = 0.0
    for source, start, stop in shares:
        allowance += (size or 0) / len(shares)
        if whole or allowance > 0:
            for raw in source.read(start, stop):
                yield source, raw
                allowance -= len(raw.data)
                if allowance <= 0 and not whole:
                    break


def _most_bytes(source: Source) -> int:
    """How large its records may be. A table's columns are usually compressed."""
    if not source.seeks:
        return END
    return source.size() * (1 if source.unit == "B" else TABLE_COMPRESSION)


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
