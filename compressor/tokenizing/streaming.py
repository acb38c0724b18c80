"""Decode ids as a model writes them."""

import codecs

import numpy as np
from numpy.typing import ArrayLike

from compressor.errors import CompressorError
from compressor.ids import FIRST_SYMBOL
from compressor.kernels.arrays import Array
from compressor.tokenizing.id_map import IdMap


class DecodeStream:
    """What `step` and then `finish` return, joined, is the text of all the ids."""

    def __init__(self, tokenizer: IdMap, skip_special_tokens: bool, errors: str) -> None:
        self._tokenizer, self._skip, self._errors = tokenizer, skip_special_tokens, errors
        self._characters = codecs.getincrementaldecoder("utf-8")(errors)
        self._held: Array = np.zeros(0, np.int64)  # the first symbols of a code that has several

    def step(self, ids: ArrayLike) -> str:
        """The text that `ids`, one or several, complete. It may be empty."""
        flat = ids.reshape(-1) if hasattr(ids, "reshape") else np.reshape(ids, -1)
        array = np.append(self._held, self._tokenizer.checked_ids(flat, self._errors))
        codec = self._tokenizer.codec
        others = np.flatnonzero(array < FIRST_SYMBOL + 256)
        last_run = len(array) - 1 - others.max(initial=-1)
        whole = len(array) - last_run % codec.symbols_per_code
        self._held = array[whole:]
        return self._text(array[:whole], final=False)

    def finish(self) -> str:
        """What was held back: nothing, unless the ids end inside a character or a code."""
        held, self._held = self._held, self._held[:0]
        return self._text(held, final=True)

    def _text(self, ids: Array, final: bool) -> str:
        try:
            data = self._tokenizer.decode_utf8(ids, self._skip, self._errors)
            return self._characters.decode(data, final)
        except UnicodeDecodeError:
            raise CompressorError(
                "the decoded bytes are not UTF-8; pass errors='replace'"
            ) from None
