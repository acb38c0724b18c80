"""The hashed model's codebook of any width, lossless or fuzzy. Building one needs no torch."""

from functools import partial

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import fuzzy, hashed_wide, ranked
from compressor.coding.likeliest import Tree, likeliest_strings
from compressor.coding.prior import Prior
from compressor.kernels.arrays import Array
from compressor.kernels.hashed import Table
from compressor.models import hashed
from compressor.settings import MAX_LISTED_BITS, MAX_WINDOW_BYTES
from compressor.storage import JsonObject

_FUZZY_CODES_AT_ONCE = 1 << 14


def _listing(tree: Tree, bits: int, codes: int, source: JsonObject) -> ArrayFile:
    """Codes for the tree's likeliest strings, less those that end inside a character."""
    has_code = _may_end_a_window(tree)
    kept = slice(has_code.cumsum().searchsorted(codes) + 1)
    about = {"version": hashed.FILE_VERSION, "bits": bits, "codes": codes, "source": source}
    likeliest = Tree(tree.parents[kept], tree.labels[kept], tree.lengths[kept])
    return ranked.from_tree(
        likeliest, has_code[kept], about | {"max_window_bytes": MAX_WINDOW_BYTES}
    )


def _may_end_a_window(tree: Tree) -> Array:
    """True for whole characters, and for the start of a first one, which a rare character needs."""
    sizes = np.digitize(tree.labels, (0xC0, 0xE0, 0xF0)) + 1  # of the character that a byte opens
    opens = tree.labels & 0xC0 != 0x80
    begun, missing = np.ones_like(sizes), sizes - 1  # bytes of the last character
    for _ in range(3):
        goes_on = ~opens & (tree.parents >= 0)
        begun = np.where(goes_on, begun[tree.parents] + 1, begun)
        missing = np.where(goes_on, missing[tree.parents] - 1, missing)
    may_end: Array = (missing <= 0) | (begun == tree.lengths)
    return may_end


def build(
    windows: hashed.Arrays, prior: Prior, bits: int, codes: int, is_fuzzy: bool, source: JsonObject
) -> ArrayFile:
    if bits > MAX_LISTED_BITS:
        return hashed_wide.build(windows, prior, bits, source)
    table = hashed.for_kernels(windows)
    if not is_fuzzy:
        next_byte = partial(hashed.next_byte, table)
        tree = likeliest_strings(next_byte, prior, 2 << bits, MAX_WINDOW_BYTES)  # some get no code
        return _listing(tree, bits, codes, source)
    paths = []
    for first in range(0, codes, _FUZZY_CODES_AT_ONCE):
        some = np.arange(first, min(first + _FUZZY_CODES_AT_ONCE, codes))
        paths += fuzzy.follow(some, _Stepper(table, len(some)).step, prior, codes, MAX_WINDOW_BYTES)
    return fuzzy.build(paths, bits, MAX_WINDOW_BYTES, source)


class _Stepper:
    """As `models.stepping.Stepper`."""

    def __init__(self, table: Table, count: int) -> None:
        self._table, self._strings = table, np.zeros((count, 0), np.uint8)

    def step(self, rows: Array, labels: Array) -> Array:
        self._strings = np.column_stack((self._strings[rows], labels.astype(np.uint8)))
        lengths = np.full(len(rows), self._strings.shape[1])
        chances = np.exp2(-hashed.next_byte(self._table, self._strings, lengths))
        return chances / chances.sum(1, keepdims=True)
