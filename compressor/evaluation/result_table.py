"""An evaluation as a table, as JSON and as a plot."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from compressor.display import columns, printable
from compressor.evaluation.evaluate import Evaluation
from compressor.evaluation.judge_base import Result
from compressor.evaluation.prompts import PLACES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAVEAT = "A small judge only indicates what a large model will do."
LOSSY = "does not decode to the same text, so its bits per byte are too low to compare"
MOST_INPUTS, _CELL = 12, "{bytes_per_symbol:.2f}; {bits_per_byte:.3f}"


def judge_name(evaluation: Evaluation) -> str:
    settings = evaluation.settings
    if settings.judge == "ngram":
        return "n-gram judge"
    rate = settings.compression_rate
    mix = "" if rate is None else f", trained on {rate:.0%} compressed text and tested on raw bytes"
    return f"{settings.preset} transformer judge{mix}"


def table(evaluation: Evaluation) -> str:
    trained = evaluation.settings.judge == "transformer"

    def row(result: Result, *after_prompts: float | None) -> list[str]:
        spread = f"{result.spread:.4f}" if result.by_seed[1:] else "one seed"
        return [
            result.name + ("" if result.lossless else " *"),
            f"{result.vocab_size:,}",
            f"{result.bytes_per_symbol:.3f}",
            f"{result.bits_per_byte:.4f}",
            *([spread, f"{result.passes:.2f}"] if trained else []),
            *("" if bits is None else f"{bits:.1f}" for bits in after_prompts),
            f"{result.encoded_bytes_per_second / 1e6:,.2f}",
        ]

    header = ["Symbols", "Entries", "Bytes/symbol", "Bits/byte"]
    results = evaluation.results
    prompted = {f"After a {kind}": [one.prompt_bits(kind) for one in results] for kind in PLACES}
    prompted = {title: column for title, column in prompted.items() if any(column)}
    header += [*(["Spread", "Passes"] if trained else []), *prompted, "Encoding MB/s"]
    lines = [
        f"The {judge_name(evaluation)}: trained on {evaluation.train_bytes:,} bytes, and tested on "
        f"{evaluation.test_bytes:,} bytes in {evaluation.test_documents:,} other documents.",
        "",
        columns([header, *map(row, evaluation.results, *prompted.values())]),
        "",
        *_by_input(evaluation),
        "More bytes per symbol make shorter sequences. Fewer bits per byte mean better learning.",
    ]
    if prompted:
        lines.append("After a line or word: the bits of the next 30 bytes, where a prompt ends.")
    if not all(result.lossless for result in evaluation.results):
        lines.append(f"* This {LOSSY}.")
    if evaluation.settings.compression_rate is not None:
        lines.append("The row of raw bytes is trained on those alone.")
    if any(result.passes > 2 for result in evaluation.results):
        lines.append("The judge read its text more than twice over; more text would be fairer.")
    closer = "" if trained else " For close results, use --judge transformer."
    return "\n".join([*lines, CAVEAT + closer])


def _by_input(evaluation: Evaluation) -> list[str]:
    sizes = {name: size for name, (_, size) in evaluation.inputs.items()}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:MOST_INPUTS]
    rows = [["Bytes/symbol; bits/byte", "Bytes", *(result.name for result in evaluation.results)]]
    found, cell = list(map(evaluation.by_input, evaluation.results)), _CELL.format_map
    rows += [[name, f"{sizes[name]:,}", *(cell(one[name]) for one in found)] for name in largest]
    more = [f"--json has all {len(sizes):,} inputs."] if len(sizes) > MOST_INPUTS else []
    return [columns(rows), *more, ""] if len(sizes) > 1 else []


def as_json(evaluation: Evaluation) -> str:
    body = asdict(evaluation)
    del body["inputs"]
    for result, entry in zip(evaluation.results, body["results"], strict=True):
        del entry["by_document"]
        entry["spread"], entry["by_input"] = result.spread, evaluation.by_input(result)
        entry["after_prompts"] = {kind: result.prompt_bits(kind) for kind in PLACES}
    return json.dumps({**body, "note": CAVEAT}, indent=1)


def plot(evaluation: Evaluation) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axis = figure.subplots()
    for result in evaluation.results:
        x, y = result.bytes_per_symbol, result.bits_per_byte
        colour = "#0072b2" if result.is_recipe else "#777777"
        axis.plot([x, x], [min(result.by_seed), max(result.by_seed)], color=colour)
        axis.plot(x, y, "o", color=colour)
        name = printable(result.name)[-40:] + ("" if result.lossless else " (lossy)")
        axis.annotate(
            name, (x, y), (0, 7), textcoords="offset points", ha="center", parse_math=False
        )
    axis.margins(0.2)
    axis.spines[["top", "right"]].set_visible(False)
    axis.set_title(f"The {judge_name(evaluation)}\n{CAVEAT}", fontsize=10)
    axis.set_xlabel("bytes per symbol (higher is denser)")
    axis.set_ylabel("the judge's held-out bits per byte\n(lower is learned better; not storage)")
    return figure
