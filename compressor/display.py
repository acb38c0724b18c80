"""Users' text on a terminal or a page."""

import html
from collections.abc import Sequence


def printable(text: str) -> str:
    """Control characters as escapes, so that they show and cannot drive a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def escape(text: str) -> str:
    """Text for HTML. Control characters are escaped too, since some reorder the text near them."""
    return html.escape(printable(text))


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first column is aligned left, and the others right."""
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )
