"""The coder for windows of up to 20 bits, whose codebook lists every window.

A string's interval is as wide as the number of coded strings that start with it. Its code, the
interval's lowest value, is therefore its rank in sorted order.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding.likeliest import NextByte, likeliest_strings
from compressor.coding.prior import Prior
from compressor.errors import CompressorError, require
from compressor.kernels import trie, walk
from compressor.kernels.chunks import subtree_ends
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.kernels.jit import Array
from compressor.settings import CodeSettings
from compressor.threads import ordered_map

_GROUP_BYTES = 1 << 20  # coded in one call, with the GIL released


def build(
    next_byte: NextByte, prior: Prior, bits: int, max_length: int, source: dict[str, Any]
) -> ArrayFile:
    tree = likeliest_strings(next_byte, prior, 1 << bits, max_length)
    order = trie.sorted_order(tree.parents, tree.labels)
    labels, lengths = tree.labels[order], tree.lengths[order].astype(np.int32)
    slots, slot_symbols = trie.double_array(labels, subtree_ends(lengths))
    offsets = np.concatenate((np.arange(257), 256 + lengths.cumsum())).astype(np.uint32)
    strings = np.zeros(offsets[-1] + COPY_BYTES, np.uint8)
    strings[:256] = np.arange(256)
    trie.spell(labels, lengths, strings[256:])
    about = {"kind": "table", "bits": bits, "max_window_bytes": max_length, "source": source}
    arrays = {"slots": slots, "slot_symbols": slot_symbols, "offsets": offsets, "strings": strings}
    return ArrayFile.of(about, arrays)


class TableCoder:
    """Symbols here are 0-255 for a raw byte and 256 + code for a window."""

    device = "cpu"

    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        _check(codebook)
        self._slots, self._symbols = codebook.arrays["slots"], codebook.arrays["slot_symbols"]
        self._offsets, self._strings = codebook.arrays["offsets"], codebook.arrays["strings"]
        self._iterative = settings.iterative_compress
        code_bytes = (codebook.about["bits"] + 7) // 8
        self._raw_up_to = 0 if settings.force_padding_to_threshold else code_bytes
        self.code_count = len(self._offsets) - 257

    def encode(self, data: Array, starts: Array) -> Array:
        if self._iterative and not self._raw_up_to:
            return walk.encode_all(self._slots, self._symbols, data, starts)
        return walk.encode_some(
            self._slots, self._symbols, data, starts, self._iterative, self._raw_up_to
        )

    def encode_batch(self, texts: Sequence[tuple[Array, Array]], threads: int) -> list[Array]:
        count = sum(len(data) for data, _ in texts) // _GROUP_BYTES + 1
        step = len(texts) // count + 1
        groups = [texts[start : start + step] for start in range(0, len(texts), step)]
        done = ordered_map(self._encode_group, groups, threads if min(threads, count) > 1 else 0)
        return [symbols for group in done for symbols in group]

    def _encode_group(self, texts: Sequence[tuple[Array, Array]]) -> list[Array]:
        data = b"".join(text.data for text, _ in texts)  # np.concatenate hands the GIL over often
        starts = np.frombuffer(bytearray().join(own.data for _, own in texts), np.int64)
        edges = np.cumsum([(0, 0), *((len(text), len(own)) for text, own in texts)], axis=0)
        symbols, bounds = walk.encode_many(
            self._slots, self._symbols, np.frombuffer(data, np.uint8),
            starts, edges, self._iterative, self._raw_up_to,
        )  # fmt: skip
        return [symbols[start:stop] for start, stop in pairwise(bounds.tolist())]

    def decode_batch(self, batch: Sequence[Array]) -> list[Array]:
        return [self._decode(symbols) for symbols in batch]

    def window_lengths(self, symbols: Array) -> Array:
        self._decode(symbols)
        return (self._offsets[symbols + 1] - self._offsets[symbols]).astype(np.int64)

    def _decode(self, symbols: Array) -> Array:
        data, bad = walk.decode(self._offsets, self._strings, symbols)
        if bad >= 0:
            raise CompressorError(
                f"symbol {symbols[bad]} at index {bad} is not in the codebook, whose symbols run "
                f"from 0 to {255 + self.code_count}"
            )
        return data


def _check(codebook: ArrayFile) -> None:
    """The kernels check no bounds, so every index in the file is checked here."""
    problem = f"{codebook.path} is not a consistent codebook"
    types = {"slots": "<u4", "slot_symbols": "<u4", "offsets": "<u4", "strings": "|u1"}
    found = {name: array.dtype.str for name, array in codebook.arrays.items() if array.ndim == 1}
    require(found == types, problem)
    slots, symbols, offsets, strings = (codebook.arrays[name] for name in types)
    require(
        len(slots) == len(symbols) >= 512
        and 257 <= len(offsets) <= 257 + (1 << codebook.about["bits"])
        and (slots[:256] & walk.LABEL_MASK == np.arange(256)).all()
        and int(slots.min()) >> trie.LABEL_BITS >= trie.LEAF_BASE
        and (int(slots.max()) >> trie.LABEL_BITS) + 256 <= len(slots)
        and symbols.max() < len(offsets) - 1
        and (offsets[1:] > offsets[:-1]).all()
        and int(offsets[-1]) + COPY_BYTES <= len(strings),
        problem,
    )
