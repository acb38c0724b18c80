"""Each format is read back by the program that it is for."""

import itertools
import json
import pickle
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import fsspec
import numpy as np
import pytest

from compressor import Tokenizer
from compressor.cli import main
from compressor.exporting import writers
from compressor.exporting.export_folder import ExportFolder
from compressor.records.holdout import is_held_out
from tests.helpers import (
    DATA,
    NO_MODEL,
    TEXTS,
    contents,
    flip,
    python,
    start,
    succeed,
    swap_lines,
    write_jsonl,
)

DOCUMENTS = [f"{i:03}: {TEXTS[i % 40][: i * 53 % 300]}" for i in range(300)] + ["", "확인"]
GENERAL = ["--recipe", "general-v1"]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("plain"), [{"text": text} for text in DOCUMENTS]
    write_jsonl(folder / "a.jsonl", rows[:200])
    write_jsonl(folder / "b.jsonl", rows[200:])
    return folder


@pytest.fixture(scope="module")
def wide(plain, tmp_path_factory):
    """code-v1's codebook, whose ids pass 65,535."""
    folder = tmp_path_factory.mktemp("wide")
    command = ["run", f"--input_file={plain}", f"--output_dir={folder}", "--drop_text", *NO_MODEL]
    command += ["--compression_model_path=code-v1"]
    assert main.invoke(main.program, "", command) == 0
    return folder


@pytest.fixture
def export(ew, plain, out):
    def command(*flags, source=plain, to=out, format="bin", call=ew, has_dtype=True):
        recipe = GENERAL * (source == plain)
        if format == "bin" and has_dtype and Path(source).name.startswith(("wide", "damaged")):
            recipe += ["--dtype", "uint32"]
        return call("export", "--input_file", source, "--output_dir", to, "--format", format,
                    *recipe, *flags)  # fmt: skip

    return command


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def read_bin(folder, dtype):
    ids = np.concatenate([np.memmap(p, dtype, "r") for p in sorted(folder.glob("*.bin"))])
    return np.split(ids, np.flatnonzero(ids == 1)[1:])


def read_megatron(folder, dtype):
    from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder

    samples = []
    for path in sorted(folder.glob("*.idx")):
        dataset = IndexedDataset(str(path.with_suffix("")))
        assert dataset.index.dtype == np.dtype(dtype)
        own = [np.array(dataset[i]) for i in range(len(dataset))]
        builder = IndexedDatasetBuilder(f"{folder.parent}/theirs.bin", np.dtype(dtype).type)
        for ids in own:
            builder.add_document(ids, [len(ids)])
        builder.finalize(f"{folder.parent}/theirs.idx")
        assert (folder.parent / "theirs.idx").read_bytes() == path.read_bytes()
        samples += own
    return samples


def read_nanotron(folder, dtype):
    from datatrove.utils.dataset import DatatroveFolderDataset

    first, count, _ = min(folder.glob("*.metadata")).read_text().split("\n")
    assert "|" not in first  # nanotron would take what is before it for the tokenizer's only path
    size = np.dtype(dtype).itemsize
    assert int(count) * size == min(folder.glob("*.ds")).stat().st_size
    windows = DatatroveFolderDataset(str(folder), 20, token_size=size, return_positions=True)
    for window in (windows[i] for i in range(0, len(windows), 7)):
        assert ((window["positions"] == 0) == (window["input_ids"] == 1))[1:].all()
    each = DatatroveFolderDataset(str(folder), 0, token_size=size)
    ids = np.array([each[i]["input_ids"].item() for i in range(len(each))])
    return np.split(ids, np.flatnonzero(ids == 1)[1:])


def read_parquet(folder, dtype):
    import datasets

    found = datasets.load_dataset(str(folder.parent), cache_dir=folder.parent.with_name("cache"))
    assert found[folder.name].features["input_ids"].feature.dtype == dtype
    return [np.array(row["input_ids"]) for row in found[folder.name]]


READERS = {
    "bin": read_bin,
    "megatron": read_megatron,
    "nanotron": read_nanotron,
    "parquet": read_parquet,
}


