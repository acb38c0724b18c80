"""Bytes per symbol on text that neither we nor the BPEs were trained on."""

import numpy as np

from benchmarks import common, corpora, peers
from benchmarks.common import Table
from compressor import Codec, Splitter

CORPORA = {
    "benchmark": "Benchmark corpus",
    "unseen-python": "Other Python",
    "unseen-javascript": "JavaScript",
    "unseen-english": "English prose",
    "unseen-cyrillic": "Cyrillic script",
}


def measure() -> Table:
    splitter, codec, rows = (
        Splitter.load(entropy_model_path="code-v1", device="cpu"),
        Codec.load("code-v1"),
        [],
    )
    bpes = {f"BPE by {by}": peers.trained_bpe(by) for by in ("regex", "line")}
    for name, title in CORPORA.items():
        texts = corpora.texts(name)
        scores = common.scores() if name == "benchmark" else splitter.scores_batch(texts)
        counts = {}
        for quantile, label in (
            (0.90, "Ours at 0.90"),
            (0.95, "Ours at 0.95"),
            (1.0, "Ours, no cuts"),
        ):
            starts = [splitter.cut(own, quantile) for own in scores]
            counts[label] = sum(map(len, codec.encode_batch(texts, starts)))
        for label, bpe in bpes.items():
            counts[label] = sum(map(len, bpe.encode_batch_fast(texts)))
        ratios = {label: common.size(texts) / count for label, count in counts.items()}
        bits = np.concatenate(scores).mean(dtype=float)
        rows.append((title, *(f"{ratio:.2f}" for ratio in ratios.values()), f"{bits:.2f}"))
    return Table(("Text", *ratios, "The model's bits per byte"), rows)
