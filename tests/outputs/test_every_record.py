"""Every record is there once, or the user is told."""

import json
import os
import shutil

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compressor import Codec, CompressorError, Splitter
from compressor.corpus import inputs
from compressor.data import CompressedDataset
from compressor.outputs import same_input
from compressor.records import sampling
from compressor.records.source import ReadSettings
from tests.helpers import (
    DATA,
    NO_MODEL,
    read_jsonl,
    records,
    stored_texts,
    swap_lines,
    texts_of,
    without_codes,
    write_jsonl,
)

LINES = Splitter.load(segmentation="lines")
EVEN = [{"text": f"{number:04} {'x' * 500}"} for number in range(400)]


@pytest.fixture
def shard(ew, tmp_path, out):
    path = write_jsonl(tmp_path / "a.jsonl", EVEN)

    def run(index, *flags, call=ew):
        return call("run", "--input_file", path, "--output_dir", out, *NO_MODEL, *flags,
                    "--process_id", index, "--num_processes", 2)  # fmt: skip

    run.path = path
    return run


def test_lines_swapped_between_shards(shard, ew, out):
    shard(0)
    swap_lines(shard.path, 20, 370)
    assert "changed since" in shard(1, call=ew.refuses)
    shard(1, "--overwrite")
    assert "missing part(s) 0" in ew.refuses("merge", "--output_dir", out)
    shard(0)
    ew("merge", "--output_dir", out)
    assert without_codes(read_jsonl(out / "a.jsonl")) == read_jsonl(shard.path)


@pytest.mark.parametrize("merged", [False, True])
def test_a_shard_of_the_edited_input_never_joins_the_old_ones(merged, shard, ew, out):
    shard(0), shard(1)
    if merged:
        ew("merge", "--output_dir", out)
    swap_lines(shard.path, 20, 370)
    shard(1, "--overwrite")
    assert "missing part(s) 0 of 2" in ew.refuses("merge", "--output_dir", out)
    assert "is to replace it" in ew.refuses("verify", "--input_file", out)
    shard(0, "--overwrite")
    assert stored_texts(out) == texts_of(read_jsonl(shard.path)) != texts_of(EVEN)