def texts(folder, split="train"):
    samples = read_bin(folder / split, manifest(folder)["job"]["settings"]["dtype"])
    return Tokenizer.load(folder).decode_batch(samples, errors="strict")


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(
    "format", ["bin", "nanotron", "parquet", pytest.param("megatron", marks=pytest.mark.slow)]
)
def test_the_real_reader_gets_every_document(format, is_wide, export, ew, plain, wide, out):
    flags = ["--shard_size", 3000, "--validation_share", 0.1]
    export(*flags, source=wide if is_wide else plain, format=format)
    assert "Verified" in ew("verify", "--input_file", out)
    made, tokenizer = manifest(out), Tokenizer.load(out)
    dtype = "uint16" if not is_wide else "int32" if format == "megatron" else "uint32"
    assert made["job"]["settings"]["dtype"] == dtype and len(made["shards"]) > 4
    found = [
        ids for split in ("train", "validation") for ids in READERS[format](out / split, dtype)
    ]
    assert sorted(ids.tolist() for ids in found) == sorted(
        ids.tolist() for ids in tokenizer.encode_batch(DOCUMENTS)
    )
    assert (max(ids.max() for ids in found) > 65_535) == is_wide
    assert sum(shard["ids"] for shard in made["shards"]) == sum(map(len, found))
    longest = max(map(len, found))
    sizes = [shard["ids"] for shard in made["shards"] if shard["split"] == "train"]
    assert all(3000 <= size < 3000 + longest for size in sizes[:-1])


def test_a_stored_export_of_format_2_goes_on(ew, tmp_path):
    folder = shutil.copytree(DATA / "format-2" / "export", tmp_path / "x")
    source = DATA / "format-2" / "out"
    flags = ["--format", "bin", "--num_processes", 2, "--process_id", 1]
    ew("export", "--input_file", source, "--output_dir", folder, *flags)
    ew("verify", "--input_file", folder)
    rows = map(json.loads, (source / "text.jsonl").read_text().splitlines())
    assert sorted(texts(folder)) == sorted(row["text"] for row in rows)


def test_the_shuffle_is_seeded_and_reaches_beyond_its_buffer(export, tmp_path):
    def order(name, *flags):
        buffer = [] if "--no_shuffle" in flags else ["--shuffle_bytes", 8000]
        export(*buffer, *flags, to=tmp_path / name)
        return [DOCUMENTS.index(text) for text in texts(tmp_path / name)]

    assert order("a", "--no_shuffle") == list(range(len(DOCUMENTS)))
    first = order("b")
    assert first == order("c", "--num_workers", 0) != order("d", "--seed", 1)
    assert sorted(first) == list(range(len(DOCUMENTS)))
    assert max(first[:75]) - min(first[:75]) > 150
    assert sum(b == a + 1 for a, b in pairwise(first)) < 40


def test_the_mix(export, out, tmp_path, wide):
    export("--compression_rate", 0.7, source=wide)
    openers = Counter(int(ids[1]) for ids in read_bin(out / "train", "uint32"))
    assert 180 < openers[14] < 240 and openers[12] + openers[14] == len(DOCUMENTS)
    assert sorted(texts(out)) == sorted(DOCUMENTS)
    export("--compression_rate", 0.5, "--mode", "parallel_random", to=tmp_path / "pairs")
    assert sorted(texts(tmp_path / "pairs")) == sorted(DOCUMENTS * 2)


def test_validation_depends_on_the_text_alone(export, wide, out, tmp_path):
    export("--validation_share", 1 / 16)
    export("--validation_share", 1 / 16, "--seed", 5, source=wide, to=tmp_path / "other")
    expected = sorted(text for text in DOCUMENTS if is_held_out(text.encode()))
    assert sorted(texts(out, "validation")) == expected
    assert sorted(texts(tmp_path / "other", "validation")) == expected
    assert sorted(texts(out) + expected) == sorted(DOCUMENTS)


@pytest.mark.parametrize("count", [3, 40])
def test_processes_divide_the_documents(count, export, ew, out):
    for index in reversed(range(count)):
        if index == 0:
            assert "run each of its processes" in ew.refuses("verify", "--input_file", out)
        log = export("--process_id", index, "--num_processes", count)
    assert "Exported" in log and sorted(texts(out)) == sorted(DOCUMENTS)


