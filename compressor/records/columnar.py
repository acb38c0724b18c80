"""Parquet and Arrow files. Positions are row numbers."""

import os
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from compressor.errors import CompressorError, first_line
from compressor.records import arrow_json, files
from compressor.records.file_names import split_name
from compressor.records.source import RawRecord, ReadSettings, Source, StoredSource, even_share

BATCH_ROWS = 128
_END_OF_STREAM = b"\xff" * 4 + bytes(4)


class RowSource(Source):
    unit = " rows"

    @abstractmethod
    def batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover [start, stop), each with the position of its first row."""

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        with self.named_errors():
            for first, batch in self.batches(start, stop):
                for low in range(max(start, first), min(stop, first + len(batch)), BATCH_ROWS):
                    rows = batch.slice(low - first, min(BATCH_ROWS, stop - low))
                    found = arrow_json.rows(rows, self.settings.text_key)
                    for row, (data, fault) in enumerate(found, low):
                        yield self.within_limit(RawRecord(data, row + 1, row, fault=fault))

    def where(self, record: RawRecord) -> str:
        return f"{self.label}, row {self.line_number(record)}"

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, TypeError) as problem:
            if str(problem).startswith(self.label):
                raise
            raise CompressorError(f"{self.label} cannot be read: {first_line(problem)}") from None


class _ColumnarFile(RowSource, StoredSource):
    has_groups = True

    def __init__(self, file: files.File, settings: ReadSettings) -> None:
        self.label, self.stem = file.label, split_name(file.label)[0]
        self.settings, self._file = settings, file

    @abstractmethod
    def _group_sizes(self) -> list[int]: ...

    @cached_property
    def _bounds(self) -> list[int]:
        with self.named_errors():
            return [0, *accumulate(self._group_sizes())]

    def groups(self) -> int:
        return len(self._bounds) - 1

    def share(self, index: int, count: int) -> tuple[int, int]:
        """An edge moves to that of a group if it is near, which saves decoding the group twice."""
        rows = self._bounds[-1]
        reach = rows / count / (2 if self.groups() >= count else 8)

        def edge(row: int) -> int:
            after = bisect_left(self._bounds, row)
            near = min(self._bounds[max(0, after - 1) : after + 1], key=lambda b: abs(b - row))
            return near if abs(near - row) <= reach else row

        start, stop = even_share(rows, index, count)
        return edge(start), edge(stop)

    def share_of_groups(self, index: int, count: int) -> tuple[int, int]:
        start, stop = even_share(self._bounds[-1], index, count)
        bounds = self._bounds
        return bounds[bisect_left(bounds, start)], bounds[bisect_left(bounds, stop)]


class ParquetFile(_ColumnarFile):
    def _group_sizes(self) -> list[int]:
        with self._file.open() as stream:
            metadata = pq.read_metadata(stream)
        return [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        with self._file.open() as stream:
            reader = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            for group, row in enumerate(self._bounds[:-1]):
                if row < stop and self._bounds[group + 1] > start:
                    for batch in reader.iter_batches(BATCH_ROWS, [group], use_threads=False):
                        yield row, batch
                        if (row := row + len(batch)) >= stop:
                            return


class ArrowFile(_ColumnarFile):
    """Either IPC format. A local file is mapped, so batches outside the share cost no reading."""

    def _all_batches(self) -> Iterator[pa.RecordBatch]:
        local = isinstance(self._file, files.LocalFile)
        with pa.memory_map(os.fsencode(self.label)) if local else self._file.open() as stream:
            indexed = stream.read(6) == b"ARROW1"
            stream.seek(0)
            if indexed:
                reader = pa.ipc.open_file(stream)
                yield from map(reader.get_batch, range(reader.num_record_batches))
                return
            yield from pa.ipc.open_stream(stream)
            stream.seek(self.size() - len(_END_OF_STREAM))
            if stream.read(len(_END_OF_STREAM)) != _END_OF_STREAM:
                raise CompressorError(f"{self.label} is truncated: its end marker is missing")

    def _group_sizes(self) -> list[int]:
        return [len(batch) for batch in self._all_batches()]

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        for row, batch in zip(self._bounds, self._all_batches(), strict=False):
            if row >= stop:
                return
            yield row, batch
