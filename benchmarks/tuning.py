"""The gain from tuning on one's own corpus: Moby-Dick, tested on chapters kept out of training."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import common, corpora
from benchmarks.common import Table
from compressor import Codec, Splitter

STEPS = ["--steps", 400, "--checkpoint_steps", 200, "--learning_rate", 0.002]


def measure() -> Table:
    chapters = corpora.texts("unseen-english")
    kept_out, rows = chapters[::5], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.jsonl"
        path.write_text(
            "".join(json.dumps({"text": c}) + "\n" for i, c in enumerate(chapters) if i % 5)
        )
        tuned = Path(folder) / "tuned"
        took = common.run(
            "train", "--input_file", path, "--output_dir", tuned, "--init_from", "code-v1", *STEPS
        )
        for name, model in (
            ("`code-v1`", "code-v1"),
            (f"Tuned for {took.seconds:.0f} s", str(tuned)),
        ):
            splitter = Splitter.load(entropy_model_path=model, **common.AT_95)
            scores = splitter.scores_batch(kept_out)
            coded = Codec.load(model).encode_batch(
                kept_out, [splitter.cut(text_scores) for text_scores in scores]
            )
            ratio = common.size(kept_out) / sum(map(len, coded))
            rows.append((name, f"{np.concatenate(scores).mean(dtype=float):.2f}", f"{ratio:.2f}"))
    return Table(("Model", "Bits per byte", "Bytes per symbol at 0.95"), rows)
