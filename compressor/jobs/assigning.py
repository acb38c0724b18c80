"""Before any work: each input's source, output and job. Reads only; writes nothing."""

import logging
import os
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from compressor import storage
from compressor.corpus import inputs
from compressor.corpus.copies import Input
from compressor.errors import CompressorError, first_line, require
from compressor.jobs import naming
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stage import Stage
from compressor.outputs import claims, completeness, input_log, layout, sources
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Entry
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.records.files import split_name
from compressor.records.source import ReadSettings, Source
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
MOST_NAMED = 20


class Assignment(NamedTuple):
    source: Source
    output: Output
    job: Job


class Unread(NamedTuple):
    """An input that cannot be opened."""

    fault: str
    label: str
    output: Output | None  # None if it is not known to be part of the corpus


class Assigned(NamedTuple):
    jobs: list[Assignment]
    unread: list[Unread]  # these hold up no others
    logged: dict[str, Entry]  # what the folder's log said, as far as it concerns this command
    next_number: int  # in that log

    def has_begun(self) -> bool:
        """Whether any of the jobs has stored work, and so has settled its codebook."""
        return any(
            claim.job == job
            for _, output, job in self.jobs
            for claim in Contents(output).with_work()
        )


def assign(
    stage: Stage, settings: ShardSettings, how: ReadSettings, folder: OutputFolder
) -> Assigned:
    """A command that contradicts what the folder holds is refused whole."""
    # The log is listed first. Else a file that appears meanwhile, and that another process logs,
    # would look withdrawn to this one.
    log_files = [] if settings.output_name else input_log.file_names(folder.path)
    found = inputs.expand(settings.input_file, how, folder.path)
    is_many = inputs.is_many(settings.input_file, how)
    logged = input_log.read(folder.path, log_files) if is_many else {}
    places = naming.places_in(logged)

    def read_log_for(identity: str) -> None:
        if not is_many:
            logged.update(input_log.read(folder.path, input_log.concerning(log_files, identity)))
            places.update(naming.places_in(logged))

    def unread(given: Input, fault: str) -> Unread:
        """A URL that is named alone may only be mistyped."""
        if not (is_many or os.path.exists(given.label)):
            return Unread(fault, given.label, None)
        prefix = given.subfolder if given.is_mirrored else ""
        name = prefix + split_name(given.label)[0] + layout.DATA
        return Unread(fault, given.label, folder.output(settings.output_name or name))

    def one(given: Input) -> Assignment | Unread:
        try:
            stored = sources.contents(given.label) if given.may_be_output else None
            if stored is not None and (fault := completeness.fault_of(stored, given.entry)):
                completeness.refuse([fault])
            source = inputs.open_source(given, how, folder.path)
            identity = source.identity()
            if stage.name in ("run", "compress"):
                _refuse_empty_chunk(source)
        except (CompressorError, OSError) as problem:
            read_log_for("")
            if isinstance(problem, CompressorError):
                return unread(given, str(problem))
            reason = problem.strerror or first_line(problem)
            return unread(given, without_secrets(f"{given.label} cannot be read: {reason}"))
        read_log_for(identity)
        name = settings.output_name
        output = folder.output(name) if name else naming.output_for(given, source, folder, places)
        now = Contents(output)
        if commit := _pinned_commit(now, source, settings.overwrite):
            source = inputs.open_source(given, replace(how, revision=commit))
            source.settings, identity = how, source.identity()
        job = claims.job_for(
            now,
            source,
            identity,
            stage.name,
            stage.describe(source),
            settings.num_processes,
            settings.overwrite,
        )
        return Assignment(source, output, job)

    results = list(inputs.for_each(one, found, storage.is_url(found[0].label)))
    assigned = [result for result in results if isinstance(result, Assignment)]
    taken: dict[Output, str] = {}
    read = {os.path.realpath(given.label) for given in found}
    for source, output, _ in assigned:
        naming.refuse_clash(output, source, taken, read)
    if not settings.overwrite:
        for assignment in assigned:
            _refuse_other_jobs(assignment, is_alone=len(found) == 1)
    faulty = [result for result in results if isinstance(result, Unread)]
    return Assigned(assigned, faulty, logged, input_log.next_number(log_files))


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


def _refuse_other_jobs(assignment: Assignment, is_alone: bool) -> None:
    source, output, job = assignment
    now = Contents(output)
    naming.refuse_namesake(now, source, job)
    try:
        claims.refuse_other_jobs(now, job)
    except CompressorError as problem:
        is_edited = any(claim.job.input != job.input for claim in now.with_work())
        if is_alone or not is_edited:
            raise
        only = f"With --include {os.path.basename(source.label)}, only this one is redone"
        raise CompressorError(f"{problem}. {only}") from None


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
