import json
import shutil
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compressor import Codec, Tokenizer
from compressor.fitting import join_rule
from compressor.records.holdout import is_held_out
from tests.helpers import NO_MODEL, SAMPLE, TEXTS, read_jsonl, write_jsonl

PYTHON = [record for record in SAMPLE if record["language"] == "Python"]


@pytest.fixture
def fit(ew, tmp_path):
    """Fits records or texts; gives the tokenizer, with the log on it."""
    made = []

    def run(rows, *flags, bits=10):
        made.append(folder := tmp_path / f"recipe-{len(made)}")
        rows = [{"text": row} if isinstance(row, str) else row for row in rows]
        path = write_jsonl(folder.with_suffix(".jsonl"), rows)
        log = ew(
            "fit",
            "--input_file",
            path,
            "--output_dir",
            folder,
            "--output_window_size",
            bits,
            *flags,
        )
        tokenizer = Tokenizer.load(folder)
        tokenizer.log, tokenizer.folder = log, folder
        return tokenizer

    return run


def strings(tokenizer):
    return [tokenizer.codec.window(code) for code in range(tokenizer.codec.vocab_size - 256)]


def density(tokenizer, texts):
    ids = tokenizer.encode_batch(texts, add_special_tokens=False)
    return sum(len(text.encode()) for text in texts) / sum(map(len, ids))


def random_words(letters, count, seed, shortest=4, longest=8):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(shortest, longest + 1, count)
    return ["".join(rng.choice(list(letters), size)) for size in sizes]


def documents(words, count, gap=" ", length=200, seed=0):
    return [gap.join(own) for own in np.random.default_rng(seed).choice(words, (count, length))]


@pytest.mark.parametrize("bits", [8, 11])
def test_a_recipe_fills_its_codes_and_runs(bits, fit, ew, corpus, out):
    tokenizer = fit(PYTHON, bits=bits)
    assert len(strings(tokenizer)) == 1 << bits and "too little" not in tokenizer.log
    assert density(tokenizer, TEXTS[:20]) > {8: 1.7, 11: 3.3}[bits]
    ew("run", "--input_file", corpus, "--output_dir", out, "--recipe", tokenizer.folder)
    ew("verify", "--input_file", out)
    assert f"m1_ac_ow{bits}" in read_jsonl(out / corpus.name)[0]


def test_the_same_input_gives_the_same_files(fit):
    one, two = (fit(PYTHON).folder for _ in range(2))
    for name in ("recipe.json", "codebook.safetensors"):
        assert (one / name).read_bytes() == (two / name).read_bytes()


@pytest.mark.parametrize("texts", [["x"], ["hello hello hello"], TEXTS[:3]], ids=["1", "2", "3"])
def test_too_little_text_gives_a_smaller_codebook(texts, fit):
    tokenizer = fit(texts, bits=20)
    assert f"it has {len(strings(tokenizer)):,} of 1,048,256 codes" in tokenizer.log
    assert tokenizer.decode(tokenizer.encode(TEXTS[5])) == TEXTS[5]


def test_one_flag_trades_for_density(fit):
    fits = [fit(PYTHON[::2], "--max_surprisal", most, bits=13) for most in (0, 2, "inf")]
    low, middle, high = (density(one, [r["text"] for r in PYTHON[::2]]) for one in fits)
    assert low < middle < high


def test_windows_cross_an_edge_only_where_it_is_no_surprise(fit):
    words = random_words("abcdefghijklmnop", 60, 0)
    texts = documents([*words, "status quo"], 100)
    crossing = [s for s in strings(fit(texts, "--max_surprisal", 1)) if b" " in s[1:]]
    assert b" status quo" in crossing and len(crossing) < 10
    assert not [s for s in strings(fit(texts, "--max_surprisal", 0)) if b" " in s[1:]]


def test_the_surprisal_can_come_from_a_model(fit):
    """Both phrases are equally sure by the counts, and the bundled model knows only one."""
    texts = documents(
        [*random_words("abcdefghijklmnop", 60, 0), "raise ValueError", "qzj wvxk"], 100
    )
    assert {b" raise ValueError", b" qzj wvxk"} <= set(strings(fit(texts)))
    by_model = strings(fit(texts, "--entropy_model_path", "code-v1"))
    assert b" raise ValueError" in by_model and b" qzj wvxk" not in by_model


