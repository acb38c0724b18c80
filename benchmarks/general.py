"""general-v1: its fit, and its symbols beside a regex BPE that was trained on the same text.

python -m benchmarks.general FOLDER   fits it again, into FOLDER
"""

import json
import sys
import tempfile
from functools import cache

from benchmarks import common, corpora, general_text, peers
from benchmarks.common import Process, Table
from compressor import Tokenizer
from compressor.evaluation import candidates, ngram
from compressor.records.holding_out import is_held_out

TESTS = {
    "benchmark": "Benchmark corpus",
    "unseen-python": "Other Python",
    "unseen-javascript": "JavaScript",
    "unseen-c": "C",
    "unseen-english": "English prose",
    "unseen-cyrillic": "Cyrillic script",
    "unseen-chinese": "Chinese",
    "unseen-japanese": "Japanese",
    "unseen-thai": "Thai",
}


def fit(folder: str) -> Process:
    """Each kind weighs what it measures, so the mix is the one that the BPE sees."""
    flags = ["--project_key", "project", "--sample_bytes", 0, "--overwrite"]
    for kind in general_text.KINDS:
        size = sum(map(len, _fitted_texts(kind)))
        flags += ["--input_file", general_text.fetch(kind), "--weight", size]
    return common.run("fit", "--output_dir", folder, *flags)


@cache
def _fitted_texts(kind: str) -> list[bytes]:
    found = (json.loads(line)["text"].encode() for line in general_text.fetch(kind).open())
    return [text for text in found if not is_held_out(text)]


def texts() -> list[bytes]:
    return [text for kind in general_text.KINDS for text in _fitted_texts(kind)]


def regex_bpe():
    return peers.bpe("general", "regex", texts)


def scores(candidate: candidates.Candidate) -> dict[str, tuple[float, float]]:
    """For each test: bytes per symbol, and the n-gram judge's bits per byte."""
    tests = {name: [text.encode() for text in corpora.texts(name)] for name in TESTS}
    coded = {name: candidate.encode(own) for name, own in tests.items()}
    flat = [symbols for own in coded.values() for symbols in own]
    bits, found = iter(ngram.bits(candidate.encode(texts()), flat, candidate.vocab_size)), {}
    for name, own in tests.items():
        size = sum(map(len, own))
        found[name] = size / sum(map(len, coded[name])), sum(next(bits) for _ in own) / size
    return found


def measure() -> Table:
    ours = scores(candidates.from_recipe("general-v1"))
    theirs = scores(candidates.from_tokenizer("BPE", regex_bpe()))
    rows = []
    for name, title in TESTS.items():
        (ratio, bits), (bpe_ratio, bpe_bits) = ours[name], theirs[name]
        rows.append((
            title, f"{ratio:.2f}", f"{bpe_ratio:.2f}", f"{ratio / bpe_ratio - 1:+.1%}",
            f"{bits:.3f}", f"{bpe_bits:.3f}", f"{bits / bpe_bits - 1:+.1%}",
        ))  # fmt: skip
    header = (
        "Text",
        "Bytes per symbol",
        "The BPE's",
        "Difference",
        "N-gram",
        "The BPE's",
        "Difference",
    )
    return Table(header, rows)


def fitting() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        fitted = fit(folder)
        same = Tokenizer.load(folder).fingerprint == Tokenizer.load("general-v1").fingerprint
    row = (
        f"{sum(map(len, texts())) / 1e6:.0f} MB", f"{fitted.seconds:.0f} s",
        f"{fitted.peak_memory / 1e9:.1f} GB", "`general-v1`" if same else "another recipe",
    )  # fmt: skip
    return Table(("Text", "Time", "Peak memory", "Gives"), [row])


if __name__ == "__main__":
    print(fit(sys.argv[1]))
