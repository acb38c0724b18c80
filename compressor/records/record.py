"""One JSON object. Its values stay as the bytes they were written in, so none can change."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from operator import getitem, setitem
from typing import TYPE_CHECKING, Any

import msgspec

from compressor.errors import BadRecord, NoText
from compressor.option_names import option

if TYPE_CHECKING:
    from compressor.kernels.arrays import Ragged

MAX_DEPTH = 128
DROPPED = "entropy_dropped_text"  # stands where --drop_text took the text out
Record = dict[str, msgspec.Raw]

_fields = msgspec.json.Decoder(Record).decode
_string = msgspec.json.Decoder(str).decode
_AN_ARRAY = "the record is not a JSON object; if the file is one JSON array, name it *.json"
_KINDS = {  # by a value's first byte
    b'"': "a string",
    b"n": "null",
    b"t": "a boolean",
    b"f": "a boolean",
    b"[": "an array",
    b"{": "an object",
}
_CHAT_FIELDS = ("messages", "conversations", "conversation")


@cache
def _outline() -> Callable[[bytes], tuple[int, int]]:
    from compressor.kernels.json_scan import outline  # Numba is loaded only if records are read

    return outline


def parse(line: bytes) -> Record:
    depth, members = _outline()(line)
    if depth > MAX_DEPTH:
        raise BadRecord(f"the JSON is nested more than {MAX_DEPTH} levels deep")
    if not line.isascii():
        try:
            line.decode()
        except UnicodeDecodeError as problem:
            if re.search(rb"[\x01-\x08\x10-\x19]", line):  # no text in any encoding has these
                raise BadRecord("it is binary data, as in a damaged or misnamed file") from None
            cut = "the record is cut off, with " if problem.end == len(line) else ""
            raise BadRecord(
                f"{cut}invalid UTF-8 at byte {problem.start + 1}; if the file has another "
                f"encoding, name it with {option('encoding')}"
            ) from None
    try:
        fields = _fields(line)
    except (msgspec.DecodeError, UnicodeError):
        fields = _parse_leniently(line.decode())
    if len(fields) != members:
        raise BadRecord("two fields have the same name")
    if b"\n" in line or b"\r" in line:  # in valid JSON, these can only be spacing
        return {k: msgspec.Raw(re.sub(rb"[\r\n]\s*", b"", v)) for k, v in fields.items()}
    return fields


def _parse_leniently(line: str) -> Record:
    """Explain a fault, or accept what Python's own writer emits: NaN, Infinity, lone surrogates."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    try:
        value = decoder.decode(line)
    except json.JSONDecodeError as problem:
        if "\0" in line:
            raise BadRecord(
                "it has NUL bytes. If the file is UTF-16 without a BOM, pass "
                + option("encoding", "utf-16-le")
            ) from None
        if line.startswith("["):
            raise BadRecord(_AN_ARRAY) from None
        if problem.msg.startswith("Unterminated") or problem.pos >= len(line):
            raise BadRecord("malformed JSON: the record is cut off") from None
        cause = "more follows the first value" if problem.msg == "Extra data" else problem.msg
        cause = cause.removesuffix(" at")
        raise BadRecord(f"malformed JSON at character {problem.pos + 1}: {cause}") from None
    if not isinstance(value, dict):
        raise BadRecord(_AN_ARRAY if isinstance(value, list) else "the record is not a JSON object")
    fields, at = {}, 0
    while line[at := _after_separator(line, at)] != "}":
        key, at = decoder.raw_decode(line, at)
        if re.search("[\ud800-\udfff]", key):
            raise BadRecord("a field's name has a lone surrogate")
        start = _after_separator(line, at)
        at = decoder.raw_decode(line, start)[1]
        fields[key] = msgspec.Raw(line[start:at].encode())
    return fields


def _after_separator(line: str, at: int) -> int:
    pattern = r"[ \t\r\n]*\{[ \t\r\n]*" if at == 0 else r"[ \t\r\n]*[:,]?[ \t\r\n]*"
    match = re.compile(pattern).match(line, at)
    return match.end() if match else at


