"""A child process that runs one step after another, so that it starts and loads its model once.

Every executor uses it. The parent writes a command to the child's input, as a line of JSON, and
copies what the child prints into the step's log, up to a mark of success. A child whose command
fails exits, so that a retry starts afresh. One whose input closes, because its parent is gone,
stops at once.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO

from compressor import storage
from compressor.cluster import steps
from compressor.cluster.plan import Work
from compressor.cluster.steps import Merge, Step

GRACE_SECONDS = 10
# -P keeps a `compressor` or `kernels` in the working folder from shadowing the installed one.
PYTHON = (sys.executable, "-P", "-m")
_SUCCEEDED = b"\0succeeded\n"


class Worker:
    def __init__(self, work: Work, environment: Mapping[str, str] | None = None) -> None:
        self._work, self._environment = work, environment or {}
        self._child: subprocess.Popen[bytes] | None = None
        self._lock, self._is_stopped = threading.Lock(), False

    def run(self, step: Step) -> bool:
        """Run a step, with retries, and return whether it succeeded. A shard has succeeded if the
        child says so and its manifest is there."""
        work = self._work
        for _ in range(work.retries + 1):
            if (child := self._running_child()) is None:
                break
            name = f"{steps.log_prefix(step)}{time.time_ns()}{storage.unique_name('log')}"
            with work.folder.new_log(name) as log:
                succeeded = _ask(child, steps.arguments(work, step), log)
            if succeeded and (isinstance(step, Merge) or steps.is_done(work, step)):
                return True
        return False

    def stop(self) -> None:
        """End the child, and start no other. Another thread may be in `run`."""
        with self._lock:
            self._is_stopped = True
        if self._child is not None:
            _end(self._child)

    def _running_child(self) -> subprocess.Popen[bytes] | None:
        with self._lock:
            if self._is_stopped:
                return None
            if self._child is None or self._child.poll() is not None:
                self._child = subprocess.Popen(
                    [*PYTHON, "compressor.cli.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    env={**os.environ, **self._environment},
                    start_new_session=True,  # Ctrl-C reaches only the launcher, which ends it
                )
            return self._child


def _ask(child: subprocess.Popen[bytes], arguments: list[str], log: IO[bytes]) -> bool:
    assert child.stdin is not None and child.stdout is not None
    with suppress(BrokenPipeError):
        child.stdin.write(f"{json.dumps(arguments)}\n".encode())
        child.stdin.flush()
    try:
        for line in child.stdout:
            log.write(line.removesuffix(_SUCCEEDED))
            log.flush()
            if line.endswith(_SUCCEEDED):
                return True
    except BaseException:
        _end(child)
        log.write(child.stdout.read())
        raise
    if child.wait() < 0:
        log.write(f"Error: killed by signal {-child.returncode}\n".encode())
    return False


def _end(child: subprocess.Popen[bytes]) -> None:
    child.terminate()
    try:
        child.wait(GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


def serve(run: Callable[[list[str]], int]) -> int:
    """The child's side. Returns the exit code of the first command that fails."""
    commands: queue.SimpleQueue[list[str]] = queue.SimpleQueue()

    def listen() -> None:
        for line in sys.stdin.buffer:
            commands.put(json.loads(line))
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=listen, daemon=True).start()
    while not (code := run(commands.get())):
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(sys.stdout.fileno(), _SUCCEEDED)
    return code
