"""Portable recipes: what `fit` makes of text, and that stock tools give the same ids."""

import json
import random
import re

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from benchmarks import stock_tools, tokenizers_1
from compressor import CompressorError, Tokenizer
from compressor.arrayfile import ArrayFile
from compressor.cli import main
from compressor.coding import codebooks, piece_kernel, vocabulary
from compressor.data import CompressedDataset
from compressor.settings import CodeSettings
from tests import llama_cpp
from tests.helpers import DATA, TEXTS, python, read_jsonl, records, write_jsonl

STORED = DATA / "format-3"
ODD = [
    *"aZ_. \t\r\n0123456789٣३²Ⅷéя面すก་😀\u200d\u0301\ufeff\u2028\x00\x7f\ufffd",
    "self.", " of the", "):\n", "    ", "=" * 7, "\r\n", "\U0010ffff", "the",
]  # fmt: skip
RUNS = st.builds(str.__mul__, st.sampled_from(ODD), st.sampled_from([1, 1, 1, 2, 3, 7, 70, 300]))
# Not of the latest Unicode: each library has its own idea of what is a numeral.
ANY = st.text(st.characters(exclude_categories=["Cs", "Cn"]), max_size=6)
TEXT = st.lists(RUNS | ANY, max_size=12).map("".join)


def odd_texts(count):
    rng = random.Random(0)
    return [
        "".join(rng.choice(ODD) * rng.choice([1, 1, 1, 2, 3, 7, 70]) for _ in range(30))
        for _ in range(count)
    ]


def fit(folder, texts, *flags):
    path = write_jsonl(folder / "text.jsonl", [{"text": text} for text in texts])
    command = ["fit", "--portable", f"--input_file={path}", f"--output_dir={folder}/recipe", *flags]
    assert main.invoke(main.program, "", command) == 0
    return folder / "recipe"


@pytest.fixture(scope="module", params=["general-v2", "fitted"])
def saved(request, tmp_path_factory):
    """Our tokenizer, and its folder."""
    folder = tmp_path_factory.mktemp("portable")
    if request.param == "fitted":
        folder = fit(folder, [*TEXTS, *odd_texts(300)], "--vocab_size=6000")
    else:
        Tokenizer.load(request.param).save(folder)
    return Tokenizer.load(folder), folder


@pytest.fixture(scope="module")
def stock(saved):
    found = tokenizers.Tokenizer.from_file(str(saved[1] / "tokenizer.json"))
    found.encode_special_tokens = True
    return found, stock_tools.tiktoken_of(saved[0])


def bare(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).tolist()


@given(TEXT, st.sampled_from(TEXTS))
def test_tokenizers_and_tiktoken_give_our_ids(saved, stock, noise, real):
    text = real[:700] + noise + real[700:900]
    ids = bare(saved[0], text)
    assert stock[0].encode(text).ids == [1, *ids] and stock[1].encode_ordinary(text) == ids
    assert saved[0].decode(ids) == stock[0].decode(ids) == text


@pytest.mark.slow
def test_tokenizers_1_and_llama_cpp_give_our_ids(saved, ew, out):
    texts = [*TEXTS[:30], *odd_texts(300)]
    newer = tokenizers_1.compiled((saved[1] / "tokenizer.json").read_text())
    assert [newer.encode(text).ids[1:] for text in texts] == [bare(saved[0], t) for t in texts]
    assert "no weights" in ew("convert", "--input_file", saved[1], "--output_dir", out,
                              "--format", "gguf")  # fmt: skip
    theirs = stock_tools.llama_tokenize(llama_cpp.program("llama-tokenize"), out, texts)
    assert theirs == [bare(saved[0], text) for text in texts]


@given(st.binary(max_size=200))
def test_any_bytes_come_back(saved, data):
    assert saved[0].codec.decode_bytes(saved[0].codec.encode(data)) == data


def test_long_pieces_that_end_alike_are_told_apart(saved, stock):
    """They have the same size and the same first and last bytes, so they meet in the cache."""
    pieces = [" " * 50 + "(", " " * 10 + "(" + " " * 39 + "(", " " * 306 + "(", " " * 51 + "("]
    text = "".join(f"{piece}7" for piece in pieces * 2)
    assert bare(saved[0], text) == stock[1].encode_ordinary(text)


def test_one_long_piece_of_short_and_long_runs_gets_the_stock_ids(saved, stock):
    rng = random.Random(0)
    for last in ("q", "a" * 700):
        parts = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=900)) for _ in range(5)]
        text = "new words " + ("a" * 300).join(parts) + last + " and others"
        assert bare(saved[0], text) == stock[1].encode_ordinary(text)


