"""Qualify a GPU node: the pipeline, its cuts, its speed and the GPU tests. Needs no network.

Each step is a process of its own with a time limit, so that a crash or a hang costs only that step.
This file imports only the standard library, since the kit's packages may be missing.
"""

import argparse
import importlib.metadata
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / ".gpu-kit"
# The most telling first, each with its limit in seconds on a GPU.
STEPS = {"pipeline": 150, "fast-v2": 120, "41m": 150, "code-v1": 120, "tests": 300}
SLOWER_ON_CPU = 10


def install_missing(target: str) -> None:
    """The kit's wheels that this Python lacks, into a folder that is thrown away."""
    missing = [
        wheel
        for wheel in KIT.glob("*.whl")
        if not any(importlib.metadata.distributions(name=wheel.name.partition("-")[0]))
    ]
    if missing:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
        subprocess.run([*pip, "--target", target, *missing], check=False)


def command_of(step: str, device: str, folder: Path) -> list[str]:
    if step == "tests":
        return [sys.executable, "-m", "pytest", "-v", "-m", "gpu", "--durations", "5"]
    return [sys.executable, "-m", "benchmarks.gpu", step, device, str(folder / "summary.md")]


def run(command: list[str], log: Path, limit: int, env: dict[str, str]) -> str:
    """What became of it."""
    with log.open("w") as out:
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=out, stderr=out, start_new_session=True
        )
    try:
        return "FAILED" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED (out of time)"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(STEPS)}; by default all")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or cpu to rehearse")
    parser.add_argument("--output_dir", type=Path, default="gpu-check")
    options = parser.parse_args()
    if unknown := set(options.steps) - STEPS.keys():
        parser.error(f"there is no step {unknown.pop()}")
    folder, failures = options.output_dir.resolve(), 0
    folder.mkdir(parents=True, exist_ok=True)
    summary = folder / "summary.md"
    summary.write_text("")
    with tempfile.TemporaryDirectory() as packages:
        install_missing(packages)
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), packages])
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
        for step in options.steps or STEPS:
            log, began, shown = folder / f"{step}.log", time.monotonic(), len(summary.read_text())
            limit = STEPS[step] * (SLOWER_ON_CPU if options.device == "cpu" else 1)
            outcome = run(command_of(step, options.device, folder), log, limit, env)
            failures += outcome != "passed"
            last = log.read_text(errors="replace").strip().rpartition("\n")[2].strip("= ")
            said = f": {last}" * (outcome != "passed" or step == "tests")
            with summary.open("a") as out:
                out.write(f"**{step}** {outcome} in {time.monotonic() - began:.0f} s{said}\n\n")
            print(summary.read_text()[shown:], end="", flush=True)
    print(f"{failures} step(s) did not pass. The summary and each step's log are in {folder}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