@pytest.mark.parametrize("method", ["_publish", "save"])
def test_a_stopped_export_resumes_to_the_same_bytes(method, export, ew, tmp_path, monkeypatch):
    flags = ["--shard_size", 2500, "--shuffle_bytes", 20_000, "--validation_share", 0.2]
    flags += ["--compression_rate", 0.9]
    export(*flags, format="megatron", to=tmp_path / "whole")
    real, calls, logs = getattr(ExportFolder, method), [], []

    def failing(*arguments):
        calls.append(None)
        if len(calls) % (13 if method == "_publish" else 3) == 0:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(ExportFolder, method, failing)
    (tmp_path / "out" / ".work-00000-killed").mkdir(parents=True)
    while (ended := export(*flags, format="megatron", call=ew.call))[0]:
        logs.append(ended[1])
        assert len(logs) < 20
    assert len(logs) > 1 and "Resuming after" in ended[1]
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert not list((tmp_path / "out").glob(".work*"))
    calls.clear()
    export(*flags, format="megatron")
    assert not calls


def test_a_url(export, ew, out, tmp_path):
    url = f"memory://exports/{tmp_path.name}"
    for place in (out, url):
        for index in range(2):
            export("--process_id", index, "--num_processes", 2, "--shard_size", 4000, to=place)
    assert dict(fsspec.get_mapper(url)) == contents(out)
    assert "302 documents" in ew("verify", "--input_file", url)
    assert Tokenizer.load(url).fingerprint == Tokenizer.load("general-v1").fingerprint
    assert "another export" in export(to=url, call=ew.refuses)


def test_nothing_is_replaced_or_mixed(export, ew, plain, wide, out, tmp_path):
    assert "nope" in export("--text_key", "nope", call=ew.refuses)
    export()
    before = contents(out)
    assert "seed was 0 and is now 1" in export("--seed", 1, call=ew.refuses)
    assert contents(out) == before
    assert "holds outputs" in export(to=wide, call=ew.refuses)
    assert "holds an export" in ew.refuses("run", "--input_file", plain, "--output_dir", out)
    other = {"to": tmp_path / "x", "call": ew.refuses}
    assert "not made by the recipe" in export(*GENERAL, source=wide, **other)
    assert "between 0 and 1" in export("--compression_rate", 2, **other)
    assert not (tmp_path / "x").exists()

    source = shutil.copy(plain / "a.jsonl", tmp_path)
    export(*GENERAL, "--num_processes", 2, source=source, to=tmp_path / "x")
    swap_lines(tmp_path / "a.jsonl", 9, 77)
    said = export(*GENERAL, "--num_processes", 2, "--process_id", 1, source=source, **other)
    assert "the input, or only its time stamp, changed" in said


def test_damage_is_named(export, ew, wide, out, tmp_path):
    export()
    flip(out / "train" / "00000-00000.bin", 99)
    assert "00000-00000.bin is damaged" in ew.refuses("verify", "--input_file", out)
    source = shutil.copytree(wide, tmp_path / "damaged")
    flip(source / "a.jsonl", (source / "a.jsonl").read_bytes().index(b"\n") - 6)
    for flags in ([], ["--on_bad_record", "skip"]):
        said = export(*flags, source=source, to=tmp_path / "x", call=ew.refuses)
        assert "a.jsonl is damaged" in said


def test_it_loads_neither_torch_nor_transformers(plain, out):
    code = (
        "import sys; from compressor.cli import main\n"
        "assert main.invoke(main.program, '', sys.argv[1:]) == 0\n"
        "assert not {'torch', 'transformers', 'datasets'} & set(sys.modules)"
    )
    flags = ["--input_file", plain, "--output_dir", out, "--format", "megatron", *GENERAL]
    assert "Exported" in python(code, "export", *flags)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["general-v2", "general-v1"])
