"""One table of the hashed model: give its rows to contexts, train it, and round it to integers."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from compressor.errors import require
from compressor.kernels import contexts, hashed_training
from compressor.kernels.arrays import Array, zeros_in_huge_pages
from compressor.kernels.contexts import CONTEXTS, END
from compressor.kernels.hashed import HEADS, MOST_HEAD_WEIGHT, TAG, UNIT, WIDTH
from compressor.models.hashed import Arrays
from compressor.progress import Progress

ROW_RATE, HEAD_RATE = 0.2, 0.0005  # both fall to nothing
FIRST_HEAD_SPREAD = 0.2
BATCH_BYTES = 1 << 19  # of whole passages, whose bytes are then shuffled
ONE_PASS_FROM = 20_000_000  # bytes
LEAST_BATCHES = 32  # so that the rates can fall on a small corpus too
CLIPPED_SHARE = 1e-4  # of the sums of rows, on each side


def train(passages: Sequence[bytes], row_bits: int, rng: np.random.Generator, label: str) -> Arrays:
    """The arrays that a model file stores. END in a passage starts its contexts afresh."""
    tags = _commonest_tags(passages, row_bits, rng)
    rows = zeros_in_huge_pages((len(tags) + CONTEXTS) * WIDTH, np.float32).reshape(-1, WIDTH)
    heads = zeros_in_huge_pages(HEADS * 16 * WIDTH, np.float32).reshape(HEADS, 16, WIDTH)
    heads[:] = rng.normal(0, FIRST_HEAD_SPREAD, heads.shape)
    done, size = 0, sum(len(passage) + 1 for passage in passages)
    passes = 1 if size > ONE_PASS_FROM else 2
    size *= passes
    with Progress(label, size) as progress:
        for _ in range(passes):
            for data, chosen in _batches(passages, row_bits, rng):
                hashed_training.choose_rows(chosen, tags)
                order, left = rng.permutation(len(data)), 1 - (done + len(data) / 2) / size
                rates = ROW_RATE * left, HEAD_RATE * left
                hashed_training.learn(rows, heads, chosen.take(order, 0), data[order], *rates)
                done += len(data)
                progress.update(done)
    require(np.isfinite(heads).all(), "the training diverged; try another --seed")
    data, chosen = next(_batches(passages, row_bits, rng))
    hashed_training.choose_rows(chosen, tags)
    return _quantised(rows[:, :TAG], heads, tags, rng.choice(chosen, 1 << 17))


def _batches(
    passages: Sequence[bytes], row_bits: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Every passage once, in a random order: bytes, and the slots that predict them."""
    count = min(max(LEAST_BATCHES, sum(map(len, passages)) // BATCH_BYTES), len(passages))
    for numbers in np.array_split(rng.permutation(len(passages)), count):
        text = bytes([END]).join([b"", *(passages[number] for number in numbers), b""])
        data = np.frombuffer(text, np.uint8)
        yield data[1:], contexts.slots_after(contexts.new_known(), data[:-1], row_bits)


def _commonest_tags(passages: Sequence[bytes], row_bits: int, rng: np.random.Generator) -> Array:
    """Each row's tag: that of the commonest of the contexts that hash to it."""
    counts = np.zeros((1 << row_bits, 256), np.uint32)
    for _, slots in _batches(passages, row_bits, rng):
        hashed_training.count_slots(slots.ravel(), counts.ravel())
    return counts.argmax(1).astype(np.uint8)


def _quantised(rows: Array, heads: Array, tags: Array, sample: Array) -> Arrays:
    """The arrays in integers. Each input of the heads is scaled to fill an int8, on this sample of
    chosen rows."""
    heads = heads - heads.mean(1, keepdims=True)  # which changes no softmax
    weights, biases = np.split(heads.astype(float) * UNIT / math.log(2), [TAG], axis=2)
    sums = rows[sample].sum(1)
    reach = np.quantile(np.abs(sums), 1 - CLIPPED_SHARE, axis=0).clip(1e-3)
    scales = np.maximum(127 / reach, np.abs(weights).max((0, 1)) / MOST_HEAD_WEIGHT)
    weights = np.round(weights / scales)
    whole = np.round(rows * scales).clip(-127, 127).astype(np.int8)
    return {
        "rows": np.column_stack((whole, np.pad(tags, (0, CONTEXTS)).view(np.int8))),
        "heads": np.pad(weights, ((0, 0), (0, 0), (0, 1))).astype(np.int8),
        "biases": np.round(biases[..., 0]).astype("<i2"),
    }
