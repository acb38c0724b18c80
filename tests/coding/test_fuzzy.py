"""Fuzzy windows: the coder against plain interval arithmetic, and that no text is ever lost."""

import json
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compressor import Codec, CompressorError, Tokenizer
from compressor.analysis import Study
from compressor.coding import fuzzy
from compressor.data import CompressedDataset
from compressor.models import weights
from compressor.models.checkpoint import locate
from compressor.models.incremental import Stepper
from compressor.settings import CodeSettings
from tests.helpers import DATA, NO_MODEL, read_jsonl, records, write_jsonl

FUZZY = ["--fuzzy", "--output_window_size", 8]
BITS, LONGEST = 9, 12
# By the byte before. Each is exact in floats, and "a" is so sure of "b" that it costs nothing.
CHANCES = {
    None: {"a": 0.5, "b": 0.25, "c": 0.25},
    "a": {"b": 1.0},
    "b": {"a": 0.125, "b": 0.5, "c": 0.375},
    "c": {"a": 0.75, "c": 0.25},
}


def chances_after(letter):
    return [CHANCES[letter].get(chr(byte), 0.0) for byte in range(256)]


@pytest.fixture(scope="module")
def toy():
    def step(rows, labels):
        return np.array([chances_after(chr(label)) for label in labels])

    paths = fuzzy.follow(np.arange(1 << BITS), step, tuple(chances_after(None)), 1 << BITS, LONGEST)
    return Codec(fuzzy.build(paths, BITS, LONGEST, {}), CodeSettings())


def window_at(text):
    """The code and length of the first window, by narrowing an interval."""
    low, width, before, length = 0, 1 << BITS, None, 0
    for letter in text[:LONGEST]:
        exact = {key: Fraction(share) * width for key, share in CHANCES[before].items()}
        shares = {key: int(share) for key, share in exact.items()}
        for key in sorted(exact, key=lambda key: -(exact[key] % 1))[: width - sum(shares.values())]:
            shares[key] += 1
        if not shares.get(letter):
            break
        low += sum(share for key, share in shares.items() if key < letter)
        width, before, length = shares[letter], letter, length + 1
    return low, length


@given(st.text("abcz", max_size=60), st.sets(st.integers(1, 59), max_size=4))
def test_a_code_is_the_lowest_of_its_interval(toy, text, cuts):
    starts = [0, *sorted(cut for cut in cuts if cut < len(text))][: len(text)]
    expected, ends = [], []
    for at, stop in pairwise([*starts, len(text)]):
        while at < stop:
            code, length = window_at(text[at:stop])
            expected.append(256 + code if length else ord(text[at]))
            ends.append(at := at + max(1, length))
    symbols = toy.encode(text, starts)
    assert symbols.tolist() == expected
    assert toy.coder.window_ends(symbols, text.encode(), np.array(starts)).tolist() == ends


def test_a_sure_end_costs_nothing_and_so_nothing_decodes(toy):
    assert toy.encode("ca").tolist() == toy.encode("cab").tolist() != toy.encode("cabb").tolist()
    for errors in ("strict", "replace"):
        with pytest.raises(CompressorError, match="fuzzy symbols cannot be decoded"):
            toy.decode(toy.encode("ca"), errors)
    assert toy.decode(toy.encode("zz")) == "zz"


@pytest.mark.parametrize("window", [None, 3])
def test_stepping_gives_the_models_own_chances(window, make_model):
    model = weights.load(locate(make_model(sliding_window=window)))
    strings, rows = np.random.default_rng(0).integers(256, size=(6, 9)), np.arange(6)
    stepper = Stepper(model)
    for length in range(1, 10):
        kept = np.arange(length % 3 == 0, len(rows))  # now and then a string ends
        rows = rows[kept]
        expected = model(torch.tensor(strings[rows, :length]))[:, -1].softmax(1).detach()
        assert np.allclose(stepper.step(kept, strings[rows, length - 1]), expected, atol=1e-5)