def test_what_the_buffers_held_changes_no_id(saved, stock):
    """With pieces and runs of joins on both sides of each length at which merging changes."""
    rng = np.random.default_rng(0)
    sizes = [*range(1, 40), 255, 256, 257, 300]
    words = ["".join(rng.choice(list("etaoins"), size)) for size in sizes]
    text = " ".join([*words, *words, "1234567" * 99, *(" of the" * size + "\n" for size in sizes)])
    tokenizer = Tokenizer.load(saved[1])
    tokenizer.encode("")
    room, scratch = (buffers := tokenizer.direct._idle[0]).room, buffers.scratch
    for array in (*room[:-1], *scratch.work, *scratch[1:]):
        array.view(np.uint8)[:99_000] = rng.integers(256, size=min(99_000, array.nbytes))
    assert bare(tokenizer, text) == stock[1].encode_ordinary(text)


@pytest.mark.parametrize("recipe", ["general-v2", "general-v1", "fast-v2"])
def test_a_cache_that_grows_changes_no_id(recipe, monkeypatch):
    expected = [bare(tokenizer, text) for tokenizer in [Tokenizer.load(recipe)] for text in TEXTS]
    monkeypatch.setattr(piece_kernel, "_BYTES_BEFORE_GROWING", 100_000)
    tokenizer = Tokenizer.load(recipe)
    assert [bare(tokenizer, text) for text in TEXTS] == expected
    assert len(tokenizer.direct._idle[0].room.cache) > piece_kernel._FIRST_CACHE


def test_the_strings_keep_to_the_rules(saved):
    strings = saved[0].token_bytes()[320:]
    assert len(set(strings)) == len(strings) == saved[0].vocab_size - 320
    assert saved[0].vocab_size > 4000
    assert not [s for s in strings if re.search(rb"[\r\n][^\r\n]|\d{4}|\d\D|\D\d", s)]
    assert [s for s in strings if re.search(rb"[a-z] [a-z]", s)]
    assert all(saved[0].codec.encode(s).tolist() == [256 + i] for i, s in enumerate(strings))


def test_a_prompt_that_ends_a_line_is_coded_as_in_the_whole_text(saved):
    for text in TEXTS[:20]:
        whole = bare(saved[0], text)
        for match in list(re.finditer(r"\n(?=[^\r\n])", text))[:20]:
            ids = bare(saved[0], text[: match.end()])
            assert ids == whole[: len(ids)]


def test_healing_leads_to_the_ids_of_the_whole_text(saved):
    tokenizer, rng = saved[0], random.Random(0)
    for text in (text.encode()[:600] for text in [*TEXTS[:20], *odd_texts(20)]):
        whole = tokenizer.encode(text).tolist()
        for cut in rng.sample(range(len(text)), 30):
            prompt = tokenizer.encode_prompt(text[:cut], heal=True)
            assert prompt.ids.tolist() == whole[: len(prompt.ids)], text[:cut][-70:]
            assert whole[len(prompt.ids)] in prompt.allowed(prompt.ids)


def test_the_folder_is_a_standard_fast_tokenizer(saved, tmp_path):
    code = """if True:
        import sys
        sys.modules["compressor"] = None
        from transformers import AutoTokenizer
        tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
        tokenizer.save_pretrained(sys.argv[2])
        print(tokenizer.is_fast, tokenizer.eos_token_id, len(tokenizer), tokenizer.encode("a b"))"""
    said = python(code, saved[1], tmp_path).splitlines()[-1]
    assert said == f"True 2 {saved[0].vocab_size} {saved[0].encode_prompt('a b').tolist()}"
    if saved[0].vocab_size == 65_536:
        assert Tokenizer.load(tmp_path).fingerprint == saved[0].fingerprint
    else:
        with pytest.raises(CompressorError, match="without its recipe"):
            Tokenizer.load(tmp_path)


def test_tokens_that_transformers_added_are_refused(tmp_path):
    Tokenizer.load("general-v2").save(tmp_path)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    theirs.add_tokens(["☃☃"])
    theirs.save_pretrained(tmp_path)
    with pytest.raises(CompressorError, match="☃☃"):
        Tokenizer.load(tmp_path)