@pytest.mark.parametrize("keeps_stamp", [True, False])
def test_shards_that_read_two_versions_are_refused(keeps_stamp, shard, ew, out, monkeypatch):
    shard(0)
    before = shard.path.stat()
    swap_lines(shard.path, 20, 370)
    if keeps_stamp:
        os.utime(shard.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    else:  # as on another machine, which does not see the first shard
        monkeypatch.setattr(same_input, "still_holds", lambda *_: True)
    shard(1)
    assert "mixes two versions" in ew.refuses("merge", "--output_dir", out)
    assert "mixes two versions" in ew.refuses("verify", "--input_file", out)
    with pytest.raises(CompressorError, match="mixes two versions"):
        CompressedDataset(out / "a.jsonl")
    if not keeps_stamp:
        shard.path.unlink()
        assert "different time stamps" in ew.refuses("merge", "--output_dir", out)


def test_a_touched_input_is_the_same_input(shard, ew, out):
    shard(0)
    os.utime(shard.path, (1, 1))
    shard(1)
    ew("merge", "--output_dir", out)
    shard.path.unlink()
    assert "400 records" in ew("verify", "--input_file", out)


@pytest.mark.parametrize(
    ("array", "number", "count", "place"),
    [
        (range(1, 4), 2, 8, None),
        ([1], 1, 8, None),
        ([2, 5], 2, None, None),
        ([0, 5], 0, None, None),
        (range(9), 8, 8, None),
        ([0, 5], 5, 8, "5 of 8"),
        ([3, 8], 3, 8, "2 of 8"),
        (range(1, 9), 1, 8, "0 of 8"),
        (range(8), 1, 8, "1 of 8"),
    ],
)
def test_a_slurm_array_must_say_which_shard(
    array, number, count, place, ew, corpus, out, monkeypatch
):
    for name, value in {
        "ID": number,
        "COUNT": len(array),
        "MIN": array[0],
        "MAX": array[-1],
    }.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    command = ["split", "--input_file", corpus, "--output_dir", out, *NO_MODEL]
    command += ["--process_id", "auto", *["--num_processes", count] * bool(count)]
    if place is None:
        assert "--process_id $SLURM_ARRAY_TASK_ID" in ew.refuses(*command) and not out.exists()
    else:
        assert f"shard {place}" in ew(*command)


def test_a_resubmitted_array_is_told_the_jobs_count(shard, ew, out, monkeypatch):
    shard(0)
    for name in ("ID", "COUNT", "MIN", "MAX"):
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", "1")
    command = ["run", "--input_file", shard.path, "--output_dir", out, *NO_MODEL]
    assert "pass --num_processes 2 to go on" in ew.refuses(*command, "--process_id", "auto")


@pytest.fixture(params=["parquet", "arrow"])
def one_group(request, tmp_path):
    table, path = pa.Table.from_pylist(EVEN), tmp_path / f"a.{request.param}"
    if request.param == "parquet":
        pq.write_table(table, path)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
    return path


def test_one_row_group_is_divided(one_group, ew, out):
    seen = []
    for rank in range(4):
        options = {"rank": rank, "world_size": 4, "equal_length": True, "splitter": LINES}
        seen += stored_texts(one_group, **options)
        log = ew("split", "--input_file", one_group, "--output_dir", out, *NO_MODEL,
                 "--process_id", rank, "--num_processes", 4)  # fmt: skip
        assert "100 records" in log
    assert len(seen) == 400 and len(set(seen)) > 380
    ew("merge", "--output_dir", out)
    assert texts_of(read_jsonl(out / "a.jsonl")) == texts_of(EVEN)


def test_a_sample_of_one_row_group_is_whole_and_spread(one_group):
    sources = inputs.find(str(one_group), ReadSettings())
    numbers = [int(json.loads(raw.data)["text"][:4]) for _, raw in sampling.sample(sources, 20_000)]
    assert 38 <= len(numbers) <= 41 and {number // 100 for number in numbers} == {0, 1, 2, 3}


def test_a_glob_reads_chunks_or_their_source_and_not_both(ew, corpus, out):
    ew("launch", "--input_file", corpus, "--output_dir", out, *NO_MODEL, "--executor", "slurm")
    ew("run", "--input_file", corpus, "--output_dir", out, *NO_MODEL)
    for count in (2, 3):
        ew("merge", "--output_dir", out, "--num_chunks", count)
    for pattern in ("**", "**/*.jsonl", "*-2/*", "chunks-3"):
        assert stored_texts(f"{out}/{pattern}") == texts_of(records())
    assert "may hold the same records" in ew.refuses(
        "verify", "--input_file", out / "chunks-*" / "*"
    )
    for paths in ([out, out / "chunks-2"], [out, corpus]):
        with pytest.raises(CompressorError, match="its records would be read twice"):
            CompressedDataset(paths)
    for path in out.glob("chunks-3/*.01.*"):
        path.unlink()
    assert "only 2 of its 3 chunks" in ew.refuses("verify", "--input_file", out / "chunks-3")


@pytest.mark.parametrize("drop", [[], ["--drop_text"]])
@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"body": "a"}, "body"),
        ({"body": "a", "content": "b"}, "body"),
        ({"body": "a", "text": "a"}, "body"),
        ({"text": "a", "body": "a"}, "body"),
        ({"Content": "a", "id": 1}, None),
        ({"Text": "a", "text": "a"}, None),
        ({"content": "a", "text": "a"}, None),
        ({"content": "a", "text": "a"}, "content"),
    ],
)
def test_decompress_gives_the_record_as_it_was(row, key, drop, ew, tmp_path, out):
    path, named = write_jsonl(tmp_path / "a.jsonl", [row]), ["--text_key", key] * bool(key)
    ew("run", "--input_file", path, "--output_dir", out, *NO_MODEL, *named, *drop)
    ew("decompress", "--input_file", out, "--output_dir", out / "back")
    assert list(read_jsonl(out / "back" / "a.jsonl")[0].items()) == list(row.items())
    ew("verify", "--input_file", out / "back")


