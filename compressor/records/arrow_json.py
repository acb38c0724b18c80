"""Arrow rows as JSON objects, including values that JSON has no form for."""

import base64
import json
import math
from collections.abc import Iterator
from decimal import Decimal

import msgspec
import pyarrow as pa

from compressor.errors import BadRecord, first_line, require
from compressor.records.record import find_text_key

_BAD_VALUE = (ValueError, OverflowError)  # Arrow's own and UnicodeError are among them


def rows(batch: pa.RecordBatch, text_key: str | None) -> Iterator[tuple[bytes, str | None]]:
    """One JSON object for each row of a record batch or table, and its fault if it has one."""
    names = batch.schema.names
    require(len(set(names)) == len(names), "two columns have the same name")
    try:
        text = find_text_key(names, text_key)
    except BadRecord:  # it is nested; or each row will be refused for it, with its number
        text = text_key or ""
    columns, faults = [], {}
    for name, column in zip(names, batch.columns, strict=True):
        key, inner = msgspec.json.encode(name) + b":", _below(text, name)
        try:
            values = _values(column, inner)
        except _BAD_VALUE:
            values = []
            for row in range(len(column)):
                try:
                    values += _values(column.slice(row, 1), inner)
                except _BAD_VALUE as problem:
                    values.append(b"null")
                    faults[row] = f"the value of {name!r} cannot be read: {first_line(problem)}"
        columns.append([key + value for value in values])
    for row, fields in enumerate(zip(*columns, strict=True)):
        yield b"{" + b",".join(fields) + b"}", faults.get(row)


def _values(column: pa.Array, text: str | None) -> list[bytes]:
    if text == "" and (_is_text(column.type) or _is_binary(column.type)):
        return list(map(_text, column.cast(pa.large_binary()).to_pylist()))
    readable = _readable(column.type, text)
    return list(
        map(_json, (column if readable == column.type else column.cast(readable)).to_pylist())
    )


def _below(text: str | None, name: str) -> str | None:
    """The rest of the text's dotted key inside this field: empty for the text, None for others."""
    is_inside = text is not None and f"{text}.".startswith(f"{name}.")
    return text[len(name) + 1 :] if text and is_inside else None


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_binary(kind: pa.DataType) -> bool:
    return str(kind).split("[")[0] in ("binary", "large_binary", "binary_view", "fixed_size_binary")


def _readable(kind: pa.DataType, text: str | None = None) -> pa.DataType:
    """Dates, times and durations become strings in Arrow: Python's types would drop nanoseconds."""
    types = pa.types
    if (types.is_temporal(kind) and not types.is_interval(kind)) or (
        text == "" and _is_binary(kind)
    ):
        return pa.string()
    if types.is_struct(kind):
        return pa.struct([f.with_type(_readable(f.type, _below(text, f.name))) for f in kind])
    if types.is_map(kind):
        inner = _readable(kind.key_type), _readable(kind.item_type)
        return kind if inner == (kind.key_type, kind.item_type) else pa.map_(*inner)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item = _readable(kind.value_type)
        return kind if item == kind.value_type else pa.large_list(item)
    return kind


def _text(value: bytes | None) -> bytes:
    """Quoted without decoding, so invalid UTF-8 reaches the parser and is refused there."""
    if value is None:
        return b"null"
    return json.dumps(value.decode("latin-1"), ensure_ascii=False).encode("latin-1")


def _json(value: object) -> bytes:
    if isinstance(value, dict):
        return b"{" + b",".join(_json(k) + b":" + _json(v) for k, v in value.items()) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join(map(_json, value)) + b"]"
    if isinstance(value, Decimal):
        return format(value, "f").encode()
    if isinstance(value, bytes):
        return b'"' + base64.b64encode(value) + b'"'
    if isinstance(value, float) and not math.isfinite(value):
        return b'"' + json.dumps(value).encode() + b'"'
    return msgspec.json.encode(value)