def test_runs_of_digits_get_the_same_ids_by_the_earlier_patterns(saved, stock):
    stock = stock[0]
    body = json.loads(stock.to_str())
    *steps, last = body["pre_tokenizer"]["pretokenizers"]
    earlier = [steps[0] | {"pattern": {"Regex": p}} for p in vocabulary.FORMAT_3_PATTERNS]
    body["pre_tokenizer"]["pretokenizers"] = [*earlier, last]
    before, rng = tokenizers.Tokenizer.from_str(json.dumps(body)), random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices("0011223459 .a٣²", k=rng.randrange(20)))
        ids = saved[0].encode_prompt(text).tolist()
        assert stock.encode(text).ids == before.encode(text).ids == ids, text
    long = "".join(rng.choices("0123456789", k=200_002))
    assert stock.encode(long).ids == saved[0].encode_prompt(long).tolist()


def test_samples_are_bos_to_eos_everywhere(saved, ew, corpus, out, tmp_path):
    tokenizer, texts = saved[0], [record["text"] for record in records()]
    expected = [[1, *bare(tokenizer, text), 2] for text in texts]
    assert [ids.tolist() for ids in tokenizer.encode_batch(texts)] == expected
    ew("run", "--input_file", corpus, "--output_dir", out, "--recipe", saved[1], "--drop_text")
    ew("verify", "--input_file", out)
    dataset = CompressedDataset(out, None, compression_rate=1, shuffle=False)
    assert [sample["input_ids"].tolist() for sample in dataset] == expected
    for mode, sentinels in (("sentinel", {12, 13}), ("translation_random", {12, 13, 14, 15})):
        mixed = CompressedDataset(out, None, compression_rate=0.5, mode=mode)
        assert {i for one in mixed for i in one["input_ids"].tolist() if 2 < i < 64} == sentinels
    shards = tmp_path / "shards"
    ew("export", "--input_file", out, "--output_dir", shards, "--format", "bin", "--no_shuffle")
    ew("verify", "--input_file", shards)
    found = np.fromfile(next(shards.glob("train/*.bin")), "<u2")
    assert found.tolist() == [number for ids in expected for number in ids]


def test_general_v2_has_the_letters_of_many_scripts():
    tokenizer = Tokenizer.load("general-v2")
    assert tokenizer.fingerprint.startswith("a957b717dd507757")
    for letter in "কলకలაბհաאבبتሰመकखਕਰકરகலಕಲകലකලཀལကလกลກລកល的人한あ":
        assert len(bare(tokenizer, letter)) == 1, letter


def test_one_long_document_gives_its_script_letters(tmp_path):
    """Damping would count its letters as if they were rare."""
    rng = random.Random(0)
    letters = list(map(chr, range(0x10D0, 0x10F0)))
    georgian = " ".join("".join(rng.choices(letters, k=6)) for _ in range(3000))
    tokenizer = Tokenizer.load(fit(tmp_path, [*TEXTS, georgian], "--vocab_size=1000"))
    assert all(len(bare(tokenizer, letter)) == 1 for letter in letters)


@pytest.mark.parametrize("texts", [["x"], ["hello hello hello"], ["12345 " * 9], ["é" * 999]])
def test_very_little_text_gives_a_working_recipe(texts, tmp_path):
    folder = fit(tmp_path, texts)
    theirs = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in (*texts, TEXTS[0]):
        assert theirs.encode(text).ids[1:] == bare(Tokenizer.load(folder), text)


def test_surprisal_decides_the_joins(tmp_path):
    def joins(*flags):
        folder = fit(tmp_path, TEXTS[:40], "--vocab_size=4000", "--overwrite", *flags)
        return {s for s in Tokenizer.load(folder).token_bytes() if re.search(rb"\w \w", s)}

    usual, by_model = joins(), joins("--entropy_model_path=code-v1")
    assert not joins("--max_surprisal=0") and by_model and by_model != usual
    assert joins("--max_surprisal=inf") - usual


def test_damaged_merges_are_refused():
    stored = codebooks.read(STORED / "recipe" / "codebook.safetensors")
    for merges in (stored.arrays["merges"][::-1], stored.arrays["merges"][2:]):
        with pytest.raises(CompressorError, match=r"damaged|consistent"):
            damaged = ArrayFile.of(stored.about, {**stored.arrays, "merges": merges.copy()})
            codebooks.coder_for(damaged, CodeSettings())


def test_the_stored_example_of_format_3_opens(ew):
    ew("verify", "--input_file", STORED / "out")
    ew("verify", "--input_file", STORED / "export")
    tokenizer = Tokenizer.load(STORED / "recipe")
    theirs = tokenizers.Tokenizer.from_file(str(STORED / "recipe" / "tokenizer.json"))
    for row in read_jsonl(STORED / "out" / "a.jsonl"):
        ids = (64 + tokenizer.codec.from_field(row[tokenizer.codec.field_name])).tolist()
        assert ids == bare(tokenizer, row["text"]) == theirs.encode(row["text"]).ids[1:]
