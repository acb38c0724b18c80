"""What the shard loop asks of a stage. Each of the four has a file beside this one.

Until `load`, a stage imports neither torch nor Numba, so a finished shard is skipped at once.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from compressor.errors import CompressorError
from compressor.jobs.block_size import Pace
from compressor.kernels.arrays import Ragged
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags

log = logging.getLogger(__name__)
Outcome = Record | CompressorError  # what to write for a record, or why it is bad


class Stage(ABC):
    name: str
    model_device: str | None = None  # the --device, if a model is known to run on the text
    # `load` sets these two.
    pace: Pace
    codebook: str | None = None  # the fingerprint of the one whose codes are written

    @abstractmethod
    def describe(self, source: Source) -> Flags:
        """The settings that decide the output. Devices and batch sizes are not among them."""

    @abstractmethod
    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        """Refuse what every shard would refuse. Writes nothing."""

    @abstractmethod
    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> None:
        """Get ready for this source's records.

        With `new_codebook`, the codebook may differ from that of the folder's other outputs.
        """

    @abstractmethod
    def store_model(self, source: Source, folder: OutputFolder) -> None:
        """Add what the folder needs, besides manifests and codebook, to yield its recipe."""

    @abstractmethod
    def process(self, records: list[Record]) -> tuple[Sequence[Outcome], Counts]:
        """Work on one block. Several threads call it at once."""


class Block(NamedTuple):
    """Good records, waiting for their new field."""

    records: list[Record]
    keys: list[str]  # under which each has its text
    texts: Ragged
    starts: Ragged | None = None  # the cuts that they have stored
    scores: Ragged | None = None  # the scores that they have kept
    # Records whose own `text` field would be taken for our copy, if the symbols came after it.
    keep_text_last: Sequence[Record] = ()


class AddingStage(Stage):
    """A stage that adds a field to each record. `launch` can run these.

    It works on a whole block in arrays. Records are checked one by one only to find the bad ones.
    """

    growth: float  # output bytes for each byte of JSONL, rounded up from source code
    switches: dict[str, bool]  # those whose defaults differ between `launch` and a shard
    unexpected_field: str | None = None  # to warn of, once, if the input has it already

    @abstractmethod
    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        """Build what the shards of a launch share, so that each need not."""

    @abstractmethod
    def take(self, records: list[Record]) -> Block:
        """Raises if any record is bad, and leaves those that it is given as they are."""

    @abstractmethod
    def add(self, block: Block) -> Counts:
        """Give each record the field, and count the segments and symbols."""

    def process(self, records: list[Record]) -> tuple[Sequence[Outcome], Counts]:
        if (field := self.unexpected_field) and field in set().union(*records):
            self.unexpected_field = None
            log.warning("The input already has a field %s, which is replaced", field)
        outcomes: Sequence[Outcome]
        try:
            block = self.take(records)
            outcomes = block.records
        except CompressorError:
            faults = [self._fault_of(fields) for fields in records]
            block = self.take([r for r, fault in zip(records, faults, strict=True) if not fault])
            good = iter(block.records)
            outcomes = [fault or next(good) for fault in faults]
        read = Counts(records=len(block.records), text_bytes=len(block.texts.values))
        return outcomes, read + self.add(block)

    def _fault_of(self, fields: Record) -> CompressorError | None:
        try:
            self.take([fields])
        except CompressorError as problem:
            return problem
        return None
