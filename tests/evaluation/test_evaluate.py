import json

import numpy as np
import pytest
import tokenizers

from compressor import Tokenizer, bits_per_byte
from compressor.evaluation import candidates, evaluate, ngram, other_tokenizers
from compressor.evaluation.judge_base import judge
from compressor.evaluation.settings import JudgeSettings
from compressor.records.holdout import is_held_out
from tests.helpers import TEXTS, write_jsonl

PARTS = [text[at : at + 1000] for text in TEXTS[:50] for at in range(0, len(text), 1000)]
HELD_OUT = [text for text in PARTS if is_held_out(text.encode())]


@pytest.fixture
def text(tmp_path):
    return write_jsonl(tmp_path / "text.jsonl", [{"text": part} for part in PARTS])


def results(ew, *flags):
    ew("evaluate", *flags, "--json")
    body = json.loads(ew.stdout)
    return body, {result["name"]: result for result in body["results"]}


def test_every_kind_of_candidate(ew, text, tmp_path):
    own = other_tokenizers.train_bpe("regex", [t.encode() for t in TEXTS[50:]], 999)
    own.enable_truncation(5)
    own.save(str(tmp_path / "tokenizer.json"))
    body, found = results(
        ew, "--input_file", text, "--recipe", "general-v1", "--recipe", "code-v1", "--raw_bytes",
        "--tokenizer", tmp_path, "--bpe", "regex", "--bpe", "line", "--bpe_size", 2000,
        "--plot", tmp_path / "plots" / "a.png",
    )  # fmt: skip
    names = ["general-v1", "code-v1", str(tmp_path), "BPE by regex", "BPE by line", "raw bytes"]
    assert list(found) == names and "only indicates" in body["note"]
    assert [found[name]["vocab_size"] for name in names] == [65_472, 65_792, 999, 2000, 2000, 256]
    assert (body["test_documents"], body["train_documents"]) == (
        len(HELD_OUT),
        len(PARTS) - len(HELD_OUT),
    )
    ids = Tokenizer.load("general-v1").encode_batch(HELD_OUT, add_special_tokens=False)
    assert found["general-v1"]["bytes_per_symbol"] == body["test_bytes"] / sum(map(len, ids))
    assert (
        found["raw bytes"]["bytes_per_symbol"] == 1 and found[str(tmp_path)]["bytes_per_symbol"] < 4
    )
    assert all(r["lossless"] and 1 < r["bits_per_byte"] < 4 for r in found.values())
    assert (tmp_path / "plots" / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_table(ew, text):
    ew("evaluate", "--input_file", text)
    rows = [line.split("  ")[0] for line in ew.stdout.splitlines()]
    assert rows[2:6] == ["Symbols", "fast-v2", "general-v2", "BPE by regex"]
    assert "After a line" in ew.stdout and "only indicates what a large model will do" in ew.stdout


def test_a_prompt_that_ends_a_line_costs_more_where_windows_run_past_it(ew, text):
    _, found = results(ew, "--input_file", text, "--recipe", "general-v1", "--recipe", "general-v2")
    ours, earlier = (found[name]["after_prompts"] for name in ("general-v2", "general-v1"))
    assert earlier["line"] > 1.1 * ours["line"] and earlier["word"] < 1.1 * ours["word"]


def test_a_hub_id(ew, text, monkeypatch):
    own = other_tokenizers.train_bpe("line", [t.encode() for t in TEXTS[50:]], 300)
    monkeypatch.setattr(tokenizers.Tokenizer, "from_pretrained", {"some/name": own}.__getitem__)
    assert list(
        results(ew, "--input_file", text, "--tokenizer", "some/name", "--bpe", "none")[1]
    ) == ["some/name"]


def test_a_lossy_tokenizer_is_marked(ew, text, tmp_path):
    own = other_tokenizers.train_bpe("regex", [t.encode() for t in TEXTS[50:]], 999)
    own.normalizer = tokenizers.normalizers.Lowercase()
    own.save(path := str(tmp_path / "lower.json"))
    ew("evaluate", "--input_file", text, "--tokenizer", path, "--bpe", "none")
    assert "lower.json *" in ew.stdout and "does not decode to the same text" in ew.stdout


@pytest.mark.parametrize("mix", [[], ["--compression_rate", 0.9]])
@pytest.mark.slow
def test_transformers_get_equal_compute_and_report_their_spread(mix, ew, text):
    flags = ["--input_file", text, "--bpe_size", 500, "--judge", "transformer"]
    flags += ["--recipe", "general-v1"]
    flags += [] if mix else ["--raw_bytes"]  # a mix brings that row by itself
    flags += ["--preset", "tiny", "--steps", 20, "--test_bytes", 1500, "--device", "cpu", *mix]
    body, found = results(ew, *flags)
    assert body["test_bytes"] < 3000
    for result in found.values():
        first, second = result["by_seed"]
        assert 0 < abs(first - second) == result["spread"] < 0.2
    assert (
        found["general-v1"]["passes"]
        > found["BPE by regex"]["passes"]
        > found["raw bytes"]["passes"]
    )
    again = results(ew, *flags, "--seeds", 1)[1]
    assert again["general-v1"]["by_seed"] == found["general-v1"]["by_seed"][:1]


def test_test_documents_are_never_trained_or_fitted_on(ew, text, tmp_path):
    texts = [part.encode() for part in PARTS]
    for given in (None, texts[:20]):
        train, test = evaluate.divide(texts * 2, given, [])
        assert train and test and not set(train) & set(test)
    ew("fit", "--input_file", text, "--output_dir", tmp_path / "mine", "--output_window_size", 8)
    flags = ["--input_file", text, "--recipe", tmp_path / "mine", "--bpe", "none"]
    assert "Leaving out" not in ew("evaluate", *flags)
    assert results(ew, *flags, "--test_file", text)[0]["test_documents"] == len(HELD_OUT)
    assert "was fitted on" in ew("evaluate", *flags, "--test_file", text)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--tokenizer", "missing.json"], "cannot load the tokenizer missing.json"),
        (["--recipe", "missing"], "the recipe missing does not exist"),
        (["--seeds", 3], "--seeds needs --judge transformer"),
        (["--judge", "transformer", "--compression_rate", 90], "did you mean 0.9?"),
        (["--plot", "a.txt"], "must end in .png"),
        (["--text_key", "body"], "line 1: no 'body' field"),
    ],
)
def test_refusals(flags, said, ew, text):
    assert said in ew.refuses("evaluate", "--input_file", text, *flags)


