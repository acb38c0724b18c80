"""`entropy-window prior`: count a corpus's bytes, or the bytes at which its windows start."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from compressor import storage
from compressor.coding import prior as priors
from compressor.corpus import inputs
from compressor.errors import require
from compressor.kernels.arrays import Array
from compressor.outputs import kinds
from compressor.progress import Progress
from compressor.records import sampling
from compressor.records.source import ReadSettings
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter, encode_texts


def count_prior(
    input_file: str,
    output_file: Path,
    reading: ReadSettings,
    smoothing: float,
    sample_bytes: int | None,
    windows: tuple[Splitter, Codec] | None,
) -> int:
    """Writes 256 probabilities, and returns how many bytes were counted."""
    require(0 <= smoothing < math.inf, f"--smoothing must be 0 or more, not {smoothing}")
    sources = inputs.find(input_file, reading)
    read = {os.path.realpath(source.label) for source in sources}
    require(os.path.realpath(output_file) not in read, f"{output_file} would overwrite the input")
    kinds.refuse_reserved_file(output_file)
    counted = _all_bytes if windows is None else _window_openers(*windows)
    counts, seen = np.zeros(256, np.int64), 0
    with Progress("Counting", sample_bytes) as progress:
        for texts in sampling.text_batches(sources, sample_bytes):
            counts += np.bincount(counted(texts), minlength=256)
            seen += sum(map(len, texts))
            progress.update(seen)
    require(counts.any(), f"{input_file} has no text to count")
    output_file.parent.mkdir(parents=True, exist_ok=True)
    storage.write_json(output_file, priors.normalised(counts.tolist(), smoothing))
    return int(counts.sum())


def _all_bytes(texts: list[bytes]) -> Array:
    return np.frombuffer(b"".join(texts), np.uint8)


def _window_openers(splitter: Splitter, codec: Codec) -> Callable[[list[bytes]], Array]:
    def openers(texts: list[bytes]) -> Array:
        coded = encode_texts(splitter, codec, texts)
        return _all_bytes(texts)[np.unique(codec.offsets(np.concatenate(coded))[:, 0])]

    return openers
