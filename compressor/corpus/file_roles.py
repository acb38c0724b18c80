"""What one file of a folder or glob is: data, something that may be data, or plainly not."""

import json
import re
from enum import Enum

from compressor.corpus.copies import decoded_head
from compressor.errors import BadRecord, CompressorError
from compressor.outputs import layout
from compressor.records import files, formats, record, unreadable
from compressor.records.file_tree import Folder, Tree
from compressor.records.source import ReadSettings


class Role(Enum):
    """The values of those that are left out complete the sentence "Left out, as ..."."""

    DATA = "data"
    OUTPUT = "outputs"
    SHEET = "sheets or notes"  # CSV, TSV or .txt: as often beside a corpus as the corpus
    MISNAMED = "records under another suffix"
    OTHER_FORMAT = "not plain lines"
    UNREADABLE = "data in a format that is not read"
    HIDDEN = "hidden"
    METADATA = "metadata, having no text field"
    OTHER = "not data files"


_SIDE_FILE = re.compile(
    r"(.*/)? ( \._[^/]* | [^/]*\.jsonl\.rejects"
    r"| telemetry/[^/]*\.spans | logs/.*\.(log|verified) )",
    re.VERBOSE | re.DOTALL,
)
_NOTES = re.compile(r"(?i)(read_?me|licen[cs]e|copying|changelog|citation)([._-][a-z_-]{1,9})?")
_LISTS = re.compile(r"(?i)(checksums?|(md5|sha\d+)(sums?)?|requirements|authors|notice)")
_METADATA = re.compile(r"(.*[._-])?(infos?|manifest|meta(data)?|stats|state|index|config)\.json")
_SMALL, _LARGEST_METADATA = 1 << 20, 64 << 20


def role_of(tree: Tree, folder: Folder, name: str, settings: ReadSettings) -> Role | None:
    """None for a file of no interest."""
    label, (_, suffix, compression) = tree.label(folder.path + name), files.split_name(name)
    may_be_packed_json = not suffix and compression.startswith((".g", ".z"))
    if _SIDE_FILE.fullmatch(folder.path + name):
        return None
    if name.startswith(".") and not "".join(tree.pattern[-1:]).startswith("."):
        return Role.HIDDEN if suffix or may_be_packed_json else None
    if {name + layout.MANIFEST, name + layout.PARTS} & folder.entries.keys() and suffix:
        return Role.OUTPUT
    if settings.input_format == "lines" and not unreadable.kind_by_name(name):
        return _role_as_lines(label, folder.entries[name].size)
    if suffix in (*files.SHEETS, files.PLAIN_TEXT):
        return Role.SHEET
    if suffix == ".json" and not compression:
        is_metadata = _is_metadata(label, folder.entries[name].size, settings.text_key)
        return Role.METADATA if is_metadata else Role.DATA
    if suffix:
        return Role.DATA
    if unreadable.kind_by_name(name):
        return Role.UNREADABLE
    if may_be_packed_json and _may_hold_records(label):
        return Role.DATA
    return Role.MISNAMED if _holds_records(label, settings) else Role.OTHER


def _role_as_lines(label: str, size: int | None) -> Role:
    """Any text is data, unless it is a note, or its suffix shows records of another format."""
    stem, suffix, _ = files.split_name(label)
    if suffix == ".json" and _is_metadata(label, size, None):
        return Role.METADATA
    if suffix not in ("", files.PLAIN_TEXT):
        return Role.OTHER_FORMAT
    if is_note(label) or _LISTS.fullmatch(stem) or not files.is_regular(label):
        return Role.OTHER
    return Role.OTHER if b"\0" in (decoded_head(label, 1024) or b"") else Role.DATA


def is_note(label: str) -> bool:
    """Whether the file is a README, a licence or the like."""
    stem, suffix, _ = files.split_name(label)
    return suffix in ("", files.PLAIN_TEXT) and bool(_NOTES.fullmatch(stem))


def may_be_corpus(label: str, settings: ReadSettings) -> bool:
    """Whether a sheet or a .txt file beside other data could be data too."""
    stem, suffix, _ = files.split_name(label)
    if suffix == files.PLAIN_TEXT:
        return not (_NOTES.fullmatch(stem) or _LISTS.fullmatch(stem))
    from compressor.records.sheets import Sheet

    try:
        source = formats.open_source(label, settings)
        return not isinstance(source, Sheet) or source.has_text_column()
    except (CompressorError, OSError):  # damaged, so we cannot tell
        return True


def _is_metadata(label: str, size: int | None, text_key: str | None) -> bool:
    """Whether a .json file is one value with no text. A list, or a large file, must also be named
    as metadata."""
    file = files.named(label)
    is_named = bool(_METADATA.fullmatch(label.rpartition("/")[2].lower()))
    try:
        size = size or file.size()
        if size > (_LARGEST_METADATA if is_named else _SMALL):
            return False
        value = json.loads(files.head(file, size))
    except (ValueError, OSError, RecursionError):
        return False
    first: object = next(iter(value), {}) if is_named and isinstance(value, list) else value
    if not isinstance(first, dict):
        return is_named
    try:
        record.find_text_key({k: record.value(v) for k, v in first.items()}, text_key)
    except BadRecord:
        return True
    except UnicodeError:
        pass
    return False


def _may_hold_records(label: str) -> bool:
    """Whether a compressed file, whose name tells no format, may be data. One that is damaged, or
    is not what it should be, counts: its reader names the fault."""
    if is_note(label):
        return False
    head = decoded_head(label)
    return not head or _opens_as_json(head) or bool(unreadable.kind_of(head))


def _holds_records(label: str, settings: ReadSettings) -> bool:
    """Whether a file with no known suffix has records, as Spark's part-00000 and a.jsonl.bak do."""
    if not files.is_regular(label):
        return False
    head = decoded_head(label, unreadable.HEAD_BYTES) or b""
    if head.startswith((b"PAR1", b"ARROW1")):
        return True
    return _opens_as_json(head) and formats.holds_records(files.named(label), settings)


def _opens_as_json(head: bytes) -> bool:
    return bool(re.match(rb"(\xef\xbb\xbf)?[\s\[]*\{", head))
