"""What each id of a recipe stands for: its token, and its text."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from compressor import ids as special
from compressor.coding import vocabulary
from compressor.coding.broken_codes import NOT_TEXT
from compressor.errors import CompressorError, require
from compressor.kernels.arrays import Array
from compressor.recipes.recipe import Recipe
from compressor.text import as_array, as_integers
from compressor.tokenizing.codec import Codec, as_string
from compressor.tokenizing.splitter import Splitter

_MOST_TOKENS = 256 + (1 << 20)


class IdMap:
    """Ids are 0 pad, 1 bos, 2 eos, 12 and 13 around raw text, 14 and 15 around compressed text,
    other `special_tokens` below 64, and 64 + symbol. A portable recipe leaves out 14 and 15."""

    def __init__(
        self,
        recipe: Recipe,
        splitter: Splitter | None,
        codec: Codec,
        special_tokens: Sequence[str] | None = None,
    ) -> None:
        """Use `Tokenizer.load`. With no splitter, the recipe's is made on the CPU when needed."""
        named = recipe.special_tokens if special_tokens is None else special_tokens
        self._names = special.special_names(named)
        self.recipe = replace(recipe, pack_bits=codec.pack_bits, special_tokens=tuple(named))
        self._splitter, self.codec = splitter, codec
        if not codec.usage.needs_our_class:
            for name in named:
                require(
                    self.tokens.count(vocabulary.TWIN + name) == 0,
                    f"the special token {name} is also the string of a code, and a tokenizer.json "
                    "cannot hold both; choose another name",
                )

    @cached_property
    def splitter(self) -> Splitter:
        """The `Splitter` that cuts its text."""
        return self._splitter or Splitter(self.recipe.split_settings({"device": "cpu"}))

    def token_bytes(self) -> list[bytes]:
        """The text that each id stands for. A special id has none."""
        if (coder := self.codec.listed) is None:
            raise CompressorError(
                f"an id of {self.recipe.name} stands for no fixed text; that needs lossless codes "
                "of up to 20 bits, each one symbol"
            )
        listed = [b""] * special.FIRST_SYMBOL + coder.strings
        return listed + [b""] * (self.vocab_size - len(listed))

    def byte_counts(self) -> Array:
        """For each id, as int32, the bytes of text that it stands for; 0 for a special token."""
        return np.fromiter(map(len, self.token_bytes()), np.int32)

    @property
    def vocab_size(self) -> int:
        """Every id is below this."""
        return special.FIRST_SYMBOL + self.codec.vocab_size

    @property
    def special_tokens(self) -> dict[str, int]:
        """The name of each id below 64."""
        return {name: number for number, name in enumerate(self._names)}

    @property
    def fingerprint(self) -> str:
        """The recipe's hash, over its cuts, codebook and coding flags."""
        return self.recipe.fingerprint

    @cached_property
    def tokens(self) -> list[str]:
        """Each id as the string that other libraries know it by."""
        codec = self.codec
        require(codec.vocab_size <= _MOST_TOKENS, "a list of tokens needs pack_bits of 20 or fewer")
        strings = codec.listed.strings if codec.listed else vocabulary.BYTES
        return vocabulary.tokens(strings, codec.vocab_size, self._names)

    def decode(
        self, ids: ArrayLike, *, skip_special_tokens: bool = True, errors: str = "replace"
    ) -> str:
        """The text of `ids`, raw and compressed alike.

        Turn `skip_special_tokens` off to see their names. `errors` is as in `bytes.decode`.
        """
        array = self.checked_ids(ids, errors)
        return as_string(self.decode_utf8(array, skip_special_tokens, errors), errors)

    def decode_batch(
        self,
        batch: Iterable[ArrayLike],
        *,
        skip_special_tokens: bool = True,
        errors: str = "replace",
    ) -> list[str]:
        """`decode` for each row of `batch`, with the same `skip_special_tokens` and `errors`."""
        return [
            self.decode(ids, skip_special_tokens=skip_special_tokens, errors=errors)
            for ids in batch
        ]

    def offsets(
        self, ids: ArrayLike, *, skip_special_tokens: bool = True, in_bytes: bool = False
    ) -> Array:
        """The start and end of each of `ids` in the decoded text.

        They count characters, or with `in_bytes` UTF-8 bytes. Ids that share a character or a code
        each get all of it. Fuzzy symbols have no offsets. `skip_special_tokens` is as for `decode`.
        """
        array = self.checked_ids(ids)
        is_symbol = array >= special.FIRST_SYMBOL
        symbol_spans = self.codec.offsets(array[is_symbol] - special.FIRST_SYMBOL)
        spans = np.zeros((len(array), 2), np.int64)
        spans[is_symbol] = symbol_spans
        spans[~is_symbol] = np.maximum.accumulate(spans[:, 1])[~is_symbol, None]
        if not skip_special_tokens:
            sizes = np.zeros(len(array), np.int64)
            sizes[~is_symbol] = [len(self._names[number].encode()) for number in array[~is_symbol]]
            spans += np.stack((sizes.cumsum() - sizes, sizes.cumsum()), axis=1)
        if in_bytes:
            return spans
        data = self.decode_utf8(array, skip_special_tokens, "strict")
        require(
            data.decode(errors="ignore").encode() == data,
            "these ids cut a character, so they have no character offsets; pass in_bytes=True",
        )
        begun = np.append(0, (as_array(data) & 0xC0 != 0x80).cumsum())  # characters before a byte
        is_empty = spans[:, 0] == spans[:, 1]
        after_first_byte = np.minimum(spans[:, 0] + 1, len(data))
        starts = np.where(is_empty, begun[spans[:, 0]], begun[after_first_byte] - 1)
        return np.stack((starts, begun[spans[:, 1]]), axis=1)

    def checked_ids(self, ids: ArrayLike, errors: str = "strict") -> Array:
        """A model with a padded embedding can write ids past ours. Unless `errors` is strict, each
        becomes the id of a byte that is never in UTF-8."""
        array = as_integers(ids, "ids")
        if errors != "strict":
            array = np.where(array < self.vocab_size, array, special.FIRST_SYMBOL + NOT_TEXT[0])
        if len(wrong := np.flatnonzero((array < 0) | (array >= self.vocab_size))):
            raise CompressorError(
                f"id {array[wrong[0]]} at index {wrong[0]} is outside 0 to {self.vocab_size - 1}"
            )
        return array

    def decode_utf8(self, ids: Array, skip_special_tokens: bool, errors: str) -> bytes:
        """A code never goes on past a special id, though a character may."""
        parts: list[bytes | memoryview] = []
        for run in np.split(ids, np.flatnonzero(ids < special.FIRST_SYMBOL)):
            if len(run) and run[0] < special.FIRST_SYMBOL:
                if not skip_special_tokens:
                    parts.append(self._names[run[0]].encode())
                run = run[1:]
            if len(run):
                parts.append(self.codec.decode_utf8(run - special.FIRST_SYMBOL, errors))
        return b"".join(parts)
