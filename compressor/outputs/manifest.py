"""What is recorded beside every output, part and checkpoint."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

import compressor
from compressor import storage
from compressor.errors import CompressorError, require
from compressor.settings import CODING_FLAGS, Flags, differences
from compressor.splitting.description import cuts_in
from compressor.storage import JsonObject

VERSION = 1
READING_SETTINGS = ("encoding", "input_format")  # those of a job that may differ between inputs
_OUR_KEYS = (b'"tool"', b'"num_processes"', b'"input_name"', b'"shares"', b'"text_bytes"')
_OPENING = b'{\n "version": 1,\n "tool": '
Upgrade = Callable[[JsonObject], JsonObject]  # from what an earlier format stored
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

    def changes_since(self, old: "Job", of_input: str = "the input's content changed") -> list[str]:
        was, now = ({"num_processes": job.num_processes, **job.settings} for job in (old, self))
        if self.stage != old.stage:
            was, now = {"stage": old.stage}, {"stage": self.stage}
        return ([] if self.input == old.input else [of_input]) + differences(was, now)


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


class Content(msgspec.Struct, frozen=True, omit_defaults=True):
    size: int
    sha256: str
    blocks: bytes = b""  # see `checksums.BlockChecksums`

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
    copy_stamp: str = ""

    @property
    def stamps(self) -> tuple[str, str]:
        return self.stamp, self.copy_stamp


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True):
    job: Job
    input_name: str
    codebook: str | None  # its fingerprint
    shares: list[Share]
    counts: Counts
    content: Content
    rejects: Content | None
    turn: int = 0  # that of its job's claim
    reading: Flags = {}  # the reading flags, to open the input again

    @property
    def bits(self) -> int | None:
        return self.job.settings.get("output_window_size")

    @property
    def recipe_fingerprint(self) -> str:
        """Equal for outputs with the same cuts and codes."""
        switches = [self.job.settings.get(flag) for flag in CODING_FLAGS]
        return storage.digest([cuts_in(self.job.settings), self.codebook, switches])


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


def read(path: Path, kind: type[T], upgrade: Upgrade = dict) -> T:
    return _parse(path, path.read_bytes(), kind, upgrade)


def _parse(path: Path, data: bytes, kind: type[T], upgrade: Upgrade = dict) -> T:
    try:
        body = json.loads(data)
        intact = body.pop("checksum") == storage.digest(body)
        version = body["version"]
        value = msgspec.convert(upgrade(body), kind) if intact and version == VERSION else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        intact = False
    require(intact, f"{path} is damaged")
    if value is None:
        raise CompressorError(f"{path} has format version {version}; upgrade entropy-window")
    return value
