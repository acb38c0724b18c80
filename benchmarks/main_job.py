"""The main job with fast-v1: its model, its two stages and its widths, beside code-v1.

python -m benchmarks.main_job FOLDER   trains fast-v1 again, into FOLDER
"""

import json
import os
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import common, corpora, general, general_text, large_text, peers, running
from benchmarks.common import Process, Table, rate
from compressor import Codec, Splitter, Tokenizer

# A kind of text weighs what it measures. Chinese gets more, for its thousands of characters.
MORE_WEIGHT = {"chinese": 1.5}
CODE_V1_WEIGHTS = dict(zip(peers.TRAINING_TEXT, (88, 5, 5, 2), strict=True))


def _train(folder: str, weights: dict[Path, float]) -> Process:
    flags = [word for path, w in weights.items() for word in ("--input_file", path, "--weight", w)]
    return common.run("train", "--preset", "hashed", "--output_dir", folder, "--overwrite", *flags)


def train_fast_v1(folder: str) -> Process:
    weights = {}
    for kind in general_text.RECIPES["general-v2"]:
        path = general_text.fetch(kind)
        size = common.size(json.loads(line)["text"] for line in path.read_text().splitlines())
        weights[path] = size * MORE_WEIGHT.get(kind, 1)
    return _train(folder, weights)


def _bits_per_byte(model: str, texts: list[str]) -> str:
    scores = Splitter.load(entropy_model_path=model, score="surprisal").scores_batch(texts)
    return f"{np.concatenate(scores).mean(dtype=float):.3f}"


def training() -> Table:
    on_code = {corpora.fetch(name): weight for name, weight in CODE_V1_WEIGHTS.items()}
    rows = []
    for name, train in {
        "`fast-v1`'s": train_fast_v1,
        "`code-v1`'s": lambda folder: _train(folder, on_code),
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            took, summary = train(folder), json.loads(Path(folder, "training.json").read_text())
            is_bundled = Tokenizer.load(folder).fingerprint == Tokenizer.load("fast-v1").fingerprint
            rows.append((
                f"{name}, {summary['history'][0]['bytes'] / 1e6:.0f} MB", f"{took.seconds:.0f} s",
                f"{took.peak_memory / 1e9:.1f} GB", _bits_per_byte(folder, common.texts()),
                "`fast-v1`" if is_bundled else "",
            ))  # fmt: skip
    return Table(("Text", "Time", "Peak memory", "Bits per byte", "Gives"), rows)


def density() -> Table:
    rows = []
    for name, title in general.TESTS.items():
        texts, ratios, bits = corpora.texts(name), [], []
        for model in ("fast-v1", "code-v1"):
            splitter, codec = Splitter.load(model, device="cpu"), Codec.load(model)
            scores = splitter.scores_batch(texts)
            coded = codec.encode_batch(texts, [splitter.cut(one) for one in scores])
            ratios.append(common.size(texts) / sum(map(len, coded)))
            bits.append(np.concatenate(scores).mean(dtype=float))
        rows.append((title, *(f"{x:.2f}" for x in (*ratios, ratios[0] / ratios[1], *bits))))
    by_byte = ("Bits per byte: `fast-v1`", "`code-v1`")
    return Table(("Text", "Bytes per symbol: `fast-v1`", "`code-v1`", "Ratio", *by_byte), rows)


def _both_stages(source: Path, *flags) -> tuple[Process, Process]:
    with tempfile.TemporaryDirectory() as splits:
        split = common.run("split", "--input_file", source, "--output_dir", splits, *flags)
        return split, common.stage("compress", splits, *flags)


def stages() -> Table:
    source, size, rounds = large_text.fetch(), large_text.size(), defaultdict(list)
    lines = source.read_bytes().splitlines(keepends=True)[::40]
    (part := corpora.FOLDER / "large-fortieth.jsonl").write_bytes(b"".join(lines))
    part_size = common.size(json.loads(line)["text"] for line in lines)
    _both_stages(part)  # compiles the kernels
    for _ in range(3):
        split, compress = (one.seconds for one in _both_stages(source))
        slow = sum(one.seconds for one in _both_stages(part, "--recipe", "code-v1"))
        for name, speed in {
            "`entropy-split`": size / split,
            "`entropy-compress`": size / compress,
            "**Both stages**": size / (split + compress),
            "`run`": size / common.stage("run", source).seconds,
            "Both stages with `--recipe code-v1`": part_size / slow,
            running.REWRITING: size / running.rewrite(source).seconds,
        }.items():
            rounds[name].append(speed)
    base = median(rounds["Both stages with `--recipe code-v1`"])
    rows = [
        (name, rate(median(all_)), f"{median(all_) / base:.0f}x") for name, all_ in rounds.items()
    ]
    return Table(("Command", "Rate", "Beside `code-v1`"), rows)


@contextmanager
def _one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def scaling() -> Table:
    source, rounds = large_text.fetch(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        with open(tenfold := Path(folder, "tenfold.jsonl"), "wb") as out:
            out.writelines([source.read_bytes()] * 10)
        for path, copies, repeats in ((source, 1, 5), (tenfold, 10, 1)):
            for _ in range(repeats):
                rounds[copies, 2].append(common.stage("run", path))
                with _one_core():
                    rounds[copies, 1].append(common.stage("run", path))
    rows = []
    for copies in (1, 10):
        one, two = (median(run.seconds for run in rounds[copies, cores]) for cores in (1, 2))
        memory = median(run.peak_memory for run in rounds[copies, 2])
        rows.append((
            f"{copies * large_text.size() / 1e6:,.0f} MB", f"{one:.1f} s", f"{two:.1f} s",
            f"{one / two:.2f}x", f"{memory / 1e6:.0f} MB",
        ))  # fmt: skip
    return Table(("Text", "One core", "Two cores", "Gain", "Peak memory on two"), rows)


def wide() -> Table:
    texts, rows = common.texts()[::12], []
    for model, bits in (*(("fast-v1", bits) for bits in (12, 16, 20, 24, 32, 64)), ("code-v1", 32)):
        starts, coded, back = Splitter.load(model, device="cpu").split_batch(texts), [], []
        # Each has its own codec, so that no call finds what another has left in a cache.
        encoder, decoder = (
            Codec.load(compression_model_path=model, output_window_size=bits, device="cpu")
            for _ in range(2)
        )
        for codec in (encoder, decoder):
            codec.decode_batch(codec.encode_batch(["compile the kernels"], [[0]]))
        encoding = common.seconds(lambda: coded.extend(encoder.encode_batch(texts, starts)))  # noqa: B023
        decoding = common.seconds(lambda: back.extend(decoder.decode_batch(coded)))  # noqa: B023
        assert back == texts
        size = common.size(texts)
        rows.append((
            f"`{model}`", str(bits), f"{size / sum(map(len, coded)):.2f}", rate(size / encoding),
            rate(size / decoding),
        ))  # fmt: skip
    return Table(("Model", "Window bits", "Bytes per symbol", "Encode", "Decode"), rows)


if __name__ == "__main__":
    print(train_fast_v1(sys.argv[1]))
