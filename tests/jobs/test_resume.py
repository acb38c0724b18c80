import json
import os
import random
import re
import sys
from pathlib import Path

import pytest

from compressor.jobs.encode import Encode
from compressor.outputs import journal
from tests.helpers import (
    NO_MODEL,
    finish,
    flip,
    python,
    read_jsonl,
    records,
    start,
    succeed,
    write_jsonl,
)

FAULTY = [sys.executable, str(Path(__file__).with_name("faulty.py"))]


def command(corpus, out, *more):
    return ["run", "--input_file", corpus, "--output_dir", out, "--data_batch_size", 4, *more]


def strike(fault, count, folder, arguments):
    code, log = finish(start(fault, count, folder, *arguments, program=FAULTY))
    assert "Traceback" not in log and "supported" not in log and "only new files" not in log, log
    assert code == 0 or fault == "KILL" or re.search(r"^Error: ", log, re.MULTILINE), log
    return code, log


@pytest.mark.parametrize(
    ("fault", "flags", "links"),
    [
        ("KILL", [], "0"),
        ("TERM", NO_MODEL, "1"),
        *((fault, NO_MODEL, links) for fault in ("KILL", "ENOSPC") for links in "01"),
    ],
)
@pytest.mark.slow
def test_a_struck_shard_resumes_to_the_same_bytes(
    fault, flags, links, ew, corpus, out, tmp_path, monkeypatch
):
    monkeypatch.setenv("LINKS", links)
    corpus.write_text(corpus.read_text().replace('"id": 9,', '"id" 9,'))
    flags = [*flags, "--on_bad_record", "skip"]
    ew(*command(corpus, tmp_path / "calm", *flags))
    rng, logs, code = random.Random(fault + str(flags) + links), [], 1
    while code:
        assert len(logs) < 40
        count = rng.randint(1, 32) if logs else 26  # not one of those whose failure is borne
        code, log = strike(fault, count, out, command(corpus, out, *flags))
        logs.append(log)
    assert len(logs) > 1 and any("Resuming after" in log for log in logs)
    for name in (corpus.name, f"{corpus.name}.manifest.json", f"{corpus.name}.rejects"):
        assert (out / name).read_bytes() == (tmp_path / "calm" / name).read_bytes()


