"""Tokenizer: text to the ids of a model, and back."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from compressor import ids as special
from compressor.coding.codec import Codec, as_string
from compressor.errors import CompressorError
from compressor.kernels.arrays import Array
from compressor.recipes import folder as recipe_folder
from compressor.recipes.finding import find
from compressor.recipes.recipe import Recipe
from compressor.splitting.splitter import Splitter, encode_texts
from compressor.storage import StrPath, path_of
from compressor.text import Text, as_batch, as_integers


class Tokenizer:
    """Ids are 0 pad, 1 bos, 2 eos, 12 and 13 around raw text, 14 and 15 around compressed text,
    and 64 + symbol."""

    def __init__(self, recipe: Recipe, splitter: Splitter, codec: Codec) -> None:
        """Use `Tokenizer.load`."""
        self._recipe, self.splitter, self.codec = recipe, splitter, codec

    @classmethod
    def load(
        cls,
        recipe: StrPath,
        *,
        pack_bits: int | None = None,
        device: str = "auto",
        entropy_model_path: str | None = None,
        firstbyte_prob_path: str | None = None,
    ) -> "Tokenizer":
        """From a bundled recipe's name, a recipe folder or an output.

        `device` is where a recipe's model runs, if it has one. The two paths supply a model or
        prior that an output was cut with and does not hold.
        """
        found = find(recipe)
        given = {
            "device": device,
            "entropy_model_path": entropy_model_path,
            "firstbyte_prob_path": firstbyte_prob_path,
        }
        codec = Codec(found.read_codebook(), found.code_settings(given), pack_bits)
        return cls(found, Splitter(found.split_settings(given)), codec)

    def save(self, folder: StrPath, *, overwrite: bool = False) -> None:
        """Write the whole recipe into a folder, beside whatever else is there."""
        path, codebook = path_of(folder), self.codec._codebook
        recipe_folder.write(path, self._recipe, codebook, self.splitter.settings, overwrite)

    @property
    def vocab_size(self) -> int:
        """Every id is below this."""
        return special.FIRST_SYMBOL + self.codec.vocab_size

    @property
    def fingerprint(self) -> str:
        """The recipe's hash, over its cuts, codebook and coding flags."""
        return self._recipe.fingerprint

    def encode(self, text: Text, *, add_special_tokens: bool = True) -> Array:
        """A whole sample from bos to eos as int64, or only the ids of its symbols."""
        uncut = self.splitter.is_implied_by(self.codec)
        symbols = self.codec.encode(text, None if uncut else self.splitter.split(text))
        return _ids(symbols, add_special_tokens)

    def encode_batch(
        self,
        texts: Iterable[Text],
        *,
        add_special_tokens: bool = True,
        num_threads: int | None = None,
    ) -> list[Array]:
        """`encode` for each text. Uses every core by default, and one in a worker process."""
        coded = encode_texts(self.splitter, self.codec, as_batch(texts), num_threads)
        return [_ids(symbols, add_special_tokens) for symbols in coded]

    def decode(
        self, ids: ArrayLike, *, skip_special_tokens: bool = True, errors: str = "replace"
    ) -> str:
        """The text of raw and compressed ids alike. `errors` is as in `bytes.decode`."""
        array = as_integers(ids, "ids")
        if len(wrong := np.flatnonzero((array < 0) | (array >= self.vocab_size))):
            raise CompressorError(
                f"id {array[wrong[0]]} at index {wrong[0]} is outside 0 to {self.vocab_size - 1}"
            )
        is_symbol = array >= special.FIRST_SYMBOL
        if skip_special_tokens:  # a code never goes on past a special id, though a character may
            runs = np.split(array - special.FIRST_SYMBOL, np.flatnonzero(~is_symbol))
            data = (
                self.codec._utf8(run[run >= 0], errors) for run in runs if run.max(initial=-1) >= 0
            )
            return as_string(b"".join(data), errors)
        parts = []
        for run in np.split(array, np.flatnonzero(~is_symbol)):
            if len(run) and run[0] < special.FIRST_SYMBOL:
                parts.append(special.NAMES.get(int(run[0]), f"<special_{run[0]}>"))
            parts.append(self.decode(run, errors=errors))
        return "".join(parts)

    def decode_batch(
        self,
        batch: Iterable[ArrayLike],
        *,
        skip_special_tokens: bool = True,
        errors: str = "replace",
    ) -> list[str]:
        return [
            self.decode(ids, skip_special_tokens=skip_special_tokens, errors=errors)
            for ids in batch
        ]

    def __repr__(self) -> str:
        return f"<Tokenizer {self._recipe.name}, fingerprint {self.fingerprint[:12]}>"


def _ids(symbols: Array, whole_sample: bool) -> Array:
    if not whole_sample:
        return symbols + special.FIRST_SYMBOL
    ids = np.empty(len(symbols) + 4, np.int64)
    np.add(symbols, special.FIRST_SYMBOL, out=ids[2:-2])
    ids[:2], ids[-2:] = (
        (special.BOS, special.COMPRESSED_OPEN),
        (special.COMPRESSED_CLOSE, special.EOS),
    )
    return ids
