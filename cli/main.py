"""The three programs, and how they end.

Launch scripts judge a job by its log, so every failure prints one line that starts with "Error:",
and a clean run prints no such word.
"""

import gc
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import click

import compressor
from compressor import option_names
from compressor.cli import (
    calibrate,
    convert,
    evaluate,
    export,
    fit,
    inspect,
    launch,
    outputs,
    shards,
    terminal,
)
from compressor.errors import CompressorError, first_line
from compressor.outputs import recorder  # noqa: F401 (its import marks the start of the process)
from compressor.settings import Flags
from compressor.urls import without_secrets

_CONTEXT: Flags = {
    "token_normalize_func": lambda word: word.replace("-", "_"),
    "help_option_names": ["-h", "--help"],
    "max_content_width": 100,
}
_SECONDS_TO_STOP = 20
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's 700, they take a fifth of the start-up


@click.group()
@click.version_option(compressor.__version__)
def program() -> None:
    """Turn text corpora into losslessly compressed training symbols."""


for _command in (
    shards.run,
    shards.decompress,
    shards.split,
    shards.compress,
    outputs.merge,
    outputs.verify,
    outputs.withdraw,
    inspect.inspect,
    outputs.report,
    fit.train,
    fit.prior,
    calibrate.calibrate,
    fit.fit,
    evaluate.evaluate,
    export.export,
    convert.convert,
    launch.launch,
    launch.slurm_job,
    launch.run_shard,
    launch.merge_and_verify,
):
    program.add_command(_command)


class _Stopped(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.code = 128 + number


def _complain(message: str) -> None:
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in without_secrets(message))
    opening = "\n" if sys.stderr.isatty() else ""  # a progress bar may be on the line
    with suppress(OSError):
        os.write(2, f"{opening}Error: {line}\n".encode())  # safe in a signal handler


def _stop(number: int, _: object) -> None:
    """Say so first, in case the clean-up is cut short; the alarm ends one that hangs."""
    stopped = _Stopped(number)
    _complain(f"{stopped}; the same command again goes on from the last checkpoint")
    for name in (signal.SIGTERM, signal.SIGINT):
        signal.signal(name, signal.SIG_IGN)
    if sys.platform != "win32":
        signal.alarm(_SECONDS_TO_STOP)
    raise stopped


def invoke(
    command: click.Command,
    name: str,
    arguments: list[str] | None = None,
    kept: Flags | None = None,
) -> int:
    """Run a command, and return its exit code. Commands given one `kept` share what they load."""
    log, handler = logging.getLogger("compressor"), logging.StreamHandler()
    handler.setFormatter(terminal.Formatter())
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        with (
            option_names.as_flags(),
            command.make_context(name, words, obj=kept, **_CONTEXT) as context,
        ):
            command.invoke(context)
        return 0
    except click.exceptions.Exit as leaving:
        return leaving.exit_code
    except click.exceptions.NoArgsIsHelpError as usage:
        click.echo(usage.format_message())
        return 2
    except click.ClickException as problem:
        _complain(problem.format_message())
        return 2
    except _Stopped as stopped:
        return stopped.code
    except CompressorError as problem:
        _complain(str(problem))
    except OSError as problem:
        place = f": {problem.filename}" if problem.filename else ""
        _complain(f"{problem.strerror or first_line(problem)}{place}")
    except MemoryError:
        _complain("out of memory")
    except Exception as problem:
        terminal.say(traceback.format_exc().rstrip(), err=True)
        _complain(f"unexpected {type(problem).__name__}: {first_line(problem)}")
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return 1


def run_process(run: Callable[[], int]) -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _stop)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        code = run()
    except _Stopped as stopped:
        code = stopped.code
    gc.freeze()  # so that leaving does not walk every object of Numba and torch
    if code == 0:
        sys.exit(0)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)  # without waiting for a thread that is still scoring its block


def main() -> NoReturn:
    run_process(lambda: invoke(program, "entropy-window"))


def split_main() -> NoReturn:
    run_process(lambda: invoke(shards.split, "entropy-split"))


def compress_main() -> NoReturn:
    run_process(lambda: invoke(shards.compress, "entropy-compress"))