def test_too_few_documents(ew, tmp_path):
    path = write_jsonl(tmp_path / "one.jsonl", [{"text": "a"}])
    assert "name a --test_file" in ew.refuses("evaluate", "--input_file", path)
    assert "no text is left to train on" in ew.refuses(
        "evaluate", "--input_file", path, "--test_file", path
    )


@pytest.mark.parametrize(
    "judge", [[], ["--judge", "transformer", "--preset", "tiny", "--steps", 2]]
)
def test_one_document_to_train_on(judge, ew, tmp_path):
    train, test = (write_jsonl(tmp_path / f"{n}.jsonl", [{"text": f"{n} = 1\n"}]) for n in "ab")
    command = ["evaluate", "--input_file", train, "--test_file", test, *judge]
    assert "BPE by regex" in ew(*command)
    assert "--bpe_size must be at most" in ew.refuses(*command, "--bpe_size", 10**8)


def test_a_candidates_figures_do_not_depend_on_its_rivals(ew, text):
    flags = ["--input_file", text, "--recipe", "general-v2", "--bpe", "none"]
    alone, beside = (
        results(ew, *flags, *more)[1]["general-v2"] for more in ([], ["--recipe", "general-v1"])
    )
    assert alone["after_prompts"]["line"] > 0
    assert alone | {"encoded_bytes_per_second": 0} == beside | {"encoded_bytes_per_second": 0}


def test_each_input_has_its_figures(ew, tmp_path):
    digits = [" ".join(str(hash((i, j)) % 9973) for j in range(50)) for i in range(200)]
    for name, texts in (("code", PARTS), ("digits", digits)):
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [{"text": text} for text in texts])
    flags = ["--input_file", tmp_path / "in", "--recipe", "fast-v2", "--bpe", "none"]
    body, found = results(ew, *flags)
    code, digits = found["fast-v2"]["by_input"].values()
    assert code["test_bytes"] == sum(len(text.encode()) for text in HELD_OUT)
    assert code["bytes_per_symbol"] > digits["bytes_per_symbol"]
    bits = sum(one["bits_per_byte"] * one["test_bytes"] for one in (code, digits))
    assert bits / body["test_bytes"] == pytest.approx(found["fast-v2"]["bits_per_byte"])
    assert "digits.jsonl" in ew("evaluate", *flags)


def test_the_judge_counts_as_bits_per_byte_does():
    tokenizer, texts = Tokenizer.load("fast-v2"), [text.encode() for text in PARTS]
    candidate = candidates.from_recipe("fast-v2")
    train, test = candidate.encode(texts[20:]), candidate.encode(texts[:20])
    nats = np.concatenate(ngram.costs(train, test, candidate.vocab_size)) * np.log(2)
    targets = np.concatenate([[*symbols + 64, 2] for symbols in test])
    result = judge(candidate, texts[20:], texts[:20], JudgeSettings())
    assert result.bits_per_byte == pytest.approx(bits_per_byte(nats, targets, tokenizer))
