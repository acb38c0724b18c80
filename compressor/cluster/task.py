"""Run one shard as a child process, with a log and retries. All executors use this."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from compressor import storage
from compressor.cluster.plan import Task, Work
from compressor.errors import CompressorError
from compressor.outputs import claims
from compressor.outputs.contents import Contents
from compressor.outputs.layout import LOGS

TAIL_LINES = 5
GRACE_SECONDS = 10
# -P keeps a `compressor` or `kernels` in the working folder from shadowing the installed one.
PROGRAM = (sys.executable, "-P", "-m", "compressor.cli")


def run(
    work: Work,
    task: Task,
    environment: Mapping[str, str] | None = None,
    stop: threading.Event | None = None,
) -> bool:
    """Success is exit code 0 and a manifest. The child never outlives this call."""
    stop = stop or threading.Event()
    command = [
        *PROGRAM, *work.arguments, f"--input_file={task.input_file}",
        f"--output_dir={work.output_dir}", f"--output_name={task.output}",
        f"--process_id={task.index}",
    ]  # fmt: skip
    for _ in range(work.retries + 1):
        if stop.is_set():
            break
        name = f"{_log_prefix(task)}{time.time_ns()}{storage.unique_name('log')}"
        with work.folder.new_log(name) as log:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(environment or {})},
                start_new_session=True,  # Ctrl-C reaches only the launcher, which ends each child
            )
            try:
                while child.poll() is None and not stop.wait(0.05):
                    pass
            finally:
                _end(child)
            if child.returncode < 0:
                log.write(f"Error: killed by signal {-child.returncode}\n".encode())
        if child.returncode == 0 and is_done(work, task):
            return True
    return False


def is_done(work: Work, task: Task) -> bool:
    now = Contents(work.folder.output(task.output))
    try:
        return claims.finished(now, task.job, task.index) is not None
    except CompressorError:
        return False


def log_tail(work: Work, task: Task) -> str:
    prefix = Path(work.output_dir) / LOGS / _log_prefix(task)
    logs = prefix.parent
    names = [name for name in storage.names_in(logs) if name.startswith(prefix.name)]
    if not names:
        return f"{task} never started"
    path = logs / max(names)
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - 4096))
        lines = log.read().decode(errors="replace").splitlines()[-TAIL_LINES:]
    return "\n    ".join([f"{task}, {path}:", *lines])


def _log_prefix(task: Task) -> str:
    return f"{task.output}.{task.index:05}."


def _end(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()
