"""Training samples in a short form: their ids, and the places where the other rows break a pattern.

Nearly everywhere a label is its id, a position is one more than the last, and a document's number
stays the same.
"""

from typing import NamedTuple

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import brief_kernel


class Rows(NamedTuple):
    """Flat int64 arrays of one length."""

    ids: Array
    labels: Array
    positions: Array
    documents: Array


@brief_kernel
def shorten(rows: Rows, short_ids: Array) -> Array:
    """Fill `short_ids`, and return [breaks, 5]: each break's place, and its value in every row. An
    id that does not fit its type is a break too."""
    ids, labels, positions, documents = rows
    is_break = np.ones(len(ids), np.bool_)
    for at in range(1, len(ids)):
        short_ids[at] = ids[at]
        is_other_id = (short_ids[at] != ids[at]) | (labels[at] != ids[at])
        is_jump = (positions[at] != positions[at - 1] + 1) | (documents[at] != documents[at - 1])
        is_break[at] = is_other_id | is_jump
    places = np.flatnonzero(is_break)
    breaks = np.empty((len(places), 5), np.int64)
    for number, place in enumerate(places):
        breaks[number] = place, ids[place], labels[place], positions[place], documents[place]
    return breaks


@brief_kernel
def restore(short_ids: Array, breaks: Array, rows: Rows) -> None:
    ids, labels, positions, documents = rows
    for number in range(len(breaks)):
        first = breaks[number, 0]
        stop = breaks[number + 1, 0] if number + 1 < len(breaks) else len(ids)
        ids[first], labels[first], positions[first], documents[first] = breaks[number, 1:]
        for at in range(first + 1, stop):
            ids[at] = labels[at] = short_ids[at]
            positions[at], documents[at] = positions[first] + at - first, documents[first]
