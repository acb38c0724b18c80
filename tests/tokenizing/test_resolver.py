"""One name means one recipe, at every door."""

import shutil

import numpy as np
import pandas
import pytest

from compressor import Codec, CompressorError, Splitter, Tokenizer
from compressor.analysis import Study
from compressor.data import CompressedDataset
from compressor.outputs import manifest
from tests.helpers import DATA, NO_MODEL, TEXTS, records, texts_of, write_jsonl


def dataset_ids(path, **options):
    dataset = CompressedDataset(path, None, compression_rate=1, shuffle=False, **options)
    return [number for sample in dataset for number in sample["input_ids"].tolist()]


def test_a_saved_tokenizers_ids_everywhere(ew, corpus, out, tmp_path):
    tokenizer = Tokenizer.load("general-v1", pack_bits=8, special_tokens=["<tool>"])
    tokenizer.save(saved := tmp_path / "t")
    expected = np.concatenate(tokenizer.encode_batch(texts_of(records()))).tolist()
    assert max(expected) < 576 and tokenizer.fingerprint == Tokenizer.load("general-v1").fingerprint
    ew("run", "--input_file", corpus, "--output_dir", out, "--recipe", saved)
    for source in (corpus, out):
        shards, flags = tmp_path / f"of-{source.name}", ["--format", "bin", "--no_shuffle"]
        ew("export", "--input_file", source, "--output_dir", shards, "--recipe", saved, *flags)
        ew("verify", "--input_file", shards)
        assert np.fromfile(shards / "train" / "00000-00000.bin", "<u2").tolist() == expected
        assert dataset_ids(source, recipe=shards) == expected
        assert dataset_ids(source, tokenizer=tokenizer) == expected
    assert Tokenizer.load(shards).special_tokens["<tool>"] == 22
    assert Codec.load(saved).pack_bits == Study.load(corpus, recipe=saved).codec.pack_bits == 8
    assert Codec.load(saved, pack_bits=16).pack_bits == 16
    with pytest.raises(CompressorError, match="pass it alone"):
        CompressedDataset(corpus, recipe=saved, tokenizer=tokenizer)


def test_an_export_that_ignored_its_pack_bits_does_not_verify(
    ew, corpus, out, tmp_path, monkeypatch
):
    """As earlier releases wrote it: with no pack_bits among its settings."""
    Tokenizer.load("general-v1", pack_bits=8).save(tmp_path / "t")
    with monkeypatch.context() as earlier:
        earlier.setattr("compressor.exporting.export.default_pack_bits", lambda bits: 8)
        flags = ["--recipe", tmp_path / "t", "--format", "bin"]
        ew("export", "--input_file", corpus, "--output_dir", out, *flags)
    assert "ignore its tokenizer's pack_bits" in ew.refuses("verify", "--input_file", out)


def test_a_bundled_name_wins_over_a_folder(ew, corpus, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    ew(
        "run",
        "--input_file",
        corpus,
        "--output_dir",
        "general-v1",
        *NO_MODEL,
        "--codebook",
        "code-v1",
    )
    doors = (Codec.load, lambda name: Tokenizer.load(name).codec)
    assert {door("general-v1").vocab_size for door in doors} == {65_472}
    assert "for the folder, write ./general-v1" in caplog.text
    assert {door("./general-v1").vocab_size for door in doors} == {65_792}
    kinds = [Splitter.load(name).settings.segmentation for name in ("general-v1", "./general-v1")]
    assert kinds == ["codebook", "lines"]


def test_a_command_refuses_a_name_that_could_be_either(ew, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["run", "--input_file", corpus, "--recipe", "general-v2", "--output_dir"]
    for _ in range(2):  # a folder with that very recipe leaves no doubt
        ew(*command, "general-v2")
    shutil.rmtree("general-v2")
    Tokenizer.load("general-v1").save("general-v2")
    assert "write ./general-v2" in ew.refuses(*command, "out")
    assert "write ./general-v2" in ew.refuses("inspect", "--recipe", "general-v2")


def test_a_trained_model_is_a_recipe(ew, tmp_path, out):
    model = shutil.copytree(DATA / "format-1" / "model", tmp_path / "model")
    data = write_jsonl(tmp_path / "a.jsonl", [{"text": text[:400]} for text in TEXTS])
    assert "Bytes per symbol" in ew("inspect", "--input_file", data, "--recipe", model)
    assert str(model) in ew("evaluate", "--input_file", data, "--recipe", model, "--bpe", "none")
    ew("run", "--input_file", data, "--output_dir", out, "--recipe", model)
    flags = ["--entropy_model_path", model, "--compression_model_path", model]
    ew("run", "--input_file", data, "--output_dir", out / "o", *flags, "--output_window_size", 12)
    assert (out / "a.jsonl").read_bytes() == (out / "o" / "a.jsonl").read_bytes()
    Tokenizer.load(model).save(tmp_path / "t")
    assert {Tokenizer.load(name).fingerprint for name in (out, tmp_path / "t")} == {
        Tokenizer.load(model).fingerprint
    }


def test_a_fitted_codebook_alone_is_a_recipe():
    general = Tokenizer.load("general-v1")
    assert Tokenizer.load(general.codec.codebook.path).fingerprint == general.fingerprint
    with pytest.raises(CompressorError, match="does not record how text is cut"):
        Tokenizer.load(Codec.load("fast-v1").codebook.path)


@pytest.mark.parametrize("batch", [{"text": ["a"]}, pandas.DataFrame({"text": ["a"]})])
def test_a_table_is_no_list_of_texts(batch):
    tokenizer = Tokenizer.load("general-v1")
    for door in (
        tokenizer.encode_batch,
        tokenizer.codec.encode_batch,
        tokenizer.splitter.split_batch,
    ):
        with pytest.raises(TypeError, match="pass one column"):
            door(batch)


def test_the_version_tells_this_release_from_the_stored_ones():
    earlier = (DATA / "format-2" / "out" / "text.jsonl.manifest.json").read_bytes()
    now = manifest.dump(manifest.Counts())
    assert earlier.splitlines()[2] != now.splitlines()[2] and b'"tool"' in now.splitlines()[2]
