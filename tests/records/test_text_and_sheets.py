"""Source trees, sheets, nested text, and files that are not what they are named."""

import bz2
import csv
import gzip
import io
import json
import os
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compressor import CompressorError
from tests.helpers import DATA, NO_MODEL, read_jsonl, stored_texts, without_codes, write_jsonl

FILES = {
    "Makefile": b"all:\n",
    "a b/é.py": "\ufeffx = 'é'\r\n\r\n".encode(),
    "a b/empty": b"",
    "data.jsonl": b'{"text": "not a record"}',
    "page.html": b"<!DOCTYPE html>\x1b[0m\x0c",
    os.fsdecode(b"z\xff.c"): b"int x;",
}
ROWS = [
    {"id": "007", "text": 'He said "é";\r\nthen,\tleft'},
    {"id": "1.50", "text": "NULL"},
    {"id": "", "text": " 2024-01-02 "},
]


@pytest.fixture
def run(ew, out):
    def command(name, *flags, call=ew):
        return call("run", "--input_file", name, "--output_dir", out, *NO_MODEL, *flags)

    return command


@pytest.fixture
def tree(tmp_path):
    binary = {"logo.png": b"\x89PNG\r\n\x1a\n", "x.o": b"ELF\0", ".git/HEAD": b"ref"}
    for name, data in (FILES | binary).items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_bytes(data)
    (tmp_path / "repo" / "link").symlink_to(tmp_path / "repo" / "Makefile")
    os.mkfifo(tmp_path / "repo" / "pipe")
    return tmp_path / "repo"


@pytest.mark.parametrize("count", [1, 3, 50])
def test_each_file_of_a_tree_is_one_document(count, tree, run, ew, out):
    place = ["--input_format", "text", "--num_processes", count, "--process_id"]
    log = "".join(run(tree, *place, index) for index in range(count))
    assert "logo.png: it is a binary file" in log and "link, pipe (2 in all)" in log
    assert "6 records" in (log := ew("merge", "--output_dir", out)) and "2 rejected" in log
    found = {row["path"]: row["text"].encode() for row in read_jsonl(out / "repo.jsonl")}
    assert found == FILES and list(found) == sorted(FILES)
    rejects = [row["file"] for row in read_jsonl(out / "repo.jsonl.rejects")]
    assert rejects == [f"{tree}/logo.png", f"{tree}/x.o"]
    ew("verify", "--input_file", out)
    direct = stored_texts(tree, input_format="text", recipe="general-v1", exclude="*.py")
    assert direct == [data.decode() for name, data in FILES.items() if ".py" not in name]


def test_a_tree_that_holds_its_outputs_or_changes(tree, ew):
    command = ["run", "--input_file", tree, "--input_format", "text", *NO_MODEL, "--output_dir"]
    ew(*command, tree / "out")
    assert "6 records" in ew(*command, tree / "out2") and "Already" in ew(*command, tree / "out")
    assert "own folder" in ew.refuses(*command, tree)
    (tree / "Makefile").write_bytes(b"any:\n")
    os.utime(tree / "Makefile", (1, 1))
    assert "changed since" in ew.refuses(*command, tree / "out")


def test_text_that_cannot_be_stored_is_not_taken_for_binary(tree, run, ew, out):
    (tree / "old.c").write_bytes("x\n/* café */".encode("cp1252"))
    (tree / "large.c").write_bytes(b"x" * 9000)
    text = ["--input_format", "text", "--max_record_bytes", 8500]
    assert "large.c: the record is over" in run(tree, *text, call=ew.refuses)
    said = run(tree, *text, "--exclude", "large.c", call=ew.refuses)
    assert "old.c, line 2: it is not utf-8" in said
    run(tree / "o*.c", *text, "--encoding", "cp1252")
    assert stored_texts(out) == ["x\n/* café */"]


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.txt", "é\r\n".encode("utf-16")), ("a.txt.bz2", bz2.compress("é\r\n".encode()))],
)
def test_a_single_txt_needs_no_flag(name, data, run, tmp_path, out):
    (tmp_path / name).write_bytes(data)
    run(tmp_path / name)
    assert without_codes(read_jsonl(out / "a.jsonl")) == [{"path": name, "text": "é\r\n"}]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_records_under_another_suffix_need_the_flag(name, run, ew, tmp_path, out):
    said = run(path := write_jsonl(tmp_path / name, ROWS), call=ew.refuses)
    assert ("--input_format jsonl" if name == "a.txt" else "no 'text' or 'content' field") in said
    run(path, "--input_format", "jsonl")
    assert without_codes(read_jsonl(out / "a.jsonl")) == ROWS


