"""Datasets read through `datasets`: a saved folder, or hf:NAME streamed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from compressor import storage
from compressor.errors import CompressorError, first_line, require
from compressor.records import files
from compressor.records.columnar import BATCH_ROWS, RowSource
from compressor.records.source import RawRecord, ReadSettings, StoredSource, even_share

_ROW_BITS = 40


class SavedDataset(RowSource, StoredSource):
    """A folder written by `save_to_disk`. Positions are row numbers."""

    def __init__(self, folder: Path, settings: ReadSettings) -> None:
        self.label, self.stem, self.settings = str(folder), folder.resolve().name, settings
        with self.named_errors():
            data = datasets.load_from_disk(str(folder))
        if isinstance(data, datasets.DatasetDict):
            split = _choose_split(list(data), settings, self.label)
            data, self.stem = data[split], f"{self.stem}.{split}"
        self._data = data.with_format("arrow")
        paths = tuple(Path(entry["filename"]) for entry in data.cache_files)
        self._file = files.LocalFile(self.label, paths)

    def share(self, index: int, count: int) -> tuple[int, int]:
        return even_share(len(self._data), index, count)

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        for row in range(start, min(stop, len(self._data)), BATCH_ROWS):
            yield row, self._data[row : row + BATCH_ROWS]


class StreamedDataset(RowSource):
    """Shares are whole data files. A position is a file's number and, below it, a row."""

    unit, seeks = " files", False

    def __init__(self, label: str, settings: ReadSettings) -> None:
        self.label, self.settings, name = label, settings, label.removeprefix("hf:")
        try:
            builder = datasets.load_dataset_builder(name, settings.dataset_config)
            split = _choose_split(list(map(str, builder.config.data_files)), settings, label)
            self._data = builder.as_streaming_dataset(split)
        except CompressorError:
            raise
        except Exception as problem:  # the hub, the network and each format raise their own
            raise CompressorError(f"cannot open {label}: {first_line(problem)}") from None
        listed = builder.config.data_files[split]
        self._identity = storage.digest([list(listed), listed.origin_metadata])
        self.stem = ".".join(filter(None, (Path(name).name, settings.dataset_config, split)))

    def identity(self) -> str:
        return self._identity

    def size(self) -> int:
        return 0

    def share(self, index: int, count: int) -> tuple[int, int]:
        start, stop = even_share(self._data.num_shards, index, count)
        return start << _ROW_BITS, stop << _ROW_BITS

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        count = self._data.num_shards
        for number in range(start >> _ROW_BITS, min(count, -(-stop >> _ROW_BITS))):
            position = number << _ROW_BITS
            for batch in self._data.shard(count, number).with_format("arrow").iter(BATCH_ROWS):
                yield position, batch
                position += len(batch)

    def distance(self, start: int, stop: int) -> int:
        return stop - start >> _ROW_BITS

    def line_number(self, record: RawRecord) -> int:
        return record.line % (1 << _ROW_BITS) + 1

    def where(self, record: RawRecord) -> str:
        file = (record.line >> _ROW_BITS) + 1
        return f"{self.label}, data file {file}, row {self.line_number(record)}"


def _choose_split(names: list[str], settings: ReadSettings, label: str) -> str:
    split = settings.split or (names[0] if len(names) == 1 else "train")
    require(split in names, f"{label} has no split {split!r}; set --split to {' or '.join(names)}")
    return split
