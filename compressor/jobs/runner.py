"""Run one shard of any stage: skip it, resume it or start it, and publish the result."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from compressor import file_systems
from compressor.errors import CompressorError, require
from compressor.jobs import blocks
from compressor.jobs.block_size import Pace
from compressor.jobs.command import MOST_NAMED, Assignment, Command, raise_for
from compressor.jobs.encode import Encode
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stage import Stage
from compressor.outputs import claims, journal, same_input
from compressor.outputs.contents import Contents
from compressor.outputs.journal import Checkpoint, Journal
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Counts, Share
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.recorder import Recorder
from compressor.progress import Progress
from compressor.records import reading
from compressor.records.source import END
from compressor.threads import ordered_map

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    output: Output
    place: str
    counts: Counts
    skipped: bool
    rejects: Path


class _BadInput(CompressorError):
    """A fault of one input, which holds up no other."""


def run(command: Command, tell: Callable[[Result], None]) -> list[Output]:
    """This process's shard of each input. Inputs that cannot be read are named at the end."""
    device = command.stage.model_device if isinstance(command.stage, Encode) else None
    if device not in (None, "auto", "cpu"):
        from compressor.models.devices import choose_device

        choose_device(str(device))  # so that a wrong one is refused before the folder is touched
    command.record()
    outputs, faults = [], list(command.faults)
    for assignment in command.assignments:
        try:
            tell(Shard(command.stage, command.folder, assignment, command.shard).run())
            outputs.append(assignment.output)
        except _BadInput as problem:
            faults.append(str(problem))
            if command.assignments[1:]:
                log.warning("Left unfinished: %s", problem)
    raise_for(faults, len(outputs))
    return outputs


class Shard:
    def __init__(
        self, stage: Stage, folder: OutputFolder, assignment: Assignment, settings: ShardSettings
    ) -> None:
        source, output, self._job, self._overwrite = assignment
        self._stage, self._source, self._settings = stage, source, settings
        self._folder, self._output, self._index = folder, output, settings.process_id
        self._work = output.work_folder(self._job, self._index)
        self._target = output.target(self._job, self._index)
        self._changed = f"{source.label} changed since {output.path} was begun; {claims.REMEDY}"

    def run(self) -> Result:
        before, now = self._published() if self._overwrite else None, self._look()
        done = None if self._overwrite else claims.finished(now, self._job, self._index)
        skipped = done is not None
        if done is not None:
            require(same_input.up_to(self._source, done[0], done[0].stop), self._changed)
            self._folder.make_subfolder(self._output)
        else:
            others = () if self._overwrite else now.shares(self._job, near=self._index)
            require(same_input.still_holds(self._source, others), self._changed)
            with Recorder() as recorder:
                done = self._make(recorder, before)
        self._folder.drop_work(self._work)
        self._folder.tidy(self._output, self._job.num_processes > 1)
        place = f"shard {self._index} of {self._job.num_processes}"
        return Result(self._output, place, done[0].counts, skipped, done[1])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except CompressorError as problem:
            raise _BadInput(str(problem)) from None

    def _look(self) -> Contents:
        return self._folder.settled(self._output, (self._work, self._target))

    def _make(self, recorder: Recorder, before: object) -> tuple[Share, Path]:
        """`before` is what was published when this process first looked."""
        settings, folder, job = self._settings, self._folder, self._job
        self._stage.turn_to(self._source)
        pace = self._stage.load()
        state = self._starting_state(pace)
        try:
            turn = claims.register(folder, self._output, job, self._overwrite, self._work)
            work = Journal(folder, self._work, state, self._source.readers())
            try:
                recorder.open(
                    folder,
                    output=folder.name_of(self._output),
                    job=job.id,
                    shard=self._index,
                    shards=settings.num_processes,
                )
                with self._reading():
                    self._write(work, recorder, pace)
                work.publish(self._target, job, self._source, turn)
            except BaseException:
                work.rescue()
                raise
        except FileNotFoundError:
            # A second process on this shard may have finished, and cleared the work away.
            if self._published() in (None, before):
                raise
        if (done := claims.finished(self._look(), job, self._index)) is None:
            raise CompressorError(f"{self._target.path} was removed by another process")
        return done

    def _published(self) -> tuple[Path, int, int] | None:
        """The manifest of this shard's finished records, in a form that tells a new one."""
        with suppress(FileNotFoundError, CompressorError):
            if found := self._look().finished(self._job, self._index):
                stat = (path := found[0].stored.manifest_path).stat()
                return path, stat.st_ino, stat.st_mtime_ns
        return None

    def _starting_state(self, pace: Pace) -> Checkpoint:
        stamp, copy_stamp = self._source.stamps()
        saved = journal.load(self._work)
        if saved is not None and saved.codebook == self._stage.codebook:
            if same_input.up_to(self._source, saved.share, saved.position):
                log.info("Resuming after %s", saved.share.counts)
                return replace(
                    saved, share=replace(saved.share, stamp=stamp, copy_stamp=copy_stamp)
                )
            require(self._overwrite, self._changed)
        divide = self._source.share if self._job.divides_groups else self._source.share_of_groups
        with self._reading():
            start, stop = divide(self._index, self._settings.num_processes)
        share = Share(self._index, start, stop, stamp, 0, Counts(), copy_stamp)
        return Checkpoint(self._stage.codebook, pace.block_bytes, start, share)

    def _write(self, work: Journal, recorder: Recorder, pace: Pace) -> None:
        """The shard loop: read blocks, process them on threads, and write them in order."""
        source, settings, state = self._source, self._settings, work.state
        share, start = state.share, state.share.start
        size = pace.block_bytes if pace.is_timed else state.block_bytes
        pending = reading.blocks(
            source, state.position, share.stop, settings.data_batch_size, lambda: size
        )
        process, named = partial(blocks.process, source, self._stage), 0
        workers = pace.workers if settings.num_workers is None else settings.num_workers
        workers = min(workers, 1) if pace.uses_all_cores else workers
        place = f"[{self._index}/{settings.num_processes}]"
        label = f"{self._stage.name} {self._folder.name_of(self._output)} {place}"
        total = None if share.stop == END else source.distance(start, share.stop)
        with Progress(label, total, source.unit, source.distance(start, state.position)) as bar:
            for done in ordered_map(process, pending, workers):
                size = pace.after(size, done.size, done.seconds)
                crc32, position = reading.checksum(done.raw, share.crc32), done.raw[-1].resume
                share = replace(share, crc32=crc32, counts=share.counts + done.counts)
                rejects = (chunk for bad in done.bad for chunk in blocks.reject_line(source, *bad))
                for raw, problem in [bad for bad in done.bad if not bad[0].is_text]:
                    if (named := named + 1) <= MOST_NAMED:
                        log.warning("Left out %s: %s", source.where(raw), problem)
                work.add(done.lines, rejects, position, share)
                total = source.estimate_end(position) if share.stop == END else total
                read = source.distance(start, min(position, share.stop))
                bar.update(read, total)
                recorder.progress(fraction=read / total if total else None, counts=share.counts)
        file_systems.forget_listings()
        require(source.stamp() == share.stamp, f"{source.label} changed while it was read")
        if share.counts.rejected and not share.counts.records:
            reading.require_a_good_record(source, self._stage.check_record)
