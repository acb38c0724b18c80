"""Before any work: each input's source, output and job. Reads only; writes nothing."""

import logging
import os
from dataclasses import replace
from typing import NamedTuple

from compressor import storage
from compressor.errors import CompressorError, first_line
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stages import Stage
from compressor.outputs import claims, inputs, naming
from compressor.outputs.choosing import Input
from compressor.outputs.contents import Contents
from compressor.outputs.folder import OutputFolder
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job
from compressor.records.source import ReadSettings, Source

log = logging.getLogger(__name__)
MOST_NAMED = 20


class Assignment(NamedTuple):
    source: Source
    output: Output
    job: Job


def assign(
    stage: Stage, settings: ShardSettings, how: ReadSettings, folder: OutputFolder
) -> tuple[list[Assignment], list[str]]:
    """Also returns the faults of inputs that cannot be opened, which hold up no others.

    A command that contradicts what the folder holds is refused whole.
    """
    found = inputs.expand(settings.input_file, how, folder.path)

    def one(own: Input) -> Assignment | str:
        try:
            source = inputs.open_source(own, how, folder.path)
            identity = source.identity()
        except CompressorError as problem:
            return str(problem)
        except OSError as problem:
            return f"{own.label} cannot be read: {problem.strerror or first_line(problem)}"
        name = settings.output_name
        output = folder.output(name) if name else naming.output_for(own, source, folder)
        now = Contents(output)
        if commit := _pinned_commit(now, source, settings.overwrite):
            source = inputs.open_source(own, replace(how, revision=commit))
            source.settings, identity = how, source.identity()
        job = claims.job_for(
            now, source, identity, stage.name, stage.describe(source), settings.num_processes,
            settings.overwrite,
        )  # fmt: skip
        return Assignment(source, output, job)

    results = list(inputs.for_each(one, found, storage.is_url(found[0].label)))
    assigned = [result for result in results if isinstance(result, Assignment)]
    taken: dict[Output, str] = {}
    read = {os.path.realpath(own.label) for own in found}
    for source, output, _ in assigned:
        naming.refuse_clash(output, source, taken, read)
    for source, output, job in [] if settings.overwrite else assigned:
        naming.refuse_namesake(now := Contents(output), source, job)
        try:
            claims.refuse_other_jobs(now, job)
        except CompressorError as problem:
            only = f". With --include {os.path.basename(source.label)}, only this one is redone"
            is_edited = any(claim.job.input != job.input for claim in now.with_work())
            raise CompressorError(f"{problem}{only * (is_edited and len(found) > 1)}") from None
    return assigned, [result for result in results if isinstance(result, str)]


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


def _pinned_commit(now: Contents, source: Source, overwrite: bool) -> str | None:
    """That of the job which was begun, if the Hub has moved on. --overwrite frees a merged one."""
    jobs = [claim.job for claim in now.unmerged]
    jobs += [now.merged.made.job] if now.merged and not overwrite else []
    asked = source.settings.revision or ""
    commit = next((job.hub[1] for job in jobs if job.hub and job.hub[0] == asked), None)
    if commit in (None, source.commit):
        return None
    log.info("%s has a newer commit; this job stays with %s", source.label, commit)
    return commit
