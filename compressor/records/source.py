"""What every input format provides: records in order, at positions that any process can seek."""

import codecs
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import IO, NamedTuple

from compressor import storage
from compressor.errors import CompressorError, NoText
from compressor.option_names import option
from compressor.permissions import EVERYONE, Readers
from compressor.records import files
from compressor.records.file_names import NAMED_FORMATS
from compressor.settings import Flags, check_at_least, check_choice

END = 1 << 62  # a position past any input
BAD_RECORD_POLICIES = ("stop", "skip")
INPUT_FORMATS = ("auto", "text", *NAMED_FORMATS)


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    input_format: str = "auto"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    text_key: str | None = None
    encoding: str | None = None
    split: str | None = None
    dataset_config: str | None = None
    revision: str | None = None
    max_record_bytes: int = 64 << 20
    on_bad_record: str = "stop"

    def __post_init__(self) -> None:
        check_at_least(1, max_record_bytes=self.max_record_bytes)
        check_choice("on_bad_record", self.on_bad_record, BAD_RECORD_POLICIES)
        check_choice("input_format", self.input_format, INPUT_FORMATS)
        for name in ("include", "exclude"):  # from Python, one pattern may come alone
            patterns = getattr(self, name)
            listed = (patterns,) if isinstance(patterns, str) else tuple(patterns)
            object.__setattr__(self, name, listed)
        try:
            "a".encode(codecs.lookup(self.encoding or "utf-8").name)
        except LookupError:
            named = option("encoding", self.encoding)
            raise CompressorError(f"{named} is not a text encoding") from None

    def changed(self) -> Flags:
        """Those that do not have their defaults."""
        return {f.name: vars(self)[f.name] for f in fields(self) if vars(self)[f.name] != f.default}

    def recorded(self) -> dict[str, str | None]:
        """What a job records of these. Other formats show in the input's name or hash."""
        found = {"text_key": self.text_key, "encoding": self.encoding}
        if self.input_format in ("tsv", "lines"):
            found["input_format"] = self.input_format
        return found


# An output folder logs these with each input. Its text key it declares once for all.
LOGGED_FLAGS = tuple(field.name for field in fields(ReadSettings) if field.name != "text_key")


class RawRecord(NamedTuple):
    """A record not yet parsed."""

    data: bytes
    resume: int  # the position from which `read` gives the records after this one
    line: int  # line or row, from 0, counted from the position `origin`
    origin: int = 0
    oversized: IO[bytes] | None = None  # a record over the limit is on disk, and `data` is empty
    fault: str | None = None  # why it is bad, if its reader already knows
    is_text: bool = True  # if not, it is rejected even under --on_bad_record stop


class Source(ABC):
    label: str  # opens it again. A URL's may hold secrets: see urls.py
    stem: str  # the output's name, less ".jsonl"
    settings: ReadSettings
    unit = "B"  # of `distance`
    seeks = True  # whether a share can be read without reading what lies before it
    codebook: str | None = None  # the fingerprint of its symbols' codebook, if a manifest tells
    has_groups = False  # see `groups`
    excluded_by = ""  # the --exclude for its subfolder or itself, if a folder or glob gave it
    commit: str | None = None  # of a dataset on the Hub

    @abstractmethod
    def identity(self) -> str:
        """A quick hash that is equal for copies of the same data."""

    def stamp(self) -> str:
        """Changes whenever the data may have; a change calls for comparing checksums."""
        return ""

    def copy_stamp(self) -> str:
        """Differs between two copies of a file, and after an edit that kept its `stamp`."""
        return ""

    def stamps(self) -> tuple[str, str]:
        return self.stamp(), self.copy_stamp()

    def readers(self) -> Readers:
        """Who may read what is made from it."""
        return EVERYONE

    @abstractmethod
    def size(self) -> int:
        """Stored bytes, or 0 if unknown."""

    @abstractmethod
    def share(self, index: int, count: int) -> tuple[int, int]:
        """Positions [start, stop). The shares of one count cover every record once, in order."""

    def groups(self) -> int:
        """How many stretches it has that must be decoded from their start; END if it has none."""
        return END

    def share_of_groups(self, index: int, count: int) -> tuple[int, int]:
        """As `share`, but never inside a group. Jobs and dataset states of release 1.0 use it."""
        return self.share(index, count)

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        """The records that begin in [start, stop)."""

    def distance(self, start: int, stop: int) -> int:
        return stop - start

    def estimate_end(self, position: int) -> int | None:
        """The last position, guessed while reading a share that stops at END."""
        return None

    def line_number(self, record: RawRecord) -> int:
        return record.line + 1

    def file_of(self, record: RawRecord) -> str:
        return self.label

    def stops_at(self, record: RawRecord) -> bool:
        """Whether this record, if it is bad, ends the work."""
        return self.settings.on_bad_record == "stop" and record.is_text

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, line {self.line_number(record)}"

    def fault(self, record: RawRecord, problem: CompressorError) -> CompressorError:
        """The error for a bad record."""
        advice = self.how_to_exclude() if isinstance(problem, NoText) else ""
        return CompressorError(f"{self.where(record)}: {problem}{advice}")

    def how_to_exclude(self) -> str:
        advice = f". If such files are not data, pass {option('exclude', self.excluded_by)}"
        return advice if self.excluded_by else ""

    def too_long(self) -> str:
        return (
            f"the record is over {option('max_record_bytes')} ({self.settings.max_record_bytes:,})"
        )

    def within_limit(self, record: RawRecord) -> RawRecord:
        """The record, or if it is too long its stand-in. For readers that must load one to measure
        it."""
        if len(record.data) <= self.settings.max_record_bytes:
            return record
        self.stop_at_oversized(record)
        return record._replace(data=b"", oversized=io.BytesIO(record.data))

    def stop_at_oversized(self, record: RawRecord) -> None:
        if self.settings.on_bad_record == "stop":
            raise CompressorError(f"{self.where(record)}: {self.too_long()}")


class StoredSource(Source):
    """A source whose records are the bytes of `_file`."""

    _file: files.File

    def identity(self) -> str:
        with self._file.open() as stream:
            return storage.sampled_digest(stream, self.size())

    def stamp(self) -> str:
        return self._file.stamp()

    def copy_stamp(self) -> str:
        return self._file.copy_stamp()

    def readers(self) -> Readers:
        return self._file.readers()

    def size(self) -> int:
        return self._file.size()


def even_share(total: int, index: int, count: int) -> tuple[int, int]:
    """Rounded up, so that when there are more shares than items the first has one."""
    return -(-total * index // count), -(-total * (index + 1) // count)
