"""How many samples an epoch has. Every rank must get the same answer, so it reads no records."""

from collections.abc import Sequence

from compressor.data import mix
from compressor.data.mix import Schedule
from compressor.data.weighted_order import records_per_epoch
from compressor.ids import COMPRESSED
from compressor.kernels.arrays import Frame
from compressor.outputs.manifest import Counts

_SLICES = 64  # of an epoch, over which the schedule moves on


class Lengths:
    def __init__(
        self,
        totals: Sequence[Counts],
        shares: Sequence[float] | None,
        schedule: Schedule,
        seq_len: int | None,
        world_size: int,
        equal_length: bool | int,
        frame: Frame,
    ) -> None:
        self.totals = sum(totals, Counts())
        if shares:
            rates = records_per_epoch(totals, shares)
            symbols = (
                n * counts.symbols // counts.records
                for n, counts in zip(rates, totals, strict=True)
            )
            self.totals = Counts(sum(rates), 0, self.totals.text_bytes, 0, sum(symbols))
        self._schedule, self._seq_len = schedule, seq_len
        self._frame = frame
        self._world_size, self._equal_length = world_size, equal_length

    def of_rank(self, first_step: int) -> int:
        """A rank's number of samples in an epoch, under `equal_length`."""
        if self._equal_length is True:
            return max(1, int(self._expected(first_step)))
        return self._equal_length

    def step_after(self, epochs: int, first_step: int) -> int:
        """The training step after that many epochs: exact under `equal_length`, else an
        estimate."""
        step, in_step = first_step, self._schedule.samples_per_step
        for _ in range(epochs):
            if self._equal_length:
                step += -(-self.of_rank(step) // in_step)
                continue
            reached = float(step)
            for _ in range(_SLICES):
                reached += self._expected(reached) / _SLICES / in_step
            step = max(step + 1, round(reached))
        return step

    def _expected(self, step: float) -> float:
        """A rank's samples in an epoch, at this step's mix."""
        totals, (rate, mode) = self.totals, self._schedule.at(step)
        alone, paired = mix.chances(rate, mode)
        # The special ids are counted as if every form were marked, less what `frame` leaves out.
        apart = paired if mode.startswith("parallel") else 0.0
        samples = totals.records * (1 + apart)
        ids = 2 * samples + 2 * totals.records * (1 + paired)
        ids -= (COMPRESSED.size - self._frame.size) * totals.records * (alone + apart)
        ids += totals.symbols * (alone + paired) + totals.text_bytes * (1 - alone)
        return (ids / self._seq_len if self._seq_len else samples) / self._world_size