@pytest.mark.parametrize("first", [0x4E00, 0x3041, 0x0E01], ids=["Han", "kana", "Thai"])
def test_words_are_found_in_scripts_without_spaces(first, fit):
    """The codebook has room for many pairs of words, and plain pair counting would fill it so."""
    words = random_words([chr(first + i) for i in range(45)], 40, 0, 2, 4)
    tokenizer = fit(documents(words, 300, gap=""))
    test = documents(words, 1, gap="|", length=1000, seed=1)[0]
    found = [tokenizer.decode([one]) for one in tokenizer.encode(test.replace("|", ""))[2:-2]]
    assert np.mean([window in words for window in found]) > 0.95


def test_characters_stay_whole(fit):
    rng = np.random.default_rng(0)
    alphabet = [*map(chr, range(0x4E00, 0x5600)), *"яжщ é😀"]
    texts = [
        "".join(alphabet[-(i % len(alphabet))] for i in rng.zipf(1.2, 500)) for _ in range(100)
    ]
    tokenizer = fit(texts, bits=9)
    whole = {s.decode(errors="ignore") for s in strings(tokenizer)}
    parts = [s for s in strings(tokenizer) if "\ufffd" in s.decode(errors="replace")]
    assert parts and all(s[0] >= 0xE0 and s.decode(errors="replace") == "\ufffd" for s in parts)
    text = "".join(c for c in texts[0] if c in whole)
    assert "".join(tokenizer.decode([one]) for one in tokenizer.encode(text)) == text


def test_weights_divide_the_codebook(fit, tmp_path):
    latin, greek = (random_words(letters, 900, 0) for letters in ("abcdefghij", "αβγδεζηθικ"))
    other = write_jsonl(tmp_path / "greek.jsonl", [{"text": t} for t in documents(greek, 100)])

    def greek_share(*weights):
        flags = [word for weight in weights for word in ("--weight", weight)]
        tokenizer = fit(documents(latin, 100), "--input_file", other, *flags)
        return np.mean([not string.isascii() for string in strings(tokenizer)])

    assert greek_share(20, 1) < 0.2 and greek_share(1, 20) > 0.8


def test_strings_that_many_projects_use_come_first(fit):
    shared, local = (random_words("abcdefghijklmnopqrst", 260, seed) for seed in (0, 1))
    rows = [{"repo": i, "text": text} for i, text in enumerate(documents(shared, 40))]
    rows += [{"repo": "big", "text": text} for text in documents(local, 120)]

    def found(words, *flags):
        own = set(strings(fit(rows, *flags, bits=10)))
        return np.mean([f" {word}".encode() in own for word in words])

    assert found(shared, "--project_key", "repo") > 0.6 > 0.3 > found(shared)


def test_held_out_documents_are_never_fitted(fit):
    secrets = [t for t in (f"{i} " + "zqxjk " * 99 for i in range(99)) if is_held_out(t.encode())]
    assert secrets and all(zlib.crc32(text.encode()) % 16 == 0 for text in secrets)
    assert not [s for s in strings(fit([*TEXTS[:9], *secrets], bits=16)) if b"zqx" in s]


@pytest.mark.parametrize("form", ["jsonl", "parquet", "many files"])
def test_a_large_input_is_sampled(form, ew, tmp_path, out):
    rows = [{"text": text} for text in documents(random_words("abcdef", 9, 0), 6000)]
    folder = tmp_path / "in"
    folder.mkdir()
    if form == "parquet":  # one row group, which is smaller on disk than the sample
        pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet", compression="zstd")
    else:
        for number in range(files := 1 if form == "jsonl" else 200):
            write_jsonl(folder / f"{number}.jsonl", rows[number::files])
    log = ew("fit", "--input_file", folder, "--output_dir", out, "--sample_bytes", 5_000_000,
             "--output_window_size", 8)  # fmt: skip
    assert 2_500_000 < int(log.split("Learning from ")[1].split()[0].replace(",", "")) < 5_000_000


def test_counting_pairs_in_passes_changes_nothing(fit, monkeypatch):
    whole = fit(PYTHON[:20])
    monkeypatch.setattr(join_rule, "_PAIRS_AT_ONCE", 10_000)
    assert fit(PYTHON[:20]).fingerprint == whole.fingerprint


