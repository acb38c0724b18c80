"""What a dataset's `paths` stand for. Strings that could be either names or texts are refused."""

import os
from collections.abc import Sequence
from typing import Any

from compressor import storage
from compressor.corpus import inputs
from compressor.corpus.file_choice import Input
from compressor.errors import CompressorError, require
from compressor.outputs import completeness
from compressor.records import file_names, in_memory
from compressor.records.source import ReadSettings, Source

Group = list[Input] | Source  # one of the paths


def groups_of(paths: Any, how: ReadSettings) -> list[Group]:
    """A list is one of texts if it is inside the list, or has bytes or a string with a newline."""
    is_one = isinstance(paths, str | os.PathLike) or in_memory.is_dataset(paths)
    given = [paths] if is_one else list(paths)
    require(given, "paths is empty")
    if not is_one and any(isinstance(one, bytes) or "\n" in _spelled(one) for one in given):
        given = [given]
    if names := list(filter(None, map(_spelled, given))):
        inputs.refuse_idle_settings(names, how)
    return [_group(one, how) for one in given]


def _group(given: object, how: ReadSettings) -> Group:
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        require(
            os.path.exists(name) or " " not in name or "*" in name or _is_name(name),
            f"the input {name[:80]!r} does not exist; if it is a text, put the texts in a list "
            "inside the list",
        )
        found = inputs.expand(name, how)
        completeness.refuse(inputs.faults(found))
        return found
    if isinstance(given, list | tuple):
        _refuse_names(given)
    elif not in_memory.is_dataset(given):
        kind = type(given).__name__
        raise CompressorError(f"paths takes names, datasets and lists of texts, not {kind}")
    return in_memory.Rows(given, how)


def _refuse_names(texts: Sequence[object]) -> None:
    """A list that has a text of several lines is surely no list of names."""
    lines = [_spelled(text).strip() for text in texts]
    if not any("\n" in line for line in lines) and (name := next(filter(_is_name, lines), None)):
        raise CompressorError(
            f"{name!r} could be a path or a text. Give paths in one flat list, with no newlines; "
            "to mean texts, give them as bytes"
        )


def _is_name(line: str) -> bool:
    is_remote = (storage.is_url(line) or line.startswith("hf:")) and " " not in line
    return is_remote or bool(file_names.format_of(line)) or os.path.exists(line)


def _spelled(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else ""
