import bz2
import datetime
import gzip
import http.server
import io
import json
import lzma
import threading
from decimal import Decimal

import datasets
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from xopen import zstd

from compressor import CompressorError
from compressor.corpus import inputs
from compressor.records import files, record
from compressor.records.source import ReadSettings
from tests.helpers import DATA, NO_MODEL, read_jsonl, records, without_codes, write_jsonl

ROWS = [*records(30), {"id": 30, "text": '\ufeff a\u2028b\x85c\r\n ],\\" 你好 😀'}]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def arrow(new_writer):
    table, sink = pa.Table.from_pylist(ROWS), io.BytesIO()
    with new_writer(sink, table.schema) as writer:
        writer.write_table(table, 4)
    return sink.getvalue()


def long_window(data):
    """As `zstd --long=29` writes a stream, which a reader refuses by default."""
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 29})
    return packer.compress(data) + packer.flush()


FORMS = {
    "plain.jsonl": JSONL.encode(),
    "bom-crlf-blank.jsonl": ("\ufeff\r\n" + JSONL.replace("\n", "\r\n \r\n").rstrip()).encode(),
    "utf16.jsonl": JSONL.encode("utf-16"),
    "utf16be.jsonl.gz": gzip.compress(("\ufeff" + JSONL).encode("utf-16-be")),
    "members.jsonl.gz": gzip.compress(JSONL.encode()[:999]) + gzip.compress(JSONL.encode()[999:]),
    "frames.jsonl.zst": zstd.compress(JSONL.encode()[:999]) + zstd.compress(JSONL.encode()[999:]),
    "pzstd.jsonl.zst": b"\x50\x2a\x4d\x18\x04\0\0\0abcd" + zstd.compress(JSONL.encode()),
    "long.jsonl.zst": long_window(JSONL.encode()),
    "streams.jsonl.xz": lzma.compress(JSONL.encode()[:999]) + lzma.compress(JSONL.encode()[999:]),
    "array.json.bz2": bz2.compress(json.dumps(ROWS).encode("utf-16")),
    "plain.jsonl.gz": JSONL.encode(),
    "misnamed.jsonl": gzip.compress(JSONL.encode()),
    "lines.json": JSONL.encode(),
    "array.json": json.dumps(ROWS).encode(),
    "pretty.json.gz": gzip.compress(json.dumps(ROWS, indent=2).encode("utf-8-sig")),
    "groups.parquet": arrow(pq.ParquetWriter),
    "file.arrow": arrow(pa.ipc.new_file),
    "stream.arrow": arrow(pa.ipc.new_stream),
}


def read_shares(name, count, **settings):
    return [
        json.loads(record.render([record.parse(raw.data)]))
        for source in inputs.find(str(name), ReadSettings(**settings))
        for index in range(count)
        for raw in source.read(*source.share(index, count))
    ]


@pytest.mark.parametrize("name", FORMS)
def test_shares_cover_every_record_once_and_resume_anywhere(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name])
    for count in (1, 2, 3, 8, 100):
        assert read_shares(tmp_path / name, count) == ROWS
    (source,) = inputs.find(str(tmp_path / name), ReadSettings())
    start, stop = source.share(0, 1)
    every = list(source.read(start, stop))
    for number, raw in enumerate(every, 1):
        assert [r.data for r in source.read(raw.resume, stop)] == [r.data for r in every[number:]]
    assert source.stem == name.partition(".")[0]