def sheet(delimiter=",", above="", rows=ROWS, **options):
    file = io.StringIO(newline="")
    writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter, **options)
    writer.writeheader()
    writer.writerows(rows)
    return above + file.getvalue()


SHEETS = {
    "plain.csv": sheet(lineterminator="\n", quoting=csv.QUOTE_ALL).rstrip().encode(),
    "excel.csv": sheet(";").encode("utf-8-sig"),
    "mac.csv": sheet(lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "declared.csv": sheet("|", "sep=|\r\n").encode(),
    "titled.csv": (sheet(above="My corpus,\r\n,\r\n") + ",\r\n\r\n").encode(),
    "unicode.tsv": sheet("\t").encode("utf-16"),
    "packed.tsv.gz": gzip.compress(sheet("\t").encode()),
}


@pytest.mark.parametrize("name", SHEETS)
def test_sheets_as_they_are_saved(name, run, ew, tmp_path, out):
    (tmp_path / name).write_bytes(SHEETS[name])
    log = "".join(run(tmp_path / name, "--num_processes", 2, "--process_id", i) for i in range(2))
    ew("merge", "--output_dir", out)
    assert without_codes(read_jsonl(out / f"{name.partition('.')[0]}.jsonl")) == ROWS
    assert ("those above are left out" in log) == (name == "titled.csv")


def test_long_rows_and_many(run, tmp_path, out):
    rng = random.Random(0)
    rows = [{"text": "é,\n" * rng.choice([1, 9, 9, 400]), "n": str(n)} for n in range(9000)]
    rows[77]["text"] = '"é' * 1_500_000
    (tmp_path / "a.txt").write_bytes(sheet(rows=rows).encode("cp1252"))
    run(tmp_path / "a.txt", "--input_format", "csv", "--encoding", "cp1252")
    assert without_codes(read_jsonl(out / "a.jsonl")) == rows


@pytest.mark.parametrize(
    ("row", "cause", "is_fatal"),
    [
        (b"2,a,b", "row 4: it does not have the header's 2 columns", False),
        (b"2,caf\xe9", "row 4: invalid UTF-8", False),
        (b'2,"Hi" she said', "row 4: its quotes", True),
        (b'2,"never closed', "row 4: its quotes", True),
    ],
)
def test_a_bad_row_is_named(row, cause, is_fatal, run, ew, tmp_path, out):
    (path := tmp_path / "a.csv").write_bytes(b'id,text\n1,"a\nb"\n\n' + row + b"\n3,c\n")
    assert f"{path}, {cause}" in run(path, call=ew.refuses)
    if is_fatal:
        assert cause in run(path, "--on_bad_record", "skip", call=ew.refuses)
        return
    run(path, "--on_bad_record", "skip")
    assert stored_texts(out) == ["a\nb", "c"]
    assert [reject["line"] for reject in read_jsonl(out / "a.jsonl.rejects")] == [4]


@pytest.mark.parametrize(
    ("text", "cause"), [("id;body\n1;a", "'id', 'body'"), ("text,text\na,b", "two columns")]
)
def test_a_bad_header(text, cause, run, ew, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    assert cause in run(tmp_path / "a.csv", call=ew.refuses)


@pytest.mark.parametrize("flags", [[], ["--drop_text"]])
def test_a_dotted_key(flags, run, ew, tmp_path, out):
    rows = [
        {"a": {"n": 1.0, "b": {"c": "nested", "d": None}}, "id": 1},
        {"a": {"b": {"c": "hidden"}}, "a.b.c": "very name"},
        {"a": 5, "a.b": {"c": "half"}},
    ]
    run(write_jsonl(tmp_path / "a.jsonl", rows), "--text_key", "a.b.c", *flags)
    assert stored_texts(out) == ["nested", "very name", "half"]
    assert ('"nested",' in (out / "a.jsonl").read_text()) != bool(flags)
    ew("decompress", "--input_file", out, "--output_dir", tmp_path / "back")
    assert json.dumps(read_jsonl(tmp_path / "back" / "a.jsonl")) == json.dumps(rows)
    pq.write_table(pa.table({"doc": [{"body": "é".encode()}]}), tmp_path / "b.parquet")
    run(tmp_path / "b.parquet", "--text_key", "doc.body", "--overwrite", *flags)
    assert stored_texts(out / "b.jsonl") == ["é"]


def test_a_bad_value_in_another_column_costs_its_row(run, ew, tmp_path, out):
    urls = pa.array([b"a", b"\xff", b"c"]).view(pa.string())
    tags = pa.ListArray.from_arrays([0, 0, 0, 3], urls)
    table = pa.table({"text": ["0", "1", "2"], "url": urls, "tags": tags})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert "a.parquet, row 2: the value of 'url' cannot be read" in run(path, call=ew.refuses)
    assert "2 rejected" in run(path, "--on_bad_record", "skip") and stored_texts(out) == ["0"]


def archive(kind):
    file = io.BytesIO()
    if kind == "zip":
        zipfile.ZipFile(file, "w").writestr("a.jsonl", '{"text": "a"}')
    else:
        with tarfile.open(fileobj=file, mode=kind) as tar:
            tar.add(DATA / "inputs" / "clean.jsonl", "a.jsonl")
    return file.getvalue()


POINTER = (DATA / "corpora" / "lfs-pointer" / "x.parquet").read_bytes()


@pytest.mark.parametrize(
    ("name", "data", "what"),
    [
        ("x.parquet", POINTER, "is a Git LFS pointer"),
        ("c4.json.gz", POINTER, "is a Git LFS pointer"),
        ("a.csv", POINTER, "is a Git LFS pointer"),
        ("a.txt", POINTER, "is a Git LFS pointer"),
        ("a.jsonl.zst", b"\n<!doctype HTML><title>Sign in</title>", "is an HTML page"),
        ("a.jsonl", archive("zip"), "is a zip archive"),
        ("a.jsonl", archive("w"), "is a tar archive"),
        ("a.jsonl.gz", archive("w:gz"), "is a tar archive"),
        ("a.jsonl.gz", gzip.compress(gzip.compress(b"{}")), "compressed twice"),
        ("a.jsonl", b"Not found\n" * 300, "every record of"),
        ("a.jsonl", b'{"body": "a"}\n' * 300, "the fields found are 'body'"),
        ("a.jsonl.bz2", bz2.compress(b'{"text": "a"}\n') + b"BZh9" + bytes(9000), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_skipping_never_passes_a_wholly_unreadable_file(name, data, what, run, ew, tmp_path):
    (path := tmp_path / name).write_bytes(data)
    skip = ["--on_bad_record", "skip"]
    for count in (1, 3):
        said = run(path, *skip, "--num_processes", count, "--overwrite", call=ew.refuses)
        assert what in said and name in said
    export = ["export", "--input_file", path, "--output_dir", tmp_path / "x", "--format", "bin"]
    assert what in ew.refuses(*export, *skip, "--recipe", "general-v1")
    with pytest.raises(CompressorError, match=what):
        stored_texts(path, recipe="general-v1", on_bad_record="skip")


def test_a_shard_may_hold_only_bad_records(run, tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b"Not found\n" * 300 + b'{"text": "a"}\n')
    assert "0 records" in run(path, "--on_bad_record", "skip", "--num_processes", 2)
