"""What every kind of coder does, and what only some can. `codebooks.KINDS` lists the kinds.

Those that list their strings, and so can heal a prompt, derive from `ListedCoder`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from compressor.arrayfile import ArrayFile
from compressor.kernels.arrays import Array, Ragged
from compressor.settings import CodeSettings

if TYPE_CHECKING:
    import tokenizers


class TextCoder(Protocol):
    """Codes text that has no cuts in one call of a kernel."""

    def encode(self, data: bytes, frame: Array = ..., bounds: Array | None = None) -> Array:
        """`frame` is the id of symbol 0, and then as many ids to put before a text as after it.
        `bounds` divide `data` into texts, and are changed to divide the result."""


class Coder(ABC):
    """A symbol is 0-255 for a raw byte, or 256 + a code at the width's default pack_bits.

    `starts` are the offsets of a text's segments, counted from that text's first byte.
    """

    is_lossless = True  # if not, only raw bytes decode
    finds_cuts = False  # whether it needs no splitter
    suits_any_cuts = True  # if not, its strings were chosen for those of its recipe
    is_portable = False  # whether it is a plain BPE, whose saved folder needs none of our code
    num_parameters = 0  # of the model that runs while coding

    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        self._codebook, self._settings = codebook, settings
        # How many codes a model keeps ids for.
        self.vocabulary_codes: int = codebook.about.get("codes", 1 << codebook.about["bits"])

    @abstractmethod
    def encode(self, data: Array, starts: Array) -> Array: ...

    @abstractmethod
    def encode_batch(self, texts: Ragged, starts: Ragged, threads: int) -> Ragged: ...

    @abstractmethod
    def decode_batch(self, batch: Sequence[Array]) -> list[Array]: ...

    @abstractmethod
    def window_lengths(self, symbols: Array) -> Array: ...

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def uncut(self) -> TextCoder | None:
        """A faster way for text without cuts, if there is one."""
        return None

    def stock_tokenizer(
        self, cuts: Mapping[str, Any], tokens: Sequence[str]
    ) -> "tokenizers.Tokenizer | None":
        """One that gives the same ids with none of our code, if there is any. `tokens` spell the
        ids; the caller marks the special ones."""
        return None

    def stock_model(self, tokens: Sequence[str]) -> dict[str, Any]:
        """Fields to put in that tokenizer's model once it is JSON, which is far quicker."""
        return {}
