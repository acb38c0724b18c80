"""The commands that write one shard."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compressor.cli import idle_flags
from compressor.cli.flags import as_arguments, fill, flags, kept
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.recipes import given, takes_recipe
from compressor.cli.terminal import say
from compressor.errors import require
from compressor.jobs.settings import ShardSettings, place_from_environment
from compressor.outputs.input_log import full_name
from compressor.records.source import ReadSettings
from compressor.settings import KEPT_SCORES, CodeSettings, Flags, SplitSettings
from compressor.tokenizing.resolver import NAMES
from compressor.urls import without_secrets

if TYPE_CHECKING:
    from compressor.jobs.stage import AddingStage

PATH_FLAGS = ("entropy_model_path", "compression_model_path", "firstbyte_prob_path", "codebook")
DECODING_SKIPS = (
    "compression_model_path",
    "firstbyte_prob_path",
    "iterative_compress",
    "force_padding_to_threshold",
    "fuzzy",
)
drop_text = click.option(
    "--drop_text",
    is_flag=True,
    help="Store a checksum in place of the text, which the trainer needs.",
)
keep_scores = click.option(
    "--keep_scores",
    type=click.Choice(KEPT_SCORES),
    help="Add each document's bits_per_byte. With bytes, also store every score, so that the "
    "output can be cut again without the model.",
)
_output_name = click.option("--output_name", hidden=True)  # how `launch` names one of many


def stage_for(name: str, values: Flags, shard: ShardSettings) -> "AddingStage":
    from compressor.jobs import defaults
    from compressor.jobs.compress import Compress
    from compressor.jobs.run import Run
    from compressor.jobs.split import Split

    asked, held, recipe = given(values), defaults.held_by(shard), values["recipe"]
    usual = {} if "stage" in values else defaults.switches(asked)  # `launch` has them on
    scoring = {} if name == "compress" else defaults.kept_scoring(shard.input_file)
    split, code = None, None
    if recipe is not None:
        split = None if name == "compress" else fill(SplitSettings, values)
        if name != "split":
            code = defaults.spelled_as_held(fill(CodeSettings, values), recipe, held)
    elif name == "split":
        split = defaults.for_cuts(asked, held, usual | scoring)
    elif name == "compress":
        code = defaults.for_codes(asked, held, usual, shard.input_file, fill(ReadSettings, values))
    else:
        split, code = defaults.for_one_pass(asked, held, scoring)
    cutting = None
    if split is not None:
        idle_flags.check_cuts(split, is_coded=code is not None)
        cutting = Split(split, values["keep_scores"], is_scored=bool(scoring))
    if code is None:
        assert cutting is not None
        return cutting
    compress = Compress(code, values["drop_text"], recipe)
    if compress.drop_text:
        warning = (
            "Warning: the proxy-compression trainer needs the text that --drop_text leaves out"
        )
        say(warning, err=True)
    return compress if cutting is None else Run(cutting, compress)


def shard_settings(values: Flags) -> ShardSettings:
    asked, count = values["process_id"], values["num_processes"]
    if asked == "auto":
        index, found = place_from_environment(count)
    else:
        require(
            asked.removeprefix("-").isdecimal(),
            f"--process_id must be a number or auto, not {asked!r}",
        )
        index, found = int(asked), 1
    place = {"process_id": index, "num_processes": found if count is None else count}
    return fill(ShardSettings, values | place | {"command": command_words(place["num_processes"])})


def command_words(num_processes: int) -> tuple[str, ...]:
    """This command, as messages give it to finish the job from any working folder."""
    context = click.get_current_context()
    values = given(context.params)
    values["output_dir"] = values["process_id"] = None
    values["num_processes"] = num_processes if num_processes > 1 else None
    values["input_file"] = full_name(values["input_file"])
    for name in (*PATH_FLAGS, "recipe"):
        if values.get(name) not in (None, *NAMES) and os.path.exists(values[name]):
            values[name] = os.path.abspath(values[name])
    words = as_arguments(context.command, values)
    return str(context.command.name), *map(without_secrets, words)


def _run_shard(name: str, values: Flags) -> None:
    settings, reading = shard_settings(values), fill(ReadSettings, values)
    from compressor.jobs import runner
    from compressor.jobs.decompress import Decompress
    from compressor.jobs.stage import Stage

    stage: Stage
    if name == "decompress":
        stage = Decompress(fill(CodeSettings, values), settings.num_processes == 1)
    else:
        stage = kept("stage", lambda: stage_for(name, values, settings))
    place = f"shard {settings.process_id} of {settings.num_processes}"

    def tell(result: runner.Result) -> None:
        verb = "Already done" if result.skipped else "Wrote"
        say(f"{verb}: {result.output.path}, {place}: {result.counts}")
        if result.counts.rejected:
            say(f"The rejected records are in {result.rejects}")

    outputs = runner.run(stage, settings, reading, tell)
    written = settings.output_dir if outputs[1:] else str(outputs[0].path)
    say(_next_command(name, written, settings, values))


def _next_command(name: str, written: str, settings: ShardSettings, values: Flags) -> str:
    many = settings.num_processes > 1
    if name == "split":
        folder = f"{Path(settings.output_dir).absolute()}-compressed"
        words = ["entropy-compress", "--input_file", written, "--output_dir", folder]
        if (recipe := values["recipe"]) is not None and recipe.coding:
            words += ["--recipe", recipe.name]
        elif model := values["compression_model_path"]:  # any other comes from the splits
            words += ["--iterative_compress", "--force_padding_to_threshold"]
            words += ["--compression_model_path", model]
            if prior := values["firstbyte_prob_path"]:
                words += ["--firstbyte_prob_path", prior]
    elif many:
        words = ["entropy-window", "merge", "--output_dir", settings.output_dir]
    else:
        words = ["entropy-window", "verify", "--input_file", written]
    opening = "Next, once every shard is done" if many else "Next"
    return f"{opening}: {shlex.join(words)}"


@click.command(cls=CheckedCommand, hidden=True)
@flags(ShardSettings, SplitSettings, ReadSettings, skip=("codebook",), num_processes=None)
@click.option("--compression_model_path", help="Accepted for launch scripts, and not loaded.")
@keep_scores
@_output_name
@takes_recipe(cuts=True, codes=False)
def split(**values: Any) -> None:
    """Score one shard of the input, and record where its segments start."""
    _run_shard("split", values)


@click.command(cls=CheckedCommand, hidden=True)
@flags(ShardSettings, CodeSettings, ReadSettings, num_processes=None)
@drop_text
@click.option("--entropy_model_path", help="The model that cut, which the codes then follow.")
@_output_name
@takes_recipe(cuts=False, codes=True)
def compress(**values: Any) -> None:
    """Code one shard of the output of entropy-split."""
    _run_shard("compress", values)


@click.command(cls=CheckedCommand)
@flags(ShardSettings, SplitSettings, CodeSettings, ReadSettings, num_processes=None)
@drop_text
@keep_scores
@_output_name
@takes_recipe(cuts=True, codes=True)
def run(**values: Any) -> None:
    """Split and compress in one pass."""
    _run_shard("run", values)


@click.command(cls=CheckedCommand)
@flags(ShardSettings, CodeSettings, ReadSettings, skip=DECODING_SKIPS, num_processes=None)
@takes_recipe(cuts=False, codes=True)
def decompress(**values: Any) -> None:
    """Turn the codes back into the original records."""
    _run_shard("decompress", values)
