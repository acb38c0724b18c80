"""Whole commands, from file to file: large inputs, tiny ones, and the first after installing."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import common
from benchmarks.common import Table, rate

GENERAL = ("--recipe", "general-v1")
REWRITE = """
import json, sys
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as out:
    for line in lines:
        out.write(json.dumps(json.loads(line)) + "\\n")
"""
TINY_FILES = 1000


def rewrite(source: Path) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return common.run(source, f"{folder}/out", program=[sys.executable, "-c", REWRITE]).seconds


def _merge_and_verify(source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        for index in range(2):
            place = ["--num_processes", 2, "--process_id", index]
            common.run("run", "--input_file", source, "--output_dir", out, *GENERAL, *place)
        merging = common.run("merge", "--output_dir", out).seconds
        return merging, common.run("verify", "--input_file", out).seconds


def large_files() -> Table:
    source, longer, rounds = common.repeated(60), common.repeated(300), []
    common.stage("run", common.repeated(1), "--scorer", "table")  # builds the table
    common.stage("run", common.repeated(1), *GENERAL)
    for _ in range(5):
        rounds.append((
            common.stage("run", source, *GENERAL).seconds,
            common.stage("run", longer, *GENERAL).seconds,
            rewrite(source),
            common.stage("run", source, "--scorer", "table").seconds,
            *_merge_and_verify(source),
        ))  # fmt: skip
    names = {
        "`run --recipe general-v1`": 60,
        "The same, long enough for checkpoints": 300,
        "Only `json.loads` and `json.dumps` of each line, on one core": 60,
        "`run --scorer table`": 60,
        "`merge`, of `general-v1`'s output": 60,
        "`verify`, of the same": 60,
    }
    rows = []
    for (name, copies), times in zip(names.items(), zip(*rounds, strict=True), strict=True):
        size = copies * common.size(common.texts())
        spread = f"{size / max(times) / 1e6:.0f} to {size / min(times) / 1e6:.0f}"
        rows.append((name, f"{size / 1e6:,.0f} MB", rate(size / median(times)), spread))
    return Table(("Command", "Text", "Rate", "Slowest and fastest"), rows)


def small_files() -> Table:
    with tempfile.TemporaryDirectory() as name:
        folder, firsts, seconds = Path(name), [], []
        (folder / "in").mkdir()
        for number in range(TINY_FILES):
            record = {"text": common.texts()[number % len(common.texts())][:1000]}
            (folder / "in" / f"{number}.jsonl").write_text(json.dumps(record) + "\n")
        for number in range(3):
            caches = dict.fromkeys(("NUMBA_CACHE_DIR", "ENTROPY_WINDOW_CACHE"), f"{name}/{number}")
            for times in (firsts, seconds):
                times.append(
                    common.stage("run", folder / "in/0.jsonl", *GENERAL, env=caches).seconds
                )
        rows = [
            ("The first `run` after installing, which compiles kernels", f"{median(firsts):.1f} s"),
            ("The next one", f"{median(seconds):.1f} s"),
        ]
        for command, label in (("run", "`run`"), ("launch", "`launch`, which also verifies")):
            each = common.stage(command, folder / "in", *GENERAL).cpu_seconds / TINY_FILES
            rows.append((f"Each of {TINY_FILES:,} files, by {label}", f"{each:.3f} CPU s"))
    return Table(("Work", "Time"), rows)
