"""The first-byte prior: 256 probabilities."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.kernels.arrays import Array
from compressor.models.checkpoint import PRIOR, Checkpoint

# (strings [n, longest], their lengths [n]) to the surprisal of each next byte [n, 256]
NextByte = Callable[[Array, Array], Array]
Prior = tuple[float, ...]
UNIFORM: Prior = (1 / 256,) * 256
_DERIVING_STEPS, _DERIVED_SMOOTHING = 64, 1e-6


def read(path: storage.StrPath) -> Prior:
    """Read a JSON list of 256 probabilities or counts, or an object keyed by byte value."""
    try:
        values = json.loads(Path(path).read_bytes())
    except OSError as problem:
        raise CompressorError(f"cannot read the prior {path}: {problem.strerror}") from None
    except (ValueError, RecursionError) as problem:
        raise CompressorError(f"the prior {path} is not valid JSON: {problem}") from None
    if isinstance(values, dict):
        keys = [str(byte) for byte in range(256)]
        if others := values.keys() - set(keys):
            raise CompressorError(
                f"the prior {path} has the key {min(others)!r}; keys are 0 to 255"
            )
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


def for_model(checkpoint: Checkpoint, path: str | None) -> Prior | None:
    """The prior at `path`, else the one beside the model, if it has one."""
    if path is not None:
        return read(path)
    return read(checkpoint.folder / PRIOR) if (checkpoint.folder / PRIOR).is_file() else None


def derived(next_byte: NextByte) -> Prior:
    """For a model with no prior: how often each byte comes in text that it writes from one byte."""
    following = np.exp2(-next_byte(np.arange(256, dtype=np.uint8)[:, None], np.ones(256, np.int64)))
    shares = np.array(UNIFORM)
    for _ in range(_DERIVING_STEPS):
        shares = shares @ following
        shares /= shares.sum()
    return normalised(shares.tolist(), _DERIVED_SMOOTHING)
