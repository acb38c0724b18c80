"""Text marked by window, and small tables, for a notebook or a terminal. Text is always escaped."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence

from compressor.analysis.comparison import NOTE, Comparison, Table
from compressor.analysis.predictability import tables as predictability_tables
from compressor.analysis.sample import Item
from compressor.analysis.study import Study
from compressor.display import escape, printable
from compressor.evaluation.evaluate import Evaluation

COLOURS = ("#cfe8fa", "#fde7b8", "#cdeedd", "#f3d6e8")
CLOSE = 1.02  # the n-gram judge cannot tell smaller gaps
_ANSI_COLOURS = (153, 223, 157, 218)


class Html(str):
    """A string that notebooks show as HTML."""

    def _repr_html_(self) -> str:
        return str(self)


def window_texts(study: Study, item: Item, start: int, length: int) -> Iterator[tuple[int, str]]:
    """Each window's offset and characters. A character goes with the window of its first byte."""

    def boundary(at: int) -> int:
        while at < len(item.text) and item.text[at] & 0xC0 == 0x80:
            at += 1
        return at

    for low, high in study.windows(item).tolist():
        if start <= low < start + length and boundary(low) < boundary(high):
            yield low, printable(item.text[boundary(low) : boundary(high)].decode(errors="replace"))


def windows_html(study: Study, item: Item, start: int = 0, length: int = 700) -> Html:
    spans = (
        f'<span style="background:{COLOURS[i % len(COLOURS)]}">{escape(text)}</span>'
        for i, (_, text) in enumerate(window_texts(study, item, start, length))
    )
    return Html(
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(item.name)}</b>: '
        f"{item.ratio:.2f} bytes per symbol"
        f'<pre style="white-space:pre-wrap;color:#111">{"".join(spans)}</pre></div>'
    )


def windows_text(study: Study, item: Item, length: int, colour: bool) -> str:
    """In colours, or with a bar before each window."""
    texts = [text for _, text in window_texts(study, item, 0, length)]
    if not colour:
        return "".join(f"|{text}" for text in texts)
    return "".join(
        "\n".join(f"\x1b[30;48;5;{_ANSI_COLOURS[i % 4]}m{line}\x1b[0m" for line in text.split("\n"))
        for i, text in enumerate(texts)
    )


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> Html:
    def line(tag: str, cells: Sequence[object]) -> str:
        style = 'style="text-align:left"'
        return "<tr>" + "".join(f"<{tag} {style}>{escape(str(c))}</{tag}>" for c in cells) + "</tr>"

    body = "".join([line("th", header), *(line("td", row) for row in rows)])
    return Html(f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>')


def advice(judged: Evaluation) -> Html:
    """Which symbols to choose: the densest of those that are learned about as well as the best."""
    lossless = [result for result in judged.results if result.lossless]
    best = min(lossless, key=lambda result: result.bits_per_byte)
    close = (result for result in lossless if result.bits_per_byte <= CLOSE * best.bits_per_byte)
    chosen = max(close, key=lambda result: result.bytes_per_symbol)
    said = f"Choose {chosen.name if chosen.is_recipe else f'a BPE, such as {chosen.name}'}. "
    said += f"Of the symbols within {CLOSE - 1:.0%} of the fewest bits per byte, it is the densest."
    rows = [(r.name, f"{r.bytes_per_symbol:.2f}", f"{r.bits_per_byte:.3f}") for r in lossless]
    figures = table(rows, ("Symbols", "Bytes per symbol", "Bits per byte"))
    return Html(f'<p class="tex2jax_ignore mathjax_ignore"><b>{escape(said)}</b></p>{figures}')


def comparison(found: Comparison) -> Html:
    return Html(f"{_titled(found.tables())}<p>{NOTE}</p>")


def predictability(study: Study, field: str | None = None) -> Html:
    """The model's bits per byte by a field's values, and the documents at each end."""
    return Html(_titled(predictability_tables(study, field)))


def _titled(tables: dict[str, Table]) -> str:
    return "".join(
        f'<h4 class="tex2jax_ignore mathjax_ignore">{escape(title)}</h4>{table(rows, header)}'
        for title, (header, *rows) in tables.items()
    )


def page(
    study: Study, found: Comparison, pngs: Mapping[str, bytes], items: Iterable[Item], length: int
) -> str:
    """One file, with no script and nothing to fetch. `pngs` are pictures, by their titles."""
    pictures = "".join(
        f'<h4>{title}</h4><img alt="{title}" src="data:image/png;base64,{b64encode(png).decode()}">'
        for title, png in pngs.items()
    )
    style = "body { font: 15px system-ui; margin: 2em } td, th { padding: 2px 16px 2px 0 } "
    style += "img { max-width: 100% }"
    windows = (windows_html(study, item, 0, length) for item in items)
    return (
        f"<!doctype html><html lang=en><meta charset=utf-8><title>entropy-window</title>"
        f"<style>{style}</style>{table(study.summary().items())}{comparison(found)}"
        f"{predictability(study, found.field)}{pictures}{''.join(windows)}"
    )
