"""How well the judges learn Python and English from each kind of symbols.

python -m benchmarks.learning [ROW ...]   judges those keys of ROWS, and prints each seed
"""

import hashlib
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import common, corpora, general, peers, prose
from benchmarks.common import Table
from compressor import Codec
from compressor.evaluation import candidates, judge_base, other_tokenizers, prompts
from compressor.evaluation.candidates import Candidate
from compressor.evaluation.settings import JudgeSettings
from compressor.outputs import added_fields
from compressor.records import record
from compressor.records.holdout import is_held_out
from compressor.threads import core_count

TRAINING_BYTES = 24_000_000
WORK = corpora.FOLDER / "learning"


def training_file() -> Path:
    def first() -> list[dict[str, str]]:
        records, size = [], 0
        for line in corpora.fetch("train-python").read_text().splitlines():
            if size < TRAINING_BYTES:
                records.append(json.loads(line))
                size += len(records[-1]["text"].encode())
        return records

    return corpora.stored("train-python-24", first)


@cache
def training_texts() -> list[bytes]:
    """Those that `fit` uses, so that every codebook and BPE has seen the same text."""
    texts = (json.loads(line)["text"].encode() for line in training_file().read_text().splitlines())
    return [text for text in texts if not is_held_out(text)]


def fit(name: str, source: Path, *flags) -> str:
    common.run("fit", "--input_file", source, "--output_dir", WORK / name, "--overwrite", *flags)
    return str(WORK / name)


def fitted(name: str, *flags) -> Candidate:
    return candidates.from_recipe(fit(name, training_file(), *flags))


def by_quantiles(score: str, fuzzy: bool = False) -> Candidate:
    """The published method. Its cuts are kept on disk, since the model takes minutes."""
    folder, starts = corpora.FOLDER / f"split-{score}", {}
    for source in (training_file(), corpora.fetch("benchmark")):
        common.run("split", "--input_file", source, "--output_dir", folder, *common.CODE_V1,
                   "--score", score)  # fmt: skip
        for parsed in map(record.parse, (folder / source.name).read_bytes().splitlines()):
            text = record.text_of(parsed, None)
            starts[text] = added_fields.read_segments(parsed, len(text))
    codec = Codec.load(compression_model_path="code-v1", fuzzy=fuzzy)
    return Candidate(
        score, codec.vocab_size, lambda ts: codec.encode_batch(ts, [starts[t] for t in ts]), True
    )


def bpe(within: str) -> Candidate:
    return other_tokenizers.from_tokenizer(
        within, peers.bpe(f"python-{within}", within, training_texts)
    )


BY_PROJECT = ("--project_key", "package")
# key: the row's title, its candidate, and whether the transformer judges it
ROWS: dict[str, tuple[str, Callable[[], Candidate], bool]] = {
    "fast-2": ("**`fast-v2`**", partial(candidates.from_recipe, "fast-v2"), True),
    "regex": ("BPE in GPT-4's regex", partial(bpe, "regex"), True),
    "super": ("SuperBPE", partial(bpe, "super"), True),
    "fit": ("`fit`", partial(fitted, "default", *BY_PROJECT), True),
    "general-2": ("`general-v2`", partial(candidates.from_recipe, "general-v2"), True),
    "line": ("BPE anywhere in a line", partial(bpe, "line"), True),
    "general": ("`general-v1`", partial(candidates.from_recipe, "general-v1"), True),
    "fast": ("`fast-v1`", partial(candidates.from_recipe, "fast-v1"), True),
    "code": ("`code-v1`", partial(by_quantiles, "surprisal"), True),
    "fuzzy": (
        "`code-v1` with `--fuzzy`, whose bits are too low to compare",
        partial(by_quantiles, "surprisal", fuzzy=True),
        True,
    ),
    "entropy": ("`code-v1` with `--score entropy`", partial(by_quantiles, "entropy"), True),
}


# The rows that are judged on English too. GPT-2 is the peer there.
ENGLISH_ROWS = ("fast-2", "gpt2", "general-2")


def _gpt2() -> Candidate:
    return other_tokenizers.from_tokenizer("GPT-2", other_tokenizers.load_tokenizer(peers.GPT2))


def _row(key: str) -> tuple[str, Callable[[], Candidate], bool]:
    return ("GPT-2", _gpt2, True) if key == "gpt2" else ROWS[key]


def _judge(*arguments) -> dict:
    """These tables count the end of each document too, which `evaluate` leaves out."""
    result = judge_base.judge(*arguments)
    return asdict(result) | {"bits_per_byte": result.bits_per_byte + result.end_bits_per_byte}


