"""The first-byte prior: 256 probabilities."""

import json
import logging
import math
from collections.abc import Sequence
from pathlib import Path

from compressor import bundled, storage
from compressor.errors import CompressorError, require
from compressor.models.checkpoint import PRIOR, Checkpoint

log = logging.getLogger(__name__)
Prior = tuple[float, ...]


def read(path: storage.StrPath) -> Prior:
    """From a JSON list of 256 probabilities or counts, or an object keyed by byte value."""
    try:
        values = json.loads(Path(path).read_bytes())
    except OSError as problem:
        raise CompressorError(f"cannot read the prior {path}: {problem.strerror}") from None
    except (ValueError, RecursionError) as problem:
        raise CompressorError(f"the prior {path} is not valid JSON: {problem}") from None
    if isinstance(values, dict):
        keys = [str(byte) for byte in range(256)]
        for key in sorted(values.keys() - set(keys)):
            raise CompressorError(f"the prior {path} has the key {key!r}; keys are 0 to 255")
        values = [values.get(key, 0) for key in keys]
    require(isinstance(values, list), f"the prior {path} must be a JSON list or object")
    require(len(values) == 256, f"the prior {path} has {len(values)} entries; it needs 256")
    for byte, value in enumerate(values):
        require(
            type(value) in (int, float) and 0 <= value < 1e300,
            f"the prior {path} has {value!r} for byte {byte}; it needs a finite number, 0 or more",
        )
    require(any(values), f"the prior {path} is all zeros")
    return normalised(values)


def normalised(counts: Sequence[float], smoothing: float = 0.0) -> Prior:
    total = math.fsum(counts) + 256 * smoothing
    return tuple((count + smoothing) / total for count in counts)


def for_model(checkpoint: Checkpoint, path: str | None, announce: bool = False) -> Prior:
    """The prior at `path`, else the one beside the model, else the bundled model's."""
    if path is not None:
        return read(path)
    if (checkpoint.folder / PRIOR).is_file():
        return read(checkpoint.folder / PRIOR)
    if announce:
        log.warning(
            "%s has no %s, so the bundled model's prior is used. For one that fits your corpus, "
            "run `entropy-window prior` and pass --firstbyte_prob_path",
            checkpoint.folder,
            PRIOR,
        )
    return read(bundled.DEFAULT_MODEL / PRIOR)
