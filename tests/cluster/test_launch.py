import shutil
from collections import namedtuple

import pytest

from compressor.cluster import local, on_ray
from compressor.cluster.settings import LaunchSettings
from compressor.reporting import runs
from tests.helpers import NO_MODEL, read_jsonl, records, without_codes, write_jsonl


def launch(corpus, out, *flags):
    return ["launch", "--input_file", corpus.parent, "--output_dir", out, *NO_MODEL, *flags]


def test_two_stages_from_a_toml_file(ew, corpus, out, tmp_path):
    (tmp_path / "job.toml").write_text('stage = "compress"\nnum-processes = 9\ndrop_text = true\n')
    ew(*launch(corpus, tmp_path / "s", "--stage", "split", "--num_processes", 2))
    flags = ["--config", tmp_path / "job.toml", "--num_processes", 3, "--no_iterative_compress"]
    assert "3 shard(s)" in ew("launch", "--input_file", tmp_path / "s", "--output_dir", out, *flags)
    ew(
        "run",
        "--input_file",
        corpus,
        "--output_dir",
        out / "one",
        *NO_MODEL,
        "--drop_text",
        flags[-1],
    )
    assert (out / corpus.name).read_bytes() == (out / "one" / corpus.name).read_bytes()
    (tmp_path / "job.toml").write_text("shards = 2")
    assert "'shards' is not a flag" in ew.refuses(*launch(corpus, out, *flags))


@pytest.mark.slow
def test_failed_shards_are_retried_then_named_and_only_they_run_again(ew, corpus, out):
    corpus.write_text(corpus.read_text().replace('"id": 38,', '"id" 38,'))
    command = launch(corpus, out, "--num_processes", 3, "--retries", 1)
    code, log = ew.call(*command)
    assert code and "Error: 1 shard(s) failed: chunk.1.jsonl shard 2" in log and "line 39" in log
    assert len(list(out.glob("logs/*.log"))) == 4
    assert "1 to run here" in ew(*command, "--on_bad_record", "skip")
    assert "0 to run here" in ew(*command) and len(list(out.glob("logs/*.log"))) == 6
    assert "num_processes was 3" in ew.refuses(*command, "--num_processes", 2)
    assert "39 records" in ew(
        *command, "--num_processes", 2, "--overwrite", "--on_bad_record", "skip"
    )


@pytest.mark.slow
def test_nodes_divide_the_work_and_the_last_one_merges(ew, corpus, out):
    write_jsonl(corpus.with_name("chunk.2.jsonl"), records(9))
    command = launch(corpus, out, "--num_processes", 3, "--num_nodes", 2)
    assert "last node to finish" in ew(*command, "--node_id", 0, "--node_offset", 1)
    assert "3 done, 3 missing" in ew("report", out)
    assert "Merged and verified 2" in ew(*command, "--node_id", 0)
    assert without_codes(read_jsonl(out / corpus.name)) == records()


@pytest.mark.slow
def test_workers_stay_for_many_shards_and_a_damaged_output_is_named(ew, corpus, out):
    for number in range(2, 9):
        write_jsonl(corpus.with_name(f"chunk.{number}.jsonl"), records(number))
    command = launch(corpus, out, "--jobs", 2, "--retries", 0)
    assert "Merged and verified 8 file(s)" in ew(*command)
    assert len({run.pid for run in runs.read(out)}) <= 2
    assert "Wrote" in next(out.glob("logs/chunk.5.jsonl.00000.*")).read_text()
    damaged = out / "chunk.3.jsonl"
    damaged.write_text(
        damaged.read_text().replace('"id": 1', '"id": 7').replace('"id":1', '"id":7')
    )
    assert "the merge of chunk.3.jsonl" in ew.refuses(*command)
    assert "Merged and verified 7 file(s)" in ew.log


def test_no_more_merges_at_once_than_the_disk_holds(ew, corpus, out, monkeypatch):
    for number in range(2, 6):
        shutil.copy(corpus, corpus.with_name(f"chunk.{number}.jsonl"))
    free = corpus.stat().st_size * 1.6 * (5 + 2.5)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(free))
    assert "--array=0-4%2 " in ew(*launch(corpus, out, "--executor", "slurm"))


def test_what_a_ray_worker_asks_for():
    plain, small = {"CPU": 64}, {"CPU": 4, "GPU": 2}
    assert on_ray.resources([plain], "cuda", 1, None) == (4, 1)
    assert on_ray.resources([plain], "auto", 1, None) == (1, 0)
    assert on_ray.resources([plain, small], "auto", 1, None) == (2, 1)
    assert on_ray.resources([small], "cuda", 4, None) == (1, 0.25)
    assert on_ray.resources([small], None, 1, 3) == (3, 0)


def test_a_dry_run_and_a_full_disk_write_nothing(ew, corpus, out, monkeypatch):
    assert "1,024 shard(s)" in ew(*launch(corpus, out, "--num_processes", 1024, "--dry_run"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(10))
    assert "too little free space" in ew.refuses(*launch(corpus, out))
    assert not out.exists()


def test_gpu_places_stay_within_the_visible_devices(monkeypatch):
    def places(gpus, **settings):
        return [
            s.get("CUDA_VISIBLE_DEVICES") for s in local.slots(LaunchSettings(**settings), gpus, 99)
        ]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert places(3) == ["0", "1", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab")
    assert places(2, jobs_per_gpu=2) == ["5", "GPU-ab"] * 2
    assert places(0, jobs=3) == [None] * 3
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2,3")
    slots = local.slots(LaunchSettings(), 2, 99)
    assert [slot["HIP_VISIBLE_DEVICES"] for slot in slots] == ["2", "3"]
