"""Whole commands, from file to file: large inputs, tiny ones, and the first after installing."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import common, exporting, large_text
from benchmarks.common import Process, Table, rate

GENERAL = ("--recipe", "general-v2")
REWRITE = """
import json, sys
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as out:
    for line in lines:
        out.write(json.dumps(json.loads(line)) + "\\n")
"""
REWRITING = "Only `json.loads` and `json.dumps` of each line, on one core"
TINY_FILES = 1000


def rewrite(source: Path) -> Process:
    with tempfile.TemporaryDirectory() as folder:
        return common.run(source, f"{folder}/out", program=[sys.executable, "-c", REWRITE])


def _merge_and_verify(source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        for index in range(2):
            place = ["--num_processes", 2, "--process_id", index]
            common.run("run", "--input_file", source, "--output_dir", out, *GENERAL, *place)
        merging = common.run("merge", "--output_dir", out).seconds
        return merging, common.run("verify", "--input_file", out).seconds


def large_files() -> Table:
    source, size, rounds = large_text.fetch(), large_text.size(), []
    for _ in range(5):
        rounds.append((
            common.stage("run", source, *GENERAL).seconds,
            rewrite(source).seconds,
            *_merge_and_verify(source),
        ))  # fmt: skip
    names = (
        "`run --recipe general-v2`", REWRITING,
        "`merge`, of `general-v2`'s output", "`verify`, of the same",
    )  # fmt: skip
    rows = []
    for name, times in zip(names, zip(*rounds, strict=True), strict=True):
        spread = f"{size / max(times) / 1e6:.0f} to {size / min(times) / 1e6:.0f}"
        rows.append((name, rate(size / median(times)), spread))
    return Table(("Command", "Rate", "Slowest and fastest"), rows)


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
            ("The next one", f"{median(seconds):.2f} s"),
        ]
        for command, label in (("run", "`run`"), ("launch", "`launch`, which also verifies")):
            each = common.stage(command, folder / "in", *GENERAL).cpu_seconds / TINY_FILES
            rows.append((f"Each of {TINY_FILES:,} files, by {label}", f"{each:.3f} CPU s"))
        tiny = folder / "tiny.jsonl"
        tiny.write_text("".join(f'{{"text": "record {n:08}"}}\n' for n in range(1_000_000)))
        for label, work in {
            "`export` of a million records of 15 bytes": partial(
                common.stage, "export", tiny, *exporting.FLAGS
            ),
            "Only `json.loads` and `json.dumps` of those": partial(rewrite, tiny),
        }.items():
            rows.append((label, f"{median(work().cpu_seconds for _ in range(3)):.1f} CPU s"))
    return Table(("Work", "Time"), rows)
