"""Folders as public corpora lay them out."""

import gzip
import json
import re
import shlex
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compressor import Codec, Tokenizer
from tests.helpers import (
    DATA,
    NO_MODEL,
    ROOT,
    read_jsonl,
    records,
    stored_texts,
    texts_of,
    write_jsonl,
)

CORPORA = DATA / "corpora"


@pytest.fixture
def run(ew, out):
    def command(name, *flags, to=out, call=ew):
        return call("run", "--input_file", name, "--output_dir", to, *NO_MODEL, *flags)

    return command


def outputs(folder):
    """Each output's name, and how many records it has."""
    return {str(p.relative_to(folder)): len(read_jsonl(p)) for p in folder.rglob("*.jsonl")}


def write(root, *names):
    for name in names:
        write_jsonl(root / name, [{"text": f"{name} {i}"} for i in range(3)])
    return root


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("same-names/**", [], {f"CC-MAIN-2024-{n}/000_00000.jsonl": 5 for n in (10, 18)}),
        ("same-names", [], {f"CC-MAIN-2024-{n}/000_00000.jsonl": 5 for n in (10, 18)}),
        ("xz-and-bz2", [], {"a.jsonl": 5, "b.jsonl": 5, "c.jsonl": 20}),
        ("metadata-beside-data", [], {"train.jsonl": 5}),
        ("nested-text", ["--text_key", "doc.body"], {"n.jsonl": 5}),
        ("text-and-csv", ["--include=*.txt", "--include=*.csv"], {"a.jsonl": 1, "b.jsonl": 1}),
    ],
)
def test_the_stored_corpora(name, flags, expected, run, ew, out):
    run(CORPORA / name, *flags)
    assert outputs(out) == expected
    assert ew("verify", "--input_file", out).count("Verified") == len(expected)
    assert len(stored_texts(out)) == sum(expected.values())
    if name == "text-and-csv":
        assert stored_texts(out) == ["First plain line.\nSecond plain line.\n", "hello, there"]


def test_every_command_follows_the_subfolders(ew, tmp_path, monkeypatch, make_model):
    monkeypatch.chdir(tmp_path)
    names = ["a.jsonl", "logs/a.jsonl", "x/a.jsonl", "x/deep/er/a.jsonl"]
    write(tmp_path / "in", *names)
    texts = [f"{name} {i}" for name in names for i in range(3)]
    model = ["--entropy_model_path", make_model(), "--device", "cpu"]
    for stage, source, target in (("split", "in/**", "splits"), ("compress", "splits", "out")):
        for index in range(2):
            place = ["--process_id", index, "--num_processes", 2]
            flags = model if stage == "split" else []
            log = ew(stage, "--input_file", source, "--output_dir", target, *place, *flags)
            assert "Left out" not in log
    assert ew("merge", "--output_dir", "out", "--num_chunks", 2).count("Merged") == 4
    assert "Left out" not in ew("verify", "--input_file", "out")
    assert [path.parent.name for path in tmp_path.glob("out/**/codebook-ow16")] == [
        "out",
        "chunks-2",
    ]
    shutil.rmtree(tmp_path / "splits")
    for name in ("out", "out/**", "out/chunks-2", f"file://{tmp_path}/out"):
        assert stored_texts(name) == texts
    assert stored_texts("out/x/deep/er/a.jsonl") == texts[9:] == stored_texts("out/x/deep")
    assert Tokenizer.load("out/x").fingerprint == Tokenizer.load("out").fingerprint
    assert Codec.load("out/x").fingerprint == Codec.load("out").fingerprint
    ew("decompress", "--input_file", "out", "--output_dir", "back")
    assert all(read_jsonl(tmp_path / "back" / n) == read_jsonl(tmp_path / "in" / n) for n in names)
    assert ew.call("report", "out", "--json", "--archive", "report.zip")[0] == 0
    assert {shard["output"] for shard in json.loads(ew.stdout)["shards"]} == set(names)
    assert "x/deep/er/a.jsonl.manifest.json" in zipfile.ZipFile("report.zip").namelist()
    assert "12 documents" in ew("export", "--input_file=out", "--output_dir=x", "--format=megatron")
    assert "12" in ew("inspect", "--input_file", "out/x/..")
    (tmp_path / "out" / "x" / "a.jsonl").unlink()
    assert "x/a.jsonl is missing" in ew.refuses("verify", "--input_file", "out")


