"""The commands that write one shard."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compressor.cli import idle_flags
from compressor.cli.flags import fill, flags, given, recipe_flag
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.terminal import say
from compressor.errors import require
from compressor.jobs.settings import ShardSettings, place_from_environment
from compressor.records.source import ReadSettings
from compressor.settings import KEPT_SCORES, CodeSettings, Flags, SplitSettings

if TYPE_CHECKING:
    from compressor.jobs.command import Command
    from compressor.jobs.runner import Result

DECODING_SKIPS = (
    "compression_model_path",
    "firstbyte_prob_path",
    "iterative_compress",
    "force_padding_to_threshold",
    "fuzzy",
)
drop_text = click.option(
    "--drop_text/--no_drop_text",
    help="Store a checksum in place of the text, which the trainer needs.",
)
keep_scores = click.option(
    "--keep_scores",
    type=click.Choice(KEPT_SCORES),
    help="Add each document's bits_per_byte. With bytes, also store every score, so that the "
    "output can be cut again without the model.",
)


def command_for(stage: str, asked: Flags, shard: ShardSettings, as_published: bool) -> "Command":
    from compressor.jobs.command import Command
    from compressor.jobs.encode import Encode

    if stage == "split":  # launch scripts name both models to both stages
        asked.pop("compression_model_path", None)
    command = Command(stage, asked, shard, as_published)
    if isinstance(command.stage, Encode) and command.stage.cuts is not None:
        idle_flags.check_cuts(command.stage.cuts.settings, is_coded=stage == "run")
    if asked.get("drop_text"):
        warning = (
            "Warning: the proxy-compression trainer needs the text that --drop_text leaves out"
        )
        say(warning, err=True)
    return command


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
    return fill(ShardSettings, values | place)


def tell(result: "Result") -> None:
    verb = "Already done" if result.skipped else "Wrote"
    say(f"{verb}: {result.output.path}, {result.place}: {result.counts}")
    if result.counts.rejected:
        say(f"The rejected records are in {result.rejects}")


def _run_shard(stage: str, values: Flags) -> None:
    settings = shard_settings(values)
    from compressor.jobs import runner

    outputs = runner.run(command_for(stage, given(values), settings, stage != "run"), tell)
    written = settings.output_dir if outputs[1:] else str(outputs[0].path)
    say(_next_command(stage, written, settings, values))


def _next_command(stage: str, written: str, settings: ShardSettings, values: Flags) -> str:
    from compressor.tokenizing.recipe_names import find

    many = settings.num_processes > 1
    if stage == "split":
        folder = f"{Path(settings.output_dir).absolute()}-compressed"
        words = ["entropy-compress", "--input_file", written, "--output_dir", folder]
        if (recipe := values["recipe"]) is not None and find(recipe, codes=False).coding:
            words += ["--recipe", recipe]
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
@recipe_flag
def split(**values: Any) -> None:
    """Score one shard of the input, and record where its segments start."""
    _run_shard("split", values)


@click.command(cls=CheckedCommand, hidden=True)
@flags(ShardSettings, CodeSettings, ReadSettings, num_processes=None)
@drop_text
@click.option("--entropy_model_path", help="The model that cut, which the codes then follow.")
@recipe_flag
def compress(**values: Any) -> None:
    """Code one shard of the output of entropy-split."""
    _run_shard("compress", values)


@click.command(cls=CheckedCommand)
@flags(ShardSettings, SplitSettings, CodeSettings, ReadSettings, num_processes=None)
@drop_text
@keep_scores
@recipe_flag
def run(**values: Any) -> None:
    """Split and compress in one pass."""
    _run_shard("run", values)


@click.command(cls=CheckedCommand)
@flags(ShardSettings, CodeSettings, ReadSettings, skip=DECODING_SKIPS, num_processes=None)
@recipe_flag
def decompress(**values: Any) -> None:
    """Turn the codes back into the original records."""
    _run_shard("decompress", values)
