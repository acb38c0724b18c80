"""Common Crawl's WET files: a record for each page's text. Positions count those records.

A WARC record is a version line, headers, an empty line, Content-Length bytes, and two line ends.
Each of those is checked, since only they show that a length is wrong or that a file is cut off.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from typing import IO

import msgspec

from compressor.errors import CompressorError
from compressor.records import files
from compressor.records.file_names import split_name
from compressor.records.source import END, RawRecord, ReadSettings, StoredSource, even_share
from compressor.records.streams import BUFFER_BYTES, TextStream

Headers = dict[str, str]
_FIELDS = {
    "id": "warc-record-id",
    "url": "warc-target-uri",
    "date": "warc-date",
    "language": "warc-identified-content-language",
}
_LONGEST_HEADER, _MOST_HEADERS = 1 << 16, 256
_RECORD_END = b"\r\n\r\n"


class _Malformed(Exception):
    pass


class WetFile(StoredSource):
    unit, seeks = " records", False

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        self.label, self.stem = file.label, split_name(file.label)[0]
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
                fields = {name: headers.get(header) for name, header in _FIELDS.items()}
                yield raw._replace(data=msgspec.json.encode(fields | {"text": content.decode()}))
            except UnicodeError:
                yield raw._replace(fault="its text is not UTF-8")

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, page {self.line_number(record)}"

    def _pages(self) -> Iterator[tuple[Headers, bytes | None]]:
        """Each page's headers and text. None stands for text that is too long."""
        with TextStream(self._file, "utf-8", is_wet=True).open() as stream:
            for number in count(1):
                try:
                    if (headers := _read_headers(stream)) is None:
                        return
                    content = _read_content(stream, headers, self.settings.max_record_bytes)
                except _Malformed as problem:
                    raise CompressorError(f"{self.label}, record {number}: {problem}") from None
                if headers.get("warc-type") == "conversion":
                    yield headers, content


def _read_headers(stream: IO[bytes]) -> Headers | None:
    """None at the end of the file."""
    while (line := stream.readline(_LONGEST_HEADER)) in (b"\r\n", b"\n"):
        pass
    if not line:
        return None
    if not re.fullmatch(rb"WARC/\d+\.\d+\r\n", line):
        raise _Malformed(f"the file is cut off or damaged: {line[:20]!r} opens no WARC record")
    headers: Headers = {}
    for _ in range(_MOST_HEADERS):
        if (line := stream.readline(_LONGEST_HEADER)) == b"\r\n":
            return headers
        name, _, value = line.decode(errors="replace").partition(":")
        headers[name.lower()] = value.strip()
    raise _Malformed("the file is cut off or damaged, inside the record's headers")


def _read_content(stream: IO[bytes], headers: Headers, most: int) -> bytes | None:
    if headers.get("warc-type") in ("request", "response"):
        raise _Malformed("this is a WARC file of HTML; only WET files, of extracted text, are read")
    if not re.fullmatch(r"[0-9]{1,18}", length := headers.get("content-length", "")):
        raise _Malformed("it has no Content-Length")
    left = int(length)
    content = stream.read(left) if left <= most else None
    while content is None and (skipped := len(stream.read(min(left, BUFFER_BYTES)))):
        left -= skipped
    if stream.read(len(_RECORD_END)) != _RECORD_END:
        raise _Malformed("the file is cut off, or the record's Content-Length is wrong")
    return content
