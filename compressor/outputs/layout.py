"""The names in an output folder or an export. Nothing here touches a file."""

import re
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from compressor.outputs.manifest import Job

DATA, MANIFEST, REJECTS, PARTS = ".jsonl", ".manifest.json", ".rejects", ".parts"
LOGS, TELEMETRY = "logs", "telemetry"
IN_OUTPUT = "_in_output"  # marks a subfolder that mirrors one of the input
# These are hidden, so that other programs do not take them for data.
DECLARED, INPUT_LOG, WITHDRAWN = ".declared", ".inputs", ".withdrawn"
INPUT_LOG_FILE = re.compile(r"\d+\.\w+\.\w+\.json")
TRAINER_GLOB = "*chunk.*.jsonl"  # what the published trainer reads; it hangs on an empty file
CHUNKS = re.compile(r"chunks-\d+")
# An export's folder.
EXPORT_MANIFEST, PROGRESS, SPLITS = "manifest.json", "progress", ("train", "validation")
STAGING = ".work-"  # opens the name of a process's unfinished files
NANOCHAT_DATA = "base_data_climbmix"  # where nanochat looks for its text
NANOGPT_SIZE = "meta.pkl"  # without it, nanoGPT takes GPT-2's number of ids
EXPORT_ENTRIES = (EXPORT_MANIFEST, PROGRESS, NANOGPT_SIZE, *SPLITS)
EXPORT_CLAIM = re.compile(r"\d{5,}\.[0-9a-f]{12}\.json")
# The entries of a parts folder. Each name has its job's id, so that several jobs can share it.
JOB_ENTRY = re.compile(r"(?:job|merge|\d+-of-\d+)\.(\w+)\.(?:json|work|part.*)")
WORK_ON_WHOLE_FILE = re.compile(r"(merge|00000-of-00001)\.\w+\.work")


class Stored(NamedTuple):
    """A data file and its sidecars, in the order of publishing: the manifest marks it complete."""

    rejects_path: Path
    path: Path
    manifest_path: Path

    @classmethod
    def at(cls, path: Path) -> "Stored":
        return cls(path.with_name(path.name + REJECTS), path, path.with_name(path.name + MANIFEST))


def elected(work: Path) -> Stored:
    """Where a work folder holds its finished files, until they are moved into place."""
    return Stored.at(work / "elected" / "data")


@dataclass(frozen=True)
class Output:
    """What one input becomes: a file, or the parts that `merge` will join into it."""

    path: Path

    @property
    def merged(self) -> Stored:
        return Stored.at(self.path)

    @property
    def parts_folder(self) -> Path:
        return self.path.with_name(self.path.name + PARTS)

    def claim_path(self, job: Job) -> Path:
        return self.parts_folder / f"job.{job.id}.json"

    def part(self, job: Job, index: int) -> Stored:
        return Stored.at(self.parts_folder / f"{_shard_name(job, index)}.part")

    def target(self, job: Job, index: int) -> Stored:
        """A job of one shard needs no merge, and writes the file itself."""
        return self.merged if job.num_processes == 1 else self.part(job, index)

    def work_folder(self, job: Job, index: int) -> Path:
        return self.parts_folder / f"{_shard_name(job, index)}.work"

    def merge_folder(self, job: Job) -> Path:
        return self.parts_folder / f"merge.{job.id}.work"


def _shard_name(job: Job, index: int) -> str:
    return f"{index:05}-of-{job.num_processes:05}.{job.id}"


def natural_order(name: str) -> list[int | str]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def ranges(numbers: list[int]) -> str:
    """[1, 2, 3, 7] as "1-3, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
