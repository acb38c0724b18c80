"""Match a command against what its output folder already holds."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from compressor.errors import CompressorError, require
from compressor.outputs import layout, manifest
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job, Manifest, Share
from compressor.records import reading
from compressor.records.files import is_url
from compressor.records.source import Source

REMEDY = "pass --overwrite to replace it, or use another --output_dir"


def outputs_for(sources: Sequence[Source], output_dir: str) -> list[Output]:
    require(not is_url(output_dir), "--output_dir must be a local or mounted folder, not a URL")
    folder = Path(output_dir).expanduser()
    require(folder.is_dir() or not folder.exists(), f"--output_dir {folder} is not a folder")
    read = {os.path.realpath(source.label.removeprefix("file://")) for source in sources}
    taken: dict[Path, str] = {}
    for source in sources:
        path = folder / f"{source.stem}.jsonl"
        require(
            os.path.realpath(path) not in read,
            f"the output {path} would overwrite the input; use another --output_dir",
        )
        require(path not in taken, f"{taken.get(path)} and {source.label} would both write {path}")
        taken[path] = source.label
    return [Output(path) for path in taken]


def job_for(stage: str, settings: dict[str, Any], source: Source, num_processes: int) -> Job:
    how_read = {"text_key": source.settings.text_key, "encoding": source.settings.encoding}
    return Job(stage, source.identity(), num_processes, {**settings, **how_read})


def refuse_other_jobs(output: Output, job: Job) -> None:
    """A job that stopped with nothing to keep, say for a wrong --text_key, is in nobody's way."""
    started, exists = output.jobs(), output.path.exists()
    merged = output.manifest()
    for other in [*filter(output.has_work, started), *([] if merged is None else [merged.job])]:
        changes = job.changes_since(other)
        require(not changes, f"{output.path} was made differently: {changes}; {REMEDY}")
    ours = merged or any(map(output.has_work, started))
    require(ours or not exists, f"{output.path} exists and has no manifest; {REMEDY}")


def register(output: Output, job: Job, overwrite: bool, work: Path | None = None) -> None:
    """Write the job's file, and only then look for the files of other jobs.

    In that order, of two different jobs that start together, at least one sees the other.
    """
    if overwrite:
        output.remove()
        for path in output.foreign(job):
            layout.remove(path)
    (work or output.parts_folder).mkdir(parents=True, exist_ok=True)
    if overwrite or not output.job_path(job).exists():
        manifest.write(output.job_path(job), job)
    try:
        refuse_other_jobs(output, job)
    except CompressorError:
        with suppress(OSError):
            if work is not None:
                work.rmdir()
        if not output.has_work(job):
            output.job_path(job).unlink(missing_ok=True)
        raise
    for other in output.jobs():
        if other != job and not output.has_work(other):
            output.job_path(other).unlink(missing_ok=True)


def finished(output: Output, job: Job, index: int) -> tuple[Manifest, Share] | None:
    """The manifest that covers this shard, in the merged file or in its part."""
    for stored in (output, output.part(job, index)):
        if (found := stored.manifest()) is not None and found.job == job:
            fault = found.content.fault(stored.path, thorough=False)
            require(fault is None, f"{fault}; {REMEDY}")
            for share in found.shares:
                if share.index == index:
                    return found, share
    return None


def same_input(source: Source, share: Share, stop: int) -> bool:
    """Whether the records before `stop` are those read then. Reads them only if the stamp moved."""
    if source.stamp() == share.stamp:
        return True
    crc32 = 0
    for raw in source.read(share.start, stop):
        crc32 = reading.checksum(raw, crc32)
    return crc32 == share.crc32
