"""A study's figures. Each function returns a matplotlib Figure."""

import io
from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font

from compressor.analysis import peers
from compressor.analysis.comparison import ALL, DELETED_SHARE, MOST_GROUPS, Comparison, groups_of
from compressor.analysis.sample import Item
from compressor.analysis.study import Study
from compressor.analysis.views import COLOURS
from compressor.display import printable
from compressor.evaluation import result_table
from compressor.evaluation.evaluate import Evaluation
from compressor.kernels.arrays import Array
from compressor.storage import JsonObject

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#777777"
RATIO = "bytes per symbol (higher is denser)"
ROW_BYTES = 100


def _figure(columns: int = 2, rows: int = 1, height: float = 3.4) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, height), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel().tolist()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


@cache
def _font_with(character: str) -> str | None:
    """The family of an installed font that can draw it."""
    plain = (font for font in fontManager.ttflist if font.style == "normal" and font.weight == 400)
    fonts = sorted(plain, key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name))
    usable = (font for font in fonts if "Last Resort" not in font.name)
    return next((f.name for f in usable if get_font(f.fname).get_char_index(ord(character))), None)


def _drawable(text: str, family: str = "sans-serif") -> JsonObject:
    """A label's properties. A character that no font has is written as its code point."""
    fonts = {c: _font_with(c) for c in printable(text) if not c.isascii()}
    shown = "".join(c if fonts.get(c, family) else f"U+{ord(c):04X}" for c in printable(text))
    families = dict.fromkeys([family, *filter(None, fonts.values())])
    return {"text": shown, "family": list(families), "parse_math": False}


def _name_rows(axis: Axes, names: list[str]) -> None:
    labels = [_drawable(name[-30:]) for name in names]
    families = dict.fromkeys(family for label in labels for family in label["family"])
    texts = [label["text"] for label in labels]
    axis.set_yticks(range(len(names)), texts, family=list(families), parse_math=False)
    axis.invert_yaxis()


def ratios(study: Study, field: str | None) -> Figure:
    return _by_document(study, field, np.array([item.ratio for item in study.items]), RATIO)


def bits_per_byte(study: Study, field: str | None) -> Figure:
    label = "the model's bits per byte (higher is less predictable)"
    return _by_document(study, field, study.bits_per_byte, label)


def _by_document(study: Study, field: str | None, figures: Array, label: str) -> Figure:
    figure, (left, right) = _figure()
    left.hist(figures, bins=25, color=BLUE)
    left.set(title="By document", xlabel=label, ylabel="documents")
    groups = groups_of(study, field, MOST_GROUPS) or [(ALL, list(range(len(figures))))]
    for row, (_, numbers) in enumerate(groups):
        values = figures[numbers]
        right.scatter(
            values, row + np.linspace(-0.2, 0.2, len(values)), s=12, color=BLUE, alpha=0.6
        )
        right.vlines(np.median(values), row - 0.35, row + 0.35, color=ORANGE)
    _name_rows(right, [name[:24] for name, _ in groups])
    right.title.set(**_drawable(f"By {field}, with medians" if field else "With the median"))
    right.set(xlabel=label)
    return figure


def scores(study: Study, item: Item, start: int = 0, length: int = 300) -> Figure:
    """Bytes on their windows' colours, under the scores that cut them."""
    values = study.scores[study.items.index(item)]
    level, rise = study.splitter.thresholds(values)
    cuts, windows = study.splitter.cut(values), study.windows(item)
    settings, said = study.splitter.settings, "cut: above it"
    if settings.monotonic_threshold is not None or settings.base_monotonic_quantile != 1:
        said += f", or a rise of over {rise:.1f} bits"
    score_name = settings.score_kind.meaning
    start = max(0, min(start, len(values) - length))
    stop = min(len(values), start + length)
    rows = list(pairwise([*range(start, stop, ROW_BYTES), stop]))
    figure, axes = _figure(1, len(rows), 0.7 + 1.5 * len(rows))
    top = 1.1 * max(float(values[start:stop].max()), 1.0)
    for axis, (low, high) in zip(axes, rows, strict=True):
        for number in np.flatnonzero((windows[:, 1] > low) & (windows[:, 0] < high)):
            left, right = windows[number].clip(low, high) - 0.5
            axis.axvspan(left, right, ymax=0.2, color=COLOURS[number % len(COLOURS)], linewidth=0)
        for at in (at for at in range(low, high) if item.text[at] & 0xC0 != 0x80):
            character = item.text[at : at + 4].decode(errors="ignore")[:1]
            drawn = _drawable(character.replace("\n", "¶").replace("\t", "→"), "monospace")
            size, middle = 5 if drawn["text"][1:] else 10, at + (len(character.encode()) - 1) / 2
            axis.text(middle, -0.17 * top, "", ha="center", size=size).set(**drawn)
        axis.plot(range(low, high), values[low:high], color=BLUE, label=score_name)
        axis.axhline(level, color=GREY, linestyle="--", label=f"threshold, {level:.1f} bits")
        shown = cuts[(cuts >= low) & (cuts < high)]
        axis.scatter(shown, values[shown], color=ORANGE, zorder=3, label=said)
        axis.set(
            xlim=(low - 0.5, low + ROW_BYTES - 0.5), ylim=(-0.27 * top, top), ylabel="score in bits"
        )
        axis.set_yticks(np.arange(0, top, 5 * np.ceil(top / 25)))
    axes[-1].set_xlabel("byte offset; each colour is one window")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def sources(found: Comparison) -> Figure:
    """Each compressor's bytes per symbol, for each group of documents. gzip has no symbols."""
    groups, names = [*found.groups, found.overall], [*found.overall.compressors][:-1]
    figure, (axis,) = _figure(1, height=1 + 0.2 * len(groups) * (len(names) + 1))
    for place, name in enumerate(names):
        ratios = [group.compressors[name].bytes_per_symbol for group in groups]
        rows = np.arange(len(groups)) + (place + 0.5 - len(names) / 2) / (len(names) + 1)
        bars = axis.barh(rows, ratios, 1 / (len(names) + 1), label=name[-30:].replace("$", r"\$"))
        axis.bar_label(bars, fmt=" %.2f", size=8)
    _name_rows(axis, [group.name for group in groups])
    axis.set(xlabel=RATIO)
    figure.legend(loc="outside upper center", ncols=len(names), frameon=False)
    return figure