@pytest.mark.slow
def test_a_kill_at_each_step_of_publishing_and_merging(ew, corpus, tmp_path):
    def run(out, *more):
        return ["run", "--input_file", corpus, "--output_dir", out, *NO_MODEL, *more]

    ew(*run(tmp_path / "calm"))
    expected, kills = (tmp_path / "calm" / corpus.name).read_bytes(), 0
    for count in (counts := range(1, 70, 2)):
        out, merged = tmp_path / f"r{count}", tmp_path / f"m{count}"
        kills += bool(strike("KILL", count, out, run(out))[0])
        assert not (out / corpus.name).exists() or (out / corpus.name).read_bytes() == expected
        ew(*run(out))
        for index in range(2):
            ew(*run(merged, "--process_id", index, "--num_processes", 2))
        strike("KILL", count // 2 + 1, merged, ["merge", "--output_dir", merged])
        ew("merge", "--output_dir", merged)
        for folder in (out, merged):
            assert (folder / corpus.name).read_bytes() == expected
            assert not list(folder.glob("*.parts"))
    assert 10 < kills < len(counts)  # so the last kills came after the last step


def test_an_unbroken_shard_is_not_copied_at_its_end(ew, corpus, out, monkeypatch):
    corpus.write_text(corpus.read_text().replace('"id": 9,', '"id" 9,'))
    monkeypatch.setattr(journal, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(journal, "write", None)
    ew(*command(corpus, out, *NO_MODEL, "--on_bad_record", "skip"))
    assert "39 records" in ew("verify", "--input_file", out)
    assert (out / corpus.name).stat().st_nlink == 1 and not list(out.glob("*.parts"))


def test_a_failure_while_publishing_loses_no_work(ew, corpus, out, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(journal, "CHECKPOINT_SECONDS", 0)
        patch.setattr(journal, "Manifest", full)
        assert "No space left" in ew.refuses(*command(corpus, out, *NO_MODEL))
    assert "Resuming after 40 records" in ew(*command(corpus, out, *NO_MODEL))
    assert "40 records" in ew("verify", "--input_file", out)


def test_what_a_piece_gained_after_its_checkpoint_is_left_out(stopped, ew, corpus, out):
    with next(out.glob("*.parts/*.work/*.data")).open("ab") as piece:
        piece.write(b'{"id": 28, "text": "half a rec')
    assert "Resuming after 28 records" in ew(*stopped)
    assert [row["id"] for row in read_jsonl(out / corpus.name)] == [i for i in range(40) if i != 30]


def test_writes_that_fail_part_way(ew, tmp_path, out):
    corpus = write_jsonl(tmp_path / "a.jsonl", records(300))
    arguments = [
        "split",
        "--input_file",
        corpus,
        *NO_MODEL,
        "--data_batch_size",
        30,
        "--output_dir",
    ]
    ew(*arguments, tmp_path / "calm")
    for limit in (100, 4000, 30_000):
        assert "Error: File too large" in strike("FSIZE", limit, out, [*arguments, out])[1]
    assert "Resuming after 300 records" in ew(*arguments, out)
    assert (out / "a.jsonl").read_bytes() == (tmp_path / "calm" / "a.jsonl").read_bytes()


@pytest.mark.slow
def test_two_processes_on_one_shard(ew, corpus, out, tmp_path, monkeypatch):
    ew(*command(corpus, tmp_path / "calm", *NO_MODEL))
    for round_ in range(4):
        monkeypatch.setenv("LINKS", str(round_ % 2))
        folder = out / str(round_)
        arguments = ["NONE", 0, folder, *command(corpus, folder, *NO_MODEL)]
        for process in [start(*arguments, program=FAULTY) for _ in range(3)]:
            succeed(process)
        assert (folder / corpus.name).read_bytes() == (tmp_path / "calm" / corpus.name).read_bytes()
        ew("verify", "--input_file", folder)


@pytest.mark.parametrize("flags", [[], ["--overwrite"], ["--num_processes", 2]])
def test_a_shard_that_another_process_finishes_first(flags, ew, corpus, out, monkeypatch):
    """The other clears the work folder just as this one is about to join its pieces."""
    arguments, publish = [*command(corpus, out, *NO_MODEL), *flags], journal.Journal.publish
    if "--overwrite" in flags:
        ew(*arguments)

    def overtaken(*given):
        monkeypatch.setattr(journal.Journal, "publish", publish)
        ew(*arguments)
        publish(*given)

    monkeypatch.setattr(journal, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(journal.Journal, "publish", overtaken)
    assert "Wrote" in ew(*arguments)


@pytest.fixture
def stopped(ew, corpus, out):
    """A shard that got through 28 records and then met a bad one."""
    corpus.write_text(corpus.read_text().replace('"id": 30,', '"id" 30,'))
    assert "line 31" in ew.refuses(*command(corpus, out, *NO_MODEL))
    return command(corpus, out, *NO_MODEL, "--on_bad_record", "skip")


def test_adding_skip_keeps_the_work(stopped, ew, corpus, out, monkeypatch):
    real, seen = Encode.process, []
    monkeypatch.setattr(Encode, "process", lambda s, r: seen.extend(r) or real(s, r))
    os.utime(corpus, (1, 1))  # a copy of the same data is the same input
    assert "39 records" in ew(*stopped) and len(seen) == 11
    assert [row["id"] for row in read_jsonl(out / corpus.name)] == [i for i in range(40) if i != 30]


@pytest.mark.parametrize("pattern", ["*.data", "checkpoint.json"])
def test_damaged_work_is_redone(pattern, stopped, ew, out):
    flip(next(out.glob(f"*.parts/*.work/{pattern}")), 50)
    assert "Starting this shard again" in ew(*stopped)
    assert "39 records" in ew("verify", "--input_file", out)


def test_a_finished_shard_loads_no_model(ew, corpus, out):
    ew(*command(corpus, out))
    code = "import sys; from compressor.cli.main import *; invoke(program, ''); print(*sys.modules)"
    log = python(code, *command(corpus, out))
    assert "Already done" in log and not {"torch", "numba"} & set(log.split())


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--base_global_quantile", 0.95], "base_global_quantile was 0.9 and is now 0.95"),
        (["--num_processes", 3], "num_processes was"),
        (["--entropy_model_path", "MODEL"], "entropy_model was"),
        (["--drop_text"], "drop_text was False"),
        ([], "the input's content changed"),
    ],
)
def test_a_changed_job_is_refused_unless_overwriting(
    count, flags, words, ew, corpus, out, make_model
):
    first = command(corpus, out, "--num_processes", count)
    ew(*first)
    if not flags:
        write_jsonl(corpus, records(20))
    second = [*first, *(make_model() if flag == "MODEL" else flag for flag in flags)]
    assert words in ew.refuses(*second)
    for index in range(3 if "--num_processes" in flags else count):
        ew(*second, "--overwrite", "--process_id", index)
    ew("merge", "--output_dir", out)
    assert f"{40 if flags else 20} records" in ew("verify", "--input_file", out)


def test_a_change_that_keeps_size_head_and_tail_is_found(ew, tmp_path, out):
    corpus = write_jsonl(tmp_path / "a.jsonl", [{"text": "a" * 1000}] * 500)
    arguments = ["run", "--input_file", corpus, "--output_dir", out, *NO_MODEL]
    ew(*arguments)
    os.utime(corpus, (1, 1))
    assert "Already done" in ew(*arguments)
    flip(corpus, 30_000, 2)
    assert "changed since" in ew.refuses(*arguments)
    ew(*arguments, "--overwrite")
    assert "ac" in (out / "a.jsonl").read_text()


def test_a_strangers_file_and_another_codebook_are_not_replaced(ew, corpus, out, tmp_path):
    write_jsonl(out / corpus.name, [{"mine": 1}])
    narrow = [*NO_MODEL, "--output_window_size", 8]
    assert "has no manifest" in ew.refuses(*command(corpus, out, *narrow))
    ew(*command(corpus, out, *narrow, "--overwrite"))
    (tmp_path / "p.json").write_text(json.dumps([1] * 256))
    other = command(write_jsonl(tmp_path / "b.jsonl", records(5)), out, *narrow)
    other += ["--firstbyte_prob_path", tmp_path / "p.json"]
    assert "prior was" in ew.refuses(*other)
    ew(*other, "--overwrite")
    assert "chunk.1.jsonl is out of date" in ew.refuses("verify", "--input_file", out)
    verify = ["verify", "--input_file", out / corpus.name, "--codebook"]
    assert "was made with the codebook" in ew.refuses(*verify, out / "codebook-ow8")
    ew(*verify, next(out.glob("*.replaced-*")))


def test_telemetry_that_cannot_be_written_stops_nothing(ew, corpus, out):
    out.mkdir()
    (out / "telemetry").write_text("in the way")
    assert ew(*command(corpus, out, *NO_MODEL)).count("Telemetry cannot be written") == 1
