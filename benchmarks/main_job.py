"""The main job with fast-v2: its model, its two stages and its widths, beside code-v1.

python -m benchmarks.main_job FOLDER   trains fast-v2 again, into FOLDER
"""

import json
import os
import re
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import (
    common,
    corpora,
    general,
    general_text,
    large_text,
    modern_text,
    peers,
    prose,
    running,
)
from benchmarks.common import Process, Table, rate
from compressor import Codec, Splitter, Tokenizer
from compressor.evaluation import candidates, other_tokenizers, prompts

# A kind of text weighs its size times this. The weights divide the codebook among the languages.
WEIGHTS = {
    "python": 2.8, "english": 0.7, "european": 0.8, "cyrillic": 0.8, "other-scripts-2": 0.9,
    "many-scripts": 0.9, "wikipedia": 3, "sentences-th": 0.7, "sentences-zh": 2,
    "sentences-ja": 1.5, "words-es": 0.25, "words-ru": 0.35, "words-ar": 0.25, "words-hi": 0.22,
    "words-th": 0.4, "words-ko": 0.2,
}  # fmt: skip


def _train(folder: str, weights: dict[Path, float]) -> Process:
    flags = [word for path, w in weights.items() for word in ("--input_file", path, "--weight", w)]
    return common.run("train", "--preset", "hashed", "--output_dir", folder, "--overwrite", *flags)


def train_fast_v2(folder: str) -> Process:
    paths = {kind: general_text.fetch(kind) for kind in general_text.RECIPES["general-v2"]}
    paths |= {kind: modern_text.fetch(kind) for kind in modern_text.KINDS}
    sizes = {kind: common.size(large_text.texts(path)) for kind, path in paths.items()}
    return _train(folder, {paths[kind]: sizes[kind] * WEIGHTS.get(kind, 1) for kind in paths})


def _bits_per_byte(model: str, texts: list[str]) -> str:
    scores = Splitter.load(entropy_model_path=model, score="surprisal").scores_batch(texts)
    return f"{np.concatenate(scores).mean(dtype=float):.3f}"


def training() -> Table:
    with tempfile.TemporaryDirectory() as folder:
        took, summary = train_fast_v2(folder), json.loads(Path(folder, "training.json").read_text())
        is_bundled = Tokenizer.load(folder).fingerprint == Tokenizer.load("fast-v2").fingerprint
    row = (
        f"{summary['history'][0]['bytes'] / 1e6:.0f} MB", f"{took.seconds:.0f} s",
        f"{took.peak_memory / 1e9:.1f} GB", "yes" if is_bundled else "no",
    )  # fmt: skip
    return Table(("Text", "Time", "Peak memory", "Gives `fast-v2` bit for bit"), [row])


def density() -> Table:
    """The strongest peer is the densest BPE for each text."""
    ours = [candidates.from_recipe(name) for name in ("fast-v2", "general-v2", "fast-v1")]
    others = {"GPT-2": other_tokenizers.load_tokenizer(peers.GPT2), "regex": general.regex_bpe()}
    bpes = [other_tokenizers.from_tokenizer(*named) for named in others.items()]
    tests = {title: prose.texts(title) for title in prose.TITLES}
    for name in ("benchmark", "unseen-javascript", "unseen-c"):
        tests[general.TESTS[name]] = [text.encode() for text in corpora.texts(name)]
    rows = []
    for title, texts in tests.items():
        ratios = [general.ratio(candidate, texts) for candidate in (*ours, *bpes)]
        beside = ratios[0] / max(ratios[len(ours) :]), ratios[0] / ratios[1]
        cells = (ratios[0], *ratios[len(ours) :], beside[0], ratios[1], beside[1], ratios[2])
        rows.append((title, *(f"{cell:.2f}" for cell in cells)))
    header = ("**`fast-v2`**", "GPT-2", "Regex BPE", "Beside the denser BPE", "`general-v2`")
    return Table(("Text", *header, "Beside it", "`fast-v1`"), rows)


def changed_prompts() -> Table:
    """At the places of `evaluate`, but a line's end is the last newline of a run."""
    places = {"line": re.compile(rb"(?<=\n)(?=[^\n])"), "word": prompts.PLACES["word"]}
    tests = {"Python": [text.encode() for text in common.texts()], "English": prose.english()}
    compared = [candidates.from_recipe(name) for name in ("fast-v2", "general-v2", "fast-v1")]
    compared.insert(1, other_tokenizers.from_tokenizer("Regex BPE", general.regex_bpe()))
    rows = []
    for candidate in compared:
        cells = []
        for texts, pattern in product(tests.values(), places.values()):
            found = [(text, at.start()) for text in texts for at in pattern.finditer(text)]
            found = found[:: len(found) // 2000 + 1]
            alone = candidate.encode([text[:at] for text, at in found])
            whole = candidate.encode([text for text, _ in found])
            differs = [
                not np.array_equal(a, b[: len(a)]) for a, b in zip(alone, whole, strict=True)
            ]
            cells.append(f"{np.mean(differs):.0%}" if any(differs) else "none")
        rows.append((f"`{candidate.name}`" if candidate.is_recipe else candidate.name, *cells))
    return Table(("Symbols", *(f"{text}: a {end}" for text, end in product(tests, places))), rows)


def _both_stages(source: Path, *flags) -> tuple[Process, Process]:
    with tempfile.TemporaryDirectory() as splits:
        split = common.run("split", "--input_file", source, "--output_dir", splits, *flags)
        return split, common.stage("compress", splits, *flags)


def stages() -> Table:
    source, size, rounds = large_text.fetch(), large_text.size(), defaultdict(list)
    lines = source.read_bytes().splitlines(keepends=True)[::40]
    (part := corpora.FOLDER / "large-fortieth.jsonl").write_bytes(b"".join(lines))
    part_size = common.size(json.loads(line)["text"] for line in lines)
    fast_v1 = ("--recipe", "fast-v1")
    for flags in ((), fast_v1):  # compiles the kernels
        _both_stages(part, *flags), common.stage("run", part, *flags)
    for _ in range(3):
        split, compress = (one.seconds for one in _both_stages(source))
        earlier = sum(one.seconds for one in _both_stages(source, *fast_v1))
        slow = sum(one.seconds for one in _both_stages(part, "--recipe", "code-v1"))
        for name, speed in {
            "`entropy-split`": size / split,
            "`entropy-compress`": size / compress,
            "**Both stages**": size / (split + compress),
            "`run`": size / common.stage("run", source).seconds,
            "Both stages with `--recipe fast-v1`": size / earlier,
            "`run` with it": size / common.stage("run", source, *fast_v1).seconds,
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
    for model, bits in (*(("fast-v2", bits) for bits in (12, 16, 20, 24, 32, 64)), ("code-v1", 32)):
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
    print(train_fast_v2(sys.argv[1]))
