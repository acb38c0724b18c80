"""The coder for windows of up to 20 bits, whose codebook lists every window.

A string's interval is as wide as the number of coded strings that start with it. Its code, the
interval's lowest value, is therefore its rank in sorted order.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import tokenizer_json, vocabulary
from compressor.coding.likeliest import Tree, likeliest_strings
from compressor.coding.listed import ListedCoder
from compressor.coding.prior import NextByte, Prior
from compressor.errors import require
from compressor.kernels import trie, walk
from compressor.kernels.arrays import Array
from compressor.kernels.chunks import subtree_ends
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.settings import CodeSettings, Options
from compressor.storage import JsonObject

if TYPE_CHECKING:
    from compressor.models.transformer import ByteModel


def from_model(
    model: "ByteModel",
    prior: Prior,
    bits: int,
    codes: int,
    max_length: int,
    source: JsonObject,
    settings: CodeSettings,
) -> ArrayFile:
    from compressor.models import devices, tuned

    device, batch_size = devices.choose_device(settings.device), settings.max_compression_batch_size
    scorer = tuned.scorer(model, device, "fp32", batch_size, max_length)
    return build(scorer.next_byte, prior, bits, codes, max_length, source)


def build(
    next_byte: NextByte, prior: Prior, bits: int, codes: int, max_length: int, source: JsonObject
) -> ArrayFile:
    tree = likeliest_strings(next_byte, prior, codes, max_length)
    about = {**size_of(bits, codes), "max_window_bytes": max_length, "source": source}
    return from_tree(tree, np.ones(len(tree.labels), bool), about)


def size_of(bits: int, codes: int) -> JsonObject:
    """As a codebook states it."""
    return {"bits": bits} if codes == 1 << bits else {"bits": bits, "codes": codes}


def from_tree(tree: Tree, has_code: Array, about: JsonObject) -> ArrayFile:
    """The strings of the nodes that have a code. The others lie only on the way to those."""
    order = trie.sorted_order(tree.parents, tree.labels)
    labels, lengths, has_code = tree.labels[order], tree.lengths[order], has_code[order]
    lengths = lengths.astype(np.int32)
    slots, slot_nodes = trie.double_array(labels, subtree_ends(lengths))
    symbols = np.where(has_code, 255 + has_code.cumsum(), walk.NO_CODE)
    spelled = np.zeros(lengths.sum(), np.uint8)
    trie.spell(labels, lengths, spelled)
    strings = (np.arange(256), spelled[has_code.repeat(lengths)], np.zeros(COPY_BYTES))
    arrays = {
        "slots": slots.astype(np.uint32),
        "slot_symbols": np.append(np.arange(256), symbols).astype(np.uint32)[slot_nodes],
        "offsets": np.append(np.arange(257), 256 + lengths[has_code].cumsum()).astype(np.uint32),
        "strings": np.concatenate([part.astype(np.uint8) for part in strings]),
    }
    return ArrayFile.of({"kind": "table", **about}, arrays)


class RankedCoder(ListedCoder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        is_wide = codebook.arrays.get("slots", np.zeros(0)).dtype == "<i8"  # a large fuzzy trie
        super().__init__(
            codebook, settings, {"slots": "<i8" if is_wide else "<u4", "slot_symbols": "<u4"}
        )
        self._slots = slots = codebook.arrays["slots"]
        self._symbols = codebook.arrays["slot_symbols"]
        coded = self._symbols
        if "codes" in codebook.about:  # then a node inside a character may have none
            coded = coded[coded != walk.NO_CODE]
        require(
            len(slots) == len(self._symbols)
            and len(slots) >= 512
            and (slots[:256] & walk.LABEL_MASK == np.arange(256)).all()
            and int(slots.min()) >> trie.LABEL_BITS >= trie.LEAF_BASE
            and (int(slots.max()) >> trie.LABEL_BITS) + 256 <= len(slots)
            and self._symbols[:256].max() < 256 + self.code_count
            and coded.max() < 256 + self.code_count,
            self._inconsistent,
        )
        self._iterative = settings.iterative_compress
        self._code_bytes = (codebook.about["bits"] + 7) // 8
        self._raw_up_to = 0 if settings.force_padding_to_threshold else self._code_bytes

    def encode(self, data: Array, starts: Array) -> Array:
        return walk.encode(
            self._slots, self._symbols, data, starts, self._iterative, self._raw_up_to
        )

    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        return walk.encode_many(
            self._slots, self._symbols, data, starts, places, self._iterative, self._raw_up_to
        )

    def stock_tokenizer(self, cuts: Options, tokens: Sequence[str]) -> JsonObject | None:
        """A regex finds each longest match, within cuts that need no model."""
        segments = {
            "none": None,
            "lines": "[^{0}]*{0}".format(vocabulary.spell(b"\n")),
            "fixed": f".{{1,{cuts.get('segment_size')}}}",
        }
        if cuts["segmentation"] not in segments or not self._iterative or self._raw_up_to:
            return None
        codes = _as_regex(list(map(vocabulary.spell, self.strings[256:])))
        patterns = filter(None, (segments[cuts["segmentation"]], f"{codes}|."))
        return tokenizer_json.word_level(tokens, patterns)


def _as_regex(strings: list[str]) -> str:
    """Matches the longest of these sorted strings."""
    branches = []
    for letter, same in groupby(strings, lambda string: string[0]):
        tails = [string[1:] for string in same]
        longer, optional = list(filter(None, tails)), "?" if "" in tails else ""
        rest = f"(?:{_as_regex(longer)}){optional}" if longer else ""
        branches.append(f"\\x{{{ord(letter):x}}}{rest}")
    return "|".join(branches)
