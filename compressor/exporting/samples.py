"""One process's documents as ids, in the order of the export."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import DTypeLike

from compressor.corpus.documents import Document, Documents
from compressor.data import mix
from compressor.data.mix import Schedule
from compressor.data.order import Buffer, Order
from compressor.exporting.export_folder import Place
from compressor.exporting.settings import ExportSettings
from compressor.kernels.arrays import Array
from compressor.outputs import added_fields
from compressor.progress import Progress
from compressor.records.holdout import ONE_IN
from compressor.records.source import Source
from compressor.threads import ordered_map

_GROUP_BYTES, _GROUP_RECORDS = 1 << 20, 2048  # the most that a thread takes at once


class Coded(NamedTuple):
    """Some records in a row. A bad one that was skipped has no samples."""

    ids: Array  # of all samples, end to end
    lengths: Array  # of each sample
    samples: Array  # how many each record has
    is_validation: Array  # by record
    text_bytes: Array  # by record
    next: Place  # after the last record

    def sizes(self) -> Array:
        """Each record's number of ids."""
        return np.diff(np.append(0, self.lengths.cumsum())[self.samples.cumsum()], prepend=0)

    def divided(self, count: int) -> tuple["Coded", "Coded"]:
        """The first `count` records, and the rest."""
        samples, later = self.samples[:count].sum(), len(self.samples[count:])
        ids = np.split(self.ids, [self.lengths[:samples].sum()])
        lengths, counts = np.split(self.lengths, [samples]), np.split(self.samples, [count])
        places = replace(self.next, document=self.next.document - later), self.next
        by_record = (np.split(each, [count]) for each in (self.is_validation, self.text_bytes))
        head, rest = map(Coded, ids, lengths, counts, *by_record, places)
        return head, rest

    def of_split(self, is_validation: bool) -> tuple[Array, Array, int, int]:
        """The ids of the training or the validation records, their samples' lengths, their number
        and their bytes of text."""
        chosen = self.is_validation == is_validation
        documents = int(np.count_nonzero(self.samples[chosen]))
        size = int(self.text_bytes[chosen].sum())
        if chosen.all():
            return self.ids, self.lengths, documents, size
        kept = chosen.repeat(self.samples)
        ids = self.ids[kept.repeat(self.lengths)] if documents else self.ids[:0]
        return ids, self.lengths[kept], documents, size


class Group(NamedTuple):
    records: Buffer
    draws: Array
    stored_bytes: int
    next: Place


class Samples(ABC):
    def __init__(self, settings: ExportSettings) -> None:
        self._settings = settings

    def read(
        self,
        sources: Sequence[Source],
        index: int,
        count: int,
        start: Place,
        threads: int,
        progress: Progress,
    ) -> Iterator[Coded]:
        groups, done = self._groups(sources, index, count, start), 0
        for size, coded in ordered_map(lambda g: (g.stored_bytes, self._code(g)), groups, threads):
            progress.update(done := done + size)
            yield coded

    def _groups(
        self, sources: Sequence[Source], index: int, count: int, start: Place
    ) -> Iterator[Group]:
        """The order and the draws depend only on the place, so a resumed run has the same."""
        settings = self._settings
        number, cursor, at = start.buffer, start.cursor, start.document
        seed = settings.seed if settings.shuffle else None
        order = Order(sources, index, count, seed, in_runs=count > 1 and not settings.shuffle)
        size = settings.shuffle_bytes if settings.shuffle else _GROUP_BYTES
        for buffer, after in order.buffers(cursor, size, endless=False):
            rng = np.random.default_rng([settings.seed, index, number])
            draws = rng.random((len(buffer), 2))
            places = rng.permutation(len(buffer)) if settings.shuffle else np.arange(len(buffer))
            ends = np.append(0, np.array([len(raw.data) for _, raw in buffer])[places].cumsum())
            while at < len(buffer):
                stop = int(ends.searchsorted(ends[at] + _GROUP_BYTES))
                stop = min(stop, at + _GROUP_RECORDS, len(buffer))
                records = [buffer[i] for i in places[at:stop].tolist()]
                stored, place = int(ends[stop] - ends[at]), Place(number, cursor, stop)
                yield Group(records, draws[at:stop], stored, place)
                at = stop
            buffer.clear()  # before the next is read
            number, cursor, at = number + 1, after, 0

    @abstractmethod
    def _code(self, group: Group) -> Coded: ...

    def _are_validation(self, checksums: Iterator[int], count: int) -> Array:
        """Which documents are set aside. A hash of the text decides, so copies stay together, and
        those that `fit` holds out are taken first."""
        if not self._settings.validation_share:
            return np.zeros(count, np.bool_)
        rest, lot = np.divmod(np.fromiter(checksums, np.int64), ONE_IN)
        return lot / ONE_IN + rest / 2**32 < self._settings.validation_share


class Ids(Samples):
    def __init__(self, documents: Documents, settings: ExportSettings, dtype: DTypeLike) -> None:
        super().__init__(settings)
        self._documents, self._dtype = documents, dtype
        self._mix = Schedule(((0, settings.compression_rate, settings.mode),)).at(0)

    def _code(self, group: Group) -> Coded:
        """Plain text that is all compressed stays in arrays. Anything else goes one by one."""
        is_all_compressed = mix.chances(*self._mix)[0] == 1
        plain = None
        if is_all_compressed:
            plain = self._documents.code_plain(group.records, self._dtype)
        if plain is None:
            return self._code_each(group)
        texts, sizes, samples = plain
        lengths = np.diff(samples.bounds)
        is_validation = self._are_validation(map(zlib.crc32, texts), len(lengths))
        return Coded(
            samples.values, lengths, np.ones_like(lengths), is_validation, sizes, group.next
        )

    def _code_each(self, group: Group) -> Coded:
        documents, by_record = self._documents.read(group.records, threads=1), []
        for document, draws in zip(documents, group.draws, strict=True):
            by_record.append([] if document is None else self._samples_of(document, draws))
        samples = [ids for found in by_record for ids in found]
        ids = np.concatenate([np.zeros(0, np.int64), *samples], dtype=self._dtype, casting="unsafe")
        lengths, counts = (np.fromiter(map(len, each), np.int64) for each in (samples, by_record))
        sizes, checksums = np.array(list(map(_size_and_checksum, documents))).T
        is_validation = self._are_validation(iter(checksums), len(counts))
        return Coded(ids, lengths, counts, is_validation, sizes, group.next)

    def _samples_of(self, document: Document, draws: Array) -> list[Array]:
        forms = document.raw, lambda: document.symbols
        return mix.samples(*forms, *self._mix, draws, document.codec.usage.frame)


def _size_and_checksum(document: Document | None) -> tuple[int, int]:
    if document and (note := added_fields.dropped(document.fields)):
        return note.bytes, note.crc32
    text = document.raw().data if document else b""
    return len(text), zlib.crc32(text)
