"""A Slurm job array for the shards, one for the merges, and a last job that sums up."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from msgspec.structs import replace

from compressor import storage
from compressor.cluster.plan import Work
from compressor.cluster.settings import SlurmSettings
from compressor.cluster.worker import PYTHON
from compressor.errors import require
from compressor.jobs.settings import CORES_FOR_A_GPU
from compressor.outputs import manifest
from compressor.records.file_tree import Tree
from compressor.urls import without_secrets

URL_VARIABLE = "ENTROPY_WINDOW_INPUT"
USUAL_ARRAY_SIZE = 1000
PART_OF_JOB_LIMIT = 4  # an array takes at most a quarter of the jobs that the cluster can hold
Options = dict[str, object]
_VARIABLES = {
    "gres": ("SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK"),
    "qos": ("SBATCH_QOS",),
}


def write_scripts(
    work: Work, settings: SlurmSettings, jobs: int | None, device: str | None, is_wide: bool
) -> list[Path]:
    """The jobs' scripts, and last the one that submits them.

    Inputs and flags go in a JSON file, so no shell ever reads them. A URL's secrets go in no file,
    but in a variable that the jobs inherit.
    """
    name = storage.unique_name("slurm")[1:]
    tasks = [replace(task, input_file=without_secrets(task.input_file)) for task in work.tasks]
    stored = replace(work, tasks=tasks, needs_url=tasks != work.tasks)
    folder = work.folder.write_note(f"{name}/work.json", manifest.dump(stored)).parent
    scripts = []

    def write(script: str, lines: list[str]) -> Path:
        content = os.fsencode("\n".join([*lines, ""]))
        scripts.append(work.folder.write_note(f"{name}/{script}", content))
        return scripts[-1]

    for_shards, for_merges = _options(settings, device, is_wide)
    pattern, size = str(folder).replace("%", "%%"), settings.max_array_size or _array_limit()
    program = shlex.join([*PYTHON, "compressor.cli", "slurm_job", str(folder / "work.json")])
    lines = ["#!/bin/sh", "set -eu", f"cd {shlex.quote(os.getcwd())}", "ids="]
    if stored.needs_url:
        lines += [f': "${{{URL_VARIABLE}:?set it to the whole URL of --input_file}}"']
    lines += ["""trap '[ -z "$ids" ] || scancel $ids' EXIT  # all of the jobs, or none"""]

    def add(script: str, options: Options, command: str, array: str, what: str) -> None:
        # afterany, so that shards which never finish are named, and no job is left pending for ever
        after = '--dependency="afterany:$id" ' if scripts else ""
        job = shlex.quote(str(write(script, ["#!/bin/sh", f"exec {command}"])))
        lines.append(f"id=$({_sbatch(options)} {after}{array}{job})")
        lines.extend(["id=${id%%;*}", 'ids="$ids $id"', f'echo "Submitted job $id: {what}"'])

    def add_array(kind: str, flag: str, options: Options, count: int, most: int | None) -> None:
        length = min(count, size)
        limit = f"%{most}" if most and most < length else ""
        add(
            f"{kind}s.sh",
            {**options, "output": f"{pattern}/%A_%a.out"},
            f"{program} {flag} $SLURM_ARRAY_TASK_ID --of {length}",
            f"--array=0-{length - 1}{limit} ",
            f"{count} {kind}(s), up to {-(-count // length)} to a task",
        )

    if work.tasks:
        add_array("shard", "--task", for_shards, len(work.tasks), jobs)
    if len(work.outputs) > 1:
        at_once = min(jobs or size, work.merges_at_once)
        add_array("merge", "--merge", for_merges, len(work.outputs), at_once)
    last = "the summary" if len(work.outputs) > 1 else "the merge"
    add("finish.sh", {**for_merges, "output": f"{pattern}/merge-%j.out"}, program, "", last)
    write("submit.sh", [*lines, "ids="])
    return scripts


def read_work(path: Path) -> Work:
    work = manifest.read(path, Work)
    if not work.needs_url:
        return work
    require(URL_VARIABLE in os.environ, f"set {URL_VARIABLE} to the whole URL of --input_file")
    base = Tree(os.environ[URL_VARIABLE]).base
    tasks = [
        replace(task, input_file=task.input_file.replace(without_secrets(base), base, 1))
        for task in work.tasks
    ]
    return replace(work, tasks=tasks)


def _options(settings: SlurmSettings, device: str | None, is_wide: bool) -> tuple[Options, Options]:
    """sbatch's options for the shards, and for merging."""
    gpus = settings.gpus
    if gpus is None:
        gpus = 1 if device == "cuda" else 0
    gres = "" if settings.gpus == 0 else None  # "" also keeps sbatch's variables from setting it
    for_shards: Options = {
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "time": settings.time,
        "gres": f"gpu:{gpus}" if gpus else gres,
        "cpus-per-task": settings.cpus_per_task or (CORES_FOR_A_GPU if gpus else None),
        "mem": settings.mem,
        "mail-user": settings.mail_user,
        "mail-type": settings.mail_type,
        "job-name": settings.job_name,
    }
    for_merges = for_shards | {"job-name": f"{settings.job_name}-merge"}
    # Many sites refuse a job without a GPU on a GPU partition. Only wide windows need one.
    has_gpu = gpus and settings.merge_partition is None and (settings.partition or is_wide)
    for_merges |= {"cpus-per-task": settings.cpus_per_task}
    if gpus:
        for_merges["gres"] = "gpu:1" if has_gpu else ""
    if settings.merge_partition is not None:
        for_merges |= {"partition": settings.merge_partition, "qos": "", "gres": ""}
    return for_shards, for_merges


def submit(script: Path, input_file: str) -> str:
    require(shutil.which("sbatch"), "sbatch is not on the PATH")
    variables = {**os.environ, URL_VARIABLE: input_file}
    done = subprocess.run(
        ["sh", script], env=variables, capture_output=True, text=True, check=False
    )
    require(
        done.returncode == 0, f"sbatch refused: {' '.join((done.stderr + done.stdout).split())}"
    )
    return done.stdout.strip()


def _sbatch(options: Options) -> str:
    """The command, with every option on its line: variables such as SBATCH_PARTITION would win
    over #SBATCH lines. An empty option is one that those variables must not set either."""
    words = ["sbatch", "--parsable", "--requeue"]
    words += [f"--{name}={value}" for name, value in options.items() if value not in (None, "")]
    unset = [each for name in _VARIABLES if options.get(name) == "" for each in _VARIABLES[name]]
    command = shlex.join(words)
    return f"unset {' '.join(unset)}; {command}" if unset else command


def _array_limit() -> int:
    try:
        shown = subprocess.run(
            ["scontrol", "show", "config"], capture_output=True, text=True, timeout=20, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return USUAL_ARRAY_SIZE
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)([1-9]\d*)", shown.stdout)
    held = re.findall(r"MaxJobCount\s*= (\d+)", shown.stdout)
    shares = [max(1, int(count) // PART_OF_JOB_LIMIT) for count in held]
    return min([*map(int, limits), *shares], default=USUAL_ARRAY_SIZE)