def test_a_boundary_at_every_byte(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(b'\xef\xbb\xbf{"a":1}\n\n{"a":2}\r\n{"a":3}')
    assert read_shares(path, path.stat().st_size) == [{"a": 1}, {"a": 2}, {"a": 3}]


def test_a_process_reads_only_its_share(tmp_path, monkeypatch):
    path, sizes = write_jsonl(tmp_path / "a.jsonl", [{"text": "x" * 1000}] * 20_000), []

    class Counting(io.FileIO):
        def read(self, size):
            sizes.append(size)
            return super().read(size)

    monkeypatch.setattr(files.LocalFile, "open", lambda self: Counting(path))
    (source,) = inputs.find(str(path), ReadSettings())
    assert source.identity() and len(list(source.read(*source.share(7, 10)))) == 2000
    assert sum(sizes) < path.stat().st_size / 6


@pytest.mark.parametrize(
    "name",
    [n for n in FORMS if n.endswith(("z", "zst", "z2", "et", "ow", "y.json")) and n[:2] != "pl"],
)
def test_a_truncated_file_is_never_taken_for_a_whole_one(name, tmp_path):
    for keep in (len(FORMS[name]) - 1, len(FORMS[name]) - 8, len(FORMS[name]) // 2, 5, 1):
        (tmp_path / name).write_bytes(FORMS[name][:keep])
        for count in (1, 3):
            with pytest.raises(CompressorError, match=name):
                read_shares(tmp_path / name, count)


@pytest.mark.parametrize("path", sorted((DATA / "inputs").glob("same-*")), ids=lambda p: p.name)
def test_stored_variants_give_the_clean_texts(path, ew, out):
    ew("run", "--input_file", path, "--output_dir", out, *NO_MODEL)
    texts = [row.get("text", row.get("content")) for row in read_jsonl(out / f"{path.stem}.jsonl")]
    assert texts == [row["text"] for row in read_jsonl(DATA / "inputs" / "clean.jsonl")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_another_encoding(encoding, tmp_path, ew, out):
    (path := tmp_path / "a.jsonl").write_bytes('{"text": "café"}\n'.encode(encoding))
    unnamed = ["split", "--input_file", path, "--output_dir", tmp_path / "unnamed", *NO_MODEL]
    assert "--encoding" in ew.refuses(*unnamed)
    both = ["--encoding", encoding]
    ew("split", "--input_file", path, "--output_dir", out, *NO_MODEL, *both)
    ew("compress", "--input_file", out / "a.jsonl", "--output_dir", out / "c", *both)
    assert without_codes(read_jsonl(out / "c" / "a.jsonl")) == [{"text": "café"}]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_an_encoding_that_needs_a_byte_order(encoding, tmp_path, ew, out):
    (path := tmp_path / "a.jsonl").write_bytes(JSONL.encode(f"{encoding}-le"))
    command = ["split", "--input_file", path, "--output_dir", out, *NO_MODEL, "--encoding"]
    said = ew.refuses(*command, encoding)
    assert f"{path}, line 1" in said and f"--encoding {encoding}-le" in said
    ew(*command, f"{encoding}-le")


def test_folders_and_globs(tmp_path, ew, out):
    for name in ("plain.jsonl", "groups.parquet", "frames.jsonl.zst"):
        (tmp_path / name).write_bytes(FORMS[name])
    (tmp_path / "README.md").write_text("about")
    assert read_shares(tmp_path / "*.json*", 2) == ROWS * 2
    command = ["run", "--input_file", tmp_path, "--output_dir", out, *NO_MODEL]
    assert "README.md" in ew(*command, "--exclude", "*.parquet")
    ew("run", "--input_file", tmp_path / "*.parquet", "--output_dir", out)
    assert [without_codes(read_jsonl(p)) for p in out.glob("*.jsonl")] == [ROWS] * 3
    assert ew("verify", "--input_file", out).count("Verified") == 3
    (tmp_path / "plain.json").write_text("[]")
    said = ew.refuses("run", "--input_file", tmp_path, "--output_dir", out)
    assert "both plain.json and plain.jsonl" in said


def test_hugging_face_datasets(tmp_path, ew, out, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    data = datasets.Dataset.from_list(ROWS)
    data.save_to_disk(tmp_path / "saved", num_shards=3)
    datasets.DatasetDict(a=data, b=data.select([1])).save_to_disk(tmp_path / "splits")
    for number in range(4):
        write_jsonl(tmp_path / "repo" / f"train-{number}.jsonl", ROWS[8 * number : 8 * number + 8])
    for count in (1, 3, 7):
        assert read_shares(tmp_path / "saved", count) == ROWS
        assert read_shares(f"hf:{tmp_path}/repo", count) == ROWS
    assert read_shares(tmp_path / "splits", 2, split="b") == ROWS[1:2]
    with pytest.raises(CompressorError, match="set split to a or b"):
        read_shares(tmp_path / "splits", 1)
    command = ["run", "--input_file", f"hf:{tmp_path}/repo", "--output_dir", out, *NO_MODEL]
    ew(*command)
    assert without_codes(read_jsonl(out / "repo.train.jsonl")) == ROWS
    assert "Already done" in ew(*command)


def test_a_streamed_csv_keeps_its_values(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "train.csv").write_text("id,version,text\n007,1.10,NA\n8,,null\n")
    assert read_shares(f"hf:{tmp_path}/repo", 1) == [
        {"id": "007", "version": "1.10", "text": "NA"},
        {"id": "8", "version": "", "text": "null"},
    ]


def test_urls():
    for name in ("groups.parquet", "members.jsonl.gz", "plain.jsonl"):
        fsspec.filesystem("memory").pipe(f"/corpus/{name}", FORMS[name])
    assert (
        read_shares("memory://corpus", 3, include=["*.parquet", "*.jsonl", "*.jsonl.gz"])
        == ROWS * 3
    )
    assert read_shares("memory://corpus/*.jsonl", 3) == ROWS

    class Ranges(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            first, _, last = self.headers.get("Range", "=0-").partition("=")[2].partition("-")
            body = FORMS["plain.jsonl"][int(first) : int(last or 10**9) + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert read_shares(f"http://127.0.0.1:{server.server_port}/a.jsonl?v=1", 3) == ROWS
        finally:
            server.shutdown()


def test_parquet_values_with_no_json_form(tmp_path, ew, out):
    stamp = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "UTC"))
    columns = {
        "text": pa.array(["é".encode()]),
        "when": stamp,
        "nested": pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], stamp)], ["at"]),
        "day": [datetime.date(2024, 2, 29)],
        "took": pa.array([1500], pa.duration("ms")),
        "price": [Decimal("12345678901234567890.123456789")],
        "blob": [b"\xff\x00"],
        "odd": [[float("nan"), float("-inf"), 0.1]],
        "map": pa.array([[(1, "a")]], pa.map_(pa.int8(), pa.string())),
        "big": pa.array([2**64 - 1], pa.uint64()),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    ew("run", "--input_file", tmp_path / "a.parquet", "--output_dir", out, *NO_MODEL)
    found = json.loads((out / "a.jsonl").read_text(), parse_float=Decimal)
    when = "2023-11-14 22:13:20.123456789Z"
    assert without_codes([found])[0] == {
        "text": "é", "when": when, "nested": {"at": [when]}, "day": "2024-02-29", "took": "1500",
        "price": columns["price"][0], "blob": "/wA=", "odd": ["NaN", "-Infinity", Decimal("0.1")],
        "map": [[1, "a"]], "big": 2**64 - 1,
    }  # fmt: skip
