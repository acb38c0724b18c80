"""Datasets read through `datasets`: a saved folder, or hf:NAME streamed."""

import logging
import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa

from compressor import storage
from compressor.errors import CompressorError, first_line, require
from compressor.option_names import option
from compressor.records import files
from compressor.records.columnar import BATCH_ROWS, RowSource
from compressor.records.file_names import split_name
from compressor.records.json_sources import JsonSource
from compressor.records.source import RawRecord, ReadSettings, Source, StoredSource, even_share

log = logging.getLogger(__name__)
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
        self._file = files.joined(self.label, paths)

    def share(self, index: int, count: int) -> tuple[int, int]:
        return even_share(len(self._data), index, count)

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.Table]]:
        for row in range(start, min(stop, len(self._data)), BATCH_ROWS):
            yield row, self._data[row : row + BATCH_ROWS]


def open_streamed(label: str, settings: ReadSettings) -> Source:
    """`datasets` reformats dates and numbers. So JSON files get our own reader, and the columns of
    a CSV are declared to be strings."""
    name = label.removeprefix("hf:")
    new_builder = partial(
        datasets.load_dataset_builder, name, settings.dataset_config, revision=settings.revision
    )
    try:
        builder = new_builder()
        split = _choose_split(list(map(str, builder.config.data_files)), settings, label)
        listed = builder.config.data_files[split]
        stem = ".".join(filter(None, (Path(name).name, settings.dataset_config, split)))
        about = label, stem, settings, storage.digest([list(listed), listed.origin_metadata])
        source: Source
        is_json = builder.name == "json"
        if is_json and builder.config.field is None and all(map(_is_plain_json, listed)):
            source = _StreamedJson(*about, list(listed))
        else:
            if is_json:
                log.warning("%s is read by `datasets`, which may reformat dates and numbers", label)
            if builder.name == "csv":
                first = next(iter(new_builder(nrows=1).as_streaming_dataset(split)), ())
                strings = datasets.Features(dict.fromkeys(first, datasets.Value("string")))
                builder = new_builder(features=strings, na_filter=False)
            source = _StreamedBatches(*about, builder.as_streaming_dataset(split))
        commit = re.search(r"@([0-9a-f]{40})/", "".join(listed[:1]))
        source.commit = commit[1] if commit else None
        return source
    except CompressorError:
        raise
    except Exception as problem:  # the hub, the network and each format raise their own
        raise CompressorError(f"cannot open {label}: {first_line(problem)}") from None


def _is_plain_json(name: str) -> bool:
    """Whether it is a JSON file by itself, and not one inside an archive."""
    return split_name(name)[1] in (".jsonl", ".ndjson", ".json")


class _Streamed(Source):
    """Shares are whole data files. A position is a file's number and, below it, a row."""

    unit, seeks = " files", False

    def __init__(self, label: str, stem: str, settings: ReadSettings, identity: str) -> None:
        self.label, self.stem, self.settings, self._identity = label, stem, settings, identity

    @abstractmethod
    def _file_count(self) -> int: ...

    def _numbers(self, start: int, stop: int) -> range:
        return range(start >> _ROW_BITS, min(self._file_count(), -(-stop >> _ROW_BITS)))

    def identity(self) -> str:
        return self._identity

    def size(self) -> int:
        return 0

    def share(self, index: int, count: int) -> tuple[int, int]:
        start, stop = even_share(self._file_count(), index, count)
        return start << _ROW_BITS, stop << _ROW_BITS

    def distance(self, start: int, stop: int) -> int:
        return stop - start >> _ROW_BITS

    def line_number(self, record: RawRecord) -> int:
        return record.line % (1 << _ROW_BITS) + 1


class _StreamedBatches(_Streamed, RowSource):
    def __init__(
        self,
        label: str,
        stem: str,
        settings: ReadSettings,
        identity: str,
        data: datasets.IterableDataset,
    ) -> None:
        super().__init__(label, stem, settings, identity)
        self._data = data

    def _file_count(self) -> int:
        return int(self._data.num_shards)

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.Table]]:
        for number in self._numbers(start, stop):
            position, shard = number << _ROW_BITS, self._data.shard(self._file_count(), number)
            for batch in shard.with_format("arrow").iter(BATCH_ROWS):
                yield position, batch
                position += len(batch)

    def where(self, record: RawRecord) -> str:
        file = (record.line >> _ROW_BITS) + 1
        return f"{self.label}, data file {file}, row {self.line_number(record)}"


class _StreamedJson(_Streamed):
    def __init__(
        self, label: str, stem: str, settings: ReadSettings, identity: str, names: list[str]
    ) -> None:
        super().__init__(label, stem, settings, identity)
        self._names = names

    def _file_count(self) -> int:
        return len(self._names)

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        for number in self._numbers(start, stop):
            first, name = number << _ROW_BITS, self._names[number]
            source = JsonSource(files.named(name), self.settings)
            for position, raw in enumerate(source.read(*source.share(0, 1)), first):
                if start <= position < stop:
                    yield raw._replace(resume=position + 1, line=first + raw.line, origin=0)

    def where(self, record: RawRecord) -> str:
        return f"{self._names[record.line >> _ROW_BITS]}, line {self.line_number(record)}"


def _choose_split(names: list[str], settings: ReadSettings, label: str) -> str:
    split = settings.split or (names[0] if len(names) == 1 else "train")
    remedy = f"set {option('split')} to {' or '.join(names)}"
    require(split in names, f"{label} has no split {split!r}; {remedy}")
    return split
