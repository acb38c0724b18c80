"""The steps of `make check-gpu` that run our commands: python -m benchmarks.gpu STEP DEVICE SUMMARY

With the device `cpu`, they rehearse on less text, through the tiles that an accelerator takes.
"""

import json
import platform
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from benchmarks import common, corpora
from benchmarks.check_gpu import KIT
from benchmarks.common import rate
from compressor import Splitter, storage
from compressor.models import weights
from compressor.models.devices import choose_device
from compressor.models.transformer import ByteModel
from compressor.outputs import added_fields
from compressor.records import record
from compressor.reporting import runs
from compressor.reporting.summary import Summary, summarise
from compressor.threads import core_count
from compressor.training.settings import PRESETS

LEAST_F1 = 0.97
SECONDS_OF_TEXT, MOST_COPIES = 15, 200  # for each timed run, so that a step ends within its limit
TILED_ON_CPU = (
    "from compressor.cli import main; from compressor.models import tuned\n"
    "tuned.is_accelerator = lambda device: True; main.main()"
)
PUBLISHED = "--data_batch_size 256 --max_entropy_batch_size 256 --num_workers 1"
SETTINGS = {"the defaults": "", "the published script's flags": PUBLISHED}
HEADER = ("Model", "Settings", "Text", "F1", "Whole process", "After start-up", "GPU had work")


@cache
def corpus() -> tuple[str, list[str]]:
    """Its name and its texts. Without the benchmark corpus, about as much of other Python."""
    for path in (KIT / "benchmark.jsonl", corpora.FOLDER / "benchmark.jsonl"):
        if path.exists():
            lines = path.read_text().splitlines()
            return "the benchmark corpus", [json.loads(line)["text"] for line in lines]
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    files += sorted(Path(torch.__file__).parent.glob("[no]*/**/*.py"))
    texts = (file.read_text("utf-8", "replace") for file in files)
    name = "Python's and torch's source, since `make gpu-kit` has not fetched the benchmark corpus"
    return name, [text for text in texts if 200 <= len(text) <= 100_000]


def write(path: Path, texts: list[str], copies: int = 1) -> int:
    """Returns the bytes of text. Copies are no cheaper: a tree's block is shorter than one."""
    with path.open("w") as out:
        out.writelines(["".join(json.dumps({"text": text}) + "\n" for text in texts)] * copies)
    return copies * common.size(texts)


