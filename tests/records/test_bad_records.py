import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import DATA, NO_MODEL, read_jsonl, without_codes, write_jsonl

GOOD = b'{"text": "fine"}\n'
FAULTS = {
    b'{"text": "a" "b"}': "malformed JSON",
    b'{"text": "cut': "cut off",
    b'{"text": "a"}{"text": "b"}': "more follows",
    b'{"text": "a"}\r{"text": "b"}': "more follows",
    b'{"text": "a\tb"}': "control character",
    b'["text"]': "not a JSON object",
    b'{"body": "a", "id": 1}': "the fields found are 'body' (a string), 'id' (a number)",
    b'{"Text": "a", "TEXT": "b"}': "--text_key",
    b'{"text": null}': "null, not a string",
    b'{"text": 5}': "a number, not a string",
    b'{"text": "\\ud83d"}': "lone surrogate",
    b'{"text": "a", "b": "\xff"}': "invalid UTF-8",
    b'{"text": "a", "text": "b"}': "same name",
    b'{"text": "a", "b": ' + b"[" * 2000 + b"]" * 2000 + b"}": "nested more than 128",
    b'{"text": "' + b"x" * 20_000 + b'"}': "--max_record_bytes",
}
LIMITED = [*NO_MODEL, "--max_record_bytes", 10_000]


@pytest.mark.parametrize("line", FAULTS, ids=FAULTS.values())
def test_a_bad_record_stops_the_shard_with_file_line_and_cause(line, tmp_path, ew, out):
    (path := tmp_path / "a.jsonl").write_bytes(GOOD * 3000 + b"\n" + line + b"\n" + GOOD)
    shard = ["--process_id", 1, "--num_processes", 2]
    message = ew.refuses("run", "--input_file", path, "--output_dir", out, *LIMITED, *shard)
    assert f"{path}, line 3002: " in message and FAULTS[line] in message
    assert not list(out.glob("**/*.part"))


@pytest.mark.parametrize("path", sorted((DATA / "inputs").glob("bad-*")), ids=lambda p: p.name)
def test_stored_bad_files(path, ew, out):
    assert f"{path}, line 2: " in ew.refuses(
        "run", "--input_file", path, "--output_dir", out, *NO_MODEL
    )


@pytest.mark.parametrize("count", [1, 3])
def test_skipped_records_are_copied_and_counted(count, tmp_path, ew, out):
    (path := tmp_path / "a.jsonl").write_bytes(b"".join(GOOD + line + b"\n" for line in FAULTS))
    for index in range(count):
        shard = ["--process_id", index, "--num_processes", count, "--on_bad_record", "skip"]
        ew("run", "--input_file", path, "--output_dir", out, *LIMITED, *shard)
    assert f"{len(FAULTS)} rejected" in ew("merge", "--output_dir", out)
    assert without_codes(read_jsonl(out / "a.jsonl")) == [{"text": "fine"}] * len(FAULTS)
    rejects = read_jsonl(out / "a.jsonl.rejects")
    assert [r["record"].encode("utf-8", "surrogateescape") for r in rejects] == list(FAULTS)
    assert [r["line"] for r in rejects] == list(range(2, 2 * len(FAULTS) + 1, 2))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"text": "a"},\n 5]', "line 2: the record is not a JSON object"),
        ('[{"text": "a"},\n]', "line 2: an element is missing"),
        ('[{"text": "a"}]\n[]', "line 2: text follows"),
        ('[{"text": "a"},\n{"text": "a\nb"}]', "line 2: malformed JSON"),
    ],
)
def test_bad_arrays(text, cause, tmp_path, ew, out):
    (path := tmp_path / "a.json").write_text(text)
    assert cause in ew.refuses("run", "--input_file", path, "--output_dir", out, *NO_MODEL)


def test_bad_rows_and_bad_utf16(tmp_path, ew, out):
    pq.write_table(pa.table({"text": ["a", None]}), tmp_path / "a.parquet")
    (tmp_path / "b.jsonl").write_bytes(
        '{"text":"a"}\n{"text":"\ud800"}'.encode("utf-16", "surrogatepass")
    )
    for name, cause in (("a.parquet", "row 2: 'text' is null"), ("b.jsonl", "line 2: invalid")):
        assert cause in ew.refuses(
            "run", "--input_file", tmp_path / name, "--output_dir", out, *NO_MODEL
        )


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_huge_record_is_refused_without_being_held(name, tmp_path, ew, out):
    (path := tmp_path / name).write_bytes(b"[" * 60_000_000)
    command = ["run", "--input_file", path, "--output_dir", out, *LIMITED]
    ew.refuses(*command)
    tracemalloc.start()
    message, peak = ew.refuses(*command), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "line 1: the record is over --max_record_bytes" in message and peak < 20_000_000


def test_other_fields_pass_through_as_written(tmp_path, ew, out):
    values = [
        "9" * 5000,
        "0.10000000000000000000001",
        "1E400",
        "-0.0",
        "NaN",
        '"\\ud800"',
        '{"a": 1, "a": 2}',
    ]
    lines = [f'{{"z": {value}, "text": "a", "y": [ {value} ]}}' for value in values]
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    ew("run", "--input_file", path, "--output_dir", out, "--drop_text", *NO_MODEL)
    ew("decompress", "--input_file", out / "a.jsonl", "--output_dir", out / "back")
    expected = [f'{{"z":{value},"text":"a","y":[ {value} ]}}' for value in values]
    assert (out / "back" / "a.jsonl").read_text().splitlines() == expected


@pytest.mark.parametrize(
    ("row", "key", "expected"),
    [
        ({"content": "a"}, None, {"content": "a"}),
        ({"content": "b", "text": "a"}, None, {"content": "b", "text": "a"}),
        ({"Content": "a"}, None, {"Content": "a", "text": "a"}),
        ({"body": "a", "content": "b"}, "body", {"body": "a", "content": "b", "text": "a"}),
    ],
)
def test_the_trainer_finds_the_text(row, key, expected, tmp_path, ew, out, codec):
    path = write_jsonl(tmp_path / "a.jsonl", [row])
    ew(
        "split",
        "--input_file",
        path,
        "--output_dir",
        out,
        *NO_MODEL,
        *["--text_key", key] * bool(key),
    )
    ew("compress", "--input_file", out / "a.jsonl", "--output_dir", out / "c")
    ew("verify", "--input_file", out / "c")
    found = json.loads((out / "c" / "a.jsonl").read_text())
    assert codec.decode(codec.from_field(found.pop("m1_ac_ow16"))) == "a" and found == expected


def test_following_the_message_needs_no_overwrite(tmp_path, ew, out):
    path = write_jsonl(tmp_path / "a.jsonl", [{"body": "a"}])
    command = ["run", "--input_file", path, "--output_dir", out, *NO_MODEL, "--num_processes", 2]
    assert "--text_key" in ew.refuses(*command)
    for index in range(2):
        ew(*command, "--text_key", "body", "--process_id", index)
    assert "1 records" in ew("merge", "--output_dir", out)


def test_a_text_field_that_is_not_the_text(tmp_path, ew, out):
    path = write_jsonl(tmp_path / "a.jsonl", [{"body": "a", "text": "b"}])
    command = ["run", "--input_file", path, "--output_dir", out, "--text_key", "body", *NO_MODEL]
    assert "the trainer would take" in ew.refuses(*command)