def test_a_stored_mirrored_output_of_format_2_opens(ew, tmp_path):
    folder = DATA / "format-2" / "mirrored"
    ew("decompress", "--input_file", folder, "--output_dir", tmp_path)
    assert read_jsonl(tmp_path / "x" / "n.jsonl") == read_jsonl(CORPORA / "nested-text" / "n.jsonl")


def test_outputs_keep_their_names_as_a_corpus_grows(run, ew, tmp_path, out):
    root = write(tmp_path / "in", "one/a.jsonl", "one/b.jsonl", "two/c.jsonl")
    run(root / "**")
    assert set(outputs(out)) == {"a.jsonl", "b.jsonl", "c.jsonl"}
    write(root, "new/a.jsonl")
    said = run(root / "new", call=ew.refuses)
    assert "has the same name" in said and "--overwrite" not in said
    assert run(root / "**").count("Already done") == 3
    assert "Already done" in run(root / "**", "--include", "new")
    assert set(outputs(out)) == {"a.jsonl", "b.jsonl", "c.jsonl", "new/a.jsonl"}


def test_an_output_folder_inside_another_stays_apart_until_it_is_named(run, ew, tmp_path, out):
    root = write(tmp_path / "in", "one/a.jsonl", "two/a.jsonl", "b.jsonl")
    run(root / "b.jsonl")
    run(root / "one", to=out / "one")
    assert ew("verify", "--input_file", out).count("Verified") == 1
    assert run(root / "**").count("Already done") == 2
    assert ew("verify", "--input_file", out).count("Verified") == 3


@pytest.mark.parametrize("command", ["run", pytest.param("launch", marks=pytest.mark.slow)])
def test_a_damaged_file_holds_up_no_other(command, ew, tmp_path, out):
    root = shutil.copytree(CORPORA / "one-cut-file", tmp_path / "in" / "x").parent
    shutil.copy(CORPORA / "lfs-pointer" / "x.parquet", root / "x" / "0.parquet")
    flags = ["--input_file", root, "--output_dir", out, *NO_MODEL, "--include=*.parquet"]
    flags += ["--include=*.json.gz"]
    flags += ["--retries", 0] * (command == "launch")
    said = ew.refuses(command, *flags)
    assert "b.json.gz" in said and "0.parquet is a Git LFS pointer" in said
    assert outputs(out) == {"x/a.jsonl": 5, "x/c.jsonl": 5} and "truncated" in ew.log
    shutil.copy(root / "x" / "a.json.gz", root / "x" / "b.json.gz")
    ew(command, *flags, "--exclude", "*.parquet")
    assert len(stored_texts(out)) == 15


def test_what_is_plainly_not_data_is_named(run, tmp_path, out):
    root = write(tmp_path / "in", "a.jsonl", ".b.jsonl", "._a.jsonl", ".old/g.jsonl", ".git/h.json")
    others = {"README.txt": "Hi", "e.py": "{}", "_x.json": "{}", "img/a.png": "\0"}
    for name, content in others.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(content)
    (root / "img" / "loop").symlink_to(root)
    left_out = {".b.jsonl", ".old/", "README.txt", "e.py", "_x.json"}
    for name, more in ((root, "img/a.png"), (root / "*", "img/"), (root / "**", "img/a.png")):
        lists = re.findall(r"Left out of .*: (.*) \(\d+ in all\)", run(name))
        assert {one for listed in lists for one in listed.split(", ")} == {*left_out, more}
    assert set(outputs(out)) == {"a.jsonl"}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--include", "en"], "en/a en/deep/b"),
        (["--include", "en/*", "--exclude", "deep"], "en/a"),
        (["--include", "a.jsonl", "--include", "*.csv"], "a de/a en/a s"),
        (["--include", "**/b.jsonl"], "en/deep/b"),
        (["--exclude", "a.jsonl", "--exclude", "*.csv"], "en/deep/b"),
    ],
)
def test_include_and_exclude(flags, expected, run, ew, tmp_path, out):
    root = write(tmp_path / "in", "a.jsonl", "de/a.jsonl", "en/a.jsonl", "en/deep/b.jsonl")
    (root / "s.csv").write_text("text\nrow\n")
    run(root, *flags)
    assert sorted(outputs(out)) == [f"{name}.jsonl" for name in expected.split()]
    assert "--include" in run(root, "--include", "nope", call=ew.refuses)