@pytest.mark.parametrize("two_stages", [False, True])
def test_the_text_is_kept_checked_and_given_back(two_stages, ew, tmp_path, out):
    rows = [{"id": row["id"], "Content": row["text"]} for row in records()]
    source = write_jsonl(tmp_path / "a.jsonl", rows)
    if two_stages:  # without the two coding flags
        ew("split", "--input_file", source, "--output_dir", tmp_path / "splits", *NO_MODEL)
        ew("compress", "--input_file", tmp_path / "splits", "--output_dir", out, *FUZZY)
    else:
        ew("run", "--input_file", source, "--output_dir", out, *NO_MODEL, *FUZZY)
    ew("verify", "--input_file", out)
    ew("decompress", "--input_file", out, "--output_dir", tmp_path / "back")
    assert read_jsonl(tmp_path / "back" / "a.jsonl") == rows

    tokenizer = Tokenizer.load(out)
    expected = [tokenizer.encode(row["Content"]).tolist() for row in rows]
    dataset = CompressedDataset(out, None, compression_rate=1, shuffle=False)
    assert [sample["input_ids"].tolist() for sample in dataset] == expected
    shards = tmp_path / "shards"
    ew("export", "--input_file", out, "--output_dir", shards, "--format", "bin", "--no_shuffle")
    ew("verify", "--input_file", shards)
    found = np.fromfile(next(shards.glob("train/*.bin")), "<u2")
    assert found.tolist() == [number for ids in expected for number in ids]
    assert tokenizer.decode(tokenizer.encode("é", raw=True)) == "é"
    assert (study := Study.load(out)).window_lengths().sum() == study.text_bytes

    stored = read_jsonl(out / "a.jsonl")
    stored[5]["Content"] = stored[5]["text"] = stored[5]["text"].swapcase()
    write_jsonl(out / "a.jsonl", stored)
    (out / "a.jsonl.manifest.json").unlink()
    said = ew.refuses("verify", "--input_file", out / "a.jsonl")
    assert "line 6: the record's text does not give" in said
    with pytest.raises(CompressorError, match="line 6"):
        list(CompressedDataset(out / "a.jsonl", None, compression_rate=1))


def test_it_is_a_recipe_of_its_own(ew, corpus, out, tmp_path):
    def run(folder, *flags, call=ew):
        return call("run", "--input_file", corpus, "--output_dir", folder, *flags)

    run(out, *NO_MODEL, *FUZZY), run(lossless := tmp_path / "lossless", *NO_MODEL, *FUZZY[1:])
    assert Tokenizer.load(out).fingerprint != Tokenizer.load(lossless).fingerprint
    assert (
        Codec.load(compression_model_path="fast-v2", fuzzy=True, output_window_size=8).fingerprint
        == Codec.load(out).fingerprint
    )
    run(tmp_path / "again", "--recipe", out)
    assert read_jsonl(tmp_path / "again" / corpus.name) == read_jsonl(out / corpus.name)
    new = tmp_path / "new"
    for folder, flags, said in (
        (out, [*NO_MODEL, *FUZZY[1:], "--no_fuzzy"], "fuzzy"),
        (lossless, [*NO_MODEL, *FUZZY], "fuzzy"),
        (new, [*FUZZY, "--drop_text"], "would lose the text"),
        (new, ["--recipe", out, "--drop_text"], "would lose the text"),
        (new, ["--codebook", out, "--drop_text"], "would lose the text"),
        (new, ["--fuzzy", "--codebook", lossless], "a lossless one"),
        (new, ["--fuzzy", "--recipe", "general-v2"], "contradicts"),
        (new, ["--fuzzy", "--output_window_size", 24], "8 to 20"),
    ):
        assert said in run(folder, *flags, call=ew.refuses)


def test_the_stored_example_opens(ew):
    folder = DATA / "format-3" / "fuzzy"
    ew("verify", "--input_file", folder)
    tokenizer = Tokenizer.load(folder)
    for row in map(json.loads, (folder / "a.jsonl").read_bytes().splitlines()):
        stored = tokenizer.codec.from_field(row["m1_ac_ow8"])
        assert tokenizer.encode(row["text"])[2:-2].tolist() == (64 + stored).tolist()


@pytest.mark.slow
def test_a_wide_codebook_whose_trie_passes_32_bits():
    paths = sorted(
        map(bytes, np.random.default_rng(0).integers(256, size=(1 << 17, 40), dtype="u1"))
    )
    codec = Codec(fuzzy.build(paths, 17, 64, {}), CodeSettings())
    assert codec.codebook.arrays["slots"].max() >> 32
    assert codec.encode(paths[-1] + paths[5][:30]).tolist() == [255 + len(paths), 256 + 5]
