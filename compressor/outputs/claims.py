"""Match a job against the others that its output has."""

from pathlib import Path

from msgspec.structs import replace

from compressor.errors import CompressorError, require
from compressor.outputs import manifest, old_formats, same_input
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Claim, Job, Share
from compressor.outputs.output_folder import OutputFolder
from compressor.records.source import Source

REMEDY = "pass --overwrite to replace it, or use another --output_dir"


def changes_since(now: Contents, job: Job, stored: Job) -> list[str]:
    """How a job differs from one that the output has, other than in its revision."""
    folder = now.output.path.parent
    new, old = (
        replace(one, settings=old_formats.settings_of(one, folder)) for one in (job, stored)
    )
    return new.changes_since(old)


def job_for(now: Contents, source: Source, asked: Job, overwrite: bool) -> Job:
    """The job that a command asks for: one that the output already has, if it is the same.

    An edit that keeps the input's size can escape its quick hash. Overwriting then starts the next
    revision of the job, so that no part of the old input is joined to one of the new.
    """
    stored = (claim.job for claim in now.with_work() if claim.job.revision >= asked.revision)
    same = [job for job in stored if not changes_since(now, asked, job)]
    if not same:
        return asked
    job = max(same, key=lambda job: job.revision)
    if not overwrite:
        return job
    if job.num_processes == 1:  # all of it is redone in any case, so it is not read twice
        is_same = all(share.stamps == source.stamps() for share in now.shares(job))
    else:
        is_same = same_input.still_holds(source, now.shares(job))
    return job if is_same else replace(asked, revision=job.revision + 1)


def refuse_other_jobs(now: Contents, job: Job) -> None:
    """A job that replaces nothing may only join the latest one."""
    path, stored = now.output.path, now.with_work()
    for other in (claim.job for claim in stored if claim.turn == stored[0].turn):
        if other != job:
            changes = changes_since(now, job, other) or ["the input's content changed"]
            remedy = REMEDY
            recounted = replace(job, num_processes=other.num_processes)
            if recounted != job and not changes_since(now, recounted, other):
                remedy = f"pass --num_processes {other.num_processes} to go on with it, {REMEDY}"
            raise CompressorError(f"{path} was made differently: {'; '.join(changes)}; {remedy}")
    if not (stored and stored[0].turn):
        require(not now.damage, f"{now.damage}; {REMEDY}")
        require(
            stored or not now.has_unknown_file(), f"{path} exists and has no manifest; {REMEDY}"
        )


def register(
    folder: OutputFolder, output: Output, job: Job, overwrite: bool, work: Path | None = None
) -> int:
    """Write the job's claim, and return its turn.

    Others' claims are read again only after this one is written. So of two different jobs that
    start together, at least one sees the other, and withdraws.
    """
    folder.make_subfolder(output)
    if work is not None:
        folder.begin_work(work)
    output.parts_folder.mkdir(parents=True, exist_ok=True)
    now = Contents(output, moving=False)
    earlier = next((claim for claim in now.claims if claim.job == job), None)
    turn = 0 if earlier is None else earlier.turn
    if overwrite:
        others = [claim.turn for claim in now.with_work() if claim.job != job]
        if now.merged is not None:
            others.append(now.merged.manifest.turn)
        elif now.has_unknown_file():
            others.append(0)
        turn = max([turn, *(other + 1 for other in others)])
    if earlier is None or earlier.turn != turn:
        manifest.write_claim(output.claim_path(job), Claim(job, turn))
    now = Contents(output, moving=False)
    try:
        if not overwrite:
            refuse_other_jobs(now, job)
    except CompressorError:
        if work is not None:
            folder.drop_if_empty(work)
        folder.drop_idle_claims(Contents(output, moving=False))
        raise
    folder.drop_idle_claims(now, keep=job)
    return turn


def finished(now: Contents, job: Job, index: int) -> tuple[Share, Path] | None:
    """A shard's share and the place of its rejects, if its records are stored and look whole."""
    if (found := now.finished(job, index)) is None:
        return None
    file, share = found
    fault = file.fault()
    require(fault is None, f"{fault}; {REMEDY}")
    return share, file.stored.rejects_path
