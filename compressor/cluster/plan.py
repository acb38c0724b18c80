"""Every file times every shard, and which of those are still to do."""

import math
import os
import shutil
from dataclasses import dataclass
from itertools import accumulate

import msgspec
from tqdm import tqdm

from compressor.cluster.settings import LaunchSettings
from compressor.errors import require
from compressor.jobs import assigning
from compressor.jobs.announcing import Announcement
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stage import AddingStage
from compressor.outputs import claims
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.records.source import ReadSettings, Source
from compressor.storage import is_url

_COMPRESSED_INPUT = 4  # how much a compressed input is taken to grow when it is decoded


class Task(msgspec.Struct, frozen=True):
    input_file: str
    output: str
    job: Job
    index: int

    def __str__(self) -> str:
        return f"{self.output} shard {self.index}"


class Work(msgspec.Struct, frozen=True):
    """All that a process on another machine needs."""

    output_dir: str
    arguments: list[str]  # the command and flags that all tasks share
    retries: int
    tasks: list[Task]
    outputs: list[str]
    faults: list[str] = []  # of the inputs that could not be opened
    merges_at_once: int = 1  # as many as the disk has room for
    needs_url: bool = False  # whether the inputs were stored without the secrets in their URL

    @property
    def folder(self) -> OutputFolder:
        return OutputFolder.open(self.output_dir)


@dataclass(frozen=True)
class Plan:
    work: Work
    jobs: list[tuple[Output, Job]]
    shards: int
    input_bytes: int
    needed_bytes: int
    free_bytes: int
    all_begun: bool  # whether every task belongs to a job that has stored work
    announcement: Announcement

    def __str__(self) -> str:
        return (
            f"{len(self.jobs):,} file(s) of {_size(self.input_bytes)} in all, as "
            f"{self.shards:,} shard(s); {len(self.work.tasks):,} to run here\n"
            f"Output in {self.work.output_dir}: about {_size(self.needed_bytes)} more is "
            f"needed, and {_size(self.free_bytes)} is free"
        )


def make(
    stage: AddingStage,
    shard: ShardSettings,
    reading: ReadSettings,
    launch: LaunchSettings,
    arguments: list[str],
) -> Plan:
    """Reads only; writes nothing."""
    folder = OutputFolder(OutputFolder.to_write(shard.output_dir).path.absolute())
    found = assigning.assign(stage, shard, reading, folder)
    assigned, faults = found.jobs, [one.fault for one in found.unread]
    assigning.raise_for([] if assigned else faults, 0)
    count, tasks, sizes, to_come, all_begun = shard.num_processes, [], [], [], True
    for number, (source, output, job) in enumerate(assigned):
        now = Contents(output)
        done = set() if shard.overwrite else _done(source, now, job)
        due = [
            Task(_anywhere(source.label), folder.name_of(output), job, index)
            for index in range(count)
            if (number * count + index) % launch.num_nodes == launch.node and index not in done
        ]
        tasks += due
        all_begun &= not due or now.has_work(job) or now.is_merged(job)
        size = source.size() * stage.growth * (1 if source.seeks else _COMPRESSED_INPUT)
        sizes.append(size)
        to_come.append(size * len(due) / count)
    existing = next(path for path in (folder.path, *folder.path.parents) if path.exists())
    require(os.access(existing, os.W_OK), f"{existing} is not writable")
    jobs = [(output, job) for _, output, job in assigned]
    names = [folder.name_of(output) for output, _ in jobs]
    # While it is merged, a file is there twice.
    needed, free = int(sum(to_come) + max(to_come)), shutil.disk_usage(existing).free
    room = math.inf if launch.skip_disk_check else free - sum(to_come)
    at_once = max(1, sum(copies <= room for copies in accumulate(sorted(sizes, reverse=True))))
    work = Work(str(folder.path), arguments, launch.retries, tasks, names, faults, at_once)
    total = sum(source.size() for source, _, _ in assigned)
    announcement = Announcement(folder, found, shard, reading)
    return Plan(work, jobs, len(jobs) * count, total, needed, free, all_begun, announcement)


def _done(source: Source, now: Contents, job: Job) -> set[int]:
    """A shard whose input has a new stamp runs again, and compares checksums for itself."""
    found = [done for i in range(job.num_processes) if (done := claims.finished(now, job, i))]
    stamp = source.stamp() if found else None
    return {share.index for share, _ in found if share.stamp == stamp}


def _size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B"))


def _anywhere(label: str) -> str:
    return label if is_url(label) or label.startswith("hf:") else os.path.abspath(label)
