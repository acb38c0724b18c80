"""Decode symbols that a model wrote, or that were sliced: some may not make a whole code."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from compressor.errors import CompressorError
from compressor.kernels.arrays import Array

NOT_TEXT = b"\xff"  # never in UTF-8, so `bytes.decode` hands it to the caller's error handler


def decode_around_faults(decode: Callable[[Array], bytes], symbols: Array, per_code: int) -> bytes:
    """The bytes, with NOT_TEXT for each code that is unknown or has under `per_code` symbols."""
    starts = _window_starts(symbols, per_code)

    def between(first: int, last: int) -> bytes:
        try:
            return decode(symbols[starts[first] : starts[last]])
        except CompressorError:
            if last - first == 1:
                return NOT_TEXT
        middle = (first + last) // 2
        return between(first, middle) + between(middle, last)

    is_cut = (symbols[starts[:-1]] >= 256) & (np.diff(starts) < per_code)
    cut = np.flatnonzero(is_cut)
    edges = np.unique([0, *cut, *cut + 1, len(starts) - 1])
    return b"".join(between(first, last) for first, last in pairwise(edges.tolist()))


def _window_starts(symbols: Array, per_code: int) -> Array:
    """Where each window starts, and then the end. A run of code symbols is taken to begin whole,
    unless it opens the sequence and a raw byte shows where it ends."""
    is_code, places = symbols >= 256, np.arange(len(symbols))
    run_starts = np.maximum.accumulate(np.where(is_code, 0, places + 1))
    if not is_code.all():
        first_raw = int(is_code.argmin())
        run_starts[:first_raw] = first_raw % per_code
    opens = ~is_code | ((places - run_starts) % per_code == 0) | (places == 0)
    return np.append(np.flatnonzero(opens), len(symbols))
