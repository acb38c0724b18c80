"""The ids that a model sees, which are those of the proxy-compression trainer."""

import re
from collections.abc import Collection, Sequence

from compressor.errors import require
from compressor.kernels.arrays import Frame

PAD, BOS, EOS = 0, 1, 2
RAW_OPEN, RAW_CLOSE, COMPRESSED_OPEN, COMPRESSED_CLOSE = 12, 13, 14, 15
TURN_END = 17
IGNORED_LABEL = -100  # torch's ignore_index
FIRST_FREE = 22  # from here, the user may name them
FIRST_SYMBOL = 64
FIRST_CODE = FIRST_SYMBOL + 256
# What stands around a sample's symbols.
BARE = Frame.of(FIRST_SYMBOL)
PLAIN = Frame.of(FIRST_SYMBOL, [BOS], [EOS])
RAW = Frame.of(FIRST_SYMBOL, [BOS, RAW_OPEN], [RAW_CLOSE, EOS])
COMPRESSED = Frame.of(FIRST_SYMBOL, [BOS, COMPRESSED_OPEN], [COMPRESSED_CLOSE, EOS])
_NAMES = {
    PAD: "<pad>",
    BOS: "<bos>",
    EOS: "<eos>",
    RAW_OPEN: "<raw>",
    RAW_CLOSE: "</raw>",
    COMPRESSED_OPEN: "<compressed>",
    COMPRESSED_CLOSE: "</compressed>",
    16: "<|im_start|>",
    TURN_END: "<|im_end|>",
    18: "<|fim_prefix|>",
    19: "<|fim_middle|>",
    20: "<|fim_suffix|>",
    21: "<|file_sep|>",
}


def codes_within(bits: int) -> int:
    """How many codes a new codebook has. From 12 bits up, some stay unused so that every id fits in
    that many bits. Below that, the special ids and the bytes would take too many."""
    return (1 << bits) - (FIRST_CODE if bits >= 12 else 0)


def special_names(given: Sequence[str]) -> list[str]:
    """The name of each id below FIRST_SYMBOL."""
    require(
        not isinstance(given, str) and all(isinstance(name, str) and name[1:] for name in given),
        "special_tokens must be a list of strings, each of two characters or more",
    )
    room = FIRST_SYMBOL - FIRST_FREE
    require(len(given) <= room, f"there are free ids for {room} special tokens, not {len(given)}")
    named = _NAMES | dict(enumerate(given, FIRST_FREE))
    names = [named.get(number, f"<special_{number}>") for number in range(FIRST_SYMBOL)]
    for name in given:
        require(names.count(name) == 1, f"there is already a special token {name}")
    return names


def split_at(text: str, names: Collection[str]) -> list[str]:
    """Plain text at the even places, and between them the names that it spells."""
    longest_first = sorted(names, key=len, reverse=True)
    return re.split(f"({'|'.join(map(re.escape, longest_first))})", text) if names else [text]