def test_megatron_finds_the_end_of_a_document(recipe, ew, plain, out, monkeypatch):
    """With the flags that the docs give."""
    from megatron.core.tokenizers.text.utils.build_tokenizer import build_tokenizer

    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", f"{out}-modules")
    ew(
        "export",
        "--input_file",
        plain,
        "--output_dir",
        out,
        "--format=megatron",
        "--recipe",
        recipe,
    )
    given = {"tokenizer_type": "HuggingFaceTokenizer", "tokenizer_model": str(out)}
    given["trust_remote_code"] = recipe == "general-v1"
    flags = type("Flags", (), {**given, "__getattr__": lambda *_: None})()
    tokenizer = build_tokenizer(flags)
    assert (tokenizer.eod, tokenizer.vocab_size) == (2, 65_536)


def test_nanogpt_is_told_the_number_of_ids(export, out):
    export()
    assert pickle.loads((out / "meta.pkl").read_bytes()) == {"vocab_size": 65_536}


def test_many_small_shards_save_their_progress_seldom(export, out, tmp_path, monkeypatch):
    saved, save = [], ExportFolder.save

    def stop_once(folder, work, index):
        saved.append(len(work.shards))
        if len(saved) == 50:
            raise OSError("stopped")
        save(folder, work, index)

    export("--shard_size", 1, to=tmp_path / "unbroken")
    monkeypatch.setattr(ExportFolder, "save", stop_once)
    export("--shard_size", 1, call=lambda *words: main.invoke(main.program, "", [*map(str, words)]))
    assert saved[49] - saved[48] > 2  # shards that were published, and are written again
    export("--shard_size", 1)
    assert contents(out) == contents(tmp_path / "unbroken") and len(saved) < len(DOCUMENTS) / 3


def test_parquet_groups_do_not_depend_on_how_samples_arrive(tmp_path, monkeypatch):
    monkeypatch.setattr(writers.Parquet, "GROUP_IDS", 10)
    for step in (1, 4, 20):
        writer = writers.Parquet(tmp_path / str(step), np.dtype("<u2"))
        for first in range(0, 20, step):
            writer.add(np.arange(3 * first, 3 * (first + step), dtype="<u2"), np.full(step, 3))
        writer.finish()
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("names", [["text"], ["content", "text"], ["Text", "content"], ["TEXT"]])
def test_each_record_gives_the_text_under_its_own_name(names, export, tmp_path, out):
    rows = [{names[i % len(names)]: text} for i, text in enumerate(DOCUMENTS)]
    export("--no_shuffle", *GENERAL, source=write_jsonl(tmp_path / "a.jsonl", rows))
    assert texts(out) == DOCUMENTS


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz"])
def test_several_processes_keep_the_order_too(suffix, export, out, tmp_path):
    (source := tmp_path / "in").mkdir()
    for name, part in (("a", DOCUMENTS[:250]), ("b", DOCUMENTS[250:])):
        with fsspec.open(source / f"{name}{suffix}", "w", compression="infer") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in part)
    for index in range(3):
        export(*GENERAL, "--no_shuffle", "--num_processes", 3, "--process_id", index, source=source)
    assert texts(out) == DOCUMENTS and len(manifest(out)["shards"]) == 3


def test_flat_ids_past_uint16_must_be_asked_for(export, ew, wide, out):
    assert "pass --dtype uint32" in export(source=wide, call=ew.refuses, has_dtype=False)
    assert not out.exists()
    assert "for --format bin" in export("--dtype", "uint32", format="parquet", call=ew.refuses)
    export(source=wide)
    assert sorted(texts(out)) == sorted(DOCUMENTS)


@pytest.mark.parametrize("calls_before", [0, 1, 3])
def test_two_identical_exports_at_once_both_succeed(calls_before, ew, corpus, out, monkeypatch):
    """The second runs from start to end while the first is about to publish a file."""
    command = ["export", "--input_file", corpus, "--output_dir", out, "--format", "bin"]
    command += ["--shard_size", 500, "--no_shuffle"]
    real, calls = ExportFolder._publish, itertools.count()

    def publish(*arguments):
        if next(calls) == calls_before:
            succeed(start(*command))
        return real(*arguments)

    monkeypatch.setattr(ExportFolder, "_publish", publish)
    ew(*command)
    assert "40 documents" in ew("verify", "--input_file", out) and not list(out.glob(".work-*"))
