"""The paper's three kinds of proxy side by side, and the fuzzy coder's costs."""

import os
import tempfile
from unittest.mock import patch

from benchmarks import common, corpora, peers
from benchmarks.common import Table, rate
from compressor import Codec
from compressor.analysis import Study


def measure() -> Table:
    study = Study.load(corpora.fetch("benchmark"), sample_bytes=None, recipe="code-v1")
    found = study.compare(["general-v2", "general-v1"], [peers.GPT2], fuzzy=True)
    header, *rows = found.tables()["Overall"]
    close = (measures.collisions.close_share for measures in found.overall.compressors.values())
    cells = ["" if share is None else f"{share:.0%}" for share in close]
    rows = [(*row, cell) for row, cell in zip(rows, cells, strict=True)]
    return Table(("Symbols", *header[1:], "Nearly alike"), rows)


def fuzzy() -> Table:
    texts, starts = common.texts(), common.starts()
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, ENTROPY_WINDOW_CACHE=cache):
        building = common.seconds(lambda: Codec.load(compression_model_path="code-v1", fuzzy=True))
        codecs = {
            "Lossless": Codec.load("code-v1"),
            "Fuzzy": Codec.load(compression_model_path="code-v1", fuzzy=True),
        }
        works = {
            name: lambda codec=codec: list(map(codec.encode, texts, starts))
            for name, codec in codecs.items()
        }
        took = common.in_turn(7, works)
    built = {"Lossless": "bundled", "Fuzzy": f"{building:.0f} s"}
    rows = [(name, rate(common.size(texts) / took[name]), built[name]) for name in codecs]
    return Table(("Codes", "`Codec.encode`", "Building the codebook"), rows)