def judged(key: str, on_english: bool = False) -> dict:
    """Results are kept by a hash of the symbols, so a stopped run goes on where it was."""
    _, make, by_transformer = _row(key)
    candidate = make()
    if on_english:
        train, texts, steps = general.fitted_texts("english"), prose.english(), (1, 1)
    else:
        train, texts, steps = training_texts(), [text.encode() for text in common.texts()], (3, 9)
    coded = candidate.encode([*texts, *train])
    hashed = hashlib.sha256(b"".join(symbols.astype("<i4").tobytes() for symbols in coded))
    path = WORK / f"{key}-{hashed.hexdigest()[:16]}.json"
    if not path.exists():
        found = {"ratio": sum(map(len, texts)) / sum(map(len, coded[: len(texts)]))}
        found["ngram"] = _judge(candidate, train, texts[:: steps[0]], JudgeSettings())
        if by_transformer:
            settings = JudgeSettings(judge="transformer")
            found["transformer"] = _judge(candidate, train, texts[:: steps[1]], settings)
        WORK.mkdir(exist_ok=True)
        path.write_text(json.dumps(found, default=np.ndarray.tolist))
    return json.loads(path.read_text())


MIXED = ("raw", "code", "fuzzy", "general", "regex")


def judged_in_the_mix(key: str) -> float:
    """Kept by name alone, since none of these symbols change."""
    path = WORK / f"mix-{key}.json"
    if not path.exists():
        candidate = candidates.raw_bytes() if key == "raw" else ROWS[key][1]()
        settings = JudgeSettings(judge="transformer", seeds=1, compression_rate=0.9)
        tested = [text.encode() for text in common.texts()][::9]
        found = _judge(candidate, training_texts(), tested, settings)
        WORK.mkdir(exist_ok=True)
        path.write_text(json.dumps(found["bits_per_byte"]))
    return json.loads(path.read_text())


def mix() -> Table:
    titles = {key: row[0].partition(",")[0] for key, row in ROWS.items()} | {
        "raw": "Raw bytes alone"
    }
    rows = [(titles[key], f"{judged_in_the_mix(key):.2f}") for key in MIXED]
    return Table(("Trained on", "Bits per byte, on raw bytes"), rows)


def _judged_on_every_core(keys: Sequence[str], on_english: bool) -> dict[str, dict]:
    # One thread for each row: the judge is too small to share. glibc is told to keep its pages.
    single = {
        "OMP_NUM_THREADS": "1",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 31),
        "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    }
    training_file(), common.texts(), general.fitted_texts("english"), prose.english()  # downloads
    spawn = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, single), ProcessPoolExecutor(core_count(), spawn) as pool:
        return dict(zip(keys, pool.map(partial(judged, on_english=on_english), keys), strict=True))


def _table(found: dict[str, dict], peer: str, peer_name: str) -> Table:
    rows, points, base = [], {}, found[peer]["transformer"]["bits_per_byte"]
    for key, row in found.items():
        title, cells = _row(key)[0], ["", ""]
        if trained := row.get("transformer"):
            bits = trained["bits_per_byte"]
            cells = [f"{bits:.3f}", f"{bits / base - 1:+.1%}"]
            points[title.strip("*").replace("`", "")] = row["ratio"], bits
        rows.append((title, f"{row['ratio']:.2f}", f"{row['ngram']['bits_per_byte']:.3f}", *cells))
    header = ("Symbols", "Bytes per symbol", "N-gram", "Transformer", f"Beside {peer_name}")
    return Table(header, rows, points=points)


def measure() -> Table:
    return _table(_judged_on_every_core(list(ROWS), False), "regex", "the regex BPE")


def on_english() -> Table:
    return _table(_judged_on_every_core(ENGLISH_ROWS, True), "gpt2", "GPT-2")


def _paired_bits(tables: Sequence[np.ndarray]) -> list[float]:
    """The mean bits after a prompt, up to the first byte where a symbol of every row ends."""
    shared = np.isfinite(np.sum(tables, 0))
    places = np.flatnonzero(shared.any(1))
    return [float(table[places, shared[places].argmax(1)].mean()) for table in tables]


def after_prompts() -> Table:
    keys, columns = ("fast-2", "regex", "general-2"), []
    for english, peer in ((False, "regex"), (True, "gpt2")):
        found = _judged_on_every_core([peer if key == "regex" else key for key in keys], english)
        tables = [row["transformer"]["after_prompts"] for row in found.values()]
        columns += [_paired_bits([np.array(t[end]) for t in tables]) for end in prompts.PLACES]
    cells = [[f"{bits:.1f} ({bits / column[1] - 1:+.1%})" for bits in column] for column in columns]
    titles = ["The BPE" if key == "regex" else ROWS[key][0] for key in keys]
    header = [f"{text}: a {end}" for text in ("Python", "English") for end in prompts.PLACES]
    return Table(("Symbols", *header), list(zip(titles, *cells, strict=True)))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        row = judged(name)
        seeds = {judge: row[judge]["by_seed"] for judge in ("ngram", "transformer") if judge in row}
        print(name, row["ratio"], seeds, flush=True)
