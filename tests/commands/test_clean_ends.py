"""A stop at any moment, or an odd file name, leaves nothing mixed and breaks no other program."""

import os
import re
import shutil
import zipfile
from itertools import count

import datasets
import pyarrow as pa
import pytest
from pyarrow import feather

from compressor import Tokenizer, file_set
from tests.helpers import (
    ROOT,
    contents,
    killed_after,
    records,
    stored_texts,
    texts_of,
    write_jsonl,
)

ODD_NAMES = [os.fsdecode(b"caf\xe9"), "a\x1b[31m\x07", "b\u202egnp", "<i>'&\"$(c)\n"]


def visible(folder):
    found = contents(folder) if folder.exists() else {}
    return {name: content for name, content in found.items() if not name.startswith(".")}


@pytest.mark.parametrize("has_old", [True, False])
@pytest.mark.parametrize("can_exchange", [True, False])
@pytest.mark.parametrize("writer", ["fit", "save"])
@pytest.mark.slow
def test_a_killed_writer_never_mixes_two_tokenizers(
    writer, can_exchange, has_old, ew, corpus, tmp_path, monkeypatch
):
    def write(folder, is_new, overwrite):
        if writer == "save":
            Tokenizer.load("general-v2" if is_new else "fast-v1").save(folder, overwrite=overwrite)
            return
        flags = ["--portable", "--output_window_size", 10 + is_new, *["--overwrite"] * overwrite]
        ew("fit", "--input_file", corpus, "--output_dir", folder, *flags)

    if not can_exchange:  # as on NFS
        monkeypatch.setattr(file_set, "_exchange_folder", lambda *_: False)
    write(tmp_path / "new", True, False)
    (tmp_path / "old").mkdir()
    if has_old:
        write(tmp_path / "old", False, False)
    old, new = visible(tmp_path / "old"), visible(tmp_path / "new")
    for changes in count():
        folder = shutil.copytree(tmp_path / "old", tmp_path / str(changes) / "mine")
        is_done = False
        with killed_after(changes):
            write(folder, True, has_old)
            is_done = True
        left = visible(folder)
        assert left.items() <= old.items() or left.items() <= new.items()
        assert left in (old, new) or not (can_exchange or "recipe.json" in left)
        if left != new:
            write(folder, True, has_old)
        assert visible(folder) == new
        shutil.rmtree(folder.parent)
        if is_done:
            assert changes > 3
            break


def test_replacing_a_recipe_keeps_the_users_files(ew, corpus, out):
    fit = ["fit", "--input_file", corpus, "--output_dir", out, "--portable", "--overwrite"]
    ew(*fit, "--output_window_size", 10)
    for bits, name in [(11, "notes.txt"), (10, "runs/notes.txt")]:
        write_jsonl(out / name, ["mine"])
        ew(*fit, "--output_window_size", bits)
        assert (out / name).read_text() == '"mine"\n' and Tokenizer.load(out).codec.bits == bits


@pytest.mark.parametrize("name", ODD_NAMES, ids=["latin-1", "escape", "bidi", "markup"])
@pytest.mark.slow
def test_an_odd_name_goes_through_every_command(name, ew, tmp_path):
    data, out = tmp_path / f"in{name}", tmp_path / f"out{name}"
    path = write_jsonl(data / f"{name}.jsonl", records())
    path.write_bytes(path.read_bytes() + b"not JSON\n")
    with (data / "table.arrow").open("wb") as file:
        feather.write_feather(pa.table({"text": ["row"]}), file)
    both = ["--include=*.jsonl", "--include=*.arrow"]
    where = ["--input_file", data, "--output_dir", out, "--num_processes", 2, *both]
    said = [ew.refuses("run", *where, "--process_id", 1)]
    said.append(ew.call("report", out, "--html", tmp_path / "failed.html")[1])
    said.append(ew.refuses("verify", "--input_file", out))
    said.append(ew("launch", *where, "--on_bad_record", "skip"))
    said.append(ew("merge", "--output_dir", out, "--num_chunks", 2))
    said.append(ew("inspect", "--input_file", out, "--html", tmp_path / "inspect.html"))
    for command, *flags in [["decompress"], ["export", "--format", "parquet"]]:
        target = tmp_path / f"{command}{name}"
        said.append(ew(command, "--input_file", out, "--output_dir", target, *flags))
        said.append(ew("verify", "--input_file", target))
    for command, *flags in [["fit", "--portable"], ["train", "--preset", "tiny", "--steps", 2]]:
        target = tmp_path / f"{command}{name}"
        flags += ["--output_window_size", 10, "--on_bad_record", "skip", *both]
        said.append(ew(command, "--input_file", data, "--output_dir", target, *flags))
        assert Tokenizer.load(target).decode(Tokenizer.load(target).encode("text")) == "text"
    pages = ["--html", tmp_path / "report.html", "--trace", tmp_path / "trace.json"]
    said.append(ew("report", out, *pages, "--archive", tmp_path / "all.zip"))
    said.append(ew.call("report", out, "--json")[1])
    assert sorted(stored_texts(out)) == sorted([*texts_of(records()), "row"])

    pages = [page.read_text() for page in tmp_path.glob("*.html")]
    names = zipfile.ZipFile(tmp_path / "all.zip").namelist()
    assert len(pages) == 3 and not any("<i>'" in page for page in pages)
    assert not re.search("[\x1b\x07\u202e\udc80-\udcff]", "".join([*said, *pages, *names]))


def test_the_documented_line_for_load_dataset(ew, corpus, tmp_path, monkeypatch):
    write_jsonl(corpus.parent / "gone.jsonl", records(5))
    (corpus.parent / "2024").mkdir()
    corpus.rename(corpus.parent / "2024" / corpus.name)
    write_jsonl(corpus, records(7))
    monkeypatch.chdir(tmp_path)
    ew("run", "--input_file", "in/**", "--output_dir", "out")
    ew("withdraw", "out/gone.jsonl")
    line = re.search(r'load_dataset\("json".*?\)', (ROOT / "docs" / "formats.md").read_text())[0]
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    loaded = eval(line, {"load_dataset": datasets.load_dataset})["train"]
    assert sorted(loaded["text"]) == sorted(texts_of(records() + records(7)))
