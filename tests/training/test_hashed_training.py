"""train --preset hashed."""

import json
import re
from collections import Counter

import numpy as np

from compressor import Codec, Splitter, Tokenizer
from compressor.training.windows import Windows
from tests.helpers import TEXTS, contents, exported_texts, write_jsonl


def test_it_learns_its_corpus_and_gives_the_same_model_again(ew, tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("ACGT"), 9)) for _ in range(50)]
    texts = [" ".join(rng.choice(words, 200)) + "\n" for _ in range(201)]
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": text} for text in texts[1:]])
    for name in ("model", "again"):
        flags = "--input_file", source, "--output_dir", tmp_path / name, "--preset", "hashed"
        ew("train", *flags)
    assert "already holds a model" in ew.refuses("train", *flags)
    model, summaries = tmp_path / "model", [contents(tmp_path / n) for n in ("model", "again")]
    for summary in summaries:
        summary.pop("training.json")
    assert summaries[0] == summaries[1]
    ideal = np.log2(50) / 10
    assert ideal * 0.95 < Splitter.load(model).scores(texts[0]).mean() < ideal * 1.2
    (held_out,) = json.loads((model / "training.json").read_text())["history"][0][
        "held_out"
    ].values()
    assert ideal * 0.95 < held_out < ideal * 1.2
    ours, general = Tokenizer.load(model), Tokenizer.load("fast-v1")
    assert len(ours.encode(texts[0])) < 0.4 * len(general.encode(texts[0]))
    assert ours.decode(ours.encode(TEXTS[0])) == TEXTS[0]
    wide = Codec.load(model, output_window_size=32)
    assert wide.decode(wide.encode(texts[0])) == texts[0]


def test_a_tiny_corpus_gives_a_working_model(ew, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "a"}])
    ew("train", "--input_file", source, "--output_dir", tmp_path / "m", "--preset", "hashed")
    tokenizer = Tokenizer.load(tmp_path / "m")
    assert tokenizer.decode(tokenizer.encode(TEXTS[0])) == TEXTS[0]


def test_a_transformers_flags_are_refused(ew, corpus, out):
    flags = "--input_file", corpus, "--output_dir", out
    assert "--steps is for" in ew.refuses("train", *flags, "--preset", "hashed", "--steps", 9)
    assert "a hashed model, not a" in ew.refuses("train", *flags, "--init_from", "fast-v1")


def test_the_codebook_lists_the_commonest_openings(splitter):
    data, starts = TEXTS[0].encode(), splitter.split(TEXTS[0])
    edges = np.append(starts, len(data))
    tree = Windows(np.frombuffer(data, np.uint8), starts, edges).commonest(8)
    segments = [data[start:stop][:64] for start, stop in zip(starts, edges[1:], strict=True)]
    counts = Counter(s[:size] for s in segments for size in range(1, len(s) + 1))
    spelled = zip(*tree.spell(np.arange(512)), strict=True)
    found = [counts[string[:length].tobytes()] for string, length in spelled]
    assert found == sorted(counts.values(), reverse=True)[:512]


def test_text_without_words_goes_from_training_to_export(ew, tmp_path, out):
    rng, reads, model = np.random.default_rng(0), tmp_path / "reads.txt", tmp_path / "model"
    lines = ["".join(rng.choice(list("ACGT"), 150, p=[0.4, 0.1, 0.1, 0.4])) for _ in range(2000)]
    reads.write_text("\n".join(lines))
    source = ["--input_file", reads, "--input_format", "lines"]
    said = ew("train", *source, "--output_dir", model, "--preset", "hashed")
    before, after = map(float, re.findall(r"Held-out bits per byte.* (\S+)", said))
    assert before > 4 and 1.7 < after < 2.1
    assert len(Splitter.load(model).split(lines[0])) > 10
    ew("run", *source, "--output_dir", out, "--recipe", model)
    export = ["--output_dir", tmp_path / "export", "--format", "parquet", "--no_shuffle"]
    ew("export", "--input_file", out, *export)
    assert exported_texts(tmp_path / "export") == lines
