"""Corpora of very many files, and inputs on a mock object store."""

import json
import os
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from itertools import cycle
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import common
from benchmarks.common import Table
from benchmarks.mock_store import MockStore
from compressor.cli import main

RECIPE = ("--recipe", "general-v2")
READ_ALL = (
    "import sys; from compressor.data import CompressedDataset\n"
    "for _ in CompressedDataset(sys.argv[1], shuffle_bytes=1 << 20): pass"
)


def write_tree(root: Path, count: int, as_records: bool) -> None:
    """Files of up to 1 kB, a hundred to a folder. Their names repeat, as a corpus's do."""
    for number, text in zip(range(count), cycle(common.texts()), strict=False):
        folder = root / str(number // 10_000) / str(number // 100 % 100)
        folder.mkdir(parents=True, exist_ok=True)
        content = json.dumps({"text": text[:1000]}) + "\n" if as_records else text[:1000]
        (folder / f"{number % 100}.{'jsonl' if as_records else 'py'}").write_text(content)


def _one_folder() -> list[tuple[str, ...]]:
    """Outputs side by side, and an export with a shard for each."""
    verified, exported = [], []
    for count in (500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder) / "in").mkdir()
            for number, text in zip(range(count), cycle(common.texts()), strict=False):
                (source / f"{number}.jsonl").write_text(json.dumps({"text": text[:1000]}) + "\n")
            common.run("run", "--input_file", source, "--output_dir", f"{folder}/out", *RECIPE)
            verified.append(common.run("verify", "--input_file", f"{folder}/out"))
            exported.append(
                common.stage("export", source, *RECIPE, "--format=bin", "--shard_size=1")
            )
    inputs = "500 and 5,000 JSONL files in one folder"
    return [_row(inputs, "`verify`", *verified), _row(inputs, "`export`, a shard each", *exported)]


def _row(inputs: str, step: str, few: common.Process, many: common.Process) -> tuple[str, ...]:
    memory = f"{few.peak_memory / 1e6:.0f} and {many.peak_memory / 1e6:.0f} MB"
    return inputs, step, f"{few.seconds:.1f} and {many.seconds:.1f} s", memory


def growth() -> Table:
    rows = []
    for kind, counts in (("source", (10_000, 100_000)), ("JSONL", (1_000, 10_000))):
        found: dict[str, list] = {"`run`": [], "`verify`": [], "`CompressedDataset`": []}
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                source, out = Path(folder) / "in", Path(folder) / "out"
                write_tree(source, count, kind == "JSONL")
                flags = [*RECIPE, *["--input_format", "text"] * (kind == "source")]
                steps = (
                    common.run("run", "--input_file", source, "--output_dir", out, *flags),
                    common.run("verify", "--input_file", out),
                    common.run(out, program=[sys.executable, "-c", READ_ALL]),
                )
                for by_size, step in zip(found.values(), steps, strict=True):
                    by_size.append(step)
        inputs = f"{counts[0]:,} and {counts[1]:,} {kind} files"
        rows += [_row(inputs, name, *pair) for name, pair in found.items()]
    rows += _one_folder()
    return Table(("Inputs", "Step", "Time", "Peak memory"), rows)


def remote() -> Table:
    def command(name: str, url: str, *flags) -> float:
        with tempfile.TemporaryDirectory() as out, open(os.devnull, "w") as quiet:
            words = [name, "--input_file", url, "--output_dir", out, *RECIPE, *map(str, flags)]
            with redirect_stdout(quiet), redirect_stderr(quiet):
                codes = []
                took = common.seconds(lambda: codes.append(main.invoke(main.program, "", words)))
            assert codes == [0]
        return took

    rows, source = [], common.repeated(20)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = pa.table({"text": common.texts() * 20})
        pq.write_table(table, folder / "a.parquet", len(table) // 16 + 1, use_dictionary=False)
        (folder / "a.jsonl").symlink_to(source.absolute())
        for file in ("a.jsonl", "a.parquet"):
            url = f"{MockStore.serve(folder)}/{file}"
            command("run", url, "--num_processes=4", "--process_id=2")
            share = (folder / file).stat().st_size / 4
            rows.append((
                f"One of four shards of {Path(file).suffix[1:]}, {share / 1e6:.1f} MB",
                f"{MockStore.sent / 1e6:.1f} MB in {MockStore.requests} requests",
            ))  # fmt: skip
        for number in range(1000):
            (folder / "many" / str(number // 100)).mkdir(parents=True, exist_ok=True)
            (folder / "many" / str(number // 100) / f"{number}.jsonl").symlink_to(source.absolute())
        url = MockStore.serve(folder / "many", seconds=0.05)
        took = command("launch", url, "--dry_run", "--skip_disk_check", "--num_processes", 8)
        rows.append((
            "`launch --dry_run` on 1,000 files, at 50 ms a request",
            f"{took:.1f} s; {MockStore.sent / 1e6:.0f} MB in {MockStore.requests:,} requests",
        ))  # fmt: skip
    return Table(("Work", "Cost"), rows)
