"""What is asked of Slurm, seen by stand-ins for its programs."""

import os
from pathlib import Path

import pytest

from tests.helpers import NO_MODEL, records, write_jsonl

PROGRAMS = {
    "sbatch": """
        for name in PARTITION QOS GRES; do  # as sbatch does, unless its command line has the option
            value=$(printenv SBATCH_$name) && set -- "--$(echo $name | tr A-Z a-z)=$value" "$@"
        done
        echo "$@" >> "$0.calls"
        case "$*" in *"$REFUSED"*) exit 1;; esac
        echo "$(wc -l < "$0.calls");cluster"
    """,
    "scontrol": "echo 'MaxArraySize = 1001'; echo 'MaxJobCount = 40'",
    "scancel": 'echo "$@" > "$0.calls"',
}


@pytest.fixture
def submit(ew, corpus, out, tmp_path, monkeypatch):
    """Gives each submitted job's options by name."""
    for name, body in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("REFUSED", "nothing at all")
    write_jsonl(corpus.with_name("chunk.2.jsonl"), records(9))

    def run(*flags, call=ew):
        where = ["--input_file", corpus.parent, "--output_dir", out]
        call("launch", *where, "--executor", "slurm", "--run", *flags)
        jobs = []
        for *words, script in map(str.split, (tmp_path / "sbatch.calls").read_text().splitlines()):
            command = Path(script).read_text().splitlines()[-1]
            jobs.append(dict(w[2:].partition("=")[::2] for w in words) | {"command": command})
        return jobs

    return run


def test_a_large_job_fits_the_queue_and_its_limit_holds_for_all_of_it(submit):
    shards, merges, last = submit(*NO_MODEL, "--num_processes", 50, "--jobs", 8)
    assert (shards["array"], merges["array"]) == ("0-9%8", "0-1")
    assert (merges["dependency"], last["dependency"]) == ("afterany:1", "afterany:2")
    assert not {"gres", "dependency"} & shards.keys()


@pytest.mark.parametrize(
    ("flags", "for_shards", "for_merges"),
    [
        ([], (None, "gpu:1", "4"), (None, None, None)),
        (["--gpus", 0], (None, None, None), (None, None, None)),
        (["--partition", "a", "--gpus", 2], ("a", "gpu:2", "4"), ("a", "gpu:1", None)),
        (["--partition", "a", "--merge_partition", "b"], ("a", "gpu:1", "4"), ("b", None, None)),
    ],
)
def test_gpus_and_the_cores_that_feed_them(submit, flags, for_shards, for_merges):
    asked = [
        (job.get("partition"), job.get("gres"), job.get("cpus-per-task"))
        for job in submit("--device", "cuda", *flags)
    ]
    assert asked == [for_shards, for_merges, for_merges]


def test_flags_win_over_the_sites_variables(submit, monkeypatch):
    for name, value in {"PARTITION": "site", "QOS": "long", "GRES": "gpu:8"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    jobs = submit("--device", "cuda", "--partition", "a", "--merge_partition", "b", "--gpus", 0)
    asked = [(job["partition"], job.get("qos"), job.get("gres")) for job in jobs]
    assert asked == [("a", "long", None), ("b", None, None), ("b", None, None)]


def test_a_refused_merge_cancels_the_shards(submit, ew, tmp_path, monkeypatch):
    monkeypatch.setenv("REFUSED", "finish.sh")
    submit(*NO_MODEL, call=ew.refuses)
    assert (tmp_path / "scancel.calls").read_text() == "1 2\n"
