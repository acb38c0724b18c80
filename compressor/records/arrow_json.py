"""Arrow rows as JSON objects, including values that JSON has no form for."""

import base64
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa

from compressor.errors import BadRecord, require
from compressor.records.record import find_text_key


def rows(batch: Any, text_key: str | None) -> Iterator[bytes]:
    """One JSON object for each row of a record batch or table."""
    names = batch.schema.names
    require(len(set(names)) == len(names), "two columns have the same name")
    try:
        text = find_text_key(names, text_key)
    except BadRecord:  # each row will be refused for it, with its number
        text = None
    columns = []
    for name, column in zip(names, batch.columns, strict=True):
        key = msgspec.json.encode(name) + b":"
        if name == text and (_is_text(column.type) or _is_binary(column.type)):
            columns.append([key + _text(v) for v in column.cast(pa.large_binary()).to_pylist()])
        else:
            readable = _readable(column.type)
            values = (column if readable == column.type else column.cast(readable)).to_pylist()
            columns.append([key + _json(value) for value in values])
    return (b"{" + b",".join(row) + b"}" for row in zip(*columns, strict=True))


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string())


def _is_binary(kind: Any) -> bool:
    return str(kind).split("[")[0] in ("binary", "large_binary", "binary_view", "fixed_size_binary")


def _readable(kind: Any) -> Any:
    """Dates, times and durations become strings in Arrow: Python's types would drop nanoseconds."""
    types = pa.types
    if types.is_temporal(kind) and not types.is_interval(kind):
        return pa.string()
    if types.is_struct(kind):
        return pa.struct([field.with_type(_readable(field.type)) for field in kind])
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


def _json(value: Any) -> bytes:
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
