"""CSV and TSV, as spreadsheets save them. Every value stays a string. Positions are row numbers."""

import codecs
import csv
import io
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice, pairwise
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.csv

from compressor.errors import BadRecord, CompressorError, require
from compressor.records import files, record
from compressor.records.source import RawRecord, ReadSettings, StoredSource, even_share
from compressor.records.streams import TextStream
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20
_BYTES = "latin-1"  # one character for each byte, so that invalid UTF-8 costs only its row
_STRETCH_BYTES = 1 << 20
_WHICH_TSV = "If they are, pass --input_format tsv; if a spreadsheet added them, --input_format csv"
Row = tuple[str, ...] | str  # its values, or its text if it has too many or too few


class _NoTextColumn(CompressorError):
    pass


class _Mark(NamedTuple):
    row: int
    position: int


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    rows: int  # that it and the titles above it take
    size: int  # their bytes
    is_quoted: bool  # as by a program that quotes every value


class Sheet(StoredSource):
    unit, seeks = " rows", False

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        self.label, self.stem = file.label, files.split_name(file.label)[0]
        self.settings, self._file, self._text = settings, file, TextStream(file, settings.encoding)
        self._has_quotes = settings.input_format != "tsv"  # else they are text like any other

    def share(self, index: int, count: int) -> tuple[int, int]:
        return even_share(self._marks[-1].row, index, count)

    def line_number(self, record: RawRecord) -> int:
        return record.line + self._header.rows + 1

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, row {self.line_number(record)}"

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        header = self._header
        names = [name.encode(errors="surrogateescape").decode(_BYTES) for name in header.names]
        for number, row in self._rows(start, stop):
            if isinstance(row, str):
                fault = f"it does not have the header's {len(names)} columns; check its quotes"
                if row.strip(f" {header.delimiter}"):
                    yield RawRecord(row.encode(_BYTES), number + 1, number, fault=fault)
            elif any(row):
                fields = dict(zip(names, row, strict=True))
                data = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(_BYTES)
                yield self.within_limit(RawRecord(data, number + 1, number))

    def _rows(self, start: int, stop: int) -> Iterator[tuple[int, Row]]:
        stretches = [(a, b) for a, b in pairwise(self._marks) if a.row < stop and b.row > start]
        with self._text.open(stretches[0][0].position if stretches else 0) as stream:
            for first, end in stretches:
                rows = self._parsed(stream.read(end.position - first.position))
                require(len(rows) == end.row - first.row, f"{self.label} changed while it was read")
                yield from ((n, row) for n, row in enumerate(rows, first.row) if start <= n < stop)

    def _parsed(self, data: bytes) -> list[Row]:
        columns, uneven = [str(place) for place in range(len(self._header.names))], []

        def set_aside(row: Any) -> str:
            uneven.append(row)
            return "skip"

        text = data.decode(_BYTES).encode()
        how = pyarrow.csv.ParseOptions(
            delimiter=self._header.delimiter, newlines_in_values=True, ignore_empty_lines=False,
            invalid_row_handler=set_aside, quote_char='"' if self._has_quotes else False,
        )  # fmt: skip
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(text), column_names=columns),
            how,
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
        rows: list[Row] = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
        for row in uneven:
            rows.insert(row.number - 1, row.text)
        return rows

    @cached_property
    def _marks(self) -> list[_Mark]:
        """Places between rows, about a megabyte apart, from the first row to the end.

        This pass is strict, where pyarrow would drop a stray quote or take a cut file for whole.
        """
        header, count = self._header, 0
        marks, position = [_Mark(0, header.size)], header.size
        row_lines: list[str] = []
        is_unsure = header.delimiter == "\t" and self.settings.input_format == "auto"

        def counted(lines: Iterator[str]) -> Iterator[str]:
            nonlocal position
            for line in lines:
                position += len(line)
                row_lines.append(line)
                yield line

        with self._lines(header.size) as lines:
            try:
                for row in self._reader(counted(lines), header.delimiter, strict=True):
                    if is_unsure and _quotes_may_be_text(row_lines, row, header):
                        where = self.where(RawRecord(b"", 0, count))
                        raise CompressorError(f"{where}: its quotes may be text. {_WHICH_TSV}")
                    row_lines.clear()
                    count += 1
                    if position - marks[-1].position >= _STRETCH_BYTES:
                        marks.append(_Mark(count, position))
            except csv.Error as problem:
                cause = f"its quotes are not CSV's: {problem}"
                if "field limit" in str(problem):
                    cause = self.too_long()
                if is_unsure:
                    cause += ". If quotes are part of the text, pass --input_format tsv"
                where = self.where(RawRecord(b"", 0, count))
                raise CompressorError(f"{where}: {cause}") from None
        return marks + [_Mark(count, position)] * (count > marks[-1].row)

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
        if self._has_quotes:
            return csv.reader(lines, delimiter=delimiter, strict=strict)
        return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)

    def has_text_column(self) -> bool:
        try:
            return bool(self._header.names)
        except _NoTextColumn:
            return False

    @cached_property
    def _header(self) -> _Header:
        """The first row that has the text's column, under the delimiter that gives most columns.

        Only titles may stand above it, and those are narrower. So a value that happens to be
        "text" does not make its row the header.
        """
        with self._lines(0) as lines:
            top = list(islice(lines, MOST_TITLE_ROWS))
        if not top:
            raise _NoTextColumn(f"{self.label} is empty")
        delimiters = DELIMITERS
        if not self._has_quotes:
            delimiters = "\t"
        elif files.split_name(self.label)[1] == ".tsv":
            delimiters = "\t" + DELIMITERS
        refusals, widest_above = [], 0
        for number, line in enumerate(top, 1):
            data = line.encode(_BYTES).removeprefix(codecs.BOM_UTF8)
            text = data.decode(errors="surrogateescape")
            split = {d: next(self._reader([text], d, strict=False)) for d in delimiters}
            for delimiter in sorted(split, key=lambda mark: -len(split[mark])):
                names = [name.strip() for name in split[delimiter]]
                try:
                    record.find_text_key(names, self.settings.text_key)
                except BadRecord as problem:
                    refusals.append((_width(names), -number, str(problem)))
                else:
                    if _width(names) > widest_above:
                        return self._named(delimiter, names, top[:number])
            if not text.startswith("sep="):  # Excel's hint at the delimiter
                widest_above = max(widest_above, *map(_width, split.values()))
        _, row, cause = max(refusals[: 2 * len(delimiters)])  # the first row may be a title
        raise _NoTextColumn(f"{self.label}, row {-row}: {cause}")

    def _named(self, delimiter: str, names: list[str], lines: list[str]) -> _Header:
        names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
        for name in names:
            twice = f"{self.label}, row {len(lines)}: two columns are named {name!r}"
            require(names.count(name) == 1, twice)
        if any(line.strip(f"\r\n {delimiter}") and "sep=" not in line for line in lines[:-1]):
            log.warning(
                "The header of %s is row %d; those above are left out",
                without_secrets(self.label),
                len(lines),
            )
        return _Header(delimiter, names, len(lines), sum(map(len, lines)), '"' in lines[-1])

    @contextmanager
    def _lines(self, position: int) -> Iterator[Iterator[str]]:
        limit = min(self.settings.max_record_bytes, (1 << 31) - 9)
        csv.field_size_limit(max(limit, csv.field_size_limit()))
        stream: IO[bytes]
        with self._text.open(position) as stream:
            text = io.TextIOWrapper(stream, _BYTES, newline="")
            yield iter(lambda: text.readline(csv.field_size_limit() + 8), "")


def _width(values: list[str]) -> int:
    """A spreadsheet pads its titles with empty cells, which do not count."""
    return max((place for place, value in enumerate(values, 1) if value.strip()), default=0)


def _quotes_may_be_text(lines: list[str], row: list[str], header: _Header) -> bool:
    """Spreadsheets quote values in TSV, and most other programs write quotes as they come.

    A row is in doubt if it also reads without quoting, and is not what a spreadsheet would write:
    it seems to be several rows, or has quotes around a value that needs none.
    """
    if header.is_quoted or not any('"' in line for line in lines):
        return False
    if any('"' in value for value in row):  # they were doubled, or are plainly text
        return False
    plain = [line.rstrip("\r\n").split("\t") for line in lines if line.strip("\r\n")]
    if any(len(values) != len(header.names) for values in plain):
        return False
    if len(lines) > 1:
        return True
    unquoted = (value for value, written in zip(row, plain[0], strict=False) if value != written)
    return any(value and not set(value) & set(",;") for value in unquoted)
