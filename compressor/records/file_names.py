"""What a file is, by its name alone. The choice of files, the readers and --help share this."""

import os
import re
from enum import Enum, auto

from compressor import storage

JSON, PARQUET, ARROW, SHEET, PLAIN_TEXT, WET = "JSON", "Parquet", "Arrow", "CSV", "text", "WET"
FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JSON),
    **dict.fromkeys((".parquet", ".pq"), PARQUET),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), ARROW),
    **dict.fromkeys((".csv", ".tsv"), SHEET),
    ".txt": PLAIN_TEXT,
    ".wet": WET,
}
COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2")
# With one of these as --input_format, .txt files and those with no suffix have that format.
NAMED_FORMATS = {"lines": PLAIN_TEXT, "jsonl": JSON, "csv": SHEET, "tsv": SHEET, "wet": WET}
WARC = "a WARC file, of which only Common Crawl's WET files are read, if they are named *.wet"
MDS = "an MDS shard of MosaicML Streaming, which is not read; convert it to JSONL or Parquet"
_NOT_READ = {
    **dict.fromkeys((".warc", ".wat"), WARC),
    ".mds": MDS,
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z", ".rar"), "an archive; unpack it first"),
    **dict.fromkeys((".lz4", ".br", ".snappy"), "not in gzip, zstd, xz or bz2; unpack it first"),
    **dict.fromkeys((".xls", ".xlsx", ".ods"), "a spreadsheet; save it as CSV"),
    **dict.fromkeys(
        (".avro", ".orc", ".tfrecord", ".tfrecords", ".sqlite", ".sqlite3", ".h5", ".hdf5"),
        "in a format that is not read; convert it to JSONL or Parquet",
    ),
}
_NOTES = ("readme", "license", "licence", "copying", "notice", "changelog", "md5sums", "sha256sums")
_NOT_DATA = {
    *(note + suffix for note in _NOTES for suffix in ("", ".txt")),
    *("checksums.txt", "requirements.txt"),
    *("dataset_info.json", "dataset_infos.json", "metadata.json"),
}


class Role(Enum):
    DATA = auto()
    UNDECIDED = auto()  # the user must say
    HIDDEN = auto()
    NOT_DATA = auto()


def split_name(label: str) -> tuple[str, str, str]:
    """A file's stem, format suffix and compression suffix; the last two may be empty."""
    if storage.is_url(label):
        label = re.sub(r"(\?|::).*" if label.startswith("http") else "::.*", "", label)
    name, found = label.rstrip("/").rpartition("/")[2], []
    for suffixes in (COMPRESSIONS, FORMATS):
        stem, suffix = os.path.splitext(name)
        found.append(suffix.lower() if suffix.lower() in suffixes else "")
        name = stem if found[-1] else name
    return name, found[1], found[0]


def format_of(label: str, input_format: str = "auto") -> str | None:
    """None if neither the name nor `input_format` tells."""
    by_name = FORMATS.get(split_name(label)[1])
    return NAMED_FORMATS.get(input_format, by_name) if by_name in (None, PLAIN_TEXT) else by_name


def unread_kind(label: str) -> str | None:
    """What a file is, if its suffix shows a corpus format that we do not read."""
    stem, suffix, _ = split_name(label)
    return None if suffix else _NOT_READ.get(os.path.splitext(stem)[1].lower())


def role_of(name: str, input_format: str) -> tuple[Role, str]:
    """What a file below a folder or glob is, and why it is undecided if it is. The first rule that
    fits decides. docs/inputs.md has them as a table."""
    stem, suffix, _ = split_name(name.lower())
    inner = [f".{part}" for part in stem.split(".")[1:]]
    if name.startswith((".", "_")):
        return Role.HIDDEN, ""
    if stem + suffix in _NOT_DATA:
        return Role.NOT_DATA, ""
    if kind := unread_kind(name):
        return Role.UNDECIDED, f"is {kind}"
    if FORMATS.keys() & inner or (".warc" in inner and suffix != ".wet"):
        return Role.UNDECIDED, "has a data suffix that is not its last"
    if suffix:
        found = format_of(name, input_format)
        if found != NAMED_FORMATS.get(input_format, found):
            return Role.UNDECIDED, f"is {found} by its name, and not {input_format}"
        return Role.DATA, ""
    if inner and not inner[-1][1:].isdecimal():
        return Role.NOT_DATA, ""
    if input_format in NAMED_FORMATS:
        return Role.DATA, ""
    return Role.UNDECIDED, "has no suffix that tells its format"
