"""Files that we cannot read, named for what they are: other formats, and failed downloads."""

import re

from compressor.errors import CompressorError
from compressor.records.file_names import MDS, WARC, WET, format_of, unread_kind

HEAD_BYTES = 512
LFS_POINTER = "a Git LFS pointer, and not the data; fetch that with `git lfs pull`"
_UNPACK = "unpack it first"
_OPENING = rb"(\xef\xbb\xbf)?\s*"
_KINDS = {
    rb"WARC/\d\.\d+\r?\n": WARC,
    rb'.{12,400}\{"column_encodings":': MDS,
    rb"version https://(git-lfs|hawser)\.github\.com/spec/": LFS_POINTER,
    rb"(/|[./]*\.git/)annex/objects/": "a git-annex pointer; fetch the data with `git annex get`",
    _OPENING + rb"(?i:<!doctype html|<html|<head)": "an HTML page, as a failed download leaves",
    _OPENING + rb"<\?xml": "XML, as a failed download may leave",
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|xl/|docProps/)": "an Office file; save it as CSV",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}",
    rb".{257}ustar(\x0000|  \x00)": f"a tar archive; {_UNPACK}",
    rb"7z\xbc\xaf\x27\x1c": f"a 7z archive; {_UNPACK}",
    rb"Rar!\x1a\x07": f"a RAR archive; {_UNPACK}",
    rb"\x04\x22\x4d\x18": "lz4; only gzip, zstd, xz and bz2 are read",
    rb"\xd0\xcf\x11\xe0": "an Office file; save it as CSV",
    rb"%PDF-": "a PDF",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"PAR1\x15|ARROW1\x00": f"a compressed Parquet or Arrow file; {_UNPACK}",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": f"compressed twice, or a compressed Parquet file; {_UNPACK}",
}


def kind_of(head: bytes) -> str | None:
    return next((kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL)), None)


def refuse(label: str, head: bytes, is_wet: bool = False) -> None:
    is_mds = unread_kind(label) == MDS  # a large shard's mark lies past its head
    kind = MDS if is_mds else kind_of(head)
    if kind and not (kind == WARC and (is_wet or format_of(label) == WET)):
        raise CompressorError(f"{label} is {kind}")
