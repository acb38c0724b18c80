"""Records parsed one by one, for callers that write no output and so keep no rejects file."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from compressor.errors import BadRecord, CompressorError
from compressor.records import record
from compressor.records.source import RawRecord, Source

log = logging.getLogger(__name__)
T = TypeVar("T")


def parse(source: Source, raw: RawRecord) -> record.Fields:
    if raw.oversized is not None:
        raise BadRecord(source.too_long())
    return record.parse(raw.data)


def extract(source: Source, raw: RawRecord, take: Callable[[record.Fields], T]) -> T | None:
    """What `take` makes of a record. A bad one is an error, or under "skip" a warning and None."""
    try:
        return take(parse(source, raw))
    except CompressorError as problem:
        if source.settings.on_bad_record == "stop":
            raise CompressorError(f"{source.where(raw)}: {problem}") from None
        log.warning("Skipped %s: %s", source.where(raw), problem)
        return None


def text(source: Source, raw: RawRecord) -> bytes | None:
    return extract(source, raw, lambda fields: record.text_of(fields, source.settings.text_key))


def texts(source: Source, start: int, stop: int) -> Iterator[tuple[bytes, int]]:
    """Each record's text, and the position that follows it."""
    for raw in source.read(start, stop):
        if (found := text(source, raw)) is not None:
            yield found, raw.resume