def test_streamed_json_keeps_its_values(ew, tmp_path, out, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    rows = [
        {"text": "2024-02-29", "n": 1, "at": "2020-01-01T00:00:00Z"},
        {"text": "2024-03-01", "n": 0.5, "only": [1, "a"]},
    ]
    write_jsonl(tmp_path / "repo" / "train-0.jsonl", rows)
    (bad := tmp_path / "repo" / "train-1.jsonl").write_text('\n{"text": 5}\n')
    command = ["run", "--input_file", f"hf:{tmp_path}/repo", "--output_dir", out, *NO_MODEL]
    assert f"{bad}, line 2" in ew.refuses(*command)
    ew(*command, "--on_bad_record", "skip")
    assert json.dumps(without_codes(read_jsonl(out / "repo.train.jsonl"))) == json.dumps(rows)


@pytest.fixture
def first_release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DATA / "format-1-unfinished", tmp_path / "copy"))
    (place := tmp_path / "copy" / "out" / "codebook-ow16").mkdir()  # not stored, for its size
    Codec.load("code-v1").codebook.write(place / "codebook.safetensors")


def test_unfinished_jobs_of_format_1_resume(first_release, ew, tmp_path):
    command = ["run", "--input_file", "in", "--output_dir", "out", "--num_processes", 3]
    command += ["--include=*.jsonl", "--include=*.parquet"]
    logs = [ew(*command, "--process_id", i, "--on_bad_record", "skip") for i in range(3)]
    assert logs[0].count("Already done") == 2 and "Resuming after" in logs[2]
    ew("merge", "--output_dir", "out")
    assert "time stamps" not in ew("verify", "--input_file", "out")
    for name, lost in (("a", [22]), ("b", [])):
        rows = read_jsonl(tmp_path / "copy" / "out" / f"{name}.jsonl")
        assert without_codes(rows) == [row for row in records(24, 120) if row["id"] not in lost]


def test_dataset_states_of_format_1_resume(first_release):
    for case in json.loads((DATA / "format-1-unfinished" / "states.json").read_text()):
        path, options = f"in/{case['file']}", {"splitter": LINES, **case["options"]}
        with pytest.raises(CompressorError, match="saved with other data or settings"):
            CompressedDataset(path, **options).load_state_dict(case["state"])
        codec = Codec.load("code-v1", pack_bits=options.get("pack_bits"))
        dataset = CompressedDataset(path, codec=codec, **options)
        dataset.load_state_dict(case["state"])
        rest = [sample["input_ids"].tolist() for sample in dataset]
        if "pack_bits" in case["options"]:  # it was saved inside a code, which is now given whole
            assert rest[0][1:20] == case["rest"][0][:19]
            assert any(dataset.decode(rest[0])[0] in row["text"] for row in records(24, 120))
        else:
            assert rest == case["rest"]


def test_a_stored_replacement_and_state_of_format_2_go_on(ew, tmp_path, monkeypatch):
    """Two jobs with different codebooks. The later divides a row group, and has a shard to go."""
    monkeypatch.chdir(shutil.copytree(DATA / "format-2" / "replacing", tmp_path / "copy"))
    case = json.loads((tmp_path / "copy" / "state.json").read_text())
    with pytest.raises(CompressorError, match="of the job 90c8a8e38f8a that is to replace it"):
        CompressedDataset("out", **case["options"])
    shutil.copytree("out", "old", ignore=shutil.ignore_patterns("*.90c8a8e38f8a.*"))
    dataset = CompressedDataset("old", **case["options"])
    dataset.load_state_dict(case["state"])
    assert [sample["input_ids"].tolist() for sample in dataset] == case["rest"]
    assert stored_texts("old") == texts_of(records(8, 60))

    command = ["run", "--input_file", "a.parquet", "--output_dir", "out", "--num_processes", 2]
    command += [*NO_MODEL, "--codebook", DATA / "format-2" / "recipe"]
    assert "Already done" in ew(*command, "--process_id", 0)
    ew(*command, "--process_id", 1)
    ew("merge", "--output_dir", "out")
    assert "8 records" in ew("verify", "--input_file", "out")
    assert Codec.load("out").fingerprint == Codec.load(DATA / "format-2" / "recipe").fingerprint
    assert stored_texts("out") == texts_of(records(8, 60))
