"""Memory and time as the input grows, and the cost of running many shards."""

import json
import logging
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks import common, corpora
from benchmarks.common import Table
from compressor import telemetry
from compressor.cli import main
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.recorder import Recorder
from compressor.reporting import runs


def growth() -> Table:
    python = corpora.fetch("train-python").read_bytes().splitlines(keepends=True)
    prose = " ".join(corpora.texts("unseen-english")).replace("\n", " ")
    rows = []
    with tempfile.TemporaryDirectory() as name:

        def file(label, lines):
            (path := Path(name) / f"{label}.jsonl").write_bytes(b"".join(lines))
            return path

        def document(size):
            return file(size, [json.dumps({"text": (prose * 20)[:size]}).encode()])

        cases = {
            "`run --recipe code-v1`": (
                file("a", python[:350]),
                file("b", python[:3500]),
                [*common.CODE_V1, "--device", "cpu"],
            ),
            "`run`, on one document with no newline": (
                document(2_000_000),
                document(20_000_000),
                [],
            ),
        }
        for label, (small, large, flags) in cases.items():
            a, b = (common.stage("run", path, *flags) for path in (small, large))
            rows.append((
                label, f"{small.stat().st_size / 1e6:.0f} and {large.stat().st_size / 1e6:.0f} MB",
                f"{a.seconds:.1f} and {b.seconds:.1f} s ({b.seconds / a.seconds:.1f}x)",
                f"{a.peak_memory / 1e6:.0f} and {b.peak_memory / 1e6:.0f} MB "
                f"({b.peak_memory / a.peak_memory - 1:+.0%})",
            ))  # fmt: skip
    return Table(("Command", "Inputs", "Time", "Peak memory"), rows)


def _telemetry_share(folder: Path) -> float:
    """The cost of a span, times the spans of the stage that has the most of them a second.

    Runs with and without telemetry differ by less than the noise between runs.
    """
    with Recorder() as recorder:
        recorder.open(OutputFolder(folder / "probe"), output="", job="", shard=0, shards=1)

        def spans():
            for _ in range(100_000):
                with telemetry.span("coding", 1):
                    pass

        each = common.seconds(spans) / 100_000
    flags = [
        "--input_file",
        common.repeated(30),
        "--output_dir",
        folder / "fast",
        "--segmentation",
        "none",
    ]
    took = common.run("run", *flags).seconds
    return each * sum(span["count"] for span in runs.read(folder / "fast")[0].spans) / took


def many_shards() -> Table:
    corpus = corpora.fetch("benchmark")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").mkdir()
        for number in range(16):
            (folder / "in" / f"chunk.{number}.jsonl").symlink_to(corpus)
        job = [
            "--input_file",
            f"{folder}/in",
            "--output_dir",
            f"{folder}/out",
            "--num_processes",
            "64",
        ]
        planning = common.run("launch", *job, "--dry_run").seconds
        logging.disable(logging.INFO)
        with (folder / "log").open("w") as log, redirect_stdout(log):
            for index in range(64):
                assert not main.invoke(
                    main.program, "", ["run", *job, "--segmentation=lines", f"--process_id={index}"]
                )
        logging.disable(logging.NOTSET)
        reporting = common.run("report", folder / "out", "--html", folder / "page.html").seconds
        share = _telemetry_share(folder)
    flags = ["--num_processes", 2, "--device", "cpu", *common.CODE_V1]
    one = common.stage("launch", common.repeated(2), *flags, "--jobs", 1, threads=1)
    two = common.stage("launch", common.repeated(2), *flags, "--jobs", 2, threads=2)
    speed_up = one.seconds / two.seconds
    rows = [
        ("`launch --dry_run`, 16 files x 64 shards", f"{planning:.1f} s"),
        ("`report --html`, 1,024 finished shards", f"{reporting:.1f} s"),
        ("`launch --recipe code-v1`, two workers over one single-threaded one", f"{speed_up:.2f}x"),
        ("Telemetry's share of the fastest stage", f"{share:.2%}"),
    ]
    return Table(("Measure", "Result"), rows)
