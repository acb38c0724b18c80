"""The names in an output folder, and which of an output's parts are there."""

import os
import re
import shutil
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

from compressor.errors import CompressorError, require
from compressor.outputs import manifest
from compressor.outputs.manifest import Job, Manifest

MANIFEST, REJECTS, PARTS = ".manifest.json", ".rejects", ".parts"


@dataclass(frozen=True)
class Stored:
    """A data file, with its sidecars. The manifest is written last and marks it complete."""

    path: Path

    @property
    def manifest_path(self) -> Path:
        return self.path.with_name(self.path.name + MANIFEST)

    @property
    def rejects_path(self) -> Path:
        return self.path.with_name(self.path.name + REJECTS)

    def manifest(self) -> Manifest | None:
        try:
            return manifest.read(self.manifest_path, Manifest)
        except FileNotFoundError:
            return None

    def remove(self) -> None:
        for path in (self.manifest_path, self.path, self.rejects_path):
            path.unlink(missing_ok=True)


class Output(Stored):
    """Every name in the parts folder carries its job's id. So --overwrite can delete another job's
    files while the new job's other shards are writing theirs."""

    @property
    def parts_folder(self) -> Path:
        return self.path.with_name(self.path.name + PARTS)

    def job_path(self, job: Job) -> Path:
        return self.parts_folder / f"job.{job.id}.json"

    def part(self, job: Job, index: int) -> Stored:
        return Stored(self.parts_folder / f"{index:05}-of-{job.num_processes:05}.{job.id}.part")

    def work_folder(self, job: Job, index: int) -> Path:
        return self.part(job, index).path.with_suffix(".work")

    def entries(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.parts_folder) if name[0] != ".")
        except FileNotFoundError:
            return []

    def jobs(self) -> list[Job]:
        """The jobs that have begun and are not merged: one, if all is well."""
        found = []
        for name in self.entries():
            if re.fullmatch(r"job\.\w+\.json", name):
                try:
                    found.append(manifest.read(self.parts_folder / name, Job))
                except FileNotFoundError:
                    continue
        return found

    def has_work(self, job: Job) -> bool:
        """Whether any shard of the job is running, or has left a part or a checkpoint."""
        return any(f".{job.id}." in name and name[0].isdigit() for name in self.entries())

    def foreign(self, job: Job) -> list[Path]:
        mark = f".{job.id}."
        return [self.parts_folder / name for name in self.entries() if mark not in name]

    def complete_parts(self, thorough: bool = False) -> list[tuple[Stored, Manifest]]:
        """All the parts in order, or one error that names each missing, foreign or damaged one."""
        jobs = self.jobs()
        require(jobs, f"{self.parts_folder} has no job file; run its shards again")
        job, parts, missing = jobs[0], [], []
        faults = [f"{path} is foreign: it belongs to another job" for path in self.foreign(job)]
        for index in range(job.num_processes):
            part = self.part(job, index)
            try:
                found = part.manifest()
                if found is None:
                    missing.append(index)
                    continue
                own = found.job == job and [share.index for share in found.shares] == [index]
                require(own, f"{part.path} is foreign: it was made by another job or shard")
                check_content(part, found, thorough)
                parts.append((part, found))
            except CompressorError as problem:
                faults.append(f"part {index}: {problem}")
        if missing:
            faults.insert(0, f"missing part(s) {ranges(missing)} of {job.num_processes}")
        for (_, before), (part, after) in pairwise([] if faults else parts):
            if before.shares[0].stop != after.shares[0].start:
                faults.append(f"{part.path} does not start where the part before it ends")
            if before.codebook != after.codebook:
                faults.append(f"{part.path} is foreign: it was made with another codebook")
        more = f"; and {len(faults) - 20} more" if len(faults) > 20 else ""
        require(not faults, f"{self.path} is not complete: {'; '.join(faults[:20])}{more}")
        return parts

    def pieces(self, thorough: bool = False) -> list[tuple[Stored, Manifest]]:
        """The merged file if there is one, else its parts; none if it is not an output of ours."""
        if (found := self.manifest()) is not None:
            check_content(self, found, thorough)
            return [(self, found)]
        return self.complete_parts(thorough) if self.parts_folder.is_dir() else []


def check_content(stored: Stored, found: Manifest, thorough: bool) -> None:
    fault = found.content.fault(stored.path, thorough)
    if fault is None and thorough and found.rejects is not None:
        fault = found.rejects.fault(stored.rejects_path)
    require(fault is None, str(fault))


def outputs_in(folder: Path) -> list[Output]:
    require(folder.is_dir(), f"{folder} is not a folder")
    names = {
        name.removesuffix(suffix)
        for name in os.listdir(folder)
        for suffix in (MANIFEST, PARTS)
        if name.endswith(".jsonl" + suffix)
    }
    return [Output(folder / name) for name in sorted(names, key=natural_order)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def natural_order(name: str) -> list[int | str]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def ranges(numbers: list[int]) -> str:
    """[1, 2, 3, 7] as "1-3, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
