"""train --preset hashed."""

import gzip
import json
import re

import numpy as np
import pytest

from compressor import Codec, Splitter, Tokenizer
from compressor.records import holdout
from compressor.training import hashed_trainer
from tests.helpers import TEXTS, contents, exported_texts, write_jsonl


@pytest.mark.slow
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
    assert (
        ideal * 0.95 < Splitter.load(model, score="surprisal").scores(texts[0]).mean() < ideal * 1.2
    )
    (held_out,) = json.loads((model / "training.json").read_text())["history"][0][
        "held_out"
    ].values()
    assert ideal * 0.95 < held_out < ideal * 1.2
    ours, general = Tokenizer.load(model), Tokenizer.load("fast-v2")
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


def train(ew, tmp_path, texts, *flags, name="in.jsonl"):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": text} for text in texts])
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(source.read_bytes()))
    ew("train", "--input_file", tmp_path / name, "--output_dir", tmp_path / "model", *flags)
    return tmp_path / "model"


@pytest.mark.slow
def test_no_codebook_lists_a_key_of_few_documents(ew, tmp_path):
    key = "zqxjKvWpTmbLhRdGyfNcs"
    texts = [text[:2000] for text in TEXTS] + [f"{name} = {key}\n" * 200 for name in "abc"]
    assert sum(not holdout.is_held_out(text.encode()) for text in texts[-3:]) >= 2
    model = train(ew, tmp_path, texts, "--preset", "hashed")
    parts = {key[at : at + 8].encode() for at in range(len(key) - 7)}
    for bits in (16, 15, 17):  # the counted one, and two from the table of windows
        strings = Codec.load(model, output_window_size=bits).listed.strings
        assert b" return" in strings and not any(part in b"\n".join(strings) for part in parts)


@pytest.mark.parametrize("preset", [["hashed"], ["tiny", "--steps", 2]])
def test_the_ids_of_a_new_model_fit_in_its_width(ew, tmp_path, preset):
    model = train(ew, tmp_path, TEXTS, "--preset", *preset, "--vocab_size", 1000)
    tokenizer = Tokenizer.load(model)
    assert (tokenizer.vocab_size, tokenizer.codec.bits) == (1000, 10)
    assert tokenizer.decode(tokenizer.encode(TEXTS[0][:999])) == TEXTS[0][:999]
    sizes = {(11, False): 2**11 + 320, (12, False): 2**12, (12, True): 2**12}
    for (bits, fuzzy), size in sizes.items():
        codec = Codec.load(compression_model_path=model, output_window_size=bits, fuzzy=fuzzy)
        assert 64 + codec.vocab_size == size
        assert codec.encode(TEXTS[0]).max() < codec.vocab_size


def test_a_released_model_keeps_the_size_of_its_codebooks():
    for model in ("fast-v1", "code-v1"):
        assert Codec.load(compression_model_path=model, output_window_size=12).vocab_size == 4352


@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
@pytest.mark.parametrize("preset", [["hashed"], ["tiny", "--steps", 4, "--batch_bytes", 256]])
def test_a_sorted_corpus_is_sampled_all_over(ew, tmp_path, monkeypatch, name, preset):
    monkeypatch.setattr(hashed_trainer, "MOST_BYTES", 50_000)
    monkeypatch.setattr("compressor.training.trainer.MOST_READ", 50_000)
    texts = [f"{words} {i}" for words in ("We the people", "Все люди") for i in range(10_000)]
    codebook = Tokenizer.load(
        train(ew, tmp_path, texts, "--preset", *preset, name=name)
    ).codec.codebook
    is_seen = np.isin(holdout.hashes(map(str.encode, texts)), codebook.arrays["fitted_on"])
    by_quarter = is_seen.reshape(4, -1).mean(1)
    assert 0.02 < by_quarter.min() <= by_quarter.max() < 0.4


@pytest.mark.parametrize("preset", [["hashed"], ["tiny", "--steps", 2]])
def test_evaluate_tests_a_model_on_no_text_that_it_learnt_from(ew, tmp_path, preset):
    texts = [text[at : at + 300] for text in TEXTS for at in (0, 300)]
    held_out = sum(holdout.is_held_out(text.encode()) for text in texts if text)
    model, source = train(ew, tmp_path, texts, "--preset", *preset), tmp_path / "in.jsonl"
    flags = "--input_file", source, "--recipe", model, "--bpe", "none", "--json"
    assert "Leaving out" not in ew("evaluate", *flags)
    assert json.loads(ew.stdout)["test_documents"] == held_out
    assert "Leaving out" in ew("evaluate", *flags, "--test_file", source)
    assert json.loads(ew.stdout)["test_documents"] == held_out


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
