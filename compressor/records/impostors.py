"""Files that are not what their names say, as a failed or partial download leaves them."""

import re

from compressor.errors import CompressorError

HEAD_BYTES = 512
LFS_POINTER = "a Git LFS pointer, and not the data; fetch that with `git lfs pull`"
_UNPACK = "unpack it first"
_OPENING = rb"(\xef\xbb\xbf)?\s*"
_KINDS = {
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
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": f"compressed twice, or a compressed table; {_UNPACK}",
}


def kind_of(head: bytes) -> str | None:
    return next((kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL)), None)


def refuse(label: str, head: bytes) -> None:
    if kind := kind_of(head):
        raise CompressorError(f"{label} is {kind}")
