"""The documents that `fit` and `train` leave alone and `evaluate` tests on.

They are chosen by a hash of their text, so the commands agree without knowing of each other,
and copies of one document never fall on both sides. Recipes that users hold depend on this rule.
"""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np

from compressor.kernels.arrays import Array

ONE_IN = 16
MOST_LISTED = 1 << 20  # documents that a codebook lists as learnt from


def is_held_out(text: bytes) -> bool:
    return zlib.crc32(text) % ONE_IN == 0


def hashes(texts: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), "<i8")


def listed(found: Array) -> Array:
    """These hashes as a codebook stores them, so that `evaluate` can leave their documents out."""
    return np.unique(found)[:MOST_LISTED]
