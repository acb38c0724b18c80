"""Prompts that end inside a window: take the end back, and let the model write it again."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from compressor.coding.listed import ListedCoder
from compressor.errors import CompressorError
from compressor.ids import FIRST_SYMBOL
from compressor.kernels.arrays import Array
from compressor.text import as_integers
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter


@dataclass(frozen=True, eq=False)
class HealedPrompt:
    """Generate from `ids`, choosing among `allowed`. The model then first writes `tail`, the end
    of the prompt, again.
    """

    ids: Array
    tail: bytes  # the end of the prompt, which `ids` leave out
    _vocab_size: int = field(repr=False)
    _coder: ListedCoder | None = field(default=None, repr=False)

    def allowed(self, ids: ArrayLike) -> Array:
        """The ids that may follow `ids`, which begin with the prompt's. After the tail, all may."""
        if self._coder is None:
            return np.arange(self._vocab_size)
        rest, strings = self.tail, self._coder.strings
        written = as_integers(ids, "ids")[len(self.ids) :][: len(rest)] - FIRST_SYMBOL
        for symbol in written[(written >= 0) & (written < len(strings))]:
            rest = rest[len(strings[symbol]) :]
        if not rest:
            return np.arange(self._vocab_size)
        return FIRST_SYMBOL + np.array(_agreeing_with(rest, self._coder))


def heal(ids: Array, splitter: Splitter, codec: Codec) -> HealedPrompt:
    """Leave out the first window that more text could change, and all after it."""
    if (coder := codec.listed) is None:
        raise CompressorError(
            "heal needs lossless codes of up to 20 bits, each one symbol; prompt with raw=True"
        )
    first = int(np.flatnonzero(ids < FIRST_SYMBOL)[-1]) + 1
    windows = [coder.strings[symbol] for symbol in (ids[first:] - FIRST_SYMBOL).tolist()]
    ends, settled = np.cumsum(list(map(len, windows))), splitter.settled_bytes(b"".join(windows))
    kept = min(coder.settled_windows(windows), int(ends.searchsorted(settled, "right")))
    tail = b"".join(windows[kept:])
    return HealedPrompt(ids[: first + kept], tail, FIRST_SYMBOL + codec.vocab_size, coder)


def _agreeing_with(text: bytes, coder: ListedCoder) -> list[int]:
    """The symbols whose strings begin the text, or begin with it."""
    shorter = (coder.symbol_of(text[:size]) for size in range(1, len(text)))
    return sorted([text[0], *filter(None, shorter), *coder.starting_with(text)])
