"""What one command will do: its inputs, stage and jobs, checked against the output folder.

Making a `Command` refuses what the folder forbids. Only `record` changes what the folder asks for.
"""

import logging
import os
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from compressor.corpus import inputs
from compressor.corpus.file_choice import Input
from compressor.errors import CompressorError, first_line, require
from compressor.jobs.declared_folder import DeclaredFolder
from compressor.jobs.encode import Encode
from compressor.jobs.log_update import LogUpdate
from compressor.jobs.settings import ShardSettings
from compressor.outputs import claims, completeness, layout
from compressor.outputs.completeness import Expected
from compressor.outputs.contents import Contents
from compressor.outputs.declaration import Declaration
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.sources import OutputSource
from compressor.records import reading
from compressor.records.source import Source
from compressor.settings import Options
from compressor.threads import map_files

log = logging.getLogger(__name__)
MOST_NAMED = 20


class Assignment(NamedTuple):
    source: Source
    output: Output
    job: Job
    overwrite: bool  # whether it replaces what the output has


class _Opened(NamedTuple):
    found: Input
    source: Source
    identity: str


class Command:
    def __init__(
        self, stage: str, given: Options, shard: ShardSettings, as_published: bool
    ) -> None:
        """`given` are the flags that the user set, and `as_published` is as for `resolve`."""
        self._stage_name, self._given, self.shard = stage, given, shard
        self._as_published, self.folder = as_published, OutputFolder.to_write(shard.output_dir)
        self._plan()

    def _plan(self) -> None:
        """Another command may declare the folder meanwhile, and its jobs would look foreign."""
        self._home = DeclaredFolder(self.folder, self._stage_name, self.shard.overwrite)
        try:
            self._assign_inputs()
        except CompressorError:
            if not self._home.is_outdated():
                raise
            self._plan()

    def _assign_inputs(self) -> None:
        stage, given, shard = self._stage_name, self._given, self.shard
        self._log = LogUpdate(self.folder, shard, given, self._home.is_declared)
        self.reading = self._log.reading
        self.faults: list[str] = []  # of inputs that cannot be opened, which hold up no others
        opened = self._open_inputs()
        self.stage = self._home.stage_for(given, opened[0].source, self._as_published)
        self._wanted = Declaration.of(stage, self.stage.job_settings(opened[0].source))
        self._home.refuse_changes(self._wanted)
        self.assignments = map_files(self._assign, opened, opened[0].source.label)
        self._log.check_other_inputs()

    def record(self) -> None:
        """Declare the folder, and log the inputs. If another command declares it first, this one is
        planned again."""
        if self._home.needs_declaring(self._wanted, [one.output for one in self.assignments]):
            self._try_settings()
            if not self._home.declare(self._wanted, self.stage):
                self._plan()
                self.record()
                return
        self._log.write()

    def _open_inputs(self) -> list[_Opened]:
        found, opened = inputs.expand(self.shard.input_file, self.reading, self.folder.path), []
        results = map_files(self._open, found, found[0].label)
        for given, result in zip(found, results, strict=True):
            if isinstance(result, str):
                self._log.add_unread(given, result)
                self.faults.append(result)
            else:
                opened.append(result)
        if not opened:
            if self._home.declared is not None:  # so that the folder does not pass as whole
                self._log.write()
            raise_for(self.faults, 0)
        return opened

    def _open(self, found: Input) -> _Opened | str:
        """Returns the fault of an input that cannot be opened."""
        try:
            completeness.refuse(inputs.faults([found]))
            source = inputs.open_source(found, self.reading, self.folder.path)
            if "text_key" not in self._given and not isinstance(source, OutputSource):
                source.settings = replace(source.settings, text_key=self._home.get("text_key"))
            if self._stage_name in ("run", "compress"):
                _refuse_empty_chunk(source)
            return _Opened(found, source, source.identity())
        except CompressorError as problem:
            return str(problem)
        except OSError as problem:
            reason = problem.strerror or first_line(problem)
            return str(CompressorError(f"{found.label} cannot be read: {reason}"))

    def _assign(self, opened: _Opened) -> Assignment:
        (found, source, identity), shard = opened, self.shard
        output, entry = self._log.output_for(found, source.stem, identity)
        now = Contents(output)
        if commit := _pinned_commit(now, source, shard.overwrite):
            source = at_commit(source, commit)
            identity = source.identity()
        require(
            os.path.realpath(output.path) != os.path.realpath(source.label),
            f"the output {output.path} would overwrite the input; use another --output_dir",
        )
        settings = self.stage.job_settings(source)
        unlike = Declaration.of(self._stage_name, settings).changes_since(self._wanted)
        require(not unlike, f"{source.label} is unlike the other inputs: {'; '.join(unlike)}")
        asked = Job(
            self._stage_name,
            identity,
            shard.num_processes,
            settings,
            revision=entry.origin.revision if entry and entry.origin.identity == identity else 0,
            divides_groups=shard.num_processes > 1 and source.has_groups,
            hub=(source.settings.revision or "", source.commit) if source.commit else None,
        )
        job = claims.job_for(now, source, asked, shard.overwrite)
        # What an earlier --overwrite has made out of date is replaced without that flag.
        declared = self._home.declared if self._home.is_declared else None
        expected = Expected(self._home.folder.path, declared, entry)
        stored = [claim.job for claim in now.with_work()]
        is_out_of_date = bool(stored) and job not in stored and all(map(expected.unmet_by, stored))
        if not (overwrite := shard.overwrite or is_out_of_date):
            claims.refuse_other_jobs(now, job)
        self._log.add(found, output, job, source)
        return Assignment(source, output, job, overwrite)

    def _try_settings(self) -> None:
        """Settings under which no input has a good record, such as a mistyped --text_key, must not
        bind the folder."""
        if isinstance(self.stage, Encode) and self.stage.cuts is not None:
            self.stage.cuts.check_model()
        faults = list(self.faults)
        for source, *_ in self.assignments:
            try:
                self.stage.turn_to(source)
                return reading.require_a_good_record(source, self.stage.check_record)
            except CompressorError as problem:
                faults.append(str(problem))
        raise_for(faults, 0)


