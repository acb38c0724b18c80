"""One worker's samples: its records are shuffled, mixed with raw bytes and packed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from compressor.corpus.documents import Document, Documents
from compressor.data import mix, weighted_order
from compressor.data.batches import Sample, sample_of
from compressor.data.mix import Schedule
from compressor.data.order import START, Cursor, Order
from compressor.data.peers import Peers
from compressor.data.weighted_order import WeightedOrder
from compressor.errors import CompressorError
from compressor.ids import FIRST_CODE
from compressor.kernels.arrays import Array
from compressor.outputs.manifest import Counts
from compressor.records.source import Source, even_share

_GROUP = 32  # documents parsed, and if need be scored, together


@dataclass
class Position:
    """Where to go on from. It is exact whenever a sample is yielded."""

    epoch: int
    first_step: int
    yielded: int = 0
    buffer: int = 0
    cursor: Cursor = START  # where that buffer begins
    document: int = 0  # its place in the shuffled buffer
    yielded_before: int = 0  # when that document was mixed, which fixes its place in the schedule
    used: int = 0  # how many of its ids are already out
    # An epoch that a stored state of an earlier version began is finished in that version's order.
    divides_groups: bool = True  # False in version 1
    has_quotas: bool = False  # True in versions 1 and 2


@dataclass(frozen=True)
class Stream:
    documents: Documents
    groups: Sequence[Sequence[Source]]  # the sources of each of the paths
    weighting: tuple[Sequence[Counts], Sequence[float]] | None  # their totals and shares
    schedule: Schedule
    seq_len: int | None
    shuffle: bool
    seed: int
    buffer_bytes: int
    reader: tuple[int, int]  # this one's number, and how many there are
    samples_per_step: float  # of this reader
    at: Position

    def once(self) -> Iterator[Sample]:
        """Each of the reader's documents."""
        return self._packed(self._ids(repeats=False))

    def in_step(self, peers: Peers | None, round_size: int) -> Iterator[Sample]:
        """Those, and then repeats for as long as another rank has samples. Accelerate gets whole
        rounds, since it would drop some samples of a short one."""
        at = self.at
        for sample in self.once():
            if peers:
                peers.tell(at.yielded)
            yield sample
        if peers:
            peers.tell(at.yielded, is_total=True)
        repeats = self._packed(self._ids(repeats=True))
        while at.yielded % round_size or (peers and peers.have_more_than(at.yielded)):
            yield _next_of(repeats)

    def exactly(self, count: int | None) -> Iterator[Sample]:
        """So many samples, with repeats if it has fewer. For None, it never ends."""
        samples = self._packed(chain(self._ids(repeats=False), self._ids(repeats=True)))
        return islice(samples, count and max(0, count - self.at.yielded))

    def epoch_after_epoch(self) -> Iterator[Sample]:
        at = self.at
        while True:
            before, is_new = at.yielded, (at.buffer, at.document, at.used) == (0, 0, 0)
            yield from self.once()
            if is_new and at.yielded == before:  # it was dealt nothing
                yield _next_of(self._packed(self._ids(repeats=True)))
            vars(at).update(vars(Position(at.epoch + 1, at.first_step, at.yielded)))

    def _packed(self, runs: Iterator[tuple[Array, bool]]) -> Iterator[Sample]:
        """A sample is a repeat if all its documents are."""
        at, held, filled, is_repeat = self.at, list[Array](), 0, True
        for ids, is_repeated in runs:
            while len(ids):
                room = len(ids) if self.seq_len is None else self.seq_len - filled
                is_full, size = len(ids) >= room, self._whole_codes(ids, room)
                held += [ids[:size]] if size else []
                ids, filled, is_repeat = ids[size:], filled + size, is_repeat and is_repeated
                at.used += size
                if is_full:
                    at.yielded += 1
                    yield sample_of(held, self.seq_len, is_repeat)
                    held, filled, is_repeat = [], 0, True
        if held:
            at.yielded += 1
            yield sample_of(held, self.seq_len, is_repeat)

    def _whole_codes(self, ids: Array, most: int) -> int:
        """How many of these ids, up to `most`, can be taken without cutting a code in two."""
        per_code = self.documents.codec.symbols_per_code
        if per_code == 1 or most >= len(ids):
            return min(most, len(ids))
        return most - int(np.count_nonzero(ids[:most] >= FIRST_CODE)) % per_code

    def _ids(self, repeats: bool) -> Iterator[tuple[Array, bool]]:
        """The ids that are not out yet, document by document."""
        at, frame = self.at, self.documents.codec.usage.frame
        for document, draws in self._shuffled(repeats):
            if not at.used:
                at.yielded_before = at.yielded
            step = at.first_step + at.yielded_before / self.samples_per_step
            forms, skip = (document.raw, document.symbols.view), at.used
            for sample in mix.samples(*forms, *self.schedule.at(step), draws, frame):
                start = self._whole_codes(sample, skip) if skip < len(sample) else skip
                at.used -= skip - start  # a state of version 1 may be inside a code
                yield sample[start:], repeats
                skip = max(0, skip - len(sample))
            at.used = 0

    def _shuffled(self, repeats: bool) -> Iterator[tuple[Document, Array]]:
        at = self.at
        for buffer, cursor in self._order().buffers(at.cursor, self.buffer_bytes, repeats):
            rng = np.random.default_rng([self.seed, at.epoch, self.reader[0], at.buffer])
            draws = rng.random((len(buffer), 2))
            if self.shuffle:
                buffer = [buffer[i] for i in rng.permutation(len(buffer))]
            for first in range(at.document // _GROUP * _GROUP, len(buffer), _GROUP):
                group = self.documents.read(buffer[first : first + _GROUP])
                for document in group[at.document - first :]:
                    if document is not None:
                        yield document, draws[at.document]
                    at.document += 1
            at.buffer, at.cursor, at.document = at.buffer + 1, cursor, 0

    def _order(self) -> Order | WeightedOrder:
        """An epoch takes up each weighted source where the last one left it."""
        epoch, seed = self.at.epoch, self.seed if self.shuffle else None
        if self.weighting is None:
            sources = [source for group in self.groups for source in group]
            return Order(sources, *self.reader, seed, (epoch, epoch + 1), self.at.divides_groups)
        records = weighted_order.records_per_epoch(*self.weighting)
        rates, quotas = weighted_order.passes_per_epoch(*self.weighting), None
        if self.at.has_quotas:
            shares = (even_share(count, *self.reader) for count in records)
            rates, quotas = [1] * len(rates), [stop - start for start, stop in shares]
        orders = [
            Order(group, *self.reader, seed, (epoch * rate, (epoch + 1) * rate))
            for group, rate in zip(self.groups, rates, strict=True)
        ]
        return WeightedOrder(orders, records, quotas)


def _next_of(repeats: Iterator[Sample]) -> Sample:
    if (sample := next(repeats, None)) is None:
        raise CompressorError("this rank's data has no documents")
    return sample
