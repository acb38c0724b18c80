"""What could be data is read once, or the command stops before any work and names the flag."""

import gzip
import re
import shlex
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compressor.corpus import inputs
from compressor.records import files
from compressor.records.source import ReadSettings
from tests.helpers import NO_MODEL, stored_texts, write_jsonl

WET = b"WARC/1.0\r\nWARC-Type: warcinfo\r\nContent-Length: 0\r\n\r\n\r\n\r\n"
MDS = b"\2\0\0\0\x90\0\0\0\x99\0\0\0\xa2\0\0\0" + b'{"column_encodings": ["str"], "version": 2}'


@pytest.fixture
def data(tmp_path):
    return write_jsonl(tmp_path / "data" / "a.jsonl", [{"text": "A"}]).parent


@pytest.fixture
def read(ew, data, out):
    def texts(*flags, name=""):
        ew("run", "--input_file", data / name, "--output_dir", out, *NO_MODEL, *flags)
        return sorted(stored_texts(out))

    return texts


@pytest.fixture
def refusal(ew, data, out):
    def message(*flags, name=""):
        said = ew.refuses("run", "--input_file", data / name, "--output_dir", out, *flags)
        assert not list(out.rglob("*.jsonl"))
        return said

    return message


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("2024/b.jsonl", b'{"text": "B"}\n', ["--input_file", "DATA/**"]),
        ("2024/deeper/b.csv", b"id,text\n1,B\n", ["--include", "*.csv", "--include", "*.jsonl"]),
        ("b.csv", b"id,text\n1,B\n", ["--include", "*.csv", "--include", "*.jsonl"]),
        ("book.txt", b"B", ["--include", "*.txt", "--include", "*.jsonl"]),
        ("part-00000", b'{"text": "B"}\n', ["--include", "part-*", "--include", "*.jsonl"]),
    ],
)
@pytest.mark.parametrize("is_wanted", [True, False])
def test_data_is_never_left_out_unasked(name, content, wanted, is_wanted, data, read, refusal):
    write(data / name, content)
    assert name in (message := refusal())
    if is_wanted:
        assert read(*(word.replace("DATA", str(data)) for word in wanted)) == ["A", "B"]
    else:
        assert read(*shlex.split(re.search(r"--exclude \S+$", message)[0])) == ["A"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("b.csv", b"body\nB\n", "more than one format"),
        ("part-00001", b'{"id": 1}\n{"text": "B"}\n', "has no suffix"),
        ("part-00001.gz", b"", "has no suffix"),
        ("a.jsonl.bak", b"", "--exclude '*.jsonl.bak'"),
        ("a.jsonl.gz", b"", "has both a.jsonl and a.jsonl.gz"),
        ("b.xlsx", b"", "a spreadsheet"),
    ],
)
def test_a_doubt_is_refused_whatever_the_file_holds(name, content, said, data, refusal):
    write(data / name, content)
    assert said in refusal()


@pytest.mark.parametrize("flags", [[], ["--on_bad_record", "skip"]])
def test_a_json_file_without_text_is_not_passed_over(flags, ew, data, out):
    write(data / "b.json", b'{"data": [{"text": "B"}]}')
    said = ew.refuses("run", "--input_file", data, "--output_dir", out, *flags)
    assert "'data' (an array)" in said and "--exclude b.json" in said
    assert "b.jsonl is not complete" in ew.refuses("verify", "--input_file", out)


def test_no_data_file_is_opened_to_choose(data, monkeypatch):
    write(data / "b.json", b"{}")
    monkeypatch.setattr(files.LocalFile, "open", lambda file: pytest.fail(file.label))
    assert [one.path for one in inputs.expand(str(data), ReadSettings())] == ["a.jsonl", "b.json"]


def test_sparks_leftovers_and_links_count_for_nothing(data, read):
    write_jsonl(data / "_temporary" / "0" / "a.jsonl", [{"text": "A"}])
    write(data / "_SUCCESS", b"")
    (data / "symbolic.jsonl").symlink_to("a.jsonl")
    (data / "hard.jsonl").hardlink_to(data / "a.jsonl")
    assert read(name="**") == ["A"]


@pytest.mark.parametrize("name", ["", "**", "*", "*/*.arrow"])
def test_a_saved_dataset_below_the_folder_is_read_once(name, data, read):
    (data / "a.jsonl").unlink()
    datasets.Dataset.from_dict({"text": ["A", "B"]}).save_to_disk(data / "saved")
    shutil.copy(next(data.glob("saved/data-*.arrow")), data / "saved" / "cache-1.arrow")
    assert read(name=name) == ["A", "B"]


