"""What keeping scores costs, how fast they are cut again, and how well they show junk."""

import base64
import gzip
import random
import re
import tempfile
from functools import partial

import numpy as np

from benchmarks import common, corpora, running
from benchmarks.common import Table, rate
from compressor import Splitter

DOCUMENT_BYTES = 2000
REAL = ("benchmark", "unseen-javascript", "unseen-english", "unseen-cyrillic", "unseen-chinese")
MINIFIED = corpora.Corpus("jquery@3.7.1 lodash@4.17.21 d3@7.9.0", r"\.min\.js$", 400_000)


def speed() -> Table:
    source = corpora.fetch("train-python")
    size, split = common.size(corpora.texts("train-python")), partial(common.stage, "split")
    rule = ("--base_global_quantile", 0.8, "--base_monotonic_quantile", 0.8)
    entropy = ("--score", "entropy")
    with tempfile.TemporaryDirectory() as kept:
        common.run("split", "--input_file", source, "--output_dir", kept, "--keep_scores", "bytes")
        works = {
            "`entropy-split`": partial(split, source),
            "With `--keep_scores document`": partial(split, source, "--keep_scores", "document"),
            "With `--keep_scores bytes`": partial(split, source, "--keep_scores", "bytes"),
            "`entropy-split --score entropy`": partial(split, source, *entropy),
            "That with `--keep_scores document`": partial(
                split, source, *entropy, "--keep_scores", "document"
            ),
            "**Cutting again,** at quantiles": partial(split, kept, *rule),
            "Only `json.loads` and `json.dumps` of each line with scores, on one core": partial(
                running.rewrite, f"{kept}/{source.name}"
            ),
            "The same of each line without": partial(running.rewrite, source),
        }
        seconds = common.in_turn(5, works)
    return Table(("Command", "Rate"), [(name, rate(size / s)) for name, s in seconds.items()])


def _pieces(texts: list[str], most: int = 300) -> list[str]:
    data = "".join(texts).encode()
    starts = range(0, len(data) - DOCUMENT_BYTES, max(DOCUMENT_BYTES, len(data) // most))
    return [data[at : at + DOCUMENT_BYTES].decode(errors="ignore") for at in starts]


def _junk(real: list[str]) -> dict[str, list[str]]:
    rng = random.Random(0)
    minified = [
        r["text"] for p in MINIFIED.packages.split() for r in corpora.documents(p, MINIFIED)
    ]
    lines = [line for text in real for line in re.findall(r".{20,}\n", text)]
    not_ascii = [text for text in real if len(text.encode()) > 1.3 * len(text)]
    return {
        "base64": _pieces([base64.b64encode(rng.randbytes(200_000)).decode()]),
        "Minified JavaScript": _pieces(minified, 100),
        "One line, repeated": [(line * 100)[:DOCUMENT_BYTES] for line in rng.sample(lines, 100)],
        "UTF-8 read as Latin-1": _pieces([t.encode().decode("latin-1") for t in not_ascii], 100),
    }


def _separation(junk: np.ndarray, real: np.ndarray) -> str:
    """The chance that a junk document ranks beyond a real one, on the side where most do."""
    above = (junk[:, None] > real).mean()
    return f"{max(above, 1 - above):.2f} ({'higher' if above > 0.5 else 'lower'})"


def junk() -> Table:
    real = [piece for name in REAL for piece in _pieces(corpora.texts(name))]
    splitter = Splitter.load(score="surprisal")

    def measures(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        bits = [scores.mean() for scores in splitter.scores_batch(texts)]
        packed = [len(gzip.compress(text.encode())) / len(text.encode()) for text in texts]
        return np.array(bits), np.array(packed)

    usual = measures(real)
    rows = [("Real text", str(len(real)), f"{np.median(usual[0]):.2f}", "", "")]
    for name, texts in _junk(real).items():
        found = measures(texts)
        cells = map(_separation, found, usual)
        rows.append((name, str(len(texts)), f"{np.median(found[0]):.2f}", *cells))
    header = ("Text", "Documents", "Median bits per byte", "AUC: bits per byte", "AUC: gzip ratio")
    return Table(header, rows)
