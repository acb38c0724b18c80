"""Prompts that end inside a window: take the end back, and let the model write it again."""

import codecs
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from compressor.coding.codec import Codec
from compressor.coding.fitted import has_edges
from compressor.coding.pieces import Edges
from compressor.errors import require
from compressor.ids import FIRST_SYMBOL
from compressor.kernels.arrays import Array
from compressor.settings import MAX_WINDOW_BYTES
from compressor.text import as_array, as_integers
from compressor.tokenizing import vocabulary


@dataclass(frozen=True, eq=False)
class HealedPrompt:
    """Generate from `ids`, choosing among `allowed`. The model then first writes `tail` again."""

    ids: Array
    tail: bytes  # the end of the prompt, which `ids` leave out
    _vocab_size: int = field(repr=False)
    _healer: "Healer | None" = field(default=None, repr=False)

    def allowed(self, ids: ArrayLike) -> Array:
        """The ids that may follow these, which begin with the prompt's: all, after the tail."""
        if self._healer is None:
            return np.arange(self._vocab_size)
        rest, strings = self.tail, self._healer.strings
        written = as_integers(ids, "ids")[len(self.ids) :][: len(rest)] - FIRST_SYMBOL
        for symbol in written[(written >= 0) & (written < len(strings))]:
            rest = rest[len(strings[symbol]) :]
        if not rest:
            return np.arange(self._vocab_size)
        return FIRST_SYMBOL + np.array(sorted(self._healer.agreeing_with(rest)))


class Healer:
    def __init__(self, codec: Codec) -> None:
        strings = vocabulary.strings(codec)
        require(strings, "heal needs codes of up to 20 bits, each one symbol; prompt with raw=True")
        self.strings, self._codec = strings or [], codec
        is_edged = codec.is_fitted and has_edges(codec._codebook)
        self._edges = Edges(codec._codebook.arrays) if is_edged else None

    def heal(self, ids: Array) -> HealedPrompt:
        """Leave out the first window that more text could change, and all after it."""
        first = int(np.flatnonzero(ids < FIRST_SYMBOL)[-1]) + 1
        windows = [self.strings[symbol] for symbol in (ids[first:] - FIRST_SYMBOL).tolist()]
        text, start, kept = b"".join(windows), 0, first
        last_piece, doubtful_edge = self._open_end(text)
        for window in windows:
            if len(text) - start <= MAX_WINDOW_BYTES and (
                start >= last_piece
                or self._starting_with(text[start:])
                or (
                    doubtful_edge > start + len(window) and self._is_code(text[start:doubtful_edge])
                )
            ):
                break
            start, kept = start + len(window), kept + 1
        return HealedPrompt(ids[:kept], text[start:], FIRST_SYMBOL + self._codec.vocab_size, self)

    def agreeing_with(self, text: bytes) -> Iterator[int]:
        """The symbols whose strings begin the text, or begin with it."""
        yield text[0]
        yield from self._starting_with(text)
        for size in range(1, len(text)):
            yield from self._starting_with(text[:size])[: self._is_code(text[:size])]

    def _open_end(self, text: bytes) -> tuple[int, int]:
        """Where the piece begins that more text would spell anew; and where the last character
        does, before which the next may put an edge."""
        if self._edges is None:  # a fitted codebook with no edges spells whole segments
            return 0 if self._codec.is_fitted else len(text), 0
        whole = codecs.utf_8_decode(text[-4:], "surrogateescape", False)[0]
        unfinished = min(4, len(text)) - len(whole.encode(errors="surrogateescape"))
        size = len(text) - unfinished
        marks = self._edges.marks(as_array(text[:size]), np.array([0, size]))
        last_character = size - len(whole[-1:].encode(errors="surrogateescape"))
        return int(np.flatnonzero(marks[:size]).max(initial=0)), last_character

    def _starting_with(self, text: bytes) -> range:
        """Codes sort as their strings do, so these are neighbours."""
        first = bisect_left(self.strings, text, 256)
        stop = bisect_left(self.strings, True, first, key=lambda own: not own.startswith(text))
        return range(first, stop)

    def _is_code(self, text: bytes) -> bool:
        return any(self.strings[symbol] == text for symbol in self._starting_with(text)[:1])
