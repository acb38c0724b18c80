"""The many-to-one coder: no value is set aside for a window's end, so sure bytes cost nothing.

Each code is followed down the model's intervals, which gives it a path of bytes. A window is any
prefix of a path, and its code is the lowest of its interval. So coding is still a walk over a trie,
and a string collides with its longer forms for as long as they keep that lowest code.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding.pieces import end_to_end
from compressor.coding.prior import Prior
from compressor.coding.ranked import RankedCoder, size_of
from compressor.coding.vocabulary import BYTES
from compressor.errors import require
from compressor.kernels import arithmetic, trie, walk
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import subtree_ends
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.progress import Progress
from compressor.settings import CodeSettings, Options
from compressor.storage import JsonObject

if TYPE_CHECKING:
    from compressor.models.transformer import ByteModel

VERSION = 3
# Once its interval is one code wide, a path follows the likeliest byte for free. It ends when those
# bytes' surprisals come to this, since text then almost never goes the same way. It costs under
# 0.01% of the density, and builds four times as fast.
MOST_FREE_BITS = 12
_FREQUENCY_SCALE = 1 << 24
Step = Callable[[Array, Array], Array]  # as `Stepper.step`


def from_model(
    model: "ByteModel",
    prior: Prior,
    bits: int,
    codes: int,
    max_length: int,
    source: JsonObject,
    settings: CodeSettings,
) -> ArrayFile:
    from compressor.models.devices import BatchSize, choose_device
    from compressor.models.incremental import Stepper

    model = model.to(choose_device(settings.device))
    batch, paths = BatchSize(4 * settings.max_compression_batch_size), list[bytes]()

    def follow_next(count: int) -> list[bytes]:
        some = np.arange(len(paths), min(len(paths) + count, codes))
        return follow(some, Stepper(model).step, prior, codes, max_length)

    with Progress("Following the codes", codes, " codes") as progress:
        while len(paths) < codes:
            paths += batch.run(follow_next)
            progress.update(len(paths))
    return build(paths, bits, max_length, source)


def follow(codes: Array, step: Step, prior: Prior, total: int, max_length: int) -> list[bytes]:
    """The paths of these codes, of so many in all."""
    paths = np.zeros((len(codes), max_length), np.uint8)
    lengths, free_bits = np.zeros(len(codes), np.int64), np.zeros(len(codes))
    lows, widths = np.zeros(len(codes), np.int64), np.full(len(codes), total)
    live, chances = np.arange(len(codes)), np.tile(prior, (len(codes), 1))
    for depth in range(max_length):
        labels, is_free = chances.argmax(1), widths[live] == 1
        free_bits[live] -= np.where(is_free, np.log2(chances.max(1)), 0)
        shared = np.flatnonzero(~is_free)
        for rows in filter(len, np.split(shared, np.flatnonzero(np.diff(lows[live[shared]])) + 1)):
            inside, bounds = live[rows], np.zeros(257, np.uint64)
            frequencies = (chances[rows[0]] * _FREQUENCY_SCALE).astype(np.int64)
            arithmetic.divide(np.uint64(widths[inside[0]]), frequencies, bounds)
            starts = lows[inside[0]] + bounds.astype(np.int64)
            labels[rows] = found = starts.searchsorted(codes[inside], "right") - 1
            lows[inside], widths[inside] = starts[found], starts[found + 1] - starts[found]
        rows = np.flatnonzero(free_bits[live] <= MOST_FREE_BITS)
        live = live[rows]
        paths[live, depth], lengths[live] = labels[rows], depth + 1
        if not len(live) or depth + 1 == max_length:
            break
        chances = step(rows, labels[rows])
    return [path[:length].tobytes() for path, length in zip(paths, lengths, strict=True)]


def build(paths: list[bytes], bits: int, max_length: int, source: JsonObject) -> ArrayFile:
    """Sorting mends the order where float rounding divided an interval in two ways."""
    paths = sorted(paths)
    distinct = [code for code, path in enumerate(paths) if not code or path != paths[code - 1]]
    data, offsets = end_to_end([paths[code] for code in distinct])
    labels, lengths, numbers = trie.prefixes(offsets, data)
    # A path's new nodes come together, and the last of them has its number.
    lowest = np.array(distinct).repeat(np.diff(np.flatnonzero(numbers >= 0), prepend=-1))
    ends = subtree_ends(lengths)
    # Wide intervals are the likely ones, so laying them together keeps them in the CPU's cache.
    widths = np.append(lowest, len(paths))[ends] - lowest
    order = np.argsort(-np.frexp(widths)[1], kind="stable")
    slots, nodes = trie.double_array(labels, ends, order)
    data, offsets = end_to_end([*BYTES, *paths])
    about = {
        "version": VERSION,
        "kind": "fuzzy",
        **size_of(bits, len(paths)),
        "max_window_bytes": max_length,
        "source": source,
    }
    arrays = {
        "slots": slots if slots.max() >> 32 else slots.astype(np.uint32),
        "slot_symbols": np.append(np.arange(256), 256 + lowest).astype(np.uint32)[nodes],
        "offsets": offsets.astype(np.uint32),
        "strings": np.pad(data, (0, COPY_BYTES)),
    }
    return ArrayFile.of(about, arrays)


class FuzzyCoder(RankedCoder):
    """Codes by the walk of `RankedCoder`. A code's entry in `strings` is its whole path."""

    is_lossless = False

    def gives(self, symbols: Array, data: Array, starts: Array) -> bool:
        """Whether these are the text's symbols, under any of the two coding flags' settings."""
        places = np.array([(0, 0), (len(data), len(starts))])
        tables = self._slots, self._symbols, data, starts, places
        return any(
            np.array_equal(symbols, walk.encode_many(*tables, *flags)[0])
            for flags in product((True, False), (0, self._code_bytes))
        )

    def window_ends(self, symbols: Array, text: bytes, starts: Array) -> Array:
        """Where each of the text's own symbols ends."""
        ends, at = [], 0
        stops = iter([*starts.tolist(), len(text)])
        stop = 0
        for symbol in symbols.tolist():
            while stop <= at:
                stop = next(stops)
            path, start = self.strings[symbol], at
            while at < min(stop, start + len(path)) and text[at] == path[at - start]:
                at += 1
            ends.append(at)
        return np.array(ends, np.int64)

    def stock_tokenizer(self, cuts: Options, tokens: Sequence[str]) -> None:
        return None

    def _decode(self, symbols: Array) -> Array:
        require(
            (symbols < 256).all(),
            "fuzzy symbols cannot be decoded: windows that differ only in their end share a code. "
            "An output keeps the text beside them, and `entropy-window decompress` gives it",
        )
        return super()._decode(symbols)
