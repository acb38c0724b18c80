"""CSV and TSV, as spreadsheets save them. Every value stays a string. Positions are row numbers."""

import codecs
import csv
import io
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import IO, NamedTuple

from compressor.errors import BadRecord, CompressorError, require
from compressor.option_names import option
from compressor.records import files, record
from compressor.records.file_names import split_name
from compressor.records.source import END, RawRecord, ReadSettings, StoredSource, even_share
from compressor.records.streams import TextStream
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20
_BYTES = "latin-1"  # one character for each byte, so that invalid UTF-8 costs only its row


class _Header(NamedTuple):
    delimiter: str
    names: list[str]
    rows: int  # that it and the titles above it take
    size: int  # their bytes
    is_quoted: bool  # as by a program that quotes every value


class Sheet(StoredSource):
    unit, seeks = " rows", False

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        self.label, self.stem = file.label, split_name(file.label)[0]
        self.settings, self._file, self._text = settings, file, TextStream(file, settings.encoding)
        self._has_quotes = settings.input_format != "tsv"  # else they are text like any other

    def share(self, index: int, count: int) -> tuple[int, int]:
        """Counting the rows takes a pass, which also finds doubtful quotes before any work."""
        if count == 1 and not self._is_in_doubt:
            return 0, END
        return even_share(self._row_count, index, count)

    def line_number(self, record: RawRecord) -> int:
        return record.line + self._header.rows + 1

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, row {self.line_number(record)}"

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        header = self._header
        names = [name.encode(errors="surrogateescape").decode(_BYTES) for name in header.names]
        for number, (row, text) in islice(enumerate(self._rows()), start, stop):
            if len(row) != len(names):
                if text.strip(f" \r\n{header.delimiter}"):
                    fault = f"it does not have the header's {len(names)} columns; check its quotes"
                    data = text.rstrip("\r\n").encode(_BYTES)
                    yield RawRecord(data, number + 1, number, fault=fault)
            elif any(row):
                fields = dict(zip(names, row, strict=True))
                data = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode(_BYTES)
                yield self.within_limit(RawRecord(data, number + 1, number))

    @cached_property
    def _row_count(self) -> int:
        return sum(1 for _ in self._rows())

    @property
    def _is_in_doubt(self) -> bool:
        """Whether it is a TSV of which we were not told what its quotes mean."""
        return self._header.delimiter == "\t" and self.settings.input_format == "auto"

    def _rows(self) -> Iterator[tuple[list[str], str]]:
        """Each row's values, and its text. A stray or unclosed quote is refused."""
        header, count, is_in_doubt = self._header, 0, self._is_in_doubt
        as_text = option("input_format", "tsv")
        row_lines: list[str] = []

        def remembered(lines: Iterator[str]) -> Iterator[str]:
            for line in lines:
                row_lines.append(line)
                yield line

        def refusal(cause: str) -> CompressorError:
            return CompressorError(f"{self.where(RawRecord(b'', 0, count))}: {cause}")

        with self._lines(header.size) as lines:
            try:
                for row in self._reader(remembered(lines), header.delimiter, strict=True):
                    if is_in_doubt and _quotes_may_be_text(row_lines, row, header):
                        raise refusal(
                            f"its quotes may be text. If they are, pass {as_text}; if a "
                            f"spreadsheet added them, {option('input_format', 'csv')}"
                        )
                    yield row, "".join(row_lines)
                    row_lines.clear()
                    count += 1
            except csv.Error as problem:
                cause = f"its quotes are not CSV's: {problem}"
                if "field limit" in str(problem):
                    cause = self.too_long()
                if is_in_doubt:
                    cause += f". If quotes are part of the text, pass {as_text}"
                raise refusal(cause) from None

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
        if self._has_quotes:
            return csv.reader(lines, delimiter=delimiter, strict=strict)
        return csv.reader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE)

    @cached_property
    def _header(self) -> _Header:
        """The first row that has the text's column, under the delimiter that gives most columns.

        Only titles may stand above it, and those are narrower. So a value that happens to be
        "text" does not make its row the header.
        """
        with self._lines(0) as lines:
            top = list(islice(lines, MOST_TITLE_ROWS))
        if not top:
            raise CompressorError(f"{self.label} is empty")
        delimiters = DELIMITERS
        if not self._has_quotes:
            delimiters = "\t"
        elif split_name(self.label)[1] == ".tsv":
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
        raise CompressorError(f"{self.label}, row {-row}: {cause}{self.how_to_exclude()}")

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
