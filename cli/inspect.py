"""entropy-window inspect."""

import sys
from dataclasses import fields
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from compressor import permissions, storage
from compressor.cli.flags import HELP, fill, flags
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import FILE, OTHER_READING
from compressor.cli.terminal import say
from compressor.display import columns, printable
from compressor.records.source import ReadSettings
from compressor.settings import RULE_SETTINGS, SplitSettings

if TYPE_CHECKING:
    from compressor.analysis import Study
    from compressor.analysis.comparison import Comparison


@click.command(cls=CheckedCommand)
@click.option("--input_file", help="An output, or plain text.  [default: the bundled sample]")
@click.option(
    "--recipe",
    multiple=True,
    metavar="NAME|FOLDER",
    help="Compare with this recipe; repeat it for more. Plain text is shown by the "
    "first.  [default: the general recipes, beside run's defaults]",
)
@click.option(
    "--tokenizer",
    multiple=True,
    metavar="FILE|ID",
    help="Compare with this tokenizer.json or Hugging Face id; repeat it for more.  "
    "[default: two regex BPEs]",
)
@click.option("--fuzzy", is_flag=True, help="Compare with the model's fuzzy codes too.")
@click.option(
    "--by", metavar="FIELD", help="Compare for each value of this field; a.b is inside a."
)
@click.option(
    "--groups",
    type=click.IntRange(1),
    default=12,
    show_default=True,
    help="How many of those values to show apart.",
)
@click.option(
    "--compression_rate",
    type=click.FloatRange(0, 1),
    default=0.9,
    show_default=True,
    help="The share of documents that a trainer gets compressed.",
)
@click.option("--entropy_model_path", help=HELP["entropy_model_path"])
@click.option(
    "--sample_bytes",
    type=click.IntRange(1),
    default=2_000_000,
    show_default=True,
    help="About how much of the input to look at.",
)
@click.option(
    "--documents",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="How many documents to show by window.",
)
@click.option(
    "--show_bytes",
    type=click.IntRange(1),
    default=800,
    show_default=True,
    help="How much of each to show.",
)
@click.option("--color/--no_color", default=None, help="[default: on a terminal]")
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
@click.option("--html", type=FILE, help="Also write it all as one page.")
@flags(SplitSettings, skip={field.name for field in fields(SplitSettings)} - {*RULE_SETTINGS})
@flags(ReadSettings, skip=OTHER_READING)
def inspect(**values: Any) -> None:
    """Compare recipes, tokenizers and gzip on a sample, and show its text marked by window."""
    from compressor.analysis import Study, comparison, peers, predictability, views
    from compressor.corpus import inputs
    from compressor.outputs.kinds import refuse_reserved_file

    recipes, name, page = values["recipe"], values["input_file"], values["html"]
    if page:
        refuse_reserved_file(page)
        page.parent.mkdir(parents=True, exist_ok=True)
    sources = (
        []
        if name is None or not (recipes or page)
        else inputs.find(name, fill(ReadSettings, values))
    )
    has_codes = any(source.codebook for source in sources)
    study = Study.load(
        name,
        sample_bytes=values["sample_bytes"],
        model=values["entropy_model_path"],
        recipe=recipes[0] if recipes and not has_codes else None,
        **{key: values[key] for key in ("text_key", "input_format", "include", "exclude")},
        **{key: values[key] for key in RULE_SETTINGS},
    )
    if values["by"] is not None:
        study.require_field(values["by"])
    found = study.compare(
        recipes or peers.RECIPES,
        values["tokenizer"],
        fuzzy=values["fuzzy"],
        by=values["by"],
        mixing_rate=values["compression_rate"],
        groups=values["groups"],
    )
    shown, length = study.items[: values["documents"]], values["show_bytes"]
    if page:
        readers = permissions.common(source.readers() for source in sources)  # it shows their text
        html = views.page(study, found, _pictures(study, found), shown, length)
        storage.write_bytes(page, html.encode(), readers)
    if values["as_json"]:
        bits = predictability.summary(study, values["by"], values["groups"])
        say(found.as_json(summary=study.summary(), bits_per_byte=bits))
        return
    for name, line in study.summary().items():
        say(f"{name + ':':18}{line}")
    for name, (item,) in zip(("Best:", "Worst:"), study.extremes(1), strict=True):
        say(f"{name:18}{item.ratio:.2f} bytes per symbol, {printable(item.name)}")
    tables = predictability.tables(study, values["by"], values["groups"]) | found.tables()
    for title, table in tables.items():
        say(f"\n{printable(title)}:\n{columns(table)}")
    say(f"\n{comparison.NOTE}")
    colour = sys.stdout.isatty() if values["color"] is None else values["color"]
    for item in shown:
        say(f"\n{printable(item.name)}: {item.ratio:.2f} bytes per symbol")
        click.echo(views.windows_text(study, item, length, colour), color=colour)


def _pictures(study: "Study", found: "Comparison") -> dict[str, bytes]:
    if not find_spec("matplotlib"):
        say("The page has no plots, since they need matplotlib: pip install matplotlib", err=True)
        return {}
    from compressor.analysis import plots

    return {title: plots.as_png(figure) for title, figure in plots.overview(study, found).items()}
