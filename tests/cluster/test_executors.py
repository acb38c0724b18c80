"""Each executor gives the records of a single process, though a worker is killed on the way."""

import os
import signal
from pathlib import Path

import pytest

from compressor.cli import main
from compressor.reporting import runs
from tests.helpers import PROGRAM, records, start, succeed, wait_until, write_jsonl

EXACT = ["--precision", "exact"]
AWKWARD = """it's a "100%" $(folder)"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / AWKWARD
    write_jsonl(folder / "a b.jsonl", records(40, 2500))
    write_jsonl(folder / "c.jsonl", records(30, 2000))
    arguments = [
        "run",
        "--input_file",
        str(folder),
        "--output_dir",
        str(folder.parent / "one"),
        *EXACT,
    ]
    assert main.invoke(main.program, "", arguments) == 0
    return folder


def launch(job, out, *flags):
    return [
        "launch",
        "--input_file",
        job,
        "--output_dir",
        out,
        "--num_processes",
        2,
        *EXACT,
        *flags,
    ]


def working(out, other_than=()):
    """A shard of this test's launch that is at work."""
    alive = lambda: [r for r in runs.read(out) if r.alive and r.pid not in other_than]  # noqa: E731
    return wait_until(alive)[-1]


def assert_same(job, out):
    for name in ("a b.jsonl", "c.jsonl"):
        assert (out / name).read_bytes() == (job.parent / "one" / name).read_bytes()
    assert len(runs.read(out)) > 4


def test_local(job, out):
    process = start(*launch(job, out))
    os.kill(working(out).pid, signal.SIGKILL)
    assert "Merged and verified 2 file(s): 70 records" in succeed(process)
    assert_same(job, out)


@pytest.mark.cluster
def test_slurm(job, slurm, tmp_path):
    out = tmp_path / AWKWARD
    flags = [
        "--executor",
        "slurm",
        "--partition",
        "debug",
        "--time",
        "10",
        "--job_name",
        "my 'job'",
    ]
    shown = succeed(slurm.start(*PROGRAM, *launch(job, out, *flags)))
    assert "Nothing was submitted" in shown and not slurm.output("squeue", "-h")
    assert (
        "#SBATCH --partition=debug" in shown and "--array=0-2" in shown and "--array=0-0" in shown
    )
    assert (
        succeed(slurm.start(*PROGRAM, *launch(job, out, *flags, "--run"))).count("\nSubmitted job")
        == 3
    )
    assert "my 'job'-merge" in slurm.output("squeue", "-h", "-o", "%j")
    killed = working(out).pid
    os.kill(killed, signal.SIGKILL)
    environment = Path(f"/proc/{working(out, [killed]).pid}/environ").read_text().split("\0")
    own = dict(v.split("=", 1) for v in environment if v.startswith("SLURM_ARRAY"))
    number = f"{own['SLURM_ARRAY_JOB_ID']}_{own['SLURM_ARRAY_TASK_ID']}"
    succeed(slurm.start("scontrol", "requeue", number))

    def drained():
        slurm.output("scontrol", "update", f"JobId={number}", "StartTime=now")  # skip its pause
        return not slurm.output("squeue", "-h").strip()

    wait_until(drained, 500)
    assert "Merged and verified 2 file(s)" in next(out.glob("logs/*/merge-*.out")).read_text()
    assert_same(job, out)


@pytest.mark.cluster
def test_ray(job, ray, out):
    process = ray.start(
        *PROGRAM, *launch(job, out, "--executor", "ray", "--ray_address", "127.0.0.1:6379")
    )
    shard = working(out).pid
    worker = int(Path(f"/proc/{shard}/stat").read_text().rpartition(")")[2].split()[1])
    assert Path(f"/proc/{worker}/cmdline").read_text().startswith("ray::")
    for pid in (worker, shard):
        os.kill(pid, signal.SIGKILL)
    assert "Merged and verified 2 file(s)" in succeed(process)
    assert_same(job, out)


def test_ctrl_c_stops_every_child(job, out, ew):
    process = start(*launch(job, out))
    working(out)
    process.send_signal(signal.SIGINT)
    assert "Error: stopped by SIGINT" in process.communicate(timeout=120)[0]
    assert process.returncode == 130
    assert not any(Path(f"/proc/{run.pid}").exists() for run in runs.read(out))
    assert "stopped by SIGTERM" in ew.call("report", out)[1]
