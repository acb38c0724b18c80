"""The paper's three kinds of proxy side by side."""

from benchmarks import corpora, peers
from benchmarks.common import Table
from compressor.analysis import Study


def measure() -> Table:
    study = Study.load(corpora.fetch("benchmark"), sample_bytes=None, recipe="code-v1")
    found = study.compare(["general-v2", "general-v1"], [peers.GPT2], fuzzy=True)
    header, *rows = found.tables()["Overall"]
    close = (measures.collisions.close_share for measures in found.overall.compressors.values())
    cells = ["" if share is None else f"{share:.0%}" for share in close]
    rows = [(*row, cell) for row, cell in zip(rows, cells, strict=True)]
    return Table(("Symbols", *header[1:], "Nearly alike"), rows)
