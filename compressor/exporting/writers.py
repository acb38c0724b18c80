"""One writer for each format. A writer makes one shard, in local files that share a stem."""

import os
import struct
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from pathlib import Path

import numpy as np

from compressor.kernels.arrays import Array


class Writer(ABC):
    wide_type = "uint32"  # for ids past 65,535

    def __init__(self, stem: Path, dtype: np.dtype[np.generic]) -> None:
        self.stem, self.dtype = stem, dtype
        self.ids = self.samples = 0

    def add(self, ids: Array, lengths: Array) -> None:
        """Samples end to end, in the writer's type."""
        self._write(ids, lengths)
        self.ids, self.samples = self.ids + len(ids), self.samples + len(lengths)

    @abstractmethod
    def _write(self, ids: Array, lengths: Array) -> None: ...

    @abstractmethod
    def finish(self) -> list[Path]:
        """Close the shard, and return its files. The one that readers look for comes last."""


class Flat(Writer):
    """Nothing but ids, as nanoGPT reads them."""

    suffix = ".bin"

    def __init__(self, stem: Path, dtype: np.dtype[np.generic]) -> None:
        super().__init__(stem, dtype)
        self._path = stem.with_suffix(self.suffix)
        self._file, self._lengths = self._path.open("xb"), array("q")

    def _write(self, ids: Array, lengths: Array) -> None:
        self._file.write(ids.data)
        self._lengths.extend(lengths.tolist())

    def finish(self) -> list[Path]:
        self._file.close()
        return [self._path]


class Spooled(Flat):
    """For a format that is laid out once the whole shard is known. Until then it is on disk."""

    suffix = ".spool"

    def finish(self) -> list[Path]:
        self._file.write(bytes(self.dtype.itemsize))  # an empty file cannot be mapped
        (spool,), bounds = super().finish(), np.append(0, np.cumsum(self._lengths))
        values = np.asarray(np.memmap(spool, self.dtype, "r"))
        spool.unlink()
        return self._lay_out(lambda number: values[bounds[number] : bounds[number + 1]])

    @abstractmethod
    def _lay_out(self, sample: Callable[[int], Array]) -> list[Path]: ...


class Llmc(Flat):
    """The ids after a header of 256 int32, as llm.c and modded-nanogpt read them."""

    def __init__(self, stem: Path, dtype: np.dtype[np.generic]) -> None:
        super().__init__(stem, dtype)
        self._file.write(bytes(256 * 4))

    def finish(self) -> list[Path]:
        self._file.seek(0)
        self._file.write(struct.pack("<3i", 20240520, 1, self.ids))  # its mark and version
        return super().finish()


class Megatron(Flat):
    """An indexed dataset of version 1, in which each sample is a document of one sequence."""

    wide_type = "int32"

    def finish(self) -> list[Path]:
        lengths, index = np.array(self._lengths), self.stem.with_suffix(".idx")
        code = {"uint16": 8, "int32": 4}[self.dtype.name]
        with index.open("xb") as file:
            file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, code, self.samples, self.samples + 1))
            file.write(lengths.astype("<i4").data)
            file.write(((lengths.cumsum() - lengths) * self.dtype.itemsize).astype("<i8").data)
            file.write(np.arange(self.samples + 1, dtype="<i8").data)
        return [*super().finish(), index]


class Nanotron(Flat):
    """datatrove's files: the ids, where each sample ends, and their number.

    The metadata names no tokenizer. nanotron would insist on that very path, which a moved export
    or a mix of two cannot have, so it is left to nanotron's config.
    """

    suffix = ".ds"

    def finish(self) -> list[Path]:
        index, metadata = (self.stem.with_suffix(f".ds.{kind}") for kind in ("index", "metadata"))
        index.write_bytes(np.cumsum(self._lengths, dtype="<u8").data)
        metadata.write_bytes(
            f"entropy-window, {self.dtype.name}\n{self.ids}\n{self.ids} T".encode()
        )
        return [index, metadata, *super().finish()]


class Parquet(Writer):
    """A row for each sample, with the one column `input_ids`."""

    GROUP_IDS = 8 << 20

    def __init__(self, stem: Path, dtype: np.dtype[np.generic]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        super().__init__(stem, dtype)
        self._path, self._arrow = stem.with_suffix(".parquet"), pa
        schema = pa.schema({"input_ids": pa.list_(pa.from_numpy_dtype(dtype))})
        self._stream = pa.OSFile(os.fsencode(self._path), "wb")  # a name need not be UTF-8
        self._file = pq.ParquetWriter(self._stream, schema, write_page_checksum=True)
        self._held: list[tuple[Array, Array]] = []
        self._written = 0

    def _write(self, ids: Array, lengths: Array) -> None:
        """A group ends with the sample that fills it, however the samples arrive."""
        ends = self.ids + lengths.cumsum()
        while (count := int(ends.searchsorted(self._written + self.GROUP_IDS)) + 1) <= len(ends):
            size = lengths[:count].sum()
            self._held.append((ids[:size], lengths[:count]))
            self._write_group()
            ids, lengths, ends = ids[size:], lengths[count:], ends[count:]
        self._held += [(ids, lengths)] if len(lengths) else []

    def _write_group(self) -> None:
        ids, lengths = map(np.concatenate, zip(*self._held, strict=True))
        rows = self._arrow.ListArray.from_arrays(np.append(0, lengths.cumsum()), ids)
        self._file.write_table(self._arrow.table([rows], schema=self._file.schema))
        self._held, self._written = [], self._written + len(ids)

    def finish(self) -> list[Path]:
        if self._held:
            self._write_group()
        self._file.close()
        self._stream.close()
        return [self._path]


WRITERS: dict[str, type[Writer]] = {
    "megatron": Megatron,
    "nanotron": Nanotron,
    "bin": Flat,
    "llmc": Llmc,
    "parquet": Parquet,
}


def integer_type(writer: type[Writer], vocab_size: int) -> np.dtype[np.generic]:
    return np.dtype("uint16" if vocab_size <= 1 << 16 else writer.wide_type).newbyteorder("<")
