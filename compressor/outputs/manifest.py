"""What is recorded beside every output, part and checkpoint."""

import json
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

import compressor
from compressor import storage
from compressor.errors import CompressorError, require
from compressor.settings import Flags

VERSION = 1
_OUR_KEYS = (b'"tool"', b'"num_processes"', b'"input_name"', b'"shares"', b'"text_bytes"')
_OPENING = b'{\n "version": 1,\n "tool": '
T = TypeVar("T", bound=msgspec.Struct)


class Job(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """Everything that decides an output's content. The shards of one output must agree on it."""

    stage: str
    input: str  # the input's quick hash
    num_processes: int
    settings: Flags
    revision: int = 0  # goes up when the input is edited in a way that its quick hash misses
    divides_groups: bool = False  # whether a share may begin inside a Parquet row group
    hub: tuple[str, str] | None = None  # the --revision of a dataset, and the commit that it meant

    @cached_property
    def id(self) -> str:
        return storage.digest(msgspec.to_builtins(self))[:12]

    def has_input_of(self, other: "Job") -> bool:
        return self.input == other.input and self.revision <= other.revision

    def changes_since(self, old: "Job", of_input: str = "the input's content changed") -> str:
        changes = [] if self.input == old.input else [of_input]
        was = {"stage": old.stage, "num_processes": old.num_processes, **old.settings}
        now = {"stage": self.stage, "num_processes": self.num_processes, **self.settings}
        for name in {**was, **now} if self.stage == old.stage else ["stage"]:
            if was.get(name) != now.get(name):
                before, after = (str(settings.get(name))[:16] for settings in (was, now))
                changes.append(f"{name} was {before} and is now {after}")
        return "; ".join(changes)


class Claim(NamedTuple):
    """A job's hold on an output. One with a higher turn replaces it, once that is complete."""

    job: Job
    turn: int


class _Turn(msgspec.Struct):
    turn: int = 0


class Counts(msgspec.Struct, frozen=True):
    records: int = 0
    rejected: int = 0
    text_bytes: int = 0
    segments: int = 0
    symbols: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Counts(*(a + b for a, b in pairs))

    def __str__(self) -> str:
        said = [f"{self.records:,} records", f"{self.text_bytes:,} bytes of text"]
        if self.symbols:
            ratio = self.text_bytes / self.symbols
            said += [f"{self.symbols:,} symbols", f"{ratio:.2f} bytes per symbol"]
        elif self.segments:
            said.append(f"{self.segments:,} segments")
        if self.rejected:
            said.append(f"{self.rejected:,} rejected")
        return ", ".join(said)


class Content(msgspec.Struct, frozen=True):
    size: int
    sha256: str

    def fault(self, path: Path, thorough: bool = True) -> str | None:
        """What is wrong with the file that should have this content."""
        if not path.is_file():
            return f"{path} is missing"
        if (size := path.stat().st_size) != self.size:
            return f"{path} is damaged: it has {size:,} bytes, and its manifest says {self.size:,}"
        if thorough and storage.file_digest(path) != self.sha256:
            return f"{path} is damaged: its checksum is not the one in its manifest"
        return None


class Share(msgspec.Struct, frozen=True):
    """The part of the input that one process has read."""

    index: int
    start: int
    stop: int
    stamp: str  # the input's, when it was read
    crc32: int  # of the records as they were read
    counts: Counts


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    job: Job
    input_name: str
    codebook: str | None  # its fingerprint
    shares: list[Share]
    counts: Counts
    content: Content
    rejects: Content | None
    turn: int = 0  # that of its job's claim

    @property
    def bits(self) -> int | None:
        return self.job.settings.get("output_window_size")


def write(path: Path, value: msgspec.Struct) -> None:
    storage.write_bytes(path, dump(value))


def dump(value: msgspec.Struct, **more: int) -> bytes:
    body = {
        "version": VERSION,
        "tool": compressor.__version__,
        **msgspec.to_builtins(value),
        **more,
    }
    return json.dumps({**body, "checksum": storage.digest(body)}, indent=1).encode() + b"\n"


def write_claim(path: Path, claim: Claim) -> None:
    storage.write_bytes(path, dump(claim.job, turn=claim.turn) if claim.turn else dump(claim.job))


def read_claim(path: Path) -> Claim:
    data = path.read_bytes()
    return Claim(_parse(path, data, Job), _parse(path, data, _Turn).turn)


def find(path: Path) -> Manifest | None:
    """None if it is missing, or is another program's. One of ours may be cut off or damaged."""
    if (data := storage.read_if_there(path)) is None:
        return None
    is_cut_short = _OPENING.startswith(data.rstrip(b"\0")[: len(_OPENING)])
    is_ours = is_cut_short or sum(key in data for key in _OUR_KEYS) > 2
    return _parse(path, data, Manifest) if is_ours else None


def read(path: Path, kind: type[T]) -> T:
    return _parse(path, path.read_bytes(), kind)


def _parse(path: Path, data: bytes, kind: type[T]) -> T:
    try:
        body = json.loads(data)
        intact = body.pop("checksum") == storage.digest(body)
        version = body["version"]
        value = msgspec.convert(body, kind) if intact and version == VERSION else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    require(intact, f"{path} is damaged")
    if value is None:
        raise CompressorError(f"{path} has format version {version}; upgrade entropy-window")
    return value
