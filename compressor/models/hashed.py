"""The hashed model's file. It holds two tables of one shape, which `kernels/hashed.py` runs.

TEXT scores documents. WINDOWS predicts a window from its own start, and so gives the codes; it
predicts END where a segment ends. Each has `rows` (int8, 2^n + 8 rows of 31 weights and a tag),
`heads` (int8, 17 x 16 x 32) and `biases` (int16, 17 x 16).
"""

from pathlib import Path

import numpy as np

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.errors import require
from compressor.kernels import hashed
from compressor.kernels.arrays import Array, zeros_in_huge_pages
from compressor.kernels.contexts import CONTEXTS, END
from compressor.kernels.hashed import HEADS, TAG, UNIT, WIDTH, Table
from compressor.models.checkpoint import (
    CONFIG,
    FORMAT,
    HASHED,
    TRAINED_VERSION,
    WEIGHTS,
    Checkpoint,
)

TEXT, WINDOWS = "text", "windows"
FILE_VERSION = 4
MOST_ROW_BITS = 24  # a slot has 32 bits, and its tag takes eight
Arrays = dict[str, Array]  # one table's "rows", "heads" and "biases"


def save(text: Arrays, windows: Arrays, score: str, folder: Path) -> None:
    """`score` is what the model cuts by, unless the user names another."""
    arrays = named(TEXT, text) | named(WINDOWS, windows)
    ArrayFile.of({"version": FILE_VERSION, "kind": HASHED}, arrays).write(folder / WEIGHTS)
    model = {"kind": HASHED, "score": score}
    config = {"format": FORMAT, "version": TRAINED_VERSION, "model": model}
    storage.write_json(folder / CONFIG, config)


def named(table: str, arrays: Arrays) -> Arrays:
    return {f"{table}.{name}": array for name, array in arrays.items()}


def read(checkpoint: Checkpoint, table: str) -> Arrays:
    """Both tables are checked, so that the first stage refuses what the second would."""
    file = ArrayFile.read(checkpoint.weights[0])
    return {name: checked(file, name) for name in (TEXT, WINDOWS)}[table]


def checked(file: ArrayFile, table: str) -> Arrays:
    """The kernels check no bounds, so every shape is checked here."""
    row_bits = (file.arrays.get(f"{table}.rows", np.zeros(0)).size // WIDTH).bit_length() - 1
    expected = {
        "rows": ("int8", (2 ** min(max(row_bits, 4), MOST_ROW_BITS) + CONTEXTS, WIDTH)),
        "heads": ("int8", (HEADS, 16, WIDTH)),
        "biases": ("int16", (HEADS, 16)),
    }
    arrays = {}
    for name, (dtype, shape) in expected.items():
        require(f"{table}.{name}" in file.arrays, f"{file.path} lacks the array {table}.{name}")
        array = arrays[name] = file.arrays[f"{table}.{name}"]
        require(
            (array.dtype.name, array.shape) == (dtype, shape),
            f"{file.path} is misshapen: {table}.{name} is {array.dtype} {array.shape}, and must be "
            f"{dtype} {shape}",
        )
    heads = arrays["heads"]
    require(
        np.abs(heads.astype(int)).max() <= hashed.MOST_HEAD_WEIGHT and not heads[..., TAG].any(),
        f"{file.path} is misshapen: {table}.heads has weights out of range",
    )
    return arrays


def num_parameters(arrays: Arrays) -> int:
    return (len(arrays["rows"]) + HEADS * 16) * TAG + arrays["biases"].size


def for_kernels(arrays: Arrays) -> Table:
    heads = arrays["heads"].reshape(HEADS, 16, WIDTH // 2, 2).transpose(0, 2, 1, 3)
    biases = arrays["biases"] - 128 * arrays["heads"].sum(2)
    both = zeros_in_huge_pages(heads.size + arrays["rows"].size, np.int8)
    both[: heads.size], both[heads.size :] = heads.ravel(), arrays["rows"].ravel()
    row_bits = len(arrays["rows"]).bit_length() - 1
    return Table(both[heads.size :], both[: heads.size], biases.astype(np.int16).ravel(), row_bits)


def next_byte(table: Table, strings: Array, lengths: Array) -> Array:
    """[strings, 256]: the surprisal of every byte after each strings[i, :lengths[i]].

    END is no byte of a window, so what it was given is missing from each row's sum.
    """
    logits = hashed.next_logits(table, hashed.new_scratch(), strings, lengths) / UNIT
    bits = np.log2(np.exp2(logits).sum(2, keepdims=True)) - logits
    surprisals: Array = (bits[:, 0, :, None] + bits[:, 1:]).reshape(-1, 256)
    surprisals[:, END] = np.inf
    return surprisals
