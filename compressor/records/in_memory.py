"""Texts that a program hands over: a list, or a dataset of `datasets`. Positions are rows."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from compressor import storage
from compressor.records.source import END, RawRecord, ReadSettings, Source, even_share
from compressor.settings import Options
from compressor.storage import JsonObject

_BATCH_ROWS, _HASHED_ROWS = 256, 64
_EMPTY: dict[type, object] = {kind: kind() for kind in (str, int, float, bool, list, dict)}


def is_dataset(value: object) -> bool:
    datasets = sys.modules.get("datasets")  # whoever has one has imported it
    return datasets is not None and isinstance(value, datasets.Dataset | datasets.IterableDataset)


class Rows(Source):
    """The given rows as a source. A stream cannot be divided, so each reader goes through all of
    it."""

    label, stem, unit = "the given texts", "texts", " rows"

    def __init__(self, rows: Any, settings: ReadSettings) -> None:
        self._rows, self.settings, self.seeks = rows, settings, hasattr(rows, "__len__")

    def identity(self) -> str:
        return storage.digest([self.size(), [raw.data.hex() for raw in self._sample]])

    def size(self) -> int:
        """An estimate, or 0 for a stream."""
        if not (self.seeks and self._sample):
            return 0
        return len(self._rows) * sum(len(raw.data) for raw in self._sample) // len(self._sample)

    @cached_property
    def _sample(self) -> list[RawRecord]:
        if not self.seeks:
            return list(self.read(0, _HASHED_ROWS))
        step = max(1, len(self._rows) // _HASHED_ROWS)
        return [next(self.read(row, row + 1)) for row in range(0, len(self._rows), step)]

    def share(self, index: int, count: int) -> tuple[int, int]:
        return even_share(len(self._rows), index, count) if self.seeks else (0, END)

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        for number, row in enumerate(self._between(start, stop), start):
            fields = self._text_fields(row if isinstance(row, Mapping) else {"text": row})
            data = json.dumps(fields, default=_as_text).encode()
            yield self.within_limit(RawRecord(data, number + 1, number))

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, row {self.line_number(record)}"

    def _between(self, start: int, stop: int) -> Iterator[Any]:
        if not self.seeks:  # `iter` gives every row, also in a DataLoader's worker
            batches = self._rows.with_format(None).iter(_BATCH_ROWS)
            yield from islice((row for batch in batches for row in _rows_of(batch)), start, stop)
            return
        for first in range(start, min(stop, len(self._rows)), _BATCH_ROWS):
            yield from _rows_of(self._rows[first : min(first + _BATCH_ROWS, stop)])

    def _text_fields(self, row: Options) -> JsonObject:
        """The row with only its text. Other fields keep just their names and types, which a
        message may list."""
        key = (self.settings.text_key or "").lower()
        wanted = (key, key.partition(".")[0]) if key else ("text", "content")
        return {
            name: value if name.lower() in wanted else _EMPTY.get(type(value))
            for name, value in row.items()
        }


def _rows_of(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Sequence):
        return iter(batch)
    columns = batch.to_pydict() if hasattr(batch, "to_pydict") else dict(batch)
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _as_text(value: object) -> str | None:
    """Bytes that are not UTF-8 become a bad record."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else None