def test_an_error_about_a_missing_text_says_what_is_there(ew, data, out, read):
    (data / "a.jsonl").unlink()
    write_jsonl(data / "documents" / "a.jsonl", [{"id": "1", "text": "A"}])
    write_jsonl(data / "attributes" / "a.jsonl", [{"id": "1", "attributes": {}}])
    write_jsonl(data / "chats" / "a.jsonl", [{"messages": [{"role": "user", "content": "Hi"}]}])
    dolma, chat = ew.refuses("run", "--input_file", data, "--output_dir", out, *NO_MODEL).split("|")
    assert "'id' (a string), 'attributes' (an object)" in dolma and "--exclude attributes" in dolma
    assert "It is a chat" in chat and "--exclude chats" in chat and "--text_key" not in chat
    assert read("--exclude", "attributes", "--exclude", "chats") == ["A"]


def test_what_is_plainly_not_data_is_passed_over(data, read):
    write(data / "README.md", b"# About\n")
    write(data / "LICENSE.txt", b"Free\n")
    write(data / "dataset_infos.json", b"{}")
    write(data / "pictures" / "logo.png", b"\x89PNG\r\n")
    assert read() == ["A"]


def test_splits_beside_their_outputs(ew, data, tmp_path):
    work = tmp_path / "work"
    ew("split", "--input_file", data, "--output_dir", work / "splits")
    ew("compress", "--input_file", work / "splits", "--output_dir", work / "out")
    export = ["export", "--format", "bin", "--output_dir", tmp_path / "export", "--input_file"]
    for name in (work, work / "*" / "*.jsonl"):
        assert re.search(
            "may hold the same records.*--include or --exclude", ew.refuses(*export, name)
        )
    assert "1 documents" in ew(*export, work, "--exclude", "splits")


def test_a_value_that_says_text_is_no_header(data, refusal, read):
    write(data / "b.csv", b"id,kind,body\n1,image,one\n2,text,two\n3,video,three\n")
    assert re.search("row 1: .*text.*--text_key", refusal(name="b.csv"))
    assert read("--text_key", "body", name="b.csv") == ["one", "three", "two"]


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("tsv", ['"Stop, he said', 'and left."']), ("csv", ["Stop, he said\n2\tand left."])],
)
def test_quotes_in_tsv_that_could_be_either(choice, expected, data, refusal, read):
    write(data / "b.tsv", b'id\ttext\n1\t"Stop, he said\n2\tand left."\n')
    assert re.search("row 2.*--input_format tsv.*--input_format csv", refusal(name="b.tsv"))
    assert read("--input_format", choice, name="b.tsv") == expected


def test_split_does_not_choose_among_files(data, refusal, read):
    (data / "a.jsonl").rename(data / "train.jsonl")
    write_jsonl(data / "test.jsonl", [{"text": "T"}])
    assert "--include 'train*'" in refusal("--split", "train")
    assert read("--include", "train*") == ["A"]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("CC-MAIN-00000.warc.gz", gzip.compress(WET, mtime=0), "Common Crawl's WET files"),
        ("crawl.jsonl", WET, "Common Crawl's WET files"),
        ("shard.00000.mds", MDS, "MDS shard"),
        ("shard.00000.mds.zstd", pa.compress(MDS, "zstd", asbytes=True), "MDS shard"),
    ],
    ids=["warc", "misnamed", "mds", "packed mds"],
)
def test_other_corpus_formats_are_named(name, content, kind, data, refusal):
    (data / "a.jsonl").unlink()
    write(data / name, content)
    assert kind in refusal() and kind in refusal(name=name)


@pytest.mark.parametrize("name", ["b.parquet", "b.pq", "b.jsonl", "b.parquet.gz"])
@pytest.mark.parametrize("damage", ["cut", "no start", "zeroed start"])
def test_damaged_parquet_gets_no_advice_on_encoding(name, damage, data, refusal):
    pq.write_table(pa.table({"text": [f"row {i}" for i in range(999)]}), data / name)
    whole = (data / name).read_bytes()
    broken = {"cut": whole[:-40], "no start": whole[9:], "zeroed start": bytes(300) + whole[300:]}
    content = broken[damage]
    write(data / name, gzip.compress(content) if name.endswith(".gz") else content)
    message = refusal(name=name)
    assert name in message and "--encoding" not in message
