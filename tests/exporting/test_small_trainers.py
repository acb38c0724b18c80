"""The formats of nanochat and llm.c, and what a manifest says of the text."""

import json
import pickle
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from compressor import Tokenizer
from compressor.integrations.nanochat import CHAT_TOKENS
from tests.helpers import DATA, TEXTS, flip, write_jsonl

SOME = ["", *(f"{number} é {TEXTS[number % 40][: number % 200]}" for number in range(1500))]


@pytest.fixture
def export(ew, tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in SOME])

    def run(format, *flags, source=source, call=ew):
        return call(
            "export", "--input_file", source, "--output_dir", out, "--format", format, *flags
        )

    run.source = source
    return run


def encoding_in(folder):
    return pickle.loads((folder / "tokenizer" / "tokenizer.pkl").read_bytes())


def test_llmc_shards_have_their_header(export, out):
    export("llmc", "--shard_size", 20_000, "--no_shuffle")
    shards = [np.fromfile(path, "<u2") for path in sorted(out.glob("train/*.bin"))]
    for shard in shards:
        assert shard[:512].view("<i4").tolist() == [20240520, 1, len(shard) - 512, *[0] * 253]
        assert shard[512] == 1
    expected = np.concatenate(Tokenizer.load("fast-v2").encode_batch(SOME))
    assert len(shards) > 1 and np.array_equal(np.concatenate([s[512:] for s in shards]), expected)


@pytest.mark.parametrize(
    ("format", "flags", "said"),
    [
        ("llmc", ["--recipe", "code-v1"], "hold 65,536 at most"),
        ("llmc", ["--shard_size", 1 << 31], "in 32 bits"),
        ("llmc", ["--num_chunks", 2], "no effect"),
        ("nanochat", ["--recipe", DATA / "format-3" / "fuzzy"], "no fixed text"),
        ("nanochat", ["--compression_rate", 0.9], "no effect"),
        ("nanochat", ["--validation_share", 0.999999], "to validate on"),
    ],
)
def test_what_a_trainer_cannot_read_is_refused(format, flags, said, export, ew, out):
    assert said in export(format, *flags, call=ew.refuses)
    assert not (out / "tokenizer").exists()


@pytest.mark.parametrize("flags", [[], ["--compression_rate", 0.5, "--mode", "parallel_random"]])
@pytest.mark.parametrize("is_coded", [False, True])
def test_the_manifest_counts_the_text(flags, is_coded, export, ew, tmp_path, out):
    source = tmp_path / "coded" if is_coded else export.source
    if is_coded:
        ew("run", "--input_file", export.source, "--output_dir", source, "--drop_text")
    export("bin", "--shard_size", 20_000, "--validation_share", 0.2, *flags, source=source)
    shards = json.loads((out / "manifest.json").read_text())["shards"]
    assert sum(shard["text_bytes"] for shard in shards) == len("".join(SOME).encode())
    counts = Tokenizer.load(out).byte_counts()
    for shard in shards if not flags else ():
        assert counts[np.fromfile(out / min(shard["files"]), "<u2")].sum() == shard["text_bytes"]


def test_nanochat_finds_its_validation_last_and_groups_for_each_rank(export, ew, out):
    for index in (1, 0):
        assert not (out / "tokenizer").exists()
        export("nanochat", "--shard_size", 30_000, "--process_id", index, "--num_processes", 2)
    files = [pq.ParquetFile(path) for path in sorted(out.glob("base_data_climbmix/*"))]
    *train, validation = (file.read()["text"].to_pylist() for file in files)
    assert sorted([*validation, *(text for texts in train for text in texts)]) == sorted(SOME)
    held_out = [pq.read_table(path)["text"].to_pylist() for path in out.glob("validation/*")]
    assert sorted(validation) == sorted(text for texts in held_out for text in texts)
    assert len(train) > 2 and 64 < len(validation) < 130
    assert all(file.num_row_groups == min(64, file.metadata.num_rows) for file in files)
    ew("verify", "--input_file", out)
    flip(out / "tokenizer" / "tokenizer.pkl", 500)
    assert "tokenizer.pkl is damaged" in ew.refuses("verify", "--input_file", out)


@pytest.mark.parametrize("recipe", ["fast-v2", "general-v2", DATA / "format-5" / "model"])
def test_nanochats_tokenizer_needs_nothing_but_its_pickle(recipe, export, out, tmp_path):
    export("nanochat", "--recipe", recipe)
    moved = tmp_path / "moved"
    shutil.copytree(out / "tokenizer", moved / "tokenizer")
    shutil.rmtree(out)
    encoding, ours = encoding_in(moved), Tokenizer.load(recipe)
    text = "Hello <|bos|> and <|user_start|>, 你好 🌍"
    ids = ours.encode(text, add_special_tokens=False).tolist()
    assert encoding.encode_ordinary(text) == ids and encoding.decode(ids) == text
    assert encoding.encode_ordinary_batch([text, ""], num_threads=2) == [ids, []]
    names = ["<|bos|>", *CHAT_TOKENS]
    special = list(map(encoding.encode_single_token, names))
    assert special == [1, *range(22, 30)] and encoding.special_tokens_set == set(names)
    assert encoding.decode(special) == "".join(names)
    counts = torch.load(moved / "tokenizer" / "token_bytes.pt")
    assert (len(counts), counts.dtype) == (encoding.n_vocab, torch.int32)
    assert counts[ids + special].sum() == len(text.encode())


def test_an_answer_counts_however_its_symbols_fall(export, out):
    export("nanochat")
    encoding = encoding_in(out)

    def completes(prompt, answer, written):
        """Of a model that has seen one text."""
        known = [1, *encoding.encode_ordinary(written), 2]

        def model(ids):
            logits = torch.zeros(1, ids.shape[1], encoding.n_vocab)
            if ids[0].tolist() == known[: ids.shape[1]]:
                logits[0, -1, known[ids.shape[1]]] = 1
            return logits

        return encoding.completes(model, prompt, prompt + answer, "cpu")

    text = "It was one of the best in the world."
    assert encoding.encode_ordinary("It was one of")[-1] not in encoding.encode_ordinary(text)
    words = text.removesuffix(".").split()
    for count in range(1, len(words)):
        prompt = " ".join(words[:count])
        assert completes(prompt, f" {words[count]}", text)
        assert not completes(prompt, " seven", text)
    assert not completes("It was one of the best in the", " wor", text)
