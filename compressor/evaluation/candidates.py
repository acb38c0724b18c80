"""The kinds of symbols that can be compared: recipes, other tokenizers, and raw bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from compressor.coding.coder import FITTED_ON
from compressor.kernels.arrays import Array
from compressor.text import as_array
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter, encode_texts
from compressor.tokenizing.tokenizer import Tokenizer

Encode = Callable[[Sequence[bytes]], list[Array]]


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    vocab_size: int
    encode: Encode
    is_recipe: bool = False  # then its symbols below 256 are the raw bytes
    # For a tokenizer that may drop or change text, which would lower its bits unfairly.
    decode: Callable[[Array], str] | None = None
    fitted_on: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # documents' hashes
    ends: Encode | None = None  # the byte after each symbol
    # For a fuzzy recipe: what cuts texts, and what codes one segment alone.
    segments: tuple[Encode, Encode] | None = None

    @property
    def is_tokenizer(self) -> bool:
        return self.decode is not None

    @property
    def is_raw(self) -> bool:
        return not (self.is_recipe or self.is_tokenizer)


def raw_bytes() -> Candidate:
    def ends(texts: Sequence[bytes]) -> list[Array]:
        return [np.arange(1, len(text) + 1) for text in texts]

    return Candidate("raw bytes", 256, lambda texts: list(map(as_array, texts)), ends=ends)


def from_recipe(name: str, device: str = "auto") -> Candidate:
    tokenizer = Tokenizer.load(name, device=device)
    return from_codec(name, tokenizer.splitter, tokenizer.codec)


def from_codec(name: str, splitter: Splitter, codec: Codec) -> Candidate:
    known = codec.codebook.arrays.get(FITTED_ON, np.zeros(0, np.int64))

    def encode(texts: Sequence[bytes]) -> list[Array]:
        return encode_texts(splitter, codec, texts)

    def ends(texts: Sequence[bytes]) -> list[Array]:
        return [codec.offsets(symbols)[:, 1] for symbols in encode(texts)]

    if not codec.coder.is_lossless:
        segments = splitter.split_batch, codec.encode_batch
        return Candidate(name, codec.vocab_size, encode, True, segments=segments)
    return Candidate(name, codec.vocab_size, encode, True, None, known, ends)
