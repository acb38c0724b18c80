"""What is stored for one output, and which of it readers get. Nothing here writes.

Nothing is deleted before its replacement is complete, so an output can hold the work of several
jobs: a merged file, and parts of others. Readers get the latest job that has begun, and wait for
it if it is not complete.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from compressor import permissions, storage
from compressor.errors import CompressorError, require
from compressor.outputs import layout, manifest
from compressor.outputs.layout import Output, Stored
from compressor.outputs.manifest import Claim, Job, Manifest, Share

MOST_FAULTS = 20


class DataFile(NamedTuple):
    """A merged file or a part, with its manifest."""

    stored: Stored
    manifest: Manifest

    @property
    def claim(self) -> Claim:
        return Claim(self.manifest.job, self.manifest.turn)

    def fault(self, thorough: bool = False) -> str | None:
        """What is wrong with its size or, if thorough, with its checksums."""
        fault = self.manifest.content.fault(self.stored.path, thorough)
        if fault is None and thorough and self.manifest.rejects is not None:
            return self.manifest.rejects.fault(self.stored.rejects_path)
        return fault

    def readers(self) -> permissions.Readers:
        return permissions.readers_of(self.stored.path)

    def checked(self, thorough: bool = False) -> "DataFile":
        if fault := self.fault(thorough):
            raise CompressorError(fault)
        return self


class Contents:
    """One look at an output. Take another after writing to it.

    A reader also sees files that a killed process had finished and not yet moved into place. A
    writer first finishes that move, and so passes `moving=False`.
    """

    def __init__(self, output: Output, moving: bool = True) -> None:
        self.output, self._moving = output, moving
        self.entries: dict[str, list[str]] = defaultdict(list)  # by job id
        self._names = set(storage.names_in(output.parts_folder))
        for name in sorted(self._names):
            if match := layout.JOB_ENTRY.fullmatch(name):
                self.entries[match[1]].append(name)
        self.damage: str | None = None  # of the merged file's manifest, or of a claim
        self.merged: DataFile | None = None
        self.claims: list[Claim] = []  # the latest first
        for job_id in list(self.entries):
            try:
                self.claims.append(manifest.read_claim(output.parts_folder / f"job.{job_id}.json"))
            except FileNotFoundError:
                continue
            except CompressorError as problem:
                self.damage = str(problem)
        self.claims.sort(key=lambda claim: -claim.turn)
        try:
            self.merged = self._data_file(output.merged, self.work_on_whole_file())
        except CompressorError as problem:
            self.damage = str(problem)
        merged_turn = -1 if self.merged is None else self.merged.manifest.turn
        self.unmerged = [claim for claim in self.claims if claim.turn > merged_turn]
        # A job that stopped with nothing to keep, say for a wrong --text_key, is in nobody's way.
        self.begun = [claim for claim in self.unmerged if self.has_work(claim.job)]

    def work_on_whole_file(self) -> list[Path]:
        names = filter(layout.WORK_ON_WHOLE_FILE.fullmatch, sorted(self._names))
        return [self.output.parts_folder / name for name in names]

    def has_work(self, job: Job) -> bool:
        """Whether any shard of the job is running, or has left a part or a checkpoint."""
        return any(name[0].isdigit() for name in self.entries.get(job.id, ()))

    def is_merged(self, job: Job) -> bool:
        return self.merged is not None and self.merged.manifest.job == job

    def with_work(self) -> list[Claim]:
        """The jobs that have anything stored, the merged one among them; the latest first."""
        found = [claim for claim in self.claims if self.has_work(claim.job)]
        if self.merged is not None:
            found.append(self.merged.claim)
        return sorted(found, key=lambda claim: -claim.turn)

    def has_unknown_file(self) -> bool:
        """Whether the output's name is taken by a file that no manifest of ours describes."""
        stored = self.output.merged
        return self.merged is None and (stored.path.exists() or stored.manifest_path.exists())

    def part(self, job: Job, index: int) -> DataFile | None:
        stored, work = self.output.part(job, index), self.output.work_folder(job, index)
        listed = {stored.manifest_path.name, work.name} & self._names
        return self._data_file(stored, [work]) if listed else None

    def has_part(self, job: Job, index: int) -> bool:
        work = self.output.work_folder(job, index)
        return self.output.part(job, index).manifest_path.name in self._names or (
            self._moving
            and work.name in self._names
            and layout.elected(work).manifest_path.exists()
        )

    def has_all_parts(self, job: Job) -> bool:
        count = job.num_processes
        return count > 1 and all(self.has_part(job, index) for index in range(count))

    def current(self) -> Claim | None:
        """The latest job, if it is complete. The merged file stands for a job that is redone."""
        if self.begun and self.has_all_parts(self.begun[0].job):
            return self.begun[0]
        is_latest = not self.begun or self.is_merged(self.begun[0].job)
        return self.merged.claim if self.merged and is_latest else None

    def has_finished_job(self) -> bool:
        has_parts = any(self.has_all_parts(claim.job) for claim in self.begun)
        return bool(has_parts or self.merged or self.damage)

    def finished(self, job: Job, index: int) -> tuple[DataFile, Share] | None:
        """The file that holds a shard's records: its part, or the merged file."""
        is_redone = any(claim.job == job for claim in self.begun)
        file = self.part(job, index) if is_redone else None
        if file is None and self.is_merged(job):
            file = self.merged
        if file is None or file.manifest.job != job:
            return None
        return next(((file, share) for share in file.manifest.shares if share.index == index), None)

    def shares(self, job: Job, near: int = 0) -> Iterator[Share]:
        """The shares of the job's finished shards, the nearest first. Damaged ones are left out."""
        for index in sorted(range(job.num_processes), key=lambda index: abs(index - near)):
            try:
                found = self.finished(job, index)
            except CompressorError:
                continue
            if found is not None:
                yield found[1]

    def any_manifest(self) -> Manifest | None:
        """That of the merged file, unless parts replace it; else that of the latest part."""
        if self.merged is not None and self.current() not in self.begun:
            return self.merged.manifest
        for claim in self.begun:
            parts = (self.part(claim.job, index) for index in range(claim.job.num_processes))
            if file := next(filter(None, parts), None):
                return file.manifest
        require(not self.damage, str(self.damage))
        return None

    def data_files(self, thorough: bool = False) -> list[DataFile]:
        """What readers get, checked against its manifests; none if it is not an output of ours."""
        current = self.current()
        if self.begun and (current is None or current in self.begun):
            return self.parts(self.begun[0], thorough)
        require(not self.damage, str(self.damage))
        if self.merged is not None:
            return [self.merged.checked(thorough)]
        if not self.entries or self.has_unknown_file():
            return []
        require(self.claims, f"{self.output.parts_folder} has no job file; run its shards again")
        return self.parts(self.claims[0], thorough)

    def parts(self, claim: Claim, thorough: bool = False, only: bool = False) -> list[DataFile]:
        """A job's parts in order, or one error that names each missing, foreign or damaged one.

        With `only`, parts may be missing, since the merged file has the others' records.
        """
        job, parts, missing, faults = claim.job, [], [], []
        if not claim.turn and self.has_unknown_file():
            faults.append(self.damage or "a file of that name exists, and has no manifest")
        for index in range(job.num_processes):
            try:
                if (part := self.part(job, index)) is None:
                    missing.append(index)
                    continue
                shards = [share.index for share in part.manifest.shares]
                belongs = part.manifest.job == job and shards == [index]
                require(
                    belongs, f"{part.stored.path} is foreign: it was made by another job or shard"
                )
                parts.append(part.checked(thorough))
            except CompressorError as problem:
                faults.append(f"part {index}: {problem}")
        if missing and not only:
            faults.insert(0, f"missing part(s) {layout.ranges(missing)} of {job.num_processes}")
            faults[0] += f", of the job {job.id} that is to replace it" if claim.turn else ""
        if not faults and not missing:
            for (_, before), (stored, after) in pairwise(parts):
                if (before.shares[0].stop, before.codebook) != (
                    after.shares[0].start,
                    after.codebook,
                ):
                    faults.append(
                        f"{stored.path} is foreign: it does not follow the part before it"
                    )
        if faults[MOST_FAULTS:]:
            faults[MOST_FAULTS:] = [f"and {len(faults) - MOST_FAULTS} more"]
        require(not faults, f"{self.output.path} is not complete: {'; '.join(faults)}")
        return parts

    def _data_file(self, stored: Stored, works: list[Path]) -> DataFile | None:
        for work in works:
            elected = layout.elected(work)
            is_moving = self._moving and work.name in self._names
            if is_moving and (found := manifest.find(elected.manifest_path)):
                places = (
                    new if new.exists() else old for new, old in zip(elected, stored, strict=True)
                )
                return DataFile(Stored(*places), found)
        found = manifest.find(stored.manifest_path)
        return None if found is None else DataFile(stored, found)