@pytest.mark.parametrize("odd", ["[ab]", "a*", "x::y", "what?"])
def test_names_with_special_characters(odd, run, ew, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, f"{odd}/{odd}.jsonl", f"{odd}/sub/{odd}.jsonl", "a/a.jsonl"))
    for name, count in ((odd, 1), (f"{odd}/{odd}.jsonl", 1), (f"{odd}/**", 2)):
        to, flags = f"{odd}-out", ["--exclude", "sub"] if name == odd else []
        for index in range(2):
            place = ["--num_processes", 2, "--process_id", index]
            assert "a/a" not in run(name, *flags, *place, to=to)
        assert len(stored_texts(to)) == 3 * count and len(stored_texts(f"{to}/{odd}.jsonl")) == 3
        ew("merge", "--output_dir", to)
        assert (tmp_path / to / f"{odd}.jsonl").exists()


def test_an_output_folder_inside_the_input_is_not_input(run, tmp_path):
    root = write(tmp_path / "in", "a.jsonl", "sub/b.jsonl")
    run(root / "**", to=root / "out")
    assert "Left out" not in (log := run(root / "**", to=root / "out"))
    assert log.count("Already done") == 2
    assert "as output folders: out/ " in run(root / "**", to=root / "out2")
    assert set(outputs(root / "out2")) == {"a.jsonl", "b.jsonl"}
    beside = shutil.copytree(CORPORA / "metadata-beside-data", tmp_path / "beside")
    run(beside, to=beside)
    assert "Already done" in run(beside, to=beside)


def small_copies(root):
    """Returns the texts of each corpus that its documented command should take."""
    rows = records(12)[1:]

    def parquet(name, key="text"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({key: texts_of(rows), "id": range(len(rows))}), root / name)

    def packed(name):
        (root / name).write_bytes(gzip.compress(write_jsonl(root / name, rows).read_bytes()))

    for dump in ("data/CC-MAIN-2024-10", "data/CC-MAIN-2024-18", "sample/10BT"):
        parquet(f"fineweb/{dump}/000_00000.parquet")
    for language in ("c++", "python"):
        parquet(f"the-stack/data/{language}/train-00000-of-00206.parquet", "content")
    for name in ("books/books-0000", "cc_en_head/cc_en_head-0000"):
        packed(f"dolma/{name}.json.gz")
    for folder in ("en", "en.noclean"):
        for name in ("train.00000-of-01024", "train.00001-of-01024", "validation.00000-of-00008"):
            packed(f"c4/{folder}/c4-{name}.json.gz")
    for name in ("fineweb", "the-stack", "c4"):
        (root / name / "README.md").write_text("About")
        (root / name / "dataset_infos.json").write_text('{"default": {}}')
    for number, text in enumerate([*texts_of(rows)] * 2):
        (path := root / "repo" / f"{number // 5}" / f"{number}.py").parent.mkdir(0o755, True, True)
        path.write_bytes(text.encode())
    write(root / "repo", ".git/config", "node_modules/x.js")
    (root / "repo" / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0")
    return texts_of(rows) * 2


def test_the_documented_command_for_each_corpus(ew, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = small_copies(tmp_path)
    page = (ROOT / "docs" / "inputs.md").read_text()
    commands = re.findall(r"^entropy-window (run .*)", page, re.MULTILINE)
    assert len(commands) == 5
    for command in commands:
        ew(*shlex.split(command, comments=True))
        ew("verify", "--input_file", "out")
        assert sorted(stored_texts("out")) == sorted(expected), command
        shutil.rmtree("out")
