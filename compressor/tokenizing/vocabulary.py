"""What each id stands for: as bytes, and as the unique strings that other libraries call tokens."""

from collections.abc import Sequence
from itertools import pairwise

from compressor.coding.codec import Codec
from compressor.errors import require
from compressor.settings import MAX_TABLE_BITS

TWIN = "\u2400"  # opens a token whose plain spelling another id has
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
# GPT-2's letter for each byte, which `tokenizers` calls byte level.
_LETTERS = {b: 256 + i for i, b in enumerate(b for b in range(256) if b not in _VISIBLE)}


def strings(codec: Codec) -> list[bytes] | None:
    """Each symbol's bytes; None if a code is several symbols."""
    if codec.bits > MAX_TABLE_BITS or codec.pack_bits != codec.bits:
        return None
    data = codec._codebook.arrays["strings"].tobytes()
    return [data[a:b] for a, b in pairwise(codec._codebook.arrays["offsets"].tolist())]


def spell(data: bytes) -> str:
    return data.decode("latin-1").translate(_LETTERS)


def tokens(codec: Codec, special_names: Sequence[str]) -> list[str]:
    """Each id's token. Of a raw byte and a code for the same byte, the code has the plain one."""
    require(codec.pack_bits <= MAX_TABLE_BITS, "a list of tokens needs pack_bits of 20 or fewer")
    listed = strings(codec) or [bytes([byte]) for byte in range(256)]
    spelled = list(map(spell, listed))
    spelled += [f"<code_{code}>" for code in range(len(listed) - 256, codec.vocab_size - 256)]
    taken = set(special_names)
    for symbol in reversed(range(len(spelled))):
        while spelled[symbol] in taken:
            spelled[symbol] = TWIN + spelled[symbol]
        taken.add(spelled[symbol])
    return [*special_names, *spelled]
