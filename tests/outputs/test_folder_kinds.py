"""Every command knows our folders: none spoils one, reads one as text, or trusts a damaged one."""

import gzip
import json
import shutil

import pytest

from compressor import Tokenizer
from tests.helpers import DATA, NO_MODEL, records, stored_texts, texts_of, write_jsonl

GENERAL = ["--recipe", "general-v1"]
LFS_POINTER = DATA / "corpora" / "lfs-pointer" / "x.parquet"


@pytest.fixture
def export(ew):
    def run(source, target, *flags, call=ew):
        return call(
            "export", "--input_file", source, "--output_dir", target, "--format", "bin", *flags
        )

    return run


def texts_in(source, **options):
    return stored_texts(source, recipe="general-v1", **options)


@pytest.mark.parametrize(
    "name", ["codebook.safetensors", "recipe.json", "tokenizer_config.json", "chat_template.jinja"]
)
def test_verify_misses_no_file_of_an_export(name, export, ew, corpus, out):
    export(corpus, out, *GENERAL)
    (out / name).unlink()
    assert f"{name} is missing" in ew.refuses("verify", "--input_file", out)
    assert f"{name} is missing" in export(corpus, out, *GENERAL, call=ew.refuses)
    Tokenizer.load("general-v1").save(out, overwrite=True)
    ew("verify", "--input_file", out)


def test_verify_knows_an_exports_tokenizer_and_shards(export, ew, corpus, out):
    export(corpus, out, *GENERAL)
    stray = shutil.copy(out / "train" / "00000-00000.bin", out / "train" / "copy.bin")
    assert "its manifest lacks: train/copy.bin" in ew.refuses("verify", "--input_file", out)
    stray.unlink()
    (out / "tokenizer.json").write_text("{}")
    assert "tokenizer.json gives other ids" in ew.refuses("verify", "--input_file", out)
    shutil.copy(DATA / "format-2" / "recipe" / "codebook.safetensors", out)
    assert "was made with the codebook" in ew.refuses("verify", "--input_file", out)
    shutil.copy(DATA / "format-2" / "recipe" / "recipe.json", out)
    assert "not the one that made its ids" in ew.refuses("verify", "--input_file", out)


def test_nothing_replaces_a_file_of_an_export(export, ew, corpus, out):
    export(corpus, out, *GENERAL)
    said = ew.refuses("fit", "--input_file", corpus, "--output_dir", out, "--overwrite")
    assert "holds an export" in said
    said = ew.refuses("prior", "--input_file", corpus, "--output_file", out / "recipe.json")
    assert "which holds an export" in said


def test_an_export_is_not_put_into_its_inputs_folder(export, ew, corpus):
    assert "input's own folder" in export(corpus.parent, corpus.parent, *GENERAL, call=ew.refuses)
    assert list(corpus.parent.iterdir()) == [corpus]
    export(corpus, corpus.parent, *GENERAL)  # one file's folder may be the working directory
    assert "delet" not in export(corpus, corpus.parent, *GENERAL, "--seed", 1, call=ew.refuses)
    assert texts_in(corpus.parent) == texts_of(records())


@pytest.mark.parametrize("input_format", ["auto", "text"])
def test_our_folders_are_never_corpus(input_format, export, ew, tmp_path):
    data, flags = tmp_path / "data", ["--input_format", input_format]
    write_jsonl(data / "part" / "a.jsonl", records())
    expected = texts_in(data, input_format=input_format)
    ew("run", "--input_file", data, "--output_dir", data / "out", *GENERAL, *flags)
    ew(
        "fit",
        "--input_file",
        data,
        "--output_dir",
        data / "mine",
        "--output_window_size",
        8,
        *flags,
    )
    shutil.copytree(DATA / "format-1" / "model", data / "model")
    for name in ("first", "second"):
        said = export(data, data / name, *GENERAL, *flags, "--format", "parquet")
        assert f"has {len(expected)} documents" in said
    assert all(f"{name}/" in said for name in ("out", "mine", "model", "first"))
    assert texts_in(data, input_format=input_format) == expected


