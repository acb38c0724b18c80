import gzip
import http.server
import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from compressor import bundled, file_set

ROOT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"
PROGRAM = [sys.executable, "-m", "compressor.cli"]
NO_MODEL = ["--segmentation", "lines"]
ALARM_WORDS = r"Error|Traceback|failed|error"
SAMPLE = [
    json.loads(line) for line in gzip.decompress(bundled.SAMPLE_TEXT.read_bytes()).splitlines()
]
TEXTS = [record["text"] for record in SAMPLE]


def records(count=40, size=400):
    """Real text of many lengths, an empty document among them."""
    return [{"id": i, "text": TEXTS[i % len(TEXTS)][: i * 37 % size]} for i in range(count)]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def without_codes(rows):
    return [{k: v for k, v in row.items() if not k.startswith("m1_ac_")} for row in rows]


def texts_of(rows):
    return [row["text"] for row in rows]


def stored_texts(path, **options):
    """What a dataset's symbols decode to, in order."""
    from compressor.data import CompressedDataset

    dataset = CompressedDataset(path, None, compression_rate=1, shuffle=False, **options)
    return ["".join(dataset.decode(sample["input_ids"])) for sample in dataset]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def swap_lines(path, first, second):
    lines, before = path.read_bytes().splitlines(keepends=True), path.stat().st_mtime_ns
    lines[first], lines[second] = lines[second], lines[first]
    path.write_bytes(b"".join(lines))
    os.utime(path, ns=(before + 1000,) * 2)  # the clock may not have ticked


class RangeHandler(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, with the byte ranges that the standard handler lacks."""

    def send_head(self):
        path = Path(self.translate_path(self.path))
        if "Range" not in self.headers or not path.is_file():
            return super().send_head()
        first, _, last = self.headers["Range"].partition("=")[2].partition("-")
        body = path.read_bytes()[int(first) : int(last or 10**12) + 1]
        self.send_response(206)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return io.BytesIO(body)

    def handle(self):
        with suppress(ConnectionError):  # a client may leave once it has the headers
            super().handle()

    def log_message(self, *_):
        pass


def flip(path, at, bit=1):
    data = bytearray(path.read_bytes())
    data[at] ^= bit
    path.unlink()  # a new file, since the old one may be mapped
    path.write_bytes(data)


def start(*arguments, program=PROGRAM, **options):
    command = [*program, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process):
    try:
        log = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    return process.returncode, log


def succeed(process):
    code, log = finish(process)
    assert code == 0, log
    return log


def python(code, *arguments, **options):
    return succeed(start(*arguments, program=[sys.executable, "-c", code], **options))


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return found


def exported_texts(folder):
    """What the training shards of an export in Parquet decode to, in order."""
    import pyarrow.parquet as pq

    from compressor import Tokenizer

    tokenizer, shards = Tokenizer.load(folder), sorted((folder / "train").glob("*.parquet"))
    samples = (ids for shard in shards for ids in pq.read_table(shard)["input_ids"].to_pylist())
    return [tokenizer.decode(ids) for ids in samples]


class Killed(BaseException):
    """Stands for SIGKILL, in this process."""


@contextmanager
def killed_after(changes):
    """No name in the file system changes after that many, so nothing can clean up either."""
    left = changes

    def counted(real):
        def call(*arguments, **options):
            nonlocal left
            left -= "telemetry" not in str(arguments[0])
            if left < 0:
                raise Killed
            return real(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for verb in ("rename", "replace", "link", "unlink", "rmdir", "mkdir"):
            patch.setattr(os, verb, counted(getattr(os, verb)))
        patch.setattr(file_set, "_exchange", counted(file_set._exchange))
        yield
