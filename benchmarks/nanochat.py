"""The commands of docs/nanochat.md at a tiny size, and the speed of nanochat's loader.

Set NANOCHAT to a checkout of karpathy/nanochat, and install what that page says.
"""

import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks import large_text
from benchmarks.common import Table

PAGE = Path(__file__).parent.parent / "docs" / "nanochat.md"
SIZE = (
    "--depth=2 --aspect-ratio=32 --head-dim=32 --window-pattern=L --max-seq-len=256 "
    "--device-batch-size=4 --total-batch-size=1024 --num-iterations=200 --eval-every=1000 "
    "--eval-tokens=32768"
)
DOCUMENT_CHARACTERS = 1000
# Prints the ids a second and the bytes an id of nanochat's loader, with its defaults.
LOADING = """
import time
from nanochat.dataloader import tokenizing_distributed_data_loader_bos_bestfit as loader
from nanochat.tokenizer import get_token_bytes, get_tokenizer
batches, sizes = loader(get_tokenizer(), 32, 2048, "train", device="cpu"), get_token_bytes()
next(batches)
began = time.perf_counter()
size = sum(int(sizes[next(batches)[1]].sum()) for _ in range(30))
print(30 * 32 * 2048 / (time.perf_counter() - began), size / (30 * 32 * 2048))
"""


TITLES = {"ours": "**`fast-v2`**", "bpe": "nanochat's BPE"}


def training() -> Table:
    with _prepared() as run:
        logs = run("sh", "-ec", _steps()[2]).split("Minimum validation bpb")[:2]
    bits = [float(re.findall(r"Validation bpb: ([\d.]+)", log)[-1]) for log in logs]
    rows = [(title, f"{one:.3f}") for title, one in zip(TITLES.values(), bits, strict=True)]
    return Table(("Tokenizer", "Validation bits per byte"), rows)


def loading() -> Table:
    found = {base: [] for base in TITLES}
    with _prepared() as run:
        for base in [*TITLES] * 3:
            printed = run(sys.executable, "-c", LOADING, base=base)
            found[base].append(tuple(map(float, printed.split()[-2:])))
    rows = []
    for base, title in TITLES.items():
        rate, ratio = sorted(found[base])[1]
        rows.append((title, f"{rate / 1e6:.2f}", f"{ratio:.2f}"))
    return Table(("Tokenizer", "Million ids a second", "Bytes per id"), rows)


def _steps() -> list[str]:
    return re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1:]


@contextmanager
def _prepared():
    """A way to run commands in a folder that has the export and the BPE."""
    environment = os.environ | {
        "SIZE": SIZE,
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "PYTHONPATH": os.pathsep.join([os.environ["NANOCHAT"], os.environ.get("PYTHONPATH", "")]),
        "TORCHDYNAMO_DISABLE": "1",  # compiling would take longer than these runs
        "WANDB_MODE": "disabled",
        "WANDB_ERROR_REPORTING": "false",
    }
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str, base: str = "") -> str:
            env = environment | {"NANOCHAT_BASE_DIR": base}
            return subprocess.check_output(command, cwd=folder, env=env, text=True)

        _write_documents(Path(folder, "data", "english.jsonl"))
        run("sh", "-ec", "".join(_steps()[:2]))
        yield run


def _write_documents(path: Path) -> None:
    """Whole lines, about as many as fit in the tiny context."""
    path.parent.mkdir()
    with path.open("w") as file:
        text = ""
        for line in "".join(large_text.texts(large_text.fetch_english())).splitlines(True):
            if len(text := text + line) >= DOCUMENT_CHARACTERS:
                print(json.dumps({"text": text}), file=file)
                text = ""
