"""The command that runs a whole corpus."""

import os
import tomllib
from pathlib import Path
from typing import Any

import click

from compressor import bundled
from compressor.cli import shards
from compressor.cli.flags import as_arguments, fill, flags, kept
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import FILE
from compressor.cli.recipes import given, recipe_flag, with_recipe
from compressor.cli.terminal import say
from compressor.cluster.settings import LaunchSettings, SlurmSettings
from compressor.errors import CompressorError, require
from compressor.jobs.settings import ShardSettings
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings, SplitSettings
from compressor.tokenizing.resolver import NAMES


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
    for name in shards.PATH_FLAGS:  # shards may start in another folder
        if values[name] not in (None, *bundled.MODELS) and os.path.exists(values[name]):
            values[name] = os.path.abspath(values[name])
    settings, on_slurm = fill(LaunchSettings, values), fill(SlurmSettings, values)
    command = shards.command_words(values["num_processes"])
    shard, reading = fill(ShardSettings, values | {"command": command}), fill(ReadSettings, values)
    if values["recipe"] not in (None, *NAMES):
        values["recipe"] = os.path.abspath(os.path.expanduser(values["recipe"]))
    resolved = with_recipe(values, settings.stage != "compress", settings.stage != "split")
    stage = shards.stage_for(settings.stage, resolved, shard)
    # Each shard fills in the flags that are left out, as this command did.
    shared = given(values) | {"input_file": None, "output_dir": None}
    if values["recipe"] is None:
        shared |= stage.switches
    arguments = [settings.stage, *as_arguments(getattr(shards, settings.stage), shared)]
    from compressor.cluster import launch as job

    job.launch(stage, shard, reading, settings, on_slurm, arguments, say)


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