def command(device: str, *arguments: object) -> float:
    """Its seconds. A warning is a failure, since that is how a slower way of scoring shows."""
    program = [sys.executable, "-c", TILED_ON_CPU] if device == "cpu" else common.PROGRAM
    began, words = time.perf_counter(), list(map(str, arguments))
    done = subprocess.run([*program, *words], stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - began
    print(*words, "\n", done.stderr)
    warnings = [line for line in done.stderr.splitlines() if line.startswith("Warning:")]
    if done.returncode or warnings:
        raise SystemExit(warnings[0] if warnings else f"{words[0]}: {done.stderr.strip()}")
    return seconds


@cache
def plain_starts(model: Path | str, text: bytes) -> np.ndarray:
    return Splitter.load(entropy_model_path=str(model), device="cpu", precision="fp32").split(text)


def agreement(splits: Path, model: Path | str, documents: slice) -> float:
    """F1 of these documents' stored cuts, against those of plain fp32 on the CPU."""
    both = either = 0
    with splits.open("rb") as lines:
        for fields in map(record.parse, islice(lines, 0, documents.stop, documents.step)):
            text = record.text_of(fields, None)
            found, expected = (
                added_fields.read_segments(fields, len(text)),
                plain_starts(model, text),
            )
            both += len(np.intersect1d(found, expected)) - 1  # byte 0 is no cut
            either += len(found) + len(expected) - 2
    if (f1 := 2 * both / either) < LEAST_F1:
        raise SystemExit(f"the cuts differ from those of plain fp32 on the CPU: F1 is {f1:.3f}")
    return f1


def pipeline(device: str, work: Path) -> Iterator[str]:
    chosen, (name, texts) = choose_device(device), corpus()
    hardware = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else "No GPU"
    versions = f"Python {platform.python_version()}, torch {torch.__version__}"
    yield f"{hardware}, {core_count()} cores, {versions}. The text is {name}.\n"
    size, splits, out = write(work / "text.jsonl", texts), work / "splits", work / "out"
    for step, *flags in (
        ("split", work / "text.jsonl", "--output_dir", splits, *common.CODE_V1),
        ("compress", splits / "text.jsonl", "--output_dir", out),
        ("verify", out),
    ):
        seconds = command(device, step, "--input_file", *flags, "--device", device)
        yield f"- `{step}` of {size:,} bytes took {seconds:.1f} s, with any first compiling."
    f1 = agreement(splits / "text.jsonl", "code-v1", slice(0, len(texts), 12))
    yield f"- The cuts of every twelfth document have an F1 of {f1:.4f} against fp32 on the CPU.\n"


def split(device: str, source: Path, out: Path, *flags: object) -> tuple[float, Summary]:
    """Its seconds, and its report."""
    place = "--input_file", source, "--output_dir", out, "--device", device
    return command(device, "split", *place, *flags), summarise(out, runs.read(out))[0]


def write_what_fits(device: str, work: Path, texts: list[str], *flags: object) -> int:
    """Write text.jsonl, sized by the rate of a trial. Returns the bytes of text."""
    write(work / "trial.jsonl", texts[::8])
    _, trial = split(device, work / "trial.jsonl", work / "trial", *flags)
    copies = SECONDS_OF_TEXT * trial.bytes_per_second / common.size(texts)
    if copies < 1:
        return write(work / "text.jsonl", texts[: max(1, int(copies * len(texts)))])
    return write(
        work / "text.jsonl", texts, min(int(copies), 1 if device == "cpu" else MOST_COPIES)
    )


def row(label: str, name: str, size: int, f1: float, seconds: float, summary: Summary) -> str:
    rates = rate(size / seconds), rate(summary.bytes_per_second)
    busy = "" if summary.device_busy is None else f"{summary.device_busy:.0%}"
    return f"| {' | '.join((label, name, f'{size / 1e6:,.4g} MB', f'{f1:.3f}', *rates, busy))} |"


def speed(device: str, work: Path, is_large: bool) -> Iterator[str]:
    model, label, texts = "code-v1", "code-v1", corpus()[1]
    compared = slice(0, len(texts), 120 if is_large else 24)
    if is_large:
        model, label = str(work), "41M, random weights"
        torch.manual_seed(0)
        weights.save(ByteModel(PRESETS["paper"]), work)
    if device == "cpu":
        texts, compared = [text[:1000] for text in texts[:16]], slice(16)
    usual = "--entropy_model_path", model, "--apply_line_split"
    # The published script's small batches are the slower of the two settings.
    size = write_what_fits(device, work, texts, *usual, *PUBLISHED.split())
    yield common.Table(HEADER, []).markdown()
    for number, (name, flags) in enumerate(SETTINGS.items()):
        out = work / f"out-{number}"
        timed = split(device, work / "text.jsonl", out, *usual, *flags.split())
        yield row(label, name, size, agreement(out / "text.jsonl", model, compared), *timed)
    yield ""


def hashed_speed(device: str, work: Path) -> Iterator[str]:
    """Every device must give the very same cuts."""
    size, contents = write_what_fits(device, work, corpus()[1]), set()
    yield common.Table(HEADER, []).markdown()
    for number, name in enumerate(dict.fromkeys(("cpu", device))):
        out = work / f"out-{number}"
        timed = split(name, work / "text.jsonl", out)
        contents.add(storage.file_digest(out / "text.jsonl"))
        if len(contents) > 1:
            raise SystemExit(f"with --device {name}, fast-v2's cuts differ from the CPU's")
        yield row("fast-v2", f"--device {name}", size, 1.0, *timed)
    yield ""


def main(step: str, device: str, summary: str) -> None:
    with tempfile.TemporaryDirectory() as name, open(summary, "a") as out:
        work = Path(name)
        steps = {"pipeline": pipeline, "fast-v2": hashed_speed}
        for line in steps.get(step, partial(speed, is_large=step == "41m"))(device, work):
            print(line, file=out, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