def at_commit(source: Source, commit: str) -> Source:
    """A dataset on the Hub as it was at that commit."""
    pinned = inputs.open_source(Input(source.label), replace(source.settings, revision=commit))
    pinned.settings = source.settings
    return pinned


def raise_for(faults: list[str], finished: int) -> None:
    if len(faults) == 1 and not finished:
        raise CompressorError(faults[0])
    for fault in faults[MOST_NAMED:]:
        log.warning("Also left unfinished: %s", fault)
    if faults:
        raise CompressorError(
            f"{len(faults):,} of {len(faults) + finished:,} inputs could not be finished: "
            + " | ".join(faults[:MOST_NAMED])
        )


def _refuse_empty_chunk(source: Source) -> None:
    if fnmatchcase(source.stem + layout.DATA, layout.TRAINER_GLOB) and source.size() < 1 << 20:
        require(
            next(source.read(*source.share(0, 1)), None) is not None,
            f"{source.label} has no records, and the published trainer hangs on an empty chunk",
        )


def _pinned_commit(now: Contents, source: Source, overwrite: bool) -> str | None:
    """The Hub commit that this output's job began with, if the dataset has a newer one by now.
    --overwrite lets a merged output take the newer."""
    jobs = [claim.job for claim in now.unmerged]
    jobs += [now.merged.manifest.job] if now.merged and not overwrite else []
    asked = source.settings.revision or ""
    commit = next((job.hub[1] for job in jobs if job.hub and job.hub[0] == asked), None)
    if commit in (None, source.commit):
        return None
    log.info("%s has a newer commit; this job stays with %s", source.label, commit)
    return commit
