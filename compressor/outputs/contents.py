"""What is stored for one output, and which of it readers get. Nothing here writes.

--overwrite deletes nothing at first, so an output can hold the work of several jobs: a merged file,
and parts of others. Each job's claim has a turn, above those of the jobs that it replaces. Readers
get the latest job that is complete.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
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
        """The job that readers get."""
        merged = None if self.merged is None else self.merged.claim
        return next((claim for claim in self.begun if self.has_all_parts(claim.job)), merged)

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
        """A manifest of the completed job, or else of the latest unfinished one."""
        for claim in [current] if (current := self.current()) else self.begun:
            if claim not in self.begun and self.merged is not None:
                return self.merged.manifest
            parts = (self.part(claim.job, index) for index in range(claim.job.num_processes))
            if file := next(filter(None, parts), None):
                return file.manifest
        require(not self.damage, str(self.damage))
        return None

    def any_input(self) -> str | None:
        """The input's name, as a manifest has it."""
        try:
            return None if (manifest := self.any_manifest()) is None else manifest.input_name
        except CompressorError:
            return None

    def data_files(self, thorough: bool = False) -> list[DataFile]:
        """What readers get, checked against its manifests; none if it is not an output of ours."""
        current = self.current()
        if current is not None and current in self.begun:
            return self.parts(current, thorough)
        require(not self.damage, str(self.damage))
        if self.merged is not None:
            return [self.merged.checked(thorough)]
        if layout.UNREAD in self._names and not self.begun and not self.has_unknown_file():
            note = (self.output.parts_folder / layout.UNREAD).read_text("utf-8", "replace")
            cause = note.partition("\n")[2]
            raise CompressorError(
                f"{self.output.path} is missing: {cause}. Mend that and run the same command "
                f"again, or give it up with --exclude or by deleting {self.output.parts_folder}"
            )
        if not self.entries or (
            self.has_unknown_file() and all(claim.turn for claim in self.begun)
        ):
            return []
        require(self.claims, f"{self.output.parts_folder} has no job file; run its shards again")
        return self.parts((self.begun or self.claims)[0], thorough)

    def parts(self, claim: Claim, thorough: bool = False, only: bool = False) -> list[DataFile]:
        """A job's parts in order, or one error that names each missing, foreign or damaged one.

        With `only`, parts may be missing, since the merged file has the others' records.
        """
        job, parts, missing = claim.job, [], []
        faults = [f"{path} is foreign: it belongs to another job" for path in self.foreign(claim)]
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
        if not faults and not missing:
            for before, after in pairwise(parts):
                if before.manifest.shares[0].stop != after.manifest.shares[0].start:
                    faults.append(
                        f"{after.stored.path} does not start where the part before it ends"
                    )
                if before.manifest.codebook != after.manifest.codebook:
                    faults.append(
                        f"{after.stored.path} is foreign: it was made with another codebook"
                    )
        if faults[MOST_FAULTS:]:
            faults[MOST_FAULTS:] = [f"and {len(faults) - MOST_FAULTS} more"]
        require(not faults, f"{self.output.path} is not complete: {'; '.join(faults)}")
        return parts

    def strays(self) -> list[Path]:
        """The files of jobs that have no claim here."""
        return self._files_of(self.entries.keys() - {claim.job.id for claim in self.claims})

    def foreign(self, claim: Claim) -> list[Path]:
        """The files of jobs that neither replace this one nor are replaced by it.

        A job makes its work folder just before its claim, so an empty one tells of no other job.
        """
        rivals = (c.job for c in self.claims if c.turn == claim.turn and c.job != claim.job)
        strays = [p for p in self.strays() if p.suffix != ".work" or storage.names_in(p)]
        return strays + self._files_of(job.id for job in rivals if self.has_work(job))

    def announced(self) -> Job | None:
        """The job of an --overwrite that has claimed the output, and has stored nothing yet."""
        current = self.current()
        if current is None or not self.unmerged or self.unmerged[0].turn <= current.turn:
            return None
        job = self.unmerged[0].job
        return None if job == current.job or self.has_work(job) else job

    def unfinished_replacement(self) -> str | None:
        """Why the complete job is out of date: another has begun, or has seen the input change."""
        if (current := self.current()) is None:
            return None
        job = self.begun[0].job if self.begun else current.job
        announced = self.announced()
        if job == current.job and announced is not None and not announced.has_input_of(job):
            job = announced
        if job == current.job:
            return None
        count = job.num_processes
        missing = [index for index in range(count) if not self.has_part(job, index)]
        return (
            f"the job that is to replace {self.output.path} lacks shard(s) "
            f"{layout.ranges(missing)} of {count}; run them, or give that job up by deleting "
            f"*.{job.id}.* in {self.output.parts_folder}"
        )

    def _files_of(self, ids: Iterable[str]) -> list[Path]:
        return [
            self.output.parts_folder / name
            for job_id in sorted(ids)
            for name in self.entries[job_id]
        ]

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
