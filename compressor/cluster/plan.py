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
from compressor.jobs.command import Assignment, Command
from compressor.outputs import claims, kept_scores
from compressor.outputs.contents import Contents
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.records.source import Source
from compressor.settings import Flags, Options
from compressor.storage import is_url

_COMPRESSED_INPUT = 4  # how much a compressed input is taken to grow when it is decoded


class Task(msgspec.Struct, frozen=True):
    input_file: str
    output: str
    job: Job
    index: int
    overwrite: bool

    def __str__(self) -> str:
        return f"{self.output} shard {self.index}"


class Work(msgspec.Struct, frozen=True):
    """All that a process on another machine needs."""

    output_dir: str
    flags: Flags  # for reading, and for speed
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
    assignments: list[Assignment]
    shards: int
    input_bytes: int
    needed_bytes: int
    free_bytes: int

    def __str__(self) -> str:
        return (
            f"{len(self.assignments):,} file(s) of {_size(self.input_bytes)} in all, as "
            f"{self.shards:,} shard(s); {len(self.work.tasks):,} to run here\n"
            f"Output in {self.work.output_dir}: about {_size(self.needed_bytes)} more is "
            f"needed, and {_size(self.free_bytes)} is free"
        )


def make(command: Command, launch: LaunchSettings, speed: Options) -> Plan:
    """Reads only; writes nothing."""
    folder, assigned = command.folder, command.assignments
    count, tasks, sizes, to_come = command.shard.num_processes, [], [], []
    for number, (source, output, job, overwrite) in enumerate(assigned):
        done = set() if overwrite else _done(source, Contents(output), job)
        due = [
            Task(_anywhere(source.label), folder.name_of(output), job, index, overwrite)
            for index in range(count)
            if (number * count + index) % launch.num_nodes == launch.node and index not in done
        ]
        tasks += due
        size = source.size() * _growth(source, job) * (1 if source.seeks else _COMPRESSED_INPUT)
        sizes.append(size)
        to_come.append(size * len(due) / count)
    place = folder.path.absolute()
    existing = next(path for path in (place, *place.parents) if path.exists())
    require(os.access(existing, os.W_OK), f"{existing} is not writable")
    names = [folder.name_of(one.output) for one in assigned]
    # While it is merged, a file is there twice.
    needed, free = int(sum(to_come) + max(to_come)), shutil.disk_usage(existing).free
    room = math.inf if launch.skip_disk_check else free - sum(to_come)
    at_once = max(1, sum(copies <= room for copies in accumulate(sorted(sizes, reverse=True))))
    flags = {**speed, **command.reading.changed()}
    work = Work(str(place), flags, launch.retries, tasks, names, command.faults, at_once)
    total = sum(one.source.size() for one in assigned)
    return Plan(work, assigned, len(assigned) * count, total, needed, free)


def _growth(source: Source, job: Job) -> float:
    """Output bytes for each byte of JSONL, rounded up from source code."""
    growth = 1.2 if job.stage == "split" else 0.7 if job.settings["drop_text"] else 1.6
    adds_scores = job.settings.get("keep_scores") == "bytes" and not kept_scores.are_in(source)
    return growth + (kept_scores.GROWTH if adds_scores else 0)


def _done(source: Source, now: Contents, job: Job) -> set[int]:
    """A shard whose input has a new stamp runs again, and compares checksums for itself."""
    found = [done for i in range(job.num_processes) if (done := claims.finished(now, job, i))]
    stamps = source.stamps() if found else None
    return {share.index for share, _ in found if share.stamps == stamps}


def _size(count: int) -> str:
    return str(tqdm.format_sizeof(count, "B"))


def _anywhere(label: str) -> str:
    return label if is_url(label) or label.startswith("hf:") else os.path.abspath(label)
