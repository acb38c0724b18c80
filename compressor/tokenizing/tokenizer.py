"""Tokenizer: text to the ids of a model, and back."""

import logging
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Literal, overload

import numpy as np

from compressor import ids as special
from compressor.coding.coder import TextCoder
from compressor.coding.piece_kernel import MOST_BYTES
from compressor.errors import require
from compressor.kernels.arrays import Array, Frame
from compressor.recipes.recipe import Recipe
from compressor.recipes.recipe_folder import refuse_added_tokens
from compressor.storage import StrPath, path_of
from compressor.text import Text, as_array, as_batch, as_bytes
from compressor.tokenizing import healing, tokenizer_folder
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.healing import HealedPrompt
from compressor.tokenizing.id_map import IdMap
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter, encode_texts
from compressor.tokenizing.streaming import DecodeStream

log = logging.getLogger(__name__)
Allowed = Collection[str] | Literal["all"]


class Tokenizer(IdMap):
    """Turns text into a model's ids, and back. Make one with `Tokenizer.load`.

    Ids below 64 are special tokens, 64 to 319 are raw bytes, and the rest are codes.
    """

    _has_warned = False

    @classmethod
    def load(
        cls,
        recipe: StrPath,
        *,
        special_tokens: Sequence[str] | None = None,
        pack_bits: int | None = None,
        device: str = "auto",
        entropy_model_path: str | None = None,
        firstbyte_prob_path: str | None = None,
    ) -> "Tokenizer":
        """The tokenizer of a recipe.

        Args:
            recipe: A bundled recipe's name, or the folder of a recipe, output, export or model.
            special_tokens: Names for the free ids from 22 on; by default those that were saved.
            pack_bits: The width of a symbol, for codes that take several.
            device: Where the recipe's model runs, if it has one.
            entropy_model_path: The model that cut an output, if the output does not hold it.
            firstbyte_prob_path: The same for its prior.
        """
        given = {
            "device": device,
            "entropy_model_path": entropy_model_path,
            "firstbyte_prob_path": firstbyte_prob_path,
        }
        refuse_added_tokens(recipe)
        return cls.of(resolve(given | {"recipe": recipe}), device, pack_bits, special_tokens)

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        device: str = "auto",
        pack_bits: int | None = None,
        special_tokens: Sequence[str] | None = None,
    ) -> "Tokenizer":
        """For a recipe that `resolve` gave. Use `Tokenizer.load`."""
        given = {"device": device}
        only_decodes = recipe.cuts and not recipe.can_cut
        splitter = None if only_decodes else Splitter(recipe.split_settings(given))
        return cls(recipe, splitter, Codec.of(recipe, given, pack_bits), special_tokens)

    def save(self, folder: StrPath, *, overwrite: bool = False, raw: bool = False) -> None:
        """Write the recipe and the files of `transformers` into `folder`.

        Another recipe there is replaced only with `overwrite`. With `raw`, it writes only a
        standard tokenizer of the special tokens and the 256 bytes.
        """
        if raw:
            tokenizer_folder.save_raw(self._names, path_of(folder), overwrite)
        else:
            tokenizer_folder.save(self, path_of(folder), overwrite)

    def encode(
        self,
        text: Text,
        *,
        add_special_tokens: bool = True,
        raw: bool = False,
        allowed_special: Allowed = (),
    ) -> Array:
        """The ids of `text`, as int64.

        With `add_special_tokens` they are a whole sample, from bos to eos. With `raw` they are its
        bytes. Text that spells a special token stays text, unless `allowed_special` names that
        token or is "all".
        """
        if allowed_special or raw:
            symbols = self._between_specials(self._stretches(text, allowed_special), raw)
        elif (direct := self.direct) and len(data := as_bytes(text)) < MOST_BYTES:
            return direct.encode(data, self._frame(add_special_tokens, raw))
        else:
            symbols = self._symbols(text)
        return self._frame(add_special_tokens, raw).around(symbols)

    def encode_batch(
        self,
        texts: Iterable[Text],
        *,
        add_special_tokens: bool = True,
        raw: bool = False,
        allowed_special: Allowed = (),
        num_threads: int | None = None,
    ) -> list[Array]:
        """`encode` for each of `texts`, with the same `add_special_tokens`, `raw` and
        `allowed_special`. `num_threads` is every core by default, and one in a worker process.
        """
        batch = as_batch(texts)
        if allowed_special or raw:
            divided = (self._stretches(text, allowed_special) for text in batch)
            coded = [self._between_specials(stretches, raw) for stretches in divided]
        else:
            coded = encode_texts(self.splitter, self.codec, batch, num_threads)
        return list(map(self._frame(add_special_tokens, raw).around, coded))

    @overload
    def encode_prompt(
        self,
        text: Text,
        raw: bool = ...,
        *,
        allowed_special: Allowed = ...,
        heal: Literal[False] = ...,
    ) -> Array: ...
    @overload
    def encode_prompt(
        self, text: Text, raw: bool = ..., *, allowed_special: Allowed = ..., heal: Literal[True]
    ) -> HealedPrompt: ...
    def encode_prompt(
        self, text: Text, raw: bool = False, *, allowed_special: Allowed = (), heal: bool = False
    ) -> Array | HealedPrompt:
        """The ids of `text` as a sample that is left open, for generation.

        A prompt may end inside a window, which the model never saw cut there. With `heal`, the
        result is a `HealedPrompt`. `raw` and `allowed_special` are as for `encode`.
        """
        if not raw:
            self._warn_if_cut_by_quantiles()
        stretches = self._stretches(text, allowed_special)
        frame = self._frame(True, raw)
        ids = frame.around(self._between_specials(stretches, raw))[: -len(frame.closing)]
        if not heal:
            return ids
        if raw:
            return HealedPrompt(ids, b"", self.vocab_size)
        return healing.heal(ids, self.splitter, self.codec)

    def decode_stream(
        self, *, skip_special_tokens: bool = True, errors: str = "replace"
    ) -> DecodeStream:
        """A decoder for ids that come one by one. It holds back a character until it is whole.

        `skip_special_tokens` and `errors` are as for `decode`.
        """
        return DecodeStream(self, skip_special_tokens, errors)

    def _frame(self, whole_sample: bool, raw: bool) -> Frame:
        if not whole_sample:
            return special.BARE
        return special.RAW if raw else self.codec.usage.frame

    def _symbols(self, text: Text) -> Array:
        uncut = self.splitter.is_implied_by(self.codec)
        return self.codec.encode(text, None if uncut else self.splitter.split(text))

    def _stretches(self, text: Text, allowed: Allowed) -> list[str]:
        """As `ids.split_at`, with each byte as one character, so that any bytes can pass."""
        require(
            allowed == "all" or not isinstance(allowed, str),
            'allowed_special must be "all" or a collection of names',
        )
        names = self._names if allowed == "all" else allowed
        for name in names:
            require(name in self._names, f"{name!r} is not one of the special_tokens")
        spelled = [name.encode().decode("latin-1") for name in names]
        return special.split_at(as_bytes(text).decode("latin-1"), spelled)

    def _between_specials(self, stretches: list[str], raw: bool) -> Array:
        """The stretches' symbols, each coded by itself, with each special id as a negative
        symbol."""
        parts = []
        for place, stretch in enumerate(stretches):
            data = stretch.encode("latin-1")
            if place % 2:
                parts.append(np.array([self._names.index(data.decode()) - special.FIRST_SYMBOL]))
            else:
                parts.append(as_array(data).astype(np.int64) if raw else self._symbols(data))
        return np.concatenate(parts)

    def _warn_if_cut_by_quantiles(self) -> None:
        if self.splitter.settings.uses_quantiles and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The recipe %s cuts at quantiles of each whole document, so a prompt is seldom "
                "coded as it was in training. Prompt with raw=True, or make the data with a fitted "
                "recipe such as general-v2, or with the thresholds of `entropy-window calibrate`",
                self.recipe.name,
            )

    @cached_property
    def direct(self) -> TextCoder | None:
        """The coder, if one call of a kernel takes text to its symbols."""
        return self.splitter.direct(self.codec)

    def __reduce__(self) -> tuple[object, ...]:
        return Tokenizer, (self.recipe, self._splitter, self.codec)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.recipe.name}, fingerprint {self.fingerprint[:12]}>"
