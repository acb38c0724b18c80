"""The command that compares how well a model learns from different symbols."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from compressor.cli.flags import fill, flags
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import FILE
from compressor.cli.terminal import say
from compressor.errors import require
from compressor.evaluation.settings import BPES, JUDGES, PRESETS, EvaluateSettings, JudgeSettings
from compressor.records.source import ReadSettings

_HELPS = {
    "test_file": "Test on this input.  [default: the held-out documents of --input_file]",
    "recipe": "A recipe to judge; repeat it for more.  [default: fast-v2 and general-v2, without "
    "--tokenizer]",
    "tokenizer": "A tokenizer.json or a Hugging Face id to judge; repeat it for more.",
    "bpe": "Train a BPE on the spot, within GPT-4's regex or within lines; repeat it for both.  "
    "[default: regex]",
    "bpe_size": "That BPE's entries.  [default: as many as the first recipe has]",
    "raw_bytes": "Judge raw bytes too.",
    "sample_bytes": "About how much of the input to use; 0 is all of it.",
    "test_bytes": "About how much text to test on, at most; 0 is all there is.",
    "judge": "ngram takes seconds. transformer takes longer, and decides close results.",
    "preset": "The transformer's size: small takes minutes on a CPU; larger ones want a GPU.",
    "steps": "The transformer's steps.  [default: the preset's]",
    "seeds": "How many transformers to train on each candidate.",
    "compression_rate": "Train on the proxy mix, with this share of documents compressed, and "
    "test on raw bytes.",
}


@click.command(cls=CheckedCommand)
@flags(
    EvaluateSettings,
    JudgeSettings,
    ReadSettings,
    helps=_HELPS,
    choices={"judge": JUDGES, "preset": tuple(PRESETS), "bpe": BPES},
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--plot", type=FILE, help="Plot bits per byte by density, as .png, .svg or .pdf.")
def evaluate(as_json: bool, plot: Path | None, **values: Any) -> None:
    """Train one small model on each candidate's symbols, and compare held-out bits per byte."""
    settings = (
        fill(EvaluateSettings, values),
        fill(JudgeSettings, values),
        fill(ReadSettings, values),
    )
    if plot is not None:  # before the long work
        require(
            plot.suffix.lower() in (".png", ".svg", ".pdf"), "--plot must end in .png, .svg or .pdf"
        )
        require(find_spec("matplotlib"), "--plot needs matplotlib: pip install matplotlib")
        plot.parent.mkdir(parents=True, exist_ok=True)
    from compressor.evaluation import evaluate as job
    from compressor.evaluation import result_table

    found = job.evaluate(*settings)
    say(result_table.as_json(found) if as_json else result_table.table(found))
    if plot is not None:
        result_table.plot(found).savefig(plot, dpi=130)
