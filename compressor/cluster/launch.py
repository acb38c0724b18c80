"""`entropy-window launch`: check, plan, run every shard, merge and verify."""

import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from compressor.cluster import local, merge_step, on_ray, plan, slurm, steps
from compressor.cluster.plan import Work
from compressor.cluster.settings import LaunchSettings, SlurmSettings
from compressor.cluster.steps import Merge, Step
from compressor.coding import codebooks
from compressor.errors import require
from compressor.jobs.command import Command
from compressor.jobs.encode import Encode
from compressor.outputs.contents import Contents
from compressor.outputs.manifest import Counts, Job
from compressor.settings import Options

log = logging.getLogger(__name__)
Say = Callable[[str], object]
Results = Iterator[tuple[Step, bool]]
Execute = Callable[[Sequence[Step]], Results]
MOST_TAILS = 10


def launch(
    command: Command, settings: LaunchSettings, on_slurm: SlurmSettings, speed: Options, say: Say
) -> None:
    """`speed` has the flags that decide only how fast the shards work."""
    planned, stage = plan.make(command, settings, speed), command.stage
    work, here = planned.work, settings.executor == "local"
    assert isinstance(stage, Encode)
    if stage.cuts is not None:
        stage.cuts.check_model()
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
    command.record()
    if command.stage is not stage:  # another command has declared the folder meanwhile
        work = (planned := plan.make(command, settings, speed)).work
    # Verifying wide windows runs the model.
    is_wide = codebooks.runs_model(planned.assignments[0].job.settings)
    if settings.executor == "slurm":
        scripts = slurm.write_scripts(work, on_slurm, settings.jobs, stage.model_device, is_wide)
        for script in scripts:
            say(f"\n# {script}\n{script.read_text(errors='replace')}")
        hint = f"Nothing was submitted. Add --run, or: sh {shlex.quote(str(scripts[-1]))}"
        say(slurm.submit(scripts[-1], command.shard.input_file) if on_slurm.run else hint)
        _raise_for(work, [], work.faults)
        return

    def execute(due: Sequence[Step], with_model: bool, most: int | None) -> Results:
        if here:
            places = local.slots(settings, gpus if with_model else 0, len(due))
            return local.execute(work, due, places[:most])
        return on_ray.execute(
            work,
            due,
            stage.model_device if with_model else None,
            min(filter(None, (settings.jobs, most)), default=None),
            jobs_per_gpu=settings.jobs_per_gpu,
            cpus_per_task=on_slurm.cpus_per_task,
        )

    with nullcontext() if here else on_ray.joined(settings):
        unfinished = _failures(work.tasks, lambda due: execute(due, True, None))
        lost = {one.output for one in unfinished}
        named = zip(work.outputs, planned.assignments, strict=True)
        jobs = ((one.output, one.job) for name, one in named if name not in lost)
        if settings.num_nodes > 1 and not all(_is_complete(Contents(o), job) for o, job in jobs):
            _raise_for(work, unfinished, work.faults)
            say("This node's shards are done. The last node to finish merges and verifies.")
            return
        _finish(work, unfinished, lambda due: execute(due, is_wide, work.merges_at_once), say)


def slurm_job(path: Path, task: int | None, merge: int | None, of: int | None, say: Say) -> None:
    """What the scripts call: every `of`th shard from `task`, or merge from `merge`; or the rest."""
    work = slurm.read_work(path)

    def execute(due: Sequence[Step]) -> Results:
        return local.execute(work, due, [{}])

    if task is not None:
        _raise_for(work, _failures(work.tasks[task :: of or len(work.tasks)], execute), [])
        return
    names = work.outputs[merge::of]
    wanted = set(names)
    unfinished = [
        one for one in work.tasks if one.output in wanted and not steps.is_done(work, one)
    ]
    if merge is None:
        _finish(work, unfinished, execute, say)
    else:
        _raise_for(work, _merge(work, names, unfinished, execute), [])


def _merge(
    work: Work, names: list[str], unfinished: Sequence[Step], execute: Execute
) -> list[Step]:
    """Merge and verify those of the outputs whose shards are done. Returns the failures."""
    lost, folder = {one.output for one in unfinished}, work.folder
    due = (name for name in names if name not in lost and not merge_step.is_finished(folder, name))
    return _failures(list(map(Merge, due)), execute)


def _finish(work: Work, unfinished: Sequence[Step], execute: Execute, say: Say) -> None:
    failures, folder = [*unfinished, *_merge(work, work.outputs, unfinished, execute)], work.folder
    lost = {one.output for one in failures}
    merged = (Contents(folder.output(name)).merged for name in work.outputs if name not in lost)
    if counts := [data_file.manifest.counts for data_file in merged if data_file is not None]:
        say(f"Merged and verified {len(counts)} file(s): {sum(counts, Counts())}")
    _raise_for(work, failures, work.faults)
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
    return torch.cuda.device_count() if devices.choose_device(device).type == "cuda" else 0


def _is_complete(now: Contents, job: Job) -> bool:
    is_redone = job.num_processes > 1 and any(claim.job == job for claim in now.begun)
    return now.has_all_parts(job) if is_redone else now.is_merged(job)


def _failures(due: Sequence[Step], execute: Execute) -> list[Step]:
    if not due:
        return []
    failures = []
    with closing(execute(due)) as results:  # type: ignore[type-var]
        for count, (one, done) in enumerate(results, 1):
            log.info("[%d/%d] %s %s", count, len(due), one, "done" if done else "failed")
            if not done:
                failures.append(one)
    return failures


def _raise_for(work: Work, failures: Sequence[Step], faults: list[str]) -> None:
    shards = [one for one in failures if not isinstance(one, Merge)]
    merges = [steps.log_tail(work, one) for one in failures if isinstance(one, Merge)]
    for one in shards[:MOST_TAILS]:
        log.warning("%s", "\n    ".join(steps.log_tail(work, one)))
    faults = [*faults, *(f"{tail[0]} {tail[-1].removeprefix('Error: ')}" for tail in merges)]
    if shards:
        named = (f"{one} (of {one.input_file})" for one in shards)
        faults.append(
            f"{len(shards)} shard(s) failed: {', '.join(named)}. The same command again runs "
            "only what is missing"
        )
    require(not faults, " | ".join(faults))
