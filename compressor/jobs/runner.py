"""Run one shard of any stage: skip it, resume it or start it, and publish the result."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from compressor.errors import CompressorError, require
from compressor.jobs import blocks
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stages import Stage
from compressor.outputs import claims, inputs, journal, layout
from compressor.outputs.journal import Checkpoint, Journal
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Counts, Share
from compressor.outputs.recorder import Recorder
from compressor.outputs.writing import move_elected
from compressor.progress import Progress
from compressor.records import reading
from compressor.records.source import END, ReadSettings, Source
from compressor.threads import ordered_map

if TYPE_CHECKING:
    from compressor.jobs.transforms import Transform

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    output: Output
    counts: Counts
    skipped: bool
    rejects: str


def run(stage: Stage, settings: ShardSettings, how: ReadSettings) -> list[Result]:
    """This process's shard of each input."""
    sources = inputs.find(settings.input_file, how)
    outputs = claims.outputs_for(sources, settings.output_dir)
    shards = [_Shard(stage, *pair, settings) for pair in zip(sources, outputs, strict=True)]
    if not settings.overwrite:
        for shard in shards:
            claims.refuse_other_jobs(shard.output, shard.job)
    return [shard.run() for shard in shards]


class _Shard:
    def __init__(self, stage: Stage, source: Source, output: Output, settings: ShardSettings):
        self._stage, self._source, self.output, self._settings = stage, source, output, settings
        self.job = claims.job_for(
            stage.name, stage.describe(source), source, settings.num_processes
        )
        self._index = settings.process_id
        self._work = output.work_folder(self.job, self._index)
        self._target = output if settings.num_processes == 1 else output.part(self.job, self._index)
        self._changed = f"{source.label} changed since {output.path} was begun; {claims.REMEDY}"

    def run(self) -> Result:
        share = None if self._settings.overwrite else self._finished()
        skipped = share is not None
        if share is None:
            with Recorder() as recorder:
                share = self._make(recorder)
        else:
            require(claims.same_input(self._source, share, share.stop), self._changed)
        layout.remove(self.output.parts_folder if self._target is self.output else self._work)
        holder = self.output if self.output.manifest_path.exists() else self._target
        return Result(self.output, share.counts, skipped, str(holder.rejects_path))

    def _finished(self) -> Share | None:
        move_elected(self._work, self._target)
        found = claims.finished(self.output, self.job, self._index)
        return None if found is None else found[1]

    def _make(self, recorder: Recorder) -> Share:
        settings, folder = self._settings, self.output.path.parent
        transform = self._stage.load(self._source, folder, settings.overwrite)
        state = self._starting_state(transform)
        if settings.overwrite:
            self._target.remove()
            layout.remove(self._work / "elected")
        try:
            claims.register(self.output, self.job, settings.overwrite, self._work)
            if self._index == 0:  # one copy is enough, and a model can be large
                self._stage.store_model(self._source, folder)
            recorder.open(
                folder, output=self.output.path.name, job=self.job.id, shard=self._index,
                shards=settings.num_processes,
            )  # fmt: skip
            self._write(Journal(self._work, state), transform, recorder)
        except FileNotFoundError:
            # A second process on this shard may have finished, and cleared the work away.
            if self._finished() is None:
                raise
        if (share := self._finished()) is None:
            raise CompressorError(f"{self._target.path} was removed by another process")
        return share

    def _starting_state(self, transform: "Transform") -> Checkpoint:
        stamp = self._source.stamp()
        if (saved := journal.load(self._work)) is not None:
            if saved.codebook != transform.codebook:
                message = f"the codebook changed since {self.output.path} was begun"
                require(self._settings.overwrite, f"{message}; {claims.REMEDY}")
            elif claims.same_input(self._source, saved.share, saved.position):
                log.info("Resuming after %s", saved.share.counts)
                return replace(saved, share=replace(saved.share, stamp=stamp))
            else:
                require(self._settings.overwrite, self._changed)
        start, stop = self._source.share(self._index, self._settings.num_processes)
        share = Share(self._index, start, stop, stamp, 0, Counts())
        return Checkpoint(transform.codebook, transform.pace.block_bytes, start, share)

    def _write(self, work: Journal, transform: "Transform", recorder: Recorder) -> None:
        source, settings, state = self._source, self._settings, work.state
        share, start = state.share, state.share.start
        pending = reading.blocks(
            source, state.position, share.stop, settings.data_batch_size, state.block_bytes
        )
        workers = min(settings.num_workers, 1 if transform.pace.uses_all_cores else END)
        label = (
            f"{self._stage.name} {self.output.path.name} [{self._index}/{settings.num_processes}]"
        )
        total = None if share.stop == END else source.distance(start, share.stop)
        try:
            with Progress(label, total, source.unit, source.distance(start, state.position)) as bar:
                for done in ordered_map(
                    partial(blocks.process, source, transform), pending, workers
                ):
                    crc32, position = share.crc32, done.raw[-1].resume
                    for raw in done.raw:
                        crc32 = reading.checksum(raw, crc32)
                    share = replace(share, crc32=crc32, counts=share.counts + done.counts)
                    rejects = (c for bad in done.bad for c in blocks.reject_line(source, *bad))
                    work.add(done.lines, rejects, position, share)
                    total = source.estimate_end(position) if share.stop == END else total
                    read = source.distance(start, min(position, share.stop))
                    bar.update(read, total)
                    recorder.progress(fraction=read / total if total else None, counts=share.counts)
            require(source.stamp() == share.stamp, f"{source.label} changed while it was read")
            work.publish(self._target, self.job, source.label)
        except BaseException:
            work.rescue()
            raise