def find_text_key(names: Collection[str], asked: str | None) -> str:
    wanted = ("text", "content") if asked is None else (asked,)
    for name in wanted:
        if name in names:
            return name
    matches = [name for name in names if name.lower() in map(str.lower, wanted)]
    if len(matches) == 1:
        return matches[0]
    if asked is not None and isinstance(names, dict) and value_at(names, asked) is not None:
        return asked
    if DROPPED in names:
        raise BadRecord("its text was dropped; get it back with `entropy-window decompress` first")
    kinds = (
        {name: f" ({_kind_of(names[name])})" for name in names} if isinstance(names, dict) else {}
    )
    listed = (repr(name[:40]) + kinds.get(name, "") for name in list(names)[:20])
    advice = f"If one of them is the text, name it with {option('text_key')}"
    if any(kinds.get(name) == " (an array)" for name in _CHAT_FIELDS):
        advice = "It is a chat, which has no one text; write each chat out as a string first"
    raise NoText(
        f"no {' or '.join(map(repr, wanted))} field; the fields found are "
        f"{', '.join(listed) or 'none'}. {advice}"
    )


def _kind_of(value: msgspec.Raw) -> str:
    return _KINDS.get(bytes(memoryview(value)[:1]), "a number")


def _objects_on_the_way(fields: Record, key: str) -> Iterator[tuple[str, Record, str]]:
    """Each object whose name begins a dotted key: that name, its fields, and the key's rest."""
    for name, stored in fields.items():
        if key.startswith(f"{name}.") and memoryview(stored)[0] == ord("{"):
            yield name, parse(bytes(stored)), key[len(name) + 1 :]


def value_at(fields: Record, key: str) -> msgspec.Raw | None:
    """The field of that very name, or else the one that its dots lead to."""
    if key in fields:
        return fields[key]
    inside = (value_at(inner, rest) for _, inner, rest in _objects_on_the_way(fields, key))
    return next((found for found in inside if found is not None), None)


def with_value_at(fields: Record, key: str, new: msgspec.Raw) -> Record:
    """A copy, with the value that `value_at` finds replaced."""
    if key in fields:
        return fields | {key: new}
    for name, inner, rest in _objects_on_the_way(fields, key):
        if value_at(inner, rest) is not None:
            return fields | {name: value(with_value_at(inner, rest, new))}
    raise BadRecord(f"no {key!r} field")


def string(fields: Record, key: str) -> bytes:
    """A string field as UTF-8."""
    if (found := value_at(fields, key)) is None:
        raise BadRecord(f"no {key!r} field")
    try:
        return _string(found).encode()
    except (msgspec.DecodeError, UnicodeError):
        kind = _kind_of(found)
    if kind == "a string":
        raise BadRecord(f"{key!r} has a lone surrogate, which UTF-8 cannot hold")
    raise BadRecord(f"{key!r} is {kind}, not a string")


def joined_texts(records: Sequence[Record], asked: str | None) -> tuple[list[str], "Ragged"]:
    """Each record's text key, and the texts. Raises if any record has none."""
    import numpy as np

    from compressor.kernels import json_scan
    from compressor.kernels.arrays import Ragged

    try:
        keys = [find_text_key(set().union(*records), asked)] * len(records)
        values: list[Any] = list(map(getitem, records, keys))
    except (BadRecord, KeyError):  # the text is nested, or not under one name in all
        keys = [find_text_key(fields, asked) for fields in records]
        values = list(map(value_at, records, keys))
    data, bounds = b"".join((*values, json_scan.SPARE)), np.cumsum([0, *map(len, values)])
    out, spans = np.empty(len(data), np.uint8), np.empty((len(values), 2), np.int64)
    json_scan.unquote(data, bounds, out, spans)
    for bad in np.flatnonzero(spans[:, 1] < 0).tolist():
        string(records[bad], keys[bad])  # which raises, and says why
    out.flags.writeable, ends = False, np.append(0, spans[:, 1])
    return keys, Ragged(out[: ends[-1]], ends)


def set_field(records: Sequence[Record], name: str, values: Iterable[msgspec.Raw]) -> None:
    """Give each record its value. `map` keeps the loop out of the interpreter."""
    list(map(setitem, records, repeat(name), values))


def raw_values(stored: "Ragged") -> Iterator[msgspec.Raw]:
    """Each row, which must be valid JSON, as a field's value."""
    bounds = stored.bounds.tolist()
    places = map(slice, bounds, bounds[1:])
    return map(msgspec.Raw, map(stored.values.data.__getitem__, places))


def text_of(fields: Record, asked: str | None) -> bytes:
    return string(fields, find_text_key(fields, asked))


def value(python: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(python))


def render(records: list[Record]) -> bytes:
    """The records as JSONL."""
    return msgspec.json.Encoder().encode_lines(records)
