"""The steps of a launch: a shard, or the merge of an output. Each one's command, log and result."""

import json
from pathlib import Path

import msgspec

from compressor import storage
from compressor.cluster.plan import Task, Work
from compressor.errors import CompressorError
from compressor.outputs import claims
from compressor.outputs.contents import Contents
from compressor.outputs.layout import LOGS

TAIL_LINES = 5


class Merge(msgspec.Struct, frozen=True):
    """Merging one output, and verifying it."""

    output: str

    def __str__(self) -> str:
        return f"the merge of {self.output}"


Step = Task | Merge


def arguments(work: Work, step: Step) -> list[str]:
    folder = f"--output_dir={work.output_dir}"
    if isinstance(step, Merge):
        return ["merge_and_verify", folder, f"--output_name={step.output}"]
    task, flags = json.dumps(msgspec.to_builtins(step)), json.dumps(work.flags)
    return ["run_shard", folder, f"--task={task}", f"--flags={flags}"]


def is_done(work: Work, task: Task) -> bool:
    now = Contents(work.folder.output(task.output))
    try:
        return claims.finished(now, task.job, task.index) is not None
    except CompressorError:
        return False


def log_prefix(step: Step) -> str:
    return f"{step.output}.{'merge' if isinstance(step, Merge) else f'{step.index:05}'}."


def log_tail(work: Work, step: Step) -> list[str]:
    """The name of the step's latest log, and its last lines."""
    prefix = Path(work.output_dir) / LOGS / log_prefix(step)
    logs = prefix.parent
    names = [name for name in storage.names_in(logs) if name.startswith(prefix.name)]
    if not names:
        return [f"{step} never started"]
    path = logs / max(names)
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - 4096))
        return [f"{step}, {path}:", *log.read().decode(errors="replace").splitlines()[-TAIL_LINES:]]
