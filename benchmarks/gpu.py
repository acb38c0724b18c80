"""entropy-split at the paper's 40M shape, with random weights. Downloads nothing.

The text is the Python source that is installed here: the standard library's, then torch's.
"""

import argparse
import json
import sysconfig
import tempfile
from pathlib import Path

import torch

from benchmarks import common
from benchmarks.common import Table, rate
from compressor.models import weights
from compressor.models.devices import choose_device
from compressor.models.transformer import ByteModel
from compressor.reporting import runs
from compressor.training.settings import PRESETS


def write_corpus(path: Path, most: float) -> int:
    library, size = Path(sysconfig.get_path("stdlib")), 0
    files = [*sorted(library.glob("*.py")), *sorted(Path(torch.__file__).parent.glob("**/*.py"))]
    with path.open("w") as out:
        for file in files:
            text = file.read_text("utf-8", "replace")
            if size < most and 200 <= len(text) <= 100_000:
                out.write(json.dumps({"text": text}) + "\n")
                size += len(text.encode())
    return size


def measure(device_name: str, megabytes: float) -> Table:
    device, rows = choose_device(device_name), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        weights.save(ByteModel(PRESETS["paper"]), folder)
        size = write_corpus(folder / "text.jsonl", megabytes * 1e6)
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        for number, batch in enumerate((256, 256, 1024)):  # the first compiles the kernels
            out = folder / f"out-{number}"
            whole = common.run(
                "split", "--input_file", folder / "text.jsonl", "--output_dir", out,
                "--entropy_model_path", folder, "--apply_line_split", "--device", device,
                "--max_entropy_batch_size", batch,
            )  # fmt: skip
            (run,) = runs.read(out)
            rates = rate(size / whole.seconds), rate(size / (run.heard - run.began))
            rows.append((hardware, f"{size / 1e6:.1f} MB", str(batch), *rates))
    return Table(("Device", "Text", "Batch", "Whole process", "After start-up"), rows[1:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--megabytes", type=float, default=40)
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("Error: this benchmark needs a CUDA device")
    print(measure(options.device, options.megabytes).markdown())
