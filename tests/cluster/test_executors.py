"""Each executor gives the records of a single process, though a worker is killed on the way."""

import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from compressor.cli import main
from compressor.reporting import runs
from tests.helpers import PROGRAM, finish, records, start, succeed, wait_until, write_jsonl

EXACT = ["--precision", "exact"]
AWKWARD = """it's a "100%" $(folder)"""
WAIT_AT_GATE = """
import os, sys, time
from pathlib import Path

def wait(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".data"):
        Path(__file__).with_name(f"{os.getpid()}.pid").touch()
        while not Path(__file__).with_name("open").exists():
            time.sleep(0.02)

if "compressor.cli.worker" in sys.orig_argv:
    sys.addaudithook(wait)
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job") / AWKWARD
    write_jsonl(folder / "a b.jsonl", records(40, 600))
    write_jsonl(folder / "c.jsonl", records(30, 500))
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


@pytest.fixture
def gate(tmp_path):
    """Shards that start with `gate.env` wait after their first block, until `gate.open` is called.

    So one that is killed is sure to be at work, however fast or slow the machine is.
    """
    folder = tmp_path / "gate"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(WAIT_AT_GATE)

    def waiting(other_than=()):
        pids = lambda: {int(path.stem) for path in folder.glob("*.pid")} - set(other_than)  # noqa: E731
        return min(wait_until(pids))

    env = {"PYTHONPATH": str(folder)}
    yield SimpleNamespace(env=env, waiting=waiting, open=(folder / "open").touch)
    (folder / "open").touch()


@pytest.fixture
def gated_ray(namespace, gate, request):
    namespace.env |= gate.env  # before Ray starts, since its workers inherit it
    return request.getfixturevalue("ray")


def assert_same(job, out):
    for name in ("a b.jsonl", "c.jsonl"):
        assert (out / name).read_bytes() == (job.parent / "one" / name).read_bytes()
    assert len(runs.read(out)) > 4


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_local(job, out, gate):
    process = start(*launch(job, out), env=os.environ | gate.env)
    os.kill(gate.waiting(), signal.SIGKILL)
    gate.open()
    assert "Merged and verified 2 file(s): 70 records" in succeed(process)
    assert_same(job, out)


@pytest.mark.cluster
def test_slurm(job, slurm, tmp_path, gate):
    slurm.env |= gate.env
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
    assert " --partition=debug " in shown and "4 shard(s), up to 2 to a task" in shown
    assert (
        succeed(slurm.start(*PROGRAM, *launch(job, out, *flags, "--run"))).count("\nSubmitted job")
        == 3
    )
    assert "my 'job'-merge" in slurm.output("squeue", "-h", "-o", "%j")
    killed = gate.waiting()
    os.kill(killed, signal.SIGKILL)
    environment = Path(f"/proc/{gate.waiting([killed])}/environ").read_text().split("\0")
    own = dict(v.split("=", 1) for v in environment if v.startswith("SLURM_ARRAY"))
    number = f"{own['SLURM_ARRAY_JOB_ID']}_{own['SLURM_ARRAY_TASK_ID']}"
    succeed(slurm.start("scontrol", "requeue", number))
    time.sleep(2)  # Slurm can refuse a job that starts again in the second of its requeue
    gate.open()

    def drained():
        slurm.output("scontrol", "update", f"JobId={number}", "StartTime=now")  # skip its pause
        return not slurm.output("squeue", "-h").strip()

    wait_until(drained, 500)
    assert "Merged and verified 2 file(s)" in next(out.glob("logs/*/merge-*.out")).read_text()
    assert_same(job, out)


@pytest.mark.cluster
def test_ray(job, gated_ray, out, gate):
    ray = gated_ray
    process = ray.start(
        *PROGRAM, *launch(job, out, "--executor", "ray", "--ray_address", "127.0.0.1:6379")
    )
    shard = gate.waiting()
    worker = int(Path(f"/proc/{shard}/stat").read_text().rpartition(")")[2].split()[1])
    assert Path(f"/proc/{worker}/cmdline").read_text().startswith("ray::")
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: has_ended(shard))
    gate.open()
    assert "Merged and verified 2 file(s)" in succeed(process)
    assert_same(job, out)


@pytest.mark.cluster
def test_ray_is_asked_for_a_gpu_that_is_not_up_yet(job, ray, out):
    flags = ["--executor", "ray", "--ray_address", "127.0.0.1:6379", "--device", "cuda"]
    process = ray.start(*PROGRAM, *launch(job, out, *flags))
    try:
        status = [Path(sys.executable).with_name("ray"), "status", "--address=127.0.0.1:6379"]
        wait_until(lambda: "'GPU': 1.0" in ray.output(*status), 90)  # among the pending demands
    finally:
        process.terminate()
    said = finish(process)[1]
    assert "waiting for Ray to supply one" in said and "Error: stopped by SIGTERM" in said
    assert not runs.read(out)


def test_a_shard_dies_with_its_launcher(job, out, gate):
    process = start(*launch(job, out, "--jobs", 1), env=os.environ | gate.env)
    shard = gate.waiting()
    process.kill()
    process.communicate()
    assert wait_until(lambda: has_ended(shard))


def test_ctrl_c_stops_every_child(job, out, ew, gate):
    process = start(*launch(job, out), env=os.environ | gate.env)
    gate.waiting()
    process.send_signal(signal.SIGINT)
    assert "Error: stopped by SIGINT" in process.communicate(timeout=120)[0]
    assert process.returncode == 130
    assert not any(Path(f"/proc/{run.pid}").exists() for run in runs.read(out))
    assert "stopped by SIGTERM" in ew.call("report", out)[1]
