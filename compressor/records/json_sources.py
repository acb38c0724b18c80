"""JSONL, JSON arrays and plain lines. Positions are offsets into the text as UTF-8."""

import codecs
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import IO

import msgspec

from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.records import files
from compressor.records.file_names import split_name
from compressor.records.source import END, RawRecord, ReadSettings, StoredSource, even_share
from compressor.records.streams import BUFFER_BYTES, TextStream

WHITESPACE = b" \t\r\n"


class JsonSource(StoredSource):
    _lines_before = (0, 0)  # a position, and the newlines before it

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        self.label, self.stem = file.label, split_name(file.label)[0]
        self.settings, self._file, self._text = settings, file, TextStream(file, settings.encoding)
        self._length: int | None = None
        self.seeks = self._text.direct and not self._is_array

    @cached_property
    def _is_array(self) -> bool:
        """Whether the file is one JSON array. A compressed file is not asked until it is read."""
        if split_name(self.label)[1] in (".jsonl", ".ndjson"):
            return False
        opening = codecs.BOM_UTF8 + WHITESPACE
        if self._text.direct and (head := files.head(self._file, 512).lstrip(opening)):
            return head.startswith(b"[")
        with self._text.open() as stream:
            return _Scanner(stream).skip(opening) == b"["

    def share(self, index: int, count: int) -> tuple[int, int]:
        if count == 1 and not self._text.direct:
            return 0, END
        if self._length is None:
            self._length = self._text.length()
        return even_share(self._length, index, count)

    def estimate_end(self, position: int) -> int:
        return max(position, position * self.size() // max(1, self._text.consumed))

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        yield from (self._elements if self._is_array else self._lines)(start, stop)

    def _open_at(self, position: int) -> AbstractContextManager[IO[bytes]]:
        return self._text.open(position)

    def _lines(self, start: int, stop: int) -> Iterator[RawRecord]:
        limit = self.settings.max_record_bytes
        position = max(0, start - 1)
        with self._open_at(position) as stream:
            while start and position < stop:  # the line in progress belongs to the share before
                chunk = stream.readline(BUFFER_BYTES)
                position += len(chunk)
                if not chunk or chunk.endswith(b"\n"):
                    break
            origin, number = position, 0
            while position < stop and (line := stream.readline(min(limit, END) + 6)):
                position += len(line)
                data = self._trimmed(line.removeprefix(codecs.BOM_UTF8))
                if len(data) > limit or (len(line) > limit + 5 and not line.endswith(b"\n")):
                    self.stop_at_oversized(RawRecord(b"", position, number, origin))
                    spill = tempfile.TemporaryFile()  # noqa: SIM115 (it leaves with the record)
                    while line and not line.endswith(b"\n"):
                        spill.write(line)
                        line = stream.readline(BUFFER_BYTES)
                        position += len(line)
                    spill.write(line.rstrip(b"\r\n"))
                    yield RawRecord(b"", position, number, origin, spill)
                elif data:
                    yield RawRecord(data, position, number, origin)
                number += 1
        if stop != END and position < stop:
            raise CompressorError(f"{self.label} became shorter while it was being read")

    def _trimmed(self, line: bytes) -> bytes:
        return line.strip(WHITESPACE)

    def line_number(self, record: RawRecord) -> int:
        """Lines before the share are counted only when a message needs them."""
        origin, lines = self._lines_before if record.origin else (0, 0)
        if origin != record.origin:
            left, lines = record.origin, 0
            with self._text.open() as stream:
                while left and (chunk := stream.read(min(left, BUFFER_BYTES))):
                    left, lines = left - len(chunk), lines + chunk.count(b"\n")
            self._lines_before = record.origin, lines
        return lines + record.line + 1

    def _elements(self, start: int, stop: int) -> Iterator[RawRecord]:
        """Only a scan from the top finds where elements begin, so every share starts there."""
        with self._text.open() as stream:
            scan = _Scanner(stream)
            scan.skip(codecs.BOM_UTF8 + WHITESPACE)
            scan.advance(1)
            closed = scan.skip(WHITESPACE) == b"]"
            if closed:
                scan.advance(1)
            while not closed:
                ahead = scan.skip(WHITESPACE)
                begin, where = scan.position, RawRecord(b"", 0, scan.line)
                require(ahead not in (b",", b"]"), f"{self.where(where)}: an element is missing")
                if ahead and begin >= stop:
                    return
                data, spill = bytearray(), None
                for chunk in scan.element():
                    if begin >= start:
                        data += chunk
                    if spill or len(data) > self.settings.max_record_bytes:
                        self.stop_at_oversized(where)
                        spill = spill or tempfile.TemporaryFile()  # noqa: SIM115
                        spill.write(data)
                        data.clear()
                ending = scan.skip(b"")
                require(ending, f"{self.where(where)}: the array is cut off before its closing ]")
                closed = ending == b"]"
                scan.advance(1)
                if begin >= start:
                    element = bytes(data.rstrip(WHITESPACE))
                    yield RawRecord(element, begin + 1, where.line, 0, spill)
            require(
                not scan.skip(WHITESPACE),
                f"{self.label}, line {scan.line + 1}: text follows the array's closing ]",
            )


class Lines(JsonSource):
    """--input_format lines: each line that is not blank is the text of a record."""

    _is_array = False

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        for raw in self._lines(start, stop):
            is_only_line = (raw.origin, raw.line) == (0, 0) and b"\r" in raw.data
            if is_only_line and raw.resume >= self._text.length():
                raise CompressorError(f"{self.label} ends its lines with CR alone; save it with LF")
            try:
                text = raw.data.decode()
                yield raw._replace(data=msgspec.json.encode({"text": text})) if text else raw
            except UnicodeError:
                fault = f"it is not UTF-8; name the encoding with {option('encoding')}"
                yield raw._replace(fault=fault)

    def _trimmed(self, line: bytes) -> bytes:
        return line.rstrip(b"\r\n") if line.strip(WHITESPACE) else b""


class _Scanner:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._buffer, self._at = stream, b"", 0
        self.position = self.line = 0

    def advance(self, count: int) -> None:
        self.line += self._buffer.count(b"\n", self._at, self._at + count)
        self._at += count
        self.position += count

    def skip(self, ignored: bytes) -> bytes:
        """Pass over these bytes and peek at the next, which is empty at the end."""
        while True:
            if self._at == len(self._buffer):
                self._buffer, self._at = self._stream.read(BUFFER_BYTES), 0
            ahead = self._buffer[self._at : self._at + 64]
            rest = ahead.lstrip(ignored)
            self.advance(len(ahead) - len(rest))
            if rest or not ahead:
                return rest[:1]

    def element(self) -> Iterator[bytes]:
        from compressor.kernels.json_scan import Nesting, element_end

        state, end = Nesting(), -1
        while end < 0 and self.skip(b""):
            end, state = element_end(self._buffer, self._at, state)
            chunk = self._buffer[self._at : end if end >= 0 else None]
            self.advance(len(chunk))
            yield chunk
