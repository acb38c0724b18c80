"""entropy-window convert."""

import shlex
from importlib.util import find_spec
from pathlib import Path

import click

from compressor.cli.terminal import say
from compressor.errors import require


@click.command()
@click.option(
    "--input_file",
    required=True,
    metavar="CHECKPOINT|RECIPE",
    help="A transformers checkpoint with our tokenizer; or a recipe.",
)
@click.option("--output_dir", required=True, help="A new folder.")
@click.option(
    "--format",
    required=True,
    type=click.Choice(["hf", "gguf"]),
    help="For transformers with no remote code, or for llama.cpp.",
)
@click.option("--raw", is_flag=True, help="Drop the codes: the model then reads and writes bytes.")
@click.option(
    "--chat_only", is_flag=True, help="Accept a raw GGUF, whose plain prompts lack <raw>."
)
def convert(input_file: str, output_dir: str, format: str, raw: bool, chat_only: bool) -> None:
    """Write a trained model, or a recipe's vocabulary, for tools that lack this package."""
    if raw and format == "gguf":
        require(
            chat_only,
            "a raw model's text must open with <bos><raw>, and llama.cpp gives a plain prompt only "
            "<bos>. Chats are right. Pass --chat_only, and begin any plain prompt with <raw>",
        )
    else:
        require(
            not chat_only, "--chat_only has no effect without --format gguf --raw; leave it out"
        )
    for package in ["transformers", "gguf"] if format == "gguf" else ["transformers"]:
        require(find_spec(package), f"convert needs {package}: pip install '.[transformers]'")
    from compressor.integrations import conversion

    has_model = conversion.convert(input_file, output_dir, format, raw)
    written = Path(output_dir, conversion.GGUF_FILE if format == "gguf" else "")
    say(f"Wrote {written}{'' if has_model else ', with no weights'}")
    if has_model and format == "gguf":
        say(f"Next: {shlex.join(['llama-server', '--model', str(written)])}")