def trade_offs(
    study: Study,
    quantiles: Iterable[float] = (0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0),
    thresholds: Iterable[float] = (2, 4, 6, 8, 10, 12, 16),
) -> Figure:
    figure, axes = _figure()
    ratio = study.text_bytes / len(study.symbols)
    curves = {
        "quantile of each document's scores (1 makes no cuts)": study.ratio_by_quantile(quantiles),
        "threshold in bits": study.ratio_by_threshold(thresholds),
    }
    for axis, (name, curve) in zip(axes, curves.items(), strict=True):
        axis.plot(list(curve), list(curve.values()), "o-", color=BLUE, label="cut again")
        axis.axhline(ratio, color=ORANGE, linestyle="--", label=f"as it is now, {ratio:.2f}")
        axis.set(xlabel=name, ylabel="bytes per symbol")
        axis.legend(frameon=False)
    return figure


def learning(judged: Evaluation) -> Figure:
    return result_table.plot(judged)


def windows(study: Study) -> Figure:
    figure, (left, right) = _figure()
    lengths = np.bincount(study.window_lengths())
    left.bar(range(len(lengths)), 100 * lengths / lengths.sum(), color=BLUE)
    raw = np.mean(study.symbols < 256)
    left.set(title=f"Window lengths; {raw:.2%} of symbols are raw bytes", xlabel="length in bytes")
    left.set(ylabel="% of windows")
    uses = np.sort(np.unique(study.symbols, return_counts=True)[1])[::-1]
    right.semilogx(np.arange(1, len(uses) + 1), 100 * uses.cumsum() / uses.sum(), color=BLUE)
    right.set(title=f"Codebook use: {len(uses):,} different symbols", ylabel="% of all symbols")
    right.set(xlabel="number of different symbols, the commonest first")
    return figure


def stability(found: Comparison) -> Figure:
    """The paper's figure 4."""
    figure, (axis,) = _figure(1, height=1.2 + 0.4 * len(found.edit_distances))
    places = range(len(found.edit_distances))
    for place, distances in zip(places, found.edit_distances.values(), strict=True):
        axis.scatter(
            distances, place + np.linspace(-0.25, 0.25, len(distances)), 8, BLUE, alpha=0.4
        )
        axis.vlines(distances.mean(), place - 0.35, place + 0.35, color=ORANGE)
    _name_rows(axis, list(found.edit_distances))
    axis.set(xlim=(0, 1), xlabel="normalised edit distance of the symbols (lower is more stable)")
    axis.set(
        title=f"After deleting {DELETED_SHARE:.0%} of the characters: documents, and their mean"
    )
    return figure


def collisions(found: Comparison) -> Figure:
    """The paper's figure 6, for each compressor that has any."""
    every = {name: measures.collisions for name, measures in found.overall.compressors.items()}
    colliding = {name: one for name, one in every.items() if one.close_share is not None}
    figure, axes = _figure(len(colliding) or 1, height=3)
    axes[0].set_title("No two chunks have the same symbols")
    for axis, (name, one) in zip(axes, colliding.items(), strict=False):
        axis.bar(*zip(*one.counts, strict=True), color=BLUE, log=True)
        axis.locator_params("x", integer=True)
        axis.title.set(**_drawable(f"{name[-40:]}: {one.segment_share:.0%} of segments collide"))
        axis.set(xlabel="different chunks with the same symbols", ylabel="sequences of symbols")
    return figure


def comparison(study: Study) -> Figure:
    figure, axes = _figure(height=2.4)
    sizes = peers.compare(study)
    for column, (axis, label) in enumerate(
        zip(axes, (RATIO, "stored bits per byte (lower is denser)"), strict=True)
    ):
        shown = {name: value for name, size in sizes.items() if (value := size[column])}
        colours = [BLUE, *[GREY] * (len(shown) - 1)]
        bars = axis.barh(range(len(shown)), list(shown.values()), color=colours)
        axis.bar_label(bars, fmt=" %.2f")
        axis.set(xlabel=label)
        _name_rows(axis, list(shown))
    return figure


def overview(study: Study, found: Comparison) -> dict[str, Figure]:
    """The figures for one page, by title: those that need no further model or codebook."""
    figures = {
        "Bytes per symbol, by document": ratios(study, found.field),
        "The model's bits per byte, by document": bits_per_byte(study, found.field),
        "Scores and cuts in the first document": scores(study, study.items[0]),
        "Window lengths and codebook use": windows(study),
        "Stability": stability(found),
        "Storage": comparison(study),
    }
    if any(one.collisions.close_share is not None for one in found.overall.compressors.values()):
        figures["Collisions"] = collisions(found)
    return figures


def as_png(figure: Figure) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
