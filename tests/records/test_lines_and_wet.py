"""A record a line, compressed files in a tree, and Common Crawl's WET files."""

import gzip
import io
import lzma

import pytest
from warcio.warcwriter import WARCWriter

from tests.helpers import NO_MODEL, read_jsonl, stored_texts

LINES = ["  indented", '{"text": "not JSON here"}', "[é面积]", *(f"line {i}" for i in range(50))]


@pytest.fixture
def read(ew, out):
    def texts(source, *flags, shards=3):
        where = ["--input_file", source, "--output_dir", out, *NO_MODEL, "--num_processes", shards]
        for index in range(shards):
            ew("run", *where, *flags, "--process_id", index)
        ew("merge", "--output_dir", out)
        return stored_texts(out)

    return texts


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("en.txt", lambda text: text.encode()),
        ("en.txt", lambda text: text.replace("\n", "\r\n \r\n").encode("utf-8-sig")),
        ("en.txt.xz", lambda text: lzma.compress(text.encode("utf-16"))),
        ("part-1.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_each_line_is_a_record(name, saved, read, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / name).write_bytes(saved("\n".join(LINES)))
    (data / "README.md").write_text("About\n")
    (data / "logo.png").write_bytes(b"\x89PNG\0")
    assert read(data, "--input_format", "lines") == LINES


@pytest.mark.parametrize("text", ["one\0two", "a\0b\0"])
def test_a_nul_is_text_like_any_other_byte(text, read, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.txt").write_text(f"{text}\nnext\n")
    assert read(tmp_path / "data", "--input_format", "lines") == [text, "next"]


def test_bad_lines_and_other_formats_are_named(ew, corpus, out):
    (bad := corpus.with_name("a.txt")).write_bytes(b"fine\ncaf\xe9\n")
    run = ["run", "--output_dir", out, "--input_format", "lines", "--input_file"]
    assert "chunk.1.jsonl is JSON by its name, and not lines" in ew.refuses(*run, corpus.parent)
    assert "a.txt, line 2: it is not UTF-8" in ew.refuses(*run, bad)
    bad.write_bytes(b"one\rtwo\r")
    assert "ends its lines with CR alone" in ew.refuses(*run, bad)


def test_a_tree_may_hold_compressed_files(read, ew, tmp_path, out):
    (tree := tmp_path / "tree").mkdir()
    (tree / "a.txt").write_text("plain")
    (tree / "b.txt.gz").write_bytes(gzip.compress(b"packed"))
    (tree / "c.tar.gz").write_bytes(gzip.compress(bytes(600)))
    assert read(tree, "--input_format", "text") == ["plain", "packed"]
    (tree / "b.txt.gz").write_bytes(gzip.compress(b"packed")[:-9])
    where = ["--input_file", tree, "--output_dir", tmp_path / "other", "--input_format", "text"]
    assert "b.txt.gz: the stream is truncated" in ew.refuses("run", *where)


def wet(texts, is_packed):
    writer = WARCWriter(stream := io.BytesIO(), gzip=is_packed)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"format": "WET"}))
    for number, text in enumerate(texts):
        url, payload = f"https://example.org/{number}", io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record(url, "conversion", payload))
    return stream.getvalue()


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_wet_files(suffix, read, ew, tmp_path, out):
    texts, path = ["One\r\n\r\nWARC/1.0\r\n", *LINES], tmp_path / "data" / f"a.warc.wet{suffix}"
    path.parent.mkdir()
    path.write_bytes(whole := wet(texts, bool(suffix)))
    assert read(path.parent) == texts
    assert read_jsonl(out / "a.warc.jsonl")[1]["url"] == "https://example.org/1"
    for lost in (7, 40, 150, 250):
        path.write_bytes(whole[:-lost])
        said = ew.refuses("run", "--input_file", path, "--output_dir", tmp_path / str(lost))
        assert "is cut off" in said or "truncated" in said


@pytest.mark.parametrize(
    "wrong", [b"Content-Length: 11", b"Content-Length: 3", b"Content-Length: x"]
)
def test_a_wrong_length_cuts_no_page_short(wrong, ew, tmp_path, out):
    data = wet(["One\r\n\r\ntwo.\n", "Next"], False)
    (path := tmp_path / "a.wet").write_bytes(data.replace(b"Content-Length: 12", wrong))
    assert wrong in path.read_bytes()
    assert "a.wet, record " in ew.refuses("run", "--input_file", path, "--output_dir", out)


def test_nuls_after_the_last_page_give_a_short_error(ew, tmp_path, out):
    (path := tmp_path / "a.wet").write_bytes(wet(["One"], False) + bytes(32 << 20))
    said = ew.refuses("run", "--input_file", path, "--output_dir", out)
    assert "record 3: the file is cut off or damaged" in said and len(ew.log) < 2000


def test_wet_records_in_a_txt_file_are_never_one_document(read, ew, tmp_path, out):
    (tmp_path / "data").mkdir()
    (path := tmp_path / "data" / "sample.warc.txt").write_bytes(wet(LINES, False))
    assert "--include '*.warc.txt'" in ew.refuses(
        "run", "--input_file", path.parent, "--output_dir", out
    )
    assert "--input_format wet" in ew.refuses("run", "--input_file", path, "--output_dir", out)
    assert read(path, "--input_format", "wet") == LINES
