"""Reading a source: in blocks, or parsed one by one for callers that keep no rejects file."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from zlib_ng import zlib_ng

from compressor import telemetry
from compressor.errors import BadRecord, CompressorError, require
from compressor.records import record
from compressor.records.source import RawRecord, Source
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
T = TypeVar("T")


def parse(source: Source, raw: RawRecord) -> record.Record:
    if raw.oversized is not None:
        raise BadRecord(source.too_long())
    if raw.fault is not None:
        raise BadRecord(raw.fault)
    return record.parse(raw.data)


def extract(source: Source, raw: RawRecord, take: Callable[[record.Record], T]) -> T | None:
    """What `take` makes of a record. A bad one is an error, or under "skip" a warning and None."""
    try:
        return take(parse(source, raw))
    except CompressorError as problem:
        if source.stops_at(raw):
            raise source.fault(raw, problem) from None
        log.warning("Skipped %s: %s", without_secrets(source.where(raw)), problem)
        return None


def text(source: Source, raw: RawRecord) -> bytes | None:
    return extract(source, raw, lambda fields: record.text_of(fields, source.settings.text_key))


def blocks(
    source: Source, start: int, stop: int, most_records: int, most_bytes: int | Callable[[], int]
) -> Iterator[list[RawRecord]]:
    """The records in lists of a bounded size. With a fixed `most_bytes`, where a block ends depends
    only on where it starts, so a resumed run has the same blocks."""
    records = source.read(start, stop)
    while True:
        block, most = [], most_bytes() if callable(most_bytes) else most_bytes
        with telemetry.span("data_load") as span:
            for raw in records:
                block.append(raw)
                span.bytes += len(raw.data)
                if len(block) == most_records or span.bytes >= most or raw.oversized:
                    break
        if not block:
            return
        yield block


def require_a_good_record(source: Source, take: Callable[[record.Record], object]) -> None:
    """Read up to the first record that `take` accepts. Bad records may be skipped, but a file that
    has no others is not what it was taken for."""
    first = None
    for raw in source.read(*source.share(0, 1)):
        try:
            take(parse(source, raw))
            return
        except CompressorError as problem:
            if source.stops_at(raw):
                raise source.fault(raw, problem) from None
            first = first or source.fault(raw, problem)
    require(first is None, f"every record of {source.label} is bad; {first}")


def checksum(block: list[RawRecord], previous: int) -> int:
    return zlib_ng.crc32(b"\n".join([*(raw.data for raw in block), b""]), previous)
