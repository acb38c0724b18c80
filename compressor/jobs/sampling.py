"""Records from all over a corpus, without reading all of it."""

from collections.abc import Iterator, Sequence

from compressor.records import reading
from compressor.records.source import END, RawRecord, Source

PLACES, PLACE_BYTES = 64, 64_000


def sample(sources: Sequence[Source], size: int | None) -> Iterator[tuple[Source, RawRecord]]:
    """About `size` bytes of records, or all of them for None.

    They come from evenly spread places in inputs that can seek, and from the start of others.
    """
    per_source = max(1, PLACES // len(sources))
    most = max(PLACES, (size or 0) // PLACE_BYTES)  # a large sample may need many small files
    places = [
        (source, index, count)
        for source in sources
        for count in [per_source if size and source.seeks else 1]
        for index in range(count)
    ]
    stored = sum(source.size() if source.seeks else END for source in sources)
    whole = not size or stored <= size
    if not whole and len(places) > most:
        places = [places[i * len(places) // most] for i in range(most)]
    allowance = 0.0
    for source, index, count in places:
        allowance += (size or 0) / len(places)
        if whole or allowance > 0:
            for raw in source.read(*source.share(index, count)):
                yield source, raw
                allowance -= len(raw.data)
                if allowance <= 0 and not whole:
                    break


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
