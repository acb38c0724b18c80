"""What the shard loop asks of a stage.

Until it meets a record, a stage imports neither torch nor Numba, so a finished shard is skipped at
once.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from compressor.errors import CompressorError
from compressor.jobs.block_size import Pace
from compressor.kernels.arrays import Ragged
from compressor.outputs.manifest import Counts
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags

Outcome = Record | CompressorError  # what to write for a record, or why it is bad


class Stage(Protocol):
    name: str
    codebook: str | None  # the fingerprint of the one whose codes are written

    def job_settings(self, source: Source) -> Flags:
        """The settings that decide the output. Devices and batch sizes are not among them."""

    def turn_to(self, source: Source) -> None:
        """Get ready to check this source's records."""

    def check_record(self, fields: Record) -> object:
        """Raises if the record is bad."""

    def load(self) -> Pace:
        """After `turn_to`: load what `process` needs."""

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