def test_a_split_keeps_its_cuts_and_gets_a_better_codebook(ew, tmp_path):
    rows = [{"text": f"{copy}\n{text[:600]}"} for text in TEXTS[:15] for copy in range(12)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    splits, recipe, out = (tmp_path / name for name in ("splits", "recipe", "out"))
    ew("split", "--input_file", path, "--output_dir", splits, "--base_global_quantile", 0.8)
    flags = ["--input_file", splits, "--output_dir", recipe]
    assert "no effect" in ew.refuses("fit", *flags, "--max_surprisal", 2)
    assert "not cut alike" in ew.refuses("fit", *flags, "--input_file", path)
    assert "its cuts are kept" in ew("fit", *flags)
    ew("compress", "--input_file", splits, "--output_dir", out, "--recipe", recipe)
    tokenizer, rows = Tokenizer.load(out), read_jsonl(out / path.name)
    assert tokenizer.splitter.settings.base_global_quantile == 0.8
    texts = [row["text"] for row in rows]
    starts = tokenizer.splitter.split_batch(texts)
    stored = [tokenizer.codec.from_field(row["m1_ac_ow16"]) for row in rows]
    for symbols, own in zip(stored, starts, strict=True):
        assert set(own) <= set(tokenizer.codec.offsets(symbols)[:, 0])
    assert sum(map(len, stored)) < 0.95 * sum(
        map(len, Codec.load("fast-v2").encode_batch(texts, starts))
    )
    (splits / "a.jsonl.manifest.json").unlink()
    shutil.rmtree(splits / ".inputs")
    assert "line 1: it was split, but" in ew.refuses(
        "fit", *flags, "--overwrite", "--include=a.jsonl"
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--output_window_size", 21], "from 8 to 20"),
        (["--max_surprisal", "nan"], "0 or more"),
        (["--weight", 1, "--weight", 2], "once for each"),
        (["--project_key", "repo"], "line 1: no 'repo' field"),
        (["--text_key", "body"], "line 1: no 'body' field"),
        (["--entropy_model_path", "/no/model"], "does not exist"),
    ],
)
def test_refusals(flags, said, ew, corpus, out):
    assert said in ew.refuses("fit", "--input_file", corpus, "--output_dir", out, *flags)
    assert not list(out.glob("*"))


def test_a_recipe_is_replaced_only_when_asked_and_when_the_new_one_is_whole(
    fit, ew, corpus, tmp_path
):
    old = fit(TEXTS[:5])
    flags = ["--input_file", corpus, "--output_dir", old.folder]
    assert "already holds a recipe" in ew.refuses("fit", *flags)
    ew.refuses("fit", *flags, "--overwrite", "--text_key", "nope")
    assert Tokenizer.load(old.folder).fingerprint == old.fingerprint
    ew("fit", *flags, "--overwrite")
    assert json.loads((old.folder / "recipe.json").read_text())["fingerprint"] != old.fingerprint
    assert "holds the input" in ew.refuses(
        "fit", "--input_file", corpus, "--output_dir", corpus.parent
    )
    empty = write_jsonl(tmp_path / "empty.jsonl", [{"text": ""}])
    assert "has no text" in ew.refuses("fit", "--input_file", empty, "--output_dir", tmp_path / "e")


@pytest.mark.parametrize("is_split", [False, True])
def test_a_key_from_a_few_documents_is_not_spelled_out(is_split, ew, tmp_path, out):
    rare, common = "qzjwvxkpqbzmxwjv", "hgfdkzqlmwxcvbnj"
    texts = [f"{number}\n{common}\n" for number in range(30)]
    texts += [f"{number} {f'key = {rare} ' * 50}" for number in range(3)] * 9  # with copies
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    if is_split:
        ew("split", "--input_file", source, "--output_dir", tmp_path / "splits", *NO_MODEL)
    ew("fit", "--input_file", tmp_path / "splits" if is_split else source, "--output_dir", out)
    tokenizer = Tokenizer.load(out)
    spelled = b"|".join(strings(tokenizer)).decode(errors="replace")
    assert common in spelled and not any(rare[i : i + 5] in spelled for i in range(len(rare) - 4))
    assert tokenizer.codec.usage.needs_our_class == is_split
