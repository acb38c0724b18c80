"""The host's side of splitting on a GPU: entropy-split, with a device that answers at once.

Run as a program, in a process of its own, since it patches the scorer. It prints the bytes of text
for each CPU second. Loading the model is counted, and importing is not.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks import common
from compressor import Splitter
from compressor.cli import main
from compressor.models import checked, device_tiles, tuned
from compressor.outputs import manifest
from compressor.splitting.scoring import SLAB_BYTES


def rate(corpus: Path, layout: str) -> float:
    return float(common.output(sys.executable, "-m", __spec__.name, corpus, layout))


def measure(corpus: Path) -> common.Table:
    layouts = {"Packed, for a small model": "packed", "A tree, for a large model": "tree"}
    rows = [(label, common.rate(rate(corpus, layout))) for label, layout in layouts.items()]
    return common.Table(("Chunks", "Rate for each core"), rows)


def _measure(corpus: str, layout: str) -> float:
    # Real scores, so that there are as many cuts to find and store as in a real run.
    real = Splitter.load(entropy_model_path="code-v1", device="cpu").scores(
        Path(torch.nn.functional.__file__).read_bytes()
    )
    scores = torch.from_numpy(np.resize(real, 3 * SLAB_BYTES))
    tuned.is_accelerator = lambda device: True
    tuned.TREE_FROM_PARAMETERS = 0 if layout == "tree" else 10**9
    Splitter.device = "cuda"
    checked._require_close = lambda *_: None
    device_tiles.DeviceTiles._pinned = lambda self, array: torch.from_numpy(array.copy())
    device_tiles.DeviceTiles._queue = lambda self, tiles, *_: scores[: len(tiles.targets)]
    torch.set_num_threads(1)

    def once() -> float:
        with tempfile.TemporaryDirectory() as out:
            flags = ["--input_file", corpus, "--output_dir", out, *common.CODE_V1]
            began = time.process_time()
            if main.invoke(main.program, "", ["split", *flags, "--device", "cpu"]):
                raise SystemExit(1)
            spent = time.process_time() - began
            written = manifest.find(next(Path(out).glob("*.manifest.json")))
            return written.counts.text_bytes / spent

    return median([once() for _ in range(4)][1:])  # the first loads the kernels


if __name__ == "__main__":
    print(_measure(*sys.argv[1:]))
