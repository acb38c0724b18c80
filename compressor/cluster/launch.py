"""`entropy-window launch`: check, plan, run every shard, merge and verify."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from compressor.cluster import local, on_ray, plan, slurm, task
from compressor.cluster.plan import Plan, Task, Work
from compressor.cluster.settings import LaunchSettings, SlurmSettings
from compressor.errors import CompressorError, require
from compressor.jobs.settings import ShardSettings
from compressor.jobs.stages import Launchable
from compressor.outputs import claims, folder_codebook, manifest, merge
from compressor.outputs.contents import Contents
from compressor.outputs.layout import LOGS
from compressor.outputs.manifest import Counts, Job
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings

log = logging.getLogger(__name__)
Say = Callable[[str], object]
MOST_TAILS = 10


def launch(
    stage: Launchable,
    shard: ShardSettings,
    reading: ReadSettings,
    settings: LaunchSettings,
    on_slurm: SlurmSettings,
    arguments: list[str],
    say: Say,
) -> None:
    planned = plan.make(stage, shard, reading, settings, arguments)
    work, here = planned.work, settings.executor == "local"
    stage.check(work.folder, shard.overwrite or planned.all_begun)
    gpus = _count_gpus(stage.model_device, here) if work.tasks else 0
    places = local.slots(settings, gpus, len(work.tasks))
    say(f"Plan: {stage.name} on {settings.executor}; {planned}")
    if here:
        say(f"{len(places)} job(s) at a time, on {f'{gpus} GPU(s)' if gpus else 'the CPU'}")
    require(
        settings.skip_disk_check or planned.needed_bytes <= planned.free_bytes,
        f"{work.output_dir} has too little free space; if its mount misreports, pass "
        "--skip_disk_check",
    )
    for fault in work.faults:
        log.warning("Left out of the plan: %s", fault)
    if settings.dry_run:
        _raise_for(work, [], work.faults)
        return
    if not (settings.executor == "slurm" and shard.overwrite and not on_slurm.run):
        _prepare(stage, planned, shard.overwrite, here)
    if settings.executor == "slurm":
        scripts = slurm.write_scripts(work, on_slurm, settings.jobs)
        for script in scripts:
            say(f"\n# {script}\n{script.read_text(errors='replace')}")
        hint = f"Nothing was submitted. Add --run, or: sh {shlex.quote(str(scripts[-1]))}"
        say(slurm.submit(scripts[-1]) if on_slurm.run else hint)
        _raise_for(work, [], work.faults)
        return
    wants_gpu = stage.model_device not in (None, "cpu")
    results = local.execute(work, places) if here else on_ray.execute(work, settings, wants_gpu)
    unfinished = _follow(work, results)
    lost = {one.output for one in unfinished}
    own = ((o, job) for o, job in planned.jobs if work.folder.name_of(o) not in lost)
    if settings.num_nodes > 1 and not all(_is_complete(Contents(o), job) for o, job in own):
        _raise_for(work, unfinished, work.faults)
        say("This node's shards are done. The last node to finish merges and verifies.")
        return
    finish(work, unfinished, say)


def slurm_job(path: Path, number: int | None, say: Say) -> None:
    """What the scripts call: one task of the array, or the merge."""
    work = manifest.read(path, Work)
    if number is not None:
        one = work.tasks[number]
        _raise_for(work, [] if task.run(work, one) else [one], [])
    else:
        finish(work, [one for one in work.tasks if not task.is_done(work, one)], say)


def finish(work: Work, unfinished: list[Task], say: Say) -> None:
    """Merge and verify every output whose shards are done, and then name the others."""
    from compressor.outputs.verify import Verifier

    total, folder, verifier = Counts(), work.folder, Verifier(CodeSettings())
    lost, faults, count = {one.output for one in unfinished}, list(work.faults), 0
    for name in (name for name in work.outputs if name not in lost):
        try:
            stored, made = merge.merge(folder, folder.output(name))
            mark = folder.path / LOGS / f"{name}.verified"
            seen = f"{made.content.sha256} {stored.path.stat().st_mtime_ns}"
            if not mark.exists() or mark.read_text() != seen:
                verifier.verify(str(stored.path))
                folder.write_note(f"{name}.verified", seen.encode())
            total, count = total + made.counts, count + 1
        except CompressorError as problem:
            faults.append(str(problem))
    folder_codebook.promote(folder)
    if count:
        say(f"Merged and verified {count} file(s): {total}")
    _raise_for(work, unfinished, faults)
    say(f"Next: entropy-window report {shlex.quote(work.output_dir)}")


def _count_gpus(device: str | None, here: bool) -> int:
    if device is None:
        return 0
    import torch

    from compressor.models import devices

    require(
        not device.startswith("cuda:"),
        "launch chooses each job's GPU; use --device cuda, and CUDA_VISIBLE_DEVICES to limit them",
    )
    if not here:
        return 0
    gpus = 0 if device in ("cpu", "mps") else torch.cuda.device_count()
    if not gpus:
        devices.choose_device(device)
    return gpus


def _prepare(stage: Launchable, planned: Plan, overwrite: bool, here: bool) -> None:
    """Build what all shards share, and announce the jobs so that `report` knows what to expect."""
    folder = planned.work.folder
    if planned.work.tasks:
        stage.prepare(folder, overwrite or planned.all_begun, on_cpu=not here)
    for output, job in planned.jobs:
        if overwrite or not folder.settled(output).is_merged(job):
            claims.register(folder, output, job, overwrite)


def _is_complete(now: Contents, job: Job) -> bool:
    is_redone = job.num_processes > 1 and any(claim.job == job for claim in now.begun)
    return now.has_all_parts(job) if is_redone else now.is_merged(job)


def _follow(work: Work, results: Iterator[tuple[Task, bool]]) -> list[Task]:
    unfinished = []
    with closing(results):  # type: ignore[type-var]
        for count, (one, done) in enumerate(results, 1):
            log.info("[%d/%d] %s %s", count, len(work.tasks), one, "done" if done else "failed")
            unfinished += [] if done else [one]
    return unfinished


def _raise_for(work: Work, unfinished: list[Task], faults: list[str]) -> None:
    for one in unfinished[:MOST_TAILS]:
        log.warning("%s", task.log_tail(work, one))
    if unfinished:
        named = (f"{one} (of {one.input_file})" for one in unfinished)
        faults = [
            *faults,
            f"{len(unfinished)} shard(s) failed: {', '.join(named)}. The same command again runs "
            "only what is missing",
        ]
    require(not faults, " | ".join(faults))
