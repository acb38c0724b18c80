import random
import shutil

import pytest
from msgspec.structs import replace

from compressor import Codec, CompressorError
from compressor.outputs import manifest
from tests.helpers import (
    DATA,
    NO_MODEL,
    flip,
    read_jsonl,
    records,
    stored_texts,
    without_codes,
    write_jsonl,
)


@pytest.fixture
def parts(ew, corpus, out):
    for index in range(4):
        shard = ["--process_id", index, "--num_processes", 4]
        ew("run", "--input_file", corpus, "--output_dir", out, *NO_MODEL, *shard)
    return sorted(out.glob("*.parts/*.part"))


def sidecar(part):
    return part.with_name(part.name + ".manifest.json")


@pytest.mark.parametrize("harm", ["missing", "lost", "flipped", "cut", "swapped", "manifest"])
def test_merge_and_verify_name_the_part(harm, parts, ew, out):
    words = parts[1].name
    if harm == "missing":
        words = "missing part(s) 1-2 of 4"
        for part in parts[1:3]:
            sidecar(part).unlink()
    elif harm == "lost":
        parts[1].unlink()
    elif harm in ("flipped", "manifest"):
        flip(parts[1] if harm == "flipped" else sidecar(parts[1]), 100)
    elif harm == "cut":
        parts[1].write_bytes(parts[1].read_bytes().split(b"\n", 1)[1])
    else:
        words += " is foreign"
        shutil.copy(parts[2], parts[1])
        shutil.copy(sidecar(parts[2]), sidecar(parts[1]))
    assert words in ew.refuses("merge", "--output_dir", out)
    assert words in ew.refuses("verify", "--input_file", out / "chunk.1.jsonl")
    assert words in ew.refuses("decompress", "--input_file", out, "--output_dir", out / "back")
    assert not (out / "chunk.1.jsonl").exists() and parts[0].exists()


@pytest.mark.parametrize("has_blocks", [True, False])
@pytest.mark.parametrize("stage", ["split", "run"])
def test_no_reader_takes_a_changed_byte(stage, has_blocks, ew, corpus, out, tmp_path):
    ew(stage, "--input_file", corpus, "--output_dir", out)
    if not has_blocks:  # as formats 1 to 4 were written
        stored = manifest.find(path := sidecar(out / corpus.name))
        content = replace(stored.content, blocks=b"")
        manifest.write(path, replace(stored, content=content))
    flip(out / corpus.name, (out / corpus.name).read_bytes().index(b"import"), 0x20)
    commands = ["run", "export --format bin", "fit", "train --preset tiny"]
    commands += ["compress --on_bad_record skip" if stage == "split" else "decompress"]
    for number, command in enumerate(commands):
        place = ["--input_file", out, "--output_dir", tmp_path / str(number)]
        assert "chunk.1.jsonl is damaged" in ew.refuses(*command.split(), *place)
    for command in ("inspect", "calibrate", "evaluate", "verify"):
        assert "chunk.1.jsonl is damaged" in ew.refuses(command, "--input_file", out)
    with pytest.raises(CompressorError, match="is damaged"):
        stored_texts(out)


def test_a_shard_checks_only_its_own_range(ew, tmp_path, out):
    corpus = write_jsonl(tmp_path / "a.jsonl", records(4000, 800))
    ew("split", "--input_file", corpus, "--output_dir", splits := tmp_path / "splits")
    flip(splits / "a.jsonl", -500)
    command = ["compress", "--input_file", splits, "--output_dir", out, "--num_processes", 3]
    for index in (0, 1):
        ew(*command, "--process_id", index)
    assert "does not have the checksum" in ew.refuses(*command, "--process_id", 2)


def test_merge_adds_block_checksums_to_an_old_manifest(ew, tmp_path):
    folder = shutil.copytree(DATA / "format-2" / "out", tmp_path / "out")
    before = stored_texts(folder)
    ew("merge", "--output_dir", folder)
    assert manifest.find(folder / "text.jsonl.manifest.json").content.blocks
    assert stored_texts(folder) == before


def test_a_merged_file_that_is_gone_is_noticed(parts, ew, out):
    ew("merge", "--output_dir", out)
    (out / "chunk.1.jsonl").unlink()
    assert "chunk.1.jsonl is missing" in ew.refuses("verify", "--input_file", out)


@pytest.mark.parametrize("name", ["chunk.1.jsonl", "codebook-ow16/codebook.safetensors"])
def test_flipped_bytes_are_refused(name, parts, ew, out):
    ew("merge", "--output_dir", out)
    rng = random.Random(0)
    for _ in range(15):
        place = rng.randrange((out / name).stat().st_size), 1 << rng.randrange(8)
        flip(out / name, *place)
        assert "damaged" in ew.refuses("verify", "--input_file", out)
        assert "damaged" in ew.refuses("decompress", "--input_file", out, "--output_dir", out / "b")
        flip(out / name, *place)
    ew("verify", "--input_file", out)


@pytest.mark.parametrize("drop", [[], ["--drop_text"]])
def test_without_a_manifest_each_record_still_guards_itself(drop, ew, corpus, out, make_model):
    ew(
        "run",
        "--input_file",
        corpus,
        "--output_dir",
        out,
        *NO_MODEL,
        *drop,
        "--output_window_size",
        9,
    )
    rows = read_jsonl(out / corpus.name)
    loose = write_jsonl(out / "loose.jsonl", rows[::-1])
    assert "The 40 that it has are sound" in ew.refuses("verify", "--input_file", loose)
    wrong = Codec.load(make_model(), output_window_size=9).codebook.path
    command = ["decompress", "--input_file", loose, "--output_dir", out / "b", "--overwrite"]
    assert "line 1: the codes do not decode" in ew.refuses(*command, "--codebook", wrong)
    rows[5]["m1_ac_ow9"] = rows[6]["m1_ac_ow9"]
    write_jsonl(loose, rows)
    assert "line 6: the codes do not decode" in ew.refuses("verify", "--input_file", loose)
    assert "39 records" in ew(*command, "--on_bad_record", "skip")


@pytest.mark.parametrize("count", [1, 4, 43])
def test_chunks_are_balanced_and_never_empty(count, parts, ew, out, tmp_path):
    ew(
        "run",
        "--input_file",
        write_jsonl(tmp_path / "z.jsonl", records(3)),
        "--output_dir",
        out,
        *NO_MODEL,
    )
    for _ in range(2):
        assert f"{count} file(s) here match" in ew(
            "merge", "--output_dir", out, "--num_chunks", count
        )
    chunks = sorted((out / f"chunks-{count}").glob("*.chunk.*.jsonl"))
    sizes = [chunk.stat().st_size for chunk in chunks]
    assert len(chunks) == count and min(sizes) > 0 and max(sizes) - min(sizes) < 1200
    assert without_codes([row for c in chunks for row in read_jsonl(c)]) == records() + records(3)
    assert ew("verify", "--input_file", out / f"chunks-{count}").count("Verified") == count
    assert "more than the 43 records" in ew.refuses(
        "merge", "--output_dir", out, "--num_chunks", 44
    )
