"""Common Crawl's WET files: a record for each page's text. Positions count those records."""

from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec
from itertools import islice
from typing import IO, Any

import msgspec

from compressor.errors import CompressorError, first_line, require
from compressor.records import files
from compressor.records.source import END, RawRecord, ReadSettings, StoredSource, even_share
from compressor.records.streams import TextStream

_HEADERS = {
    "id": "WARC-Record-ID",
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "language": "WARC-Identified-Content-Language",
}


class WetFile(StoredSource):
    unit, seeks = " records", False

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        require(find_spec("warcio"), f"{file.label} is a WET file: pip install '.[wet]' to read it")
        self.label, self.stem = file.label, files.split_name(file.label)[0]
        self.settings, self._file = settings, file

    def share(self, index: int, count: int) -> tuple[int, int]:
        return (0, END) if count == 1 else even_share(self._count, index, count)

    @cached_property
    def _count(self) -> int:
        return sum(1 for _ in self._pages())

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        for number, (headers, content) in islice(enumerate(self._pages()), start, stop):
            raw = RawRecord(b"", number + 1, number)
            if content is None:
                yield raw._replace(fault=self.too_long())
                continue
            try:
                fields = {name: headers.get_header(header) for name, header in _HEADERS.items()}
                yield raw._replace(data=msgspec.json.encode(fields | {"text": content.decode()}))
            except UnicodeError:
                yield raw._replace(fault="its text is not UTF-8")

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, page {self.line_number(record)}"

    def _pages(self) -> Iterator[tuple[Any, bytes | None]]:
        """None stands for text that is too long. warcio would pass over a cut file in silence."""
        from warcio.archiveiterator import WARCIterator
        from warcio.exceptions import ArchiveLoadFailed

        with TextStream(self._file, "utf-8").open() as stream:
            try:
                for found in WARCIterator(_Untold(stream), no_record_parse=True):
                    size = found.rec_headers.get_header("Content-Length") or ""
                    require(size.isdecimal(), f"{self.label} is cut off, inside a record's header")
                    is_long = int(size) > self.settings.max_record_bytes
                    content = None if is_long else found.raw_stream.read()
                    require(is_long or len(content or b"") == int(size), f"{self.label} is cut off")
                    if found.rec_type == "conversion":
                        yield found.rec_headers, content
            except ArchiveLoadFailed as problem:
                raise CompressorError(f"{self.label} is damaged: {first_line(problem)}") from None


class _Untold:
    """A stream with no `tell`, which warcio would call and ours cannot answer."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read = stream.read
