"""The kernels that read JSON, beside Python's own reader."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor.errors import BadRecord
from compressor.records import record

SPELLINGS = [
    "a", "x" * 15, "y" * 31, "é", "中", "😀", r"\"", r"\\", r"\/", r"\b", r"\f", r"\n", r"\r",
    r"\t", r"\u0000", r"\u007F", r"\u0080", r"\u07ff", r"\u0800", r"\uFFFF", r"\ud83d\uDE00",
    r"\udbff\udfff", r"\ud800", r"\udc00", "u", ":", "{", "]",
]  # fmt: skip
strings = st.lists(st.sampled_from(SPELLINGS), max_size=12).map(lambda own: f'"{"".join(own)}"')


@given(st.lists(strings | st.sampled_from(["1", "null", '["a"]']), max_size=5), strings)
def test_texts_are_what_python_reads(values, other):
    lines = [f'{{"a": {other}, "text": {value}, "b": [{other}]}}' for value in values]
    good = []
    for value, line in zip(map(json.loads, values), lines, strict=True):
        fields = record.parse(line.encode())
        if isinstance(value, str) and value.encode(errors="ignore").decode() == value:
            good.append((fields, value.encode()))
        else:
            cause = "lone surrogate" if isinstance(value, str) else "not a string"
            with pytest.raises(BadRecord, match=cause):
                record.joined_texts([*(fields for fields, _ in good), fields], None)
    keys, texts = record.joined_texts([fields for fields, _ in good], None)
    assert keys == ["text"] * len(good)
    assert [text.tobytes() for text in texts.rows()] == [text for _, text in good]
