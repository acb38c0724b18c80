"""entropy-split on a GPU, with the bundled model and the paper's 41M shape. Downloads nothing.

The text is the Python source that is installed here: the standard library's, then torch's.
"""

import argparse
import json
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks import common, null_device
from benchmarks.common import Table, rate
from compressor import Splitter
from compressor.models import checked, weights
from compressor.models.devices import choose_device
from compressor.models.transformer import ByteModel
from compressor.reporting import runs
from compressor.reporting.summary import summarise
from compressor.training.settings import PRESETS

LEAST_F1 = 0.97
HEADER = (
    "Device", "Model", "Text", "Batch", "F1", "Whole process", "After start-up", "Device had work",
)  # fmt: skip


def installed_source(most: float) -> list[str]:
    library, size, texts = Path(sysconfig.get_path("stdlib")), 0, []
    files = [*sorted(library.glob("*.py")), *sorted(Path(torch.__file__).parent.glob("**/*.py"))]
    for file in files:
        if size < most and 200 <= len(text := file.read_text("utf-8", "replace")) <= 100_000:
            texts.append(text)
            size += len(text.encode())
    return texts


def write_corpus(path: Path, texts: list[str], size: float) -> int:
    """The texts, over and over. A model shares work only within a block, which is far shorter."""
    copies = max(1, round(size / common.size(texts)))
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    with path.open("w") as out:
        out.writelines([lines] * copies)
    return copies * common.size(texts)


def agreement(model: Path | None, device: str, batch: int, size: int, texts: list[str]) -> float:
    """F1 of the cuts that a shard of this size gets, against those of plain fp32 on the CPU."""
    splitter = Splitter.load(model, device=device, max_entropy_batch_size=batch)
    splitter._expect(size)
    scorer = splitter._engine().scorer
    if isinstance(scorer, checked.CheckedScorer) and scorer._current() is None:
        raise SystemExit("Error: the tuned path did not pass its probe")
    found = splitter.split_batch(texts)
    expected = Splitter.load(model, device="cpu", precision="fp32").split_batch(texts)
    both = sum(len(np.intersect1d(a, b)) - 1 for a, b in zip(found, expected, strict=True))
    f1 = 2 * both / sum(len(starts) - 1 for starts in found + expected)
    if f1 < LEAST_F1:
        raise SystemExit(f"Error: the cuts differ from those of plain fp32: F1 is {f1:.3f}")
    return f1


def measure(device_name: str, megabytes: float) -> Table:
    device, texts = choose_device(device_name), installed_source(min(megabytes, 40) * 1e6)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    few, cases, rows = [text[:1000] for text in texts[:24]], [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.manual_seed(0)
        weights.save(ByteModel(PRESETS["paper"]), folder)
        for label, model, times in (("bundled", None, 10), ("41M, random weights", folder, 1)):
            corpus = folder / f"{times}.jsonl"
            size = write_corpus(corpus, texts, times * megabytes * 1e6)
            for batch in (256, 1024):
                f1 = agreement(model, str(device), batch, size, few)
                cases.append((label, model, corpus, size, batch, f1))
        for number, (label, model, corpus, size, batch, f1) in enumerate(cases):
            out, flags = folder / f"out-{number}", ["--entropy_model_path", model] * bool(model)
            whole = common.run(
                "split", "--input_file", corpus, "--output_dir", out, "--apply_line_split",
                "--device", device, "--max_entropy_batch_size", batch, *flags,
            )  # fmt: skip
            summary = summarise(out, runs.read(out))[0]
            busy = "" if summary.device_busy is None else f"{summary.device_busy:.0%}"
            rates = rate(size / whole.seconds), rate(summary.bytes_per_second)
            rows.append(
                (hardware, label, f"{size / 1e6:,.1f} MB", f"{batch}", f"{f1:.3f}", *rates, busy)
            )
    return Table(HEADER, rows)


def host(corpus: Path) -> Table:
    layouts = {"Packed, for a small model": "packed", "A tree, for a large model": "tree"}
    rows = [(label, rate(null_device.rate(corpus, layout))) for label, layout in layouts.items()]
    return Table(("Chunks", "Rate for each core"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--megabytes", type=float, default=200, help="10 times it for the bundled")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("Error: this benchmark needs a CUDA device")
    print(measure(options.device, options.megabytes).markdown(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        text, most = Path(scratch) / "text.jsonl", min(options.megabytes, 100) * 1e6
        write_corpus(text, installed_source(most), most)
        print(host(text).markdown())
