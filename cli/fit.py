"""The commands that fit something to a corpus: a recipe, a model, a prior or thresholds."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from compressor.cli import idle_flags
from compressor.cli.flags import F, fill, flags, given, recipe_flag
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import FILE, input_file
from compressor.cli.terminal import say
from compressor.fitting.settings import DEFAULT_MAX_SURPRISAL, FitSettings
from compressor.models.checkpoint import HASHED
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings, SplitSettings
from compressor.tokenizing.recipe_names import NAMES
from compressor.tokenizing.resolver import resolve
from compressor.training.settings import TrainSettings


def sample_bytes(default: int) -> Callable[[F], F]:
    said = "About how much of the input to use; 0 is all of it."
    return click.option(
        "--sample_bytes", type=click.IntRange(0), default=default, show_default=True, help=said
    )


_FIT_HELPS = {
    "output_dir": "The recipe's folder.",
    "portable": "Insist on a recipe that stock tools can read. Plain text always gives one; the "
    "output of entropy-split does not, and is then refused.",
    "output_window_size": "Bits in a code, from 8 to 20.  [default: as few as --vocab_size needs]",
    "max_surprisal": "A window goes on past a word's edge only if that costs fewer bits than this. "
    f"Higher is denser, and harder to learn.  [default: {DEFAULT_MAX_SURPRISAL:g}]",
    "entropy_model_path": "Take that surprisal from this model, such as code-v1.  [default: "
    "from the corpus's counts]",
    "project_key": "A field such as the repository or site. Strings that many of them use are "
    "preferred.",
    "sample_bytes": "About how much of the input to use; 0 is all of it.",
}


@click.command(cls=CheckedCommand)
@flags(FitSettings, ReadSettings, helps=_FIT_HELPS)
def fit(**values: Any) -> None:
    """Fit a recipe to a corpus. Repeat --input_file to mix sources."""
    settings, reading = fill(FitSettings, values), fill(ReadSettings, values)
    from compressor.fitting import fit as job

    fitted = job.fit(settings, reading)
    say(
        f"Wrote the recipe {settings.output_dir}, fingerprint {fitted.recipe.fingerprint[:12]}: "
        f"{fitted.codes:,} codes, {fitted.bytes_per_symbol:.2f} bytes per symbol on the fitted text"
    )
    folder = settings.output_dir
    words = [
        "--input_file",
        settings.input_file[0],
        "--recipe",
        f"./{folder}" if folder in NAMES else folder,
    ]
    if reading.text_key:
        words += ["--text_key", reading.text_key]
    say(f"Next: entropy-window evaluate {shlex.join(words)}")


@click.command(cls=CheckedCommand)
@flags(
    TrainSettings,
    ReadSettings,
    helps={
        "output_window_size": "Bits in a code, from 8 to 64.  [default: as few as "
        "--vocab_size needs]"
    },
)
def train(**values: Any) -> None:
    """Train a model, with its prior and codebook. Repeat --input_file to mix sources."""
    settings, reading = fill(TrainSettings, values), fill(ReadSettings, values)
    if settings.preset == HASHED:
        from compressor.training.hashed_trainer import train as job
    else:
        from compressor.training.trainer import train as job

    job(settings, reading)
    if os.environ.get("RANK", "0") == "0":
        folder = settings.output_dir
        folder = shlex.quote(f"./{folder}" if folder in NAMES else folder)
        say(f"Next: pass --recipe {folder}")


@click.command(cls=CheckedCommand)
@input_file
@click.option(
    "--output_file",
    type=FILE,
    default="unigram.json",
    show_default=True,
    help="Where to write the 256 probabilities.",
)
@click.option("--smoothing", default=0.1, show_default=True, help="Added to every count.")
@click.option(
    "--at",
    type=click.Choice(["bytes", "window_starts"]),
    default="bytes",
    show_default=True,
    help="Count every byte, or those that open windows.",
)
@sample_bytes(0)
@flags(SplitSettings, CodeSettings, ReadSettings)
@recipe_flag
def prior(input_file: str, output_file: Path, smoothing: float, at: str, **values: Any) -> None:
    """Count a corpus's bytes, for --firstbyte_prob_path."""
    from compressor.fitting.count_prior import count_prior
    from compressor.tokenizing.codec import Codec
    from compressor.tokenizing.splitter import Splitter

    windows, asked = None, given(values)
    if at != "bytes":
        recipe = resolve(asked)
        idle_flags.check_cuts(split := recipe.split_settings(asked), is_coded=True)
        windows = Splitter(split), Codec.of(recipe, asked)
    reading, size = fill(ReadSettings, values), values["sample_bytes"] or None
    counted = count_prior(input_file, output_file, reading, smoothing, size, windows)
    say(f"Wrote {output_file} from {counted:,} bytes")
