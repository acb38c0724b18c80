"""Timing, and the shared inputs."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from functools import cache
from statistics import median

from benchmarks import corpora
from compressor import Splitter

PROGRAM = [sys.executable, "-m", "compressor.cli"]
CODE_V1 = ("--entropy_model_path", "code-v1")
AT_95 = {"base_global_quantile": 0.95, "base_monotonic_quantile": 0.95}


@dataclass
class Table:
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    points: dict[str, tuple[float, float]] = field(default_factory=dict)  # for a plot

    def markdown(self) -> str:
        lines = [self.header, ("---",) * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@dataclass
class Process:
    seconds: float
    peak_memory: int
    cpu_seconds: float


@cache
def texts() -> list[str]:
    return corpora.texts("benchmark")


@cache
def scores():
    return Splitter.load(entropy_model_path="code-v1", device="cpu").scores_batch(texts())


@cache
def starts():
    splitter = Splitter.load(segmentation="none", **AT_95)
    return [splitter.cut(text_scores) for text_scores in scores()]


def size(documents) -> int:
    return sum(len(text.encode()) for text in documents)


def seconds(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def in_turn(repeats: int, works: dict) -> dict[str, float]:
    """Each work's median seconds. They take turns, so the machine's drift touches all alike."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(repeats)]
    return {name: median(one[name] for one in times) for name in works}


def run(
    *arguments, program=PROGRAM, threads: int | None = None, env: dict | None = None
) -> Process:
    """A whole process, start-up included.

    A small parent starts it, because a child's peak memory begins at that of its parent.
    """
    parent = (
        "import resource, subprocess, sys, time\n"
        "began = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)\n"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN)\n"
        "print(time.perf_counter() - began, used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    env = os.environ | (env or {}) | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    command = [sys.executable, "-c", parent, *program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(done.stderr)
    took, peak, cpu = done.stdout.split()
    return Process(float(took), int(peak) * (1 if sys.platform == "darwin" else 1024), float(cpu))


def stage(name: str, source, *flags, **options) -> Process:
    """A command, into an empty folder."""
    with tempfile.TemporaryDirectory() as out:
        return run(name, "--input_file", source, "--output_dir", out, *flags, **options)


def repeated(copies: int):
    """The benchmark corpus, that many times over in one file."""
    path = corpora.FOLDER / f"benchmark-x{copies}.jsonl"
    if not path.exists():
        with path.open("wb") as out:
            out.writelines([corpora.fetch("benchmark").read_bytes()] * copies)
    return path


def rate(bytes_per_second: float) -> str:
    if bytes_per_second < 1e6:
        return f"{bytes_per_second / 1e3:.3g} kB/s"
    return f"{bytes_per_second / 1e6:,.{1 if bytes_per_second < 1e8 else 0}f} MB/s"


def output(*command) -> str:
    """The last line that a program prints."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.splitlines()[-1]
