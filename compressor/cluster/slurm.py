"""Shards as Slurm job arrays, followed by a job that merges and verifies."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from compressor import storage
from compressor.cluster import task
from compressor.cluster.plan import Work
from compressor.cluster.settings import SlurmSettings
from compressor.errors import require
from compressor.outputs import manifest

USUAL_ARRAY_SIZE = 1000


def write_scripts(work: Work, settings: SlurmSettings, jobs: int | None) -> list[Path]:
    """The array's script, the merge's, and last the one that submits both.

    Inputs and flags go in a JSON file, so no shell ever reads them.
    """
    name = storage.unique_name("slurm")[1:]
    folder = work.folder.write_note(f"{name}/work.json", manifest.dump(work)).parent

    def write(script: str, lines: list[str]) -> Path:
        return work.folder.write_note(f"{name}/{script}", os.fsencode("\n".join([*lines, ""])))

    shared = {
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "time": settings.time,
        "cpus-per-task": settings.cpus_per_task,
        "mem": settings.mem,
        "mail-user": settings.mail_user,
        "mail-type": settings.mail_type,
        "job-name": settings.job_name,
    }
    pattern = str(folder).replace("%", "%%")
    gres = f"gpu:{settings.gpus}" if settings.gpus else None
    program = shlex.join([*task.PROGRAM, "slurm_job", str(folder / "work.json")])
    array = _job(
        partial(write, "shards.sh"),
        {**shared, "gres": gres, "output": f"{pattern}/%A_%a.out"},
        f"{program} --task $(($1 + SLURM_ARRAY_TASK_ID))",
    )
    merge = _job(
        partial(write, "merge.sh"),
        {**shared, "job-name": f"{settings.job_name}-merge", "output": f"{pattern}/merge-%j.out"},
        program,
    )
    size, limit = settings.max_array_size or _array_limit(), f"%{jobs}" if jobs else ""
    lines = ["#!/bin/sh", "set -eu", f"cd {shlex.quote(os.getcwd())}", "after="]
    for first in range(0, len(work.tasks), size):
        last = min(size, len(work.tasks) - first) - 1
        lines += [
            f"id=$(sbatch --parsable --array=0-{last}{limit} {array} {first})",
            'after="$after:${id%%;*}"',
            f'echo "Submitted job $id: {last + 1} shard(s)"',
        ]
    # afterany, so that shards which never finish are named, and no job is left pending for ever
    dependency = '--dependency="afterany$after" ' if work.tasks else ""
    lines += [f"id=$(sbatch --parsable {dependency}{merge})", 'echo "Submitted job $id: the merge"']
    return [folder / "shards.sh", folder / "merge.sh", write("submit.sh", lines)]


def submit(script: Path) -> str:
    require(shutil.which("sbatch"), "sbatch is not on the PATH")
    done = subprocess.run(["sh", script], capture_output=True, text=True, check=False)
    require(
        done.returncode == 0, f"sbatch refused: {' '.join((done.stderr + done.stdout).split())}"
    )
    return done.stdout.strip()


def _job(write: Callable[[list[str]], Path], options: dict[str, object], command: str) -> str:
    """Write a job's script, and return sbatch's arguments for it.

    #SBATCH lines have no dependable quoting, so a value that needs any goes on the command line.
    """
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    plain = [flag for flag in flags if re.fullmatch(r"[\w.,:@%+=/-]+", flag)]
    header = [f"#SBATCH {flag}" for flag in (*plain, "--requeue")]
    path = write(["#!/bin/sh", *header, f"exec {command}"])
    return shlex.join([*(flag for flag in flags if flag not in plain), str(path)])


def _array_limit() -> int:
    try:
        shown = subprocess.run(
            ["scontrol", "show", "config"], capture_output=True, text=True, timeout=20, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return USUAL_ARRAY_SIZE
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)([1-9]\d*)", shown.stdout)
    return min(map(int, limits), default=USUAL_ARRAY_SIZE)