def test_a_sheet_wins_over_its_output_and_outputs_alone_are_read(ew, tmp_path):
    (sheet := tmp_path / "data" / "x" / "a.csv").parent.mkdir(parents=True)
    sheet.write_text("text\nhello\n")
    ew("run", "--input_file", sheet, "--output_dir", tmp_path / "data" / "out", *NO_MODEL)
    assert texts_in(tmp_path / "data") == ["hello"]
    sheet.unlink()
    assert stored_texts(tmp_path / "data") == ["hello"]


@pytest.mark.parametrize("command", ["run", pytest.param("launch", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fault", ["pointer", "first record"])
def test_an_output_remembers_the_input_that_it_lacks(
    command, fault, export, ew, corpus, out, tmp_path
):
    bad = corpus.with_name("b.jsonl")
    bad.write_bytes(LFS_POINTER.read_bytes() if fault == "pointer" else b"{}\n")
    run = [command, "--input_file", corpus.parent, "--output_dir", out, *GENERAL]
    ew.refuses(*run)
    refusals = ew.refuses("verify", "--input_file", out), ew.refuses("merge", "--output_dir", out)
    for said in (*refusals, export(out, tmp_path / "shards", call=ew.refuses)):
        assert "b.jsonl" in said and "missing" in said and ("LFS" in said) == (fault == "pointer")
    write_jsonl(bad, records(3))
    ew(*run)
    assert "43 documents" in export(out, tmp_path / "shards") and not list(out.glob("*.parts"))


@pytest.mark.parametrize(
    "note", ["README.md.gz", "README.txt", "LICENSE.txt", "changelog.gz", "setup.py.gz"]
)
@pytest.mark.parametrize("data", ["a.csv", "part-0.jsonl.gz"])
def test_notes_beside_the_data(note, data, tmp_path, caplog):
    contents = {note: b"[![badge]] Words.\n", data: b'{"text": "hello"}\n'}
    for name, content in (
        contents | {"a.csv": b"text\nhello\n"} if data == "a.csv" else contents
    ).items():
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert texts_in(tmp_path) == ["hello"] and note in caplog.text


@pytest.mark.parametrize(
    "name", ["model-0123456789ab/a", "0123456789abcdef.slurm/a", "codebook-owners"]
)
def test_data_that_is_named_like_ours(name, ew, tmp_path, out):
    write_jsonl(tmp_path / "in" / f"{name}.jsonl", [{"text": "hello"}])
    ew("run", "--input_file", tmp_path / "in", "--output_dir", out, *NO_MODEL)
    assert stored_texts(out) == ["hello"]


def test_an_export_says_what_happened(export, ew, corpus, out, tmp_path):
    assert "Exported" in export(corpus, out, *GENERAL)
    again = export(corpus, out, *GENERAL)
    assert "Already done" in again and "Exported" not in again
    corpus.touch()
    assert "or only its time stamp" in export(corpus, out, *GENERAL, call=ew.refuses)
    ew("run", "--input_file", corpus, "--output_dir", (coded := tmp_path / "coded"), *GENERAL)
    next(coded.glob("*.manifest.json")).unlink()
    said = export(coded / corpus.name, tmp_path / "shards", call=ew.refuses)
    assert "has symbols but no manifest" in said


def test_dropped_text_must_be_decompressed_first(ew, corpus, out, tmp_path):
    ew("run", "--input_file", corpus, "--output_dir", out, *GENERAL, "--drop_text")
    said = ew.refuses("fit", "--input_file", out, "--output_dir", tmp_path / "mine")
    assert "decompress" in said and "--text_key" not in said


def test_fitting_again_renews_a_saved_tokenizer(ew, corpus, out):
    Tokenizer.load("general-v1", special_tokens=["<tool>"], pack_bits=16).save(out)
    ew("fit", "--input_file", corpus, "--output_dir", out, "--output_window_size", 9, "--overwrite")
    config = json.loads((out / "tokenizer_config.json").read_text())
    saved = {"special_tokens": ["<tool>"], "pack_bits": 9}
    assert config["entropy_window"] == saved | {"fingerprint": Tokenizer.load(out).fingerprint}
