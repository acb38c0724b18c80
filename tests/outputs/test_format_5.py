"""The stored example of format 5. Its codebook is that of fast-v2, so it is not stored twice."""

import json
import shutil

import pytest

from compressor import Codec, CompressorError, Tokenizer
from tests.helpers import DATA, flip, read_jsonl, stored_texts, write_jsonl

ORIGINAL = DATA / "format-1-original.jsonl"
TEXTS = [row.get("text", row.get("content")) for row in read_jsonl(ORIGINAL)]
KEPT = "The second file is kept, though its input is gone.\n"


@pytest.fixture
def stored(tmp_path):
    folder = shutil.copytree(DATA / "format-5", tmp_path / "stored")
    (place := folder / "out" / "codebook-ow16").mkdir()
    Codec.load("fast-v2").codebook.write(place / "codebook.safetensors")
    return folder


def test_the_output_opens_and_its_blocks_are_checked(stored, ew):
    assert "Checking all of" not in ew("verify", "--input_file", stored / "out")
    assert stored_texts(stored / "out") == [*TEXTS, KEPT]
    flip(stored / "out" / "a.jsonl", 40)
    with pytest.raises(CompressorError, match="the block at byte 0"):
        stored_texts(stored / "out")


def test_its_declaration_and_log_still_bind(stored, ew, tmp_path):
    more, out = write_jsonl(tmp_path / "c.jsonl", [{"text": "More."}]), stored / "out"
    command = ["run", "--input_file", more, "--output_dir", out]
    assert "has another recipe" in ew.refuses(*command, "--recipe", "fast-v1")
    ew(*command)
    assert "text" not in read_jsonl(out / "c.jsonl")[0]
    for path in out.glob("b.jsonl*"):
        path.unlink()
    assert "b.jsonl is missing" in ew.refuses("verify", "--input_file", out)


def test_its_half_done_splits_are_finished(stored, ew, tmp_path, out):
    source = shutil.copy(ORIGINAL, tmp_path / "a.jsonl")
    split = ["split", "--input_file", source, "--output_dir", stored / "splits"]
    ew(*split, "--num_processes", 2, "--process_id", 1)
    ew("compress", "--input_file", stored / "splits", "--output_dir", out)
    symbols = ([r["m1_ac_ow16"] for r in read_jsonl(f / "a.jsonl")] for f in (out, stored / "out"))
    assert next(symbols) == next(symbols)


def test_its_model_gives_the_stored_ids():
    ((text, ids),) = json.loads((DATA / "format-5" / "model-ids.json").read_text()).items()
    assert Tokenizer.load(DATA / "format-5" / "model").decode(ids) == text
