"""A summary as one HTML page with no scripts and nothing to fetch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from compressor.display import escape
from compressor.reporting import text
from compressor.reporting.runs import Run
from compressor.reporting.summary import Summary, activity_of

COLOURS = {
    "starting": "#999999",
    "reading": "#56b4e9",
    "model": "#0072b2",
    "coding": "#009e73",
    "writing": "#e69f00",
    "validation": "#cc79a7",
    "waiting": "#d55e00",
}
WIDTH, LABELS, MOST_MARKS = 960, 230, 30_000
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 980px; margin: 2em auto; color: #1b1b1b }
h1 { font-size: 1.4em; overflow-wrap: anywhere } h2 { font-size: 1.1em; margin-top: 1.6em }
table { border-collapse: collapse } th, td { text-align: left; padding: 3px 14px 3px 0 }
.shards tr { border-top: 1px solid #ddd } svg { width: 100%; font-size: 12px }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 1em }
"""


def render(summary: Summary, runs: list[Run]) -> str:
    facts = (f"<tr><th>{k}<td>{escape(v)}" for k, v in text.headlines(summary).items())
    rows = (_cells("td", text.row(shard, summary)) for shard in summary.shards)
    spent = [
        (a, s, f"{s:.1f} s", COLOURS.get(a, "#000")) for a, s in summary.seconds_by_activity.items()
    ]
    rates = []
    for shard in summary.shards:
        if rate := shard.bytes_per_second:
            colour = COLOURS["waiting" if shard.name in summary.stragglers else "model"]
            rates.append((shard.name, rate, text.size(rate, "B/s"), colour))
    sections = {
        "Advice": "".join(f"<p>{escape(line)}" for line in summary.advice),
        "Where the time went, summed over shards": _bars(spent),
        "Rate of each shard (stragglers in orange)": _bars(rates),
        "Timeline": _timeline(runs),
        "Shards": f"<table class=shards>{_cells('th', text.COLUMNS)}{''.join(rows)}</table>",
    }
    title = f"entropy-window: {escape(summary.folder)}"
    return (
        f"<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title>"
        f"<style>{_STYLE}</style><h1>{title}</h1><table>{''.join(facts)}</table>"
        + "".join(f"<h2>{name}</h2>{body}" for name, body in sections.items() if body)
    )


def _cells(tag: str, cells: Iterable[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}" for cell in cells)


def _rect(x: float, y: float, width: float, height: float, colour: str, tip: str) -> str:
    box = f'x="{x:.1f}" y="{y:.1f}" width="{max(width, 0.3):.1f}" height="{height:.1f}"'
    return f'<rect {box} fill="{colour}"><title>{escape(tip)}</title></rect>'


def _label(x: float, y: float, words: str, anchor: str = "start") -> str:
    words = words if len(words) < 36 else "…" + words[-34:]
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _row_height(rows: int) -> float:
    """Past 40 rows, they get too thin for labels and are named when pointed at."""
    return 20.0 if rows <= 40 else max(1.0, 600 / rows)


def _bars(bars: Sequence[tuple[str, float, str, str]]) -> str:
    if not bars:
        return ""
    step, scale = _row_height(len(bars)), (WIDTH - LABELS - 80) / (max(b[1] for b in bars) or 1)
    marks = []
    for i, (name, value, said, colour) in enumerate(bars):
        marks.append(_rect(LABELS, i * step, value * scale, 0.8 * step, colour, f"{name}: {said}"))
        if step >= 20:
            marks.append(_label(LABELS - 8, i * step + 12, name, "end"))
            marks.append(_label(LABELS + value * scale + 6, i * step + 12, said))
    return f'<svg viewBox="0 0 {WIDTH} {len(bars) * step}">{"".join(marks)}</svg>'


def _timeline(runs: list[Run]) -> str:
    """Each stretch of a run is divided among its activities, by the time each took in it."""
    runs = [run for run in runs if run.spans]
    if not runs:
        return ""
    lanes = {key: i for i, key in enumerate(sorted({(run.output, run.shard) for run in runs}))}
    first = min(span["start"] for run in runs for span in run.spans)
    length = max(max(run.heard for run in runs) - first, 1e-3)
    step, scale = _row_height(len(lanes)), (WIDTH - LABELS - 30) / length
    marks = []
    for run in runs:
        name, y = f"{run.output} shard {run.shard}", lanes[run.output, run.shard] * step
        start = min(span["start"] for span in run.spans)
        slices = max(1, min(24, MOST_MARKS // (len(COLOURS) * len(runs))))
        each = max(run.heard - start, 1e-3) / slices
        for number in range(slices):
            at = start + number * each
            spent = _spent(run, at, at + each)
            squeeze = min(1.0, each / (sum(spent.values()) or each))  # threads overlap
            for activity, seconds in spent.items():
                x, width = LABELS + (at - first) * scale, seconds * squeeze * scale
                colour = COLOURS.get(activity, "#000")
                marks.append(_rect(x, y, width, 0.8 * step, colour, f"{name}: {activity}"))
                at += seconds * squeeze
    if step >= 20:
        for (output, shard), i in lanes.items():
            marks.append(_label(LABELS - 8, i * step + 12, f"{output} shard {shard}", "end"))
    bottom = len(lanes) * step + 16
    for seconds in (length * tick / 5 for tick in range(6)):
        marks.append(_label(LABELS + seconds * scale, bottom, f"{seconds:,.1f} s", "middle"))
    key = "".join(f'<i class=key style="background:{c}"></i>{name}' for name, c in COLOURS.items())
    return f'<p>{key}</p><svg viewBox="0 0 {WIDTH} {bottom + 4}">{"".join(marks)}</svg>'


def _spent(run: Run, start: float, end: float) -> dict[str, float]:
    spent: dict[str, float] = defaultdict(float)
    for span in run.spans:
        if (overlap := min(end, span["end"]) - max(start, span["start"])) > 0:
            share = overlap / (span["end"] - span["start"])
            spent[activity_of(span["name"])] += share * span["seconds"]
    return spent
