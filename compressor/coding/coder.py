"""What every kind of coder does, and what only some can. `codebooks.KINDS` lists the kinds.

Those that list their strings, and so can heal a prompt, derive from `ListedCoder`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from numpy.typing import DTypeLike

from compressor import ids
from compressor.arrayfile import ArrayFile
from compressor.kernels.arrays import Array, Frame, Ragged
from compressor.settings import CodeSettings, Options
from compressor.storage import JsonObject

if TYPE_CHECKING:
    from compressor.coding.pieces import Edges
    from compressor.kernels import piece_cuts

# An array that any codebook may have: hashes of the documents that it, or its model, learnt from.
FITTED_ON = "fitted_on"


class Usage(NamedTuple):
    """How a model is trained on some symbols, and then served."""

    frame: Frame  # of a sample that holds nothing else
    compression_rate: float  # the usual share of such samples; the others are raw bytes
    needs_our_class: bool  # whether `transformers` needs this package to load the tokenizer


AS_PROXY = Usage(ids.COMPRESSED, 0.9, needs_our_class=True)  # the rate is the paper's
AS_TOKENIZER = Usage(ids.PLAIN, 1.0, needs_our_class=False)


class TextCoder(Protocol):
    """Takes text to its symbols in one call of a kernel."""

    def encode(
        self, data: bytes, frame: Frame = ..., bounds: Array | None = None, dtype: DTypeLike = ...
    ) -> Array:
        """`bounds` divide `data` into texts, and are changed to divide the result."""

    def encode_batch(self, texts: Ragged, threads: int) -> Ragged: ...


class Coder(ABC):
    """A symbol is 0-255 for a raw byte, or 256 + a code at the width's default pack_bits.

    `starts` are the offsets of a text's segments, counted from that text's first byte.
    """

    is_lossless = True  # if not, only raw bytes decode
    finds_cuts = False  # whether it needs no splitter
    suits_any_cuts = True  # if not, its strings were chosen for those of its recipe
    usage = AS_PROXY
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

    def cutting(self, edges: "Edges", model: "piece_cuts.Model") -> TextCoder | None:
        """A faster way for text that this model is to cut at these edges, if there is one."""
        return None

    def stock_tokenizer(self, cuts: Options, tokens: Sequence[str]) -> JsonObject | None:
        """The parts of a tokenizer.json that gives our ids, if one can. `tokens` spell the ids."""
        return None
