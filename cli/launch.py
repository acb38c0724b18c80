"""The command that runs a whole corpus."""

import json
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from compressor.cli import shards
from compressor.cli.flags import fill, flags, given, kept, recipe_flag
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import FILE
from compressor.cli.terminal import say
from compressor.cluster.settings import LaunchSettings, SlurmSettings
from compressor.errors import CompressorError, require
from compressor.jobs.settings import ShardSettings
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings, SplitSettings

# The flags that its shards need besides their job, which has all that decides the output.
_SPEED_FLAGS = (
    "device",
    "num_threads",
    "num_workers",
    "data_batch_size",
    "max_entropy_batch_size",
    "max_compression_batch_size",
)


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        given = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as problem:
        raise CompressorError(f"{path} is not valid TOML: {problem}") from None
    values = {key.replace("-", "_"): value for key, value in given.items()}
    known = {option.name: option for option in context.command.params if option.name != "config"}
    context.default_map = {}
    for key, value in values.items():
        require(key in known, f"{path}: {key!r} is not a flag of launch")
        each = value if isinstance(value, list) and known[key].multiple else [value]
        for one in each:
            require(not isinstance(one, list | dict), f"{path}: {key!r} takes a single value")
        # As text, so that they are checked exactly as flags are: 2.5 is not rounded to an integer.
        texts = [one if isinstance(one, bool) else str(one) for one in each]
        context.default_map[key] = texts if known[key].multiple else texts[0]


@click.command(cls=CheckedCommand)
@click.option(
    "--config",
    type=FILE,
    is_eager=True,
    expose_value=False,
    callback=_read_config,
    help="A TOML file of these flags; the command line wins over it.",
)
@flags(
    ShardSettings,
    LaunchSettings,
    SplitSettings,
    CodeSettings,
    ReadSettings,
    SlurmSettings,
    skip=("process_id",),
)
@shards.drop_text
@shards.keep_scores
@recipe_flag
def launch(**values: Any) -> None:
    """Run every shard of every file, then merge and verify."""
    settings, on_slurm = fill(LaunchSettings, values), fill(SlurmSettings, values)
    speed = {name: values[name] for name in _SPEED_FLAGS}
    asked = given(values)
    if settings.executor != "local":  # this machine may have no GPU
        asked["build_device"] = "cpu"
    command = shards.command_for(settings.stage, asked, fill(ShardSettings, values), False)
    from compressor.cluster import launch as job

    job.launch(command, settings, on_slurm, speed, say)


@click.command("run_shard", hidden=True)
@click.option("--output_dir", required=True)
@click.option("--task", required=True)
@click.option("--flags", "flags_json", required=True)
def run_shard(output_dir: str, task: str, flags_json: str) -> None:
    """What a worker does for each shard."""
    from compressor.cluster import shard_step
    from compressor.cluster.plan import Task

    due = msgspec.convert(json.loads(task), Task)
    shards.tell(shard_step.run(due, output_dir, json.loads(flags_json), partial(kept, "stage")))


@click.command("slurm_job", hidden=True)
@click.argument("work", type=FILE)
@click.option("--task", type=int)
@click.option("--merge", type=int)
@click.option("--of", type=int)
def slurm_job(work: Path, task: int | None, merge: int | None, of: int | None) -> None:
    """What the scripts of --executor slurm call."""
    from compressor.cluster import launch as job

    job.slurm_job(work, task, merge, of, say)


@click.command("merge_and_verify", hidden=True)
@click.option("--output_dir", required=True)
@click.option("--output_name", required=True)
def merge_and_verify(output_dir: str, output_name: str) -> None:
    """What a worker does for each output."""
    from compressor.cluster import merge_step
    from compressor.corpus.verify import Verifier
    from compressor.outputs.output_folder import OutputFolder

    verifier = kept("verifier", lambda: Verifier(CodeSettings()))
    counts = merge_step.merge_and_verify(OutputFolder.open(output_dir), output_name, verifier)
    say(f"Merged and verified {output_name}: {counts}")
