"""Segments as the patch lengths of `transformers`' BLT."""

from collections.abc import Sequence

import numpy as np

from compressor.kernels.arrays import Array


def patch_lengths(starts: Sequence[Array], seq_len: int, longest: int | None) -> Array:
    """A row is bos and the text's segments, of which the last goes on to the row's end.

    BLT's decoder looks one id ahead, which is why a row sums to seq_len + 1 before its zeros.
    """
    rows = []
    for cuts in starts:
        lengths = np.diff([0, *(1 + cuts), seq_len + 1])
        if longest is not None:
            counts = -(-lengths // longest)
            lengths, last = np.full(counts.sum(), longest), lengths - (counts - 1) * longest
            lengths[counts.cumsum() - 1] = last
        rows.append(lengths)
    padded = np.zeros((len(rows), max(map(len, rows), default=0)), np.int64)
    for row, lengths in zip(padded, rows, strict=True):
        row[: len(lengths)] = lengths
    return padded
