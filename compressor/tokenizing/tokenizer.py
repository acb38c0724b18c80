"""Tokenizer: text to the ids of a model, and back."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from compressor import ids as special
from compressor.coding import vocabulary
from compressor.coding.coder import TextCoder
from compressor.coding.uncut import MOST_BYTES
from compressor.errors import CompressorError, require
from compressor.kernels.arrays import Array
from compressor.recipes.recipe import Recipe
from compressor.recipes.recipe_folder import refuse_added_tokens
from compressor.storage import StrPath, path_of
from compressor.text import Text, as_array, as_batch, as_bytes, as_integers
from compressor.tokenizing import healing, saving
from compressor.tokenizing.codec import Codec, as_string
from compressor.tokenizing.healing import HealedPrompt
from compressor.tokenizing.resolving import find
from compressor.tokenizing.splitter import Splitter, encode_texts
from compressor.tokenizing.streaming import DecodeStream

log = logging.getLogger(__name__)
Allowed = Collection[str] | Literal["all"]
_MOST_TOKENS = 256 + (1 << 20)
# Frames, as a `TextCoder` takes them: the first id, and then the ids before and after the symbols.
_BARE, _PORTABLE, _RAW, _COMPRESSED = (
    np.array([special.FIRST_SYMBOL, *around])
    for around in (
        (),
        (special.BOS, special.EOS),
        (special.BOS, special.RAW_OPEN, special.RAW_CLOSE, special.EOS),
        (special.BOS, special.COMPRESSED_OPEN, special.COMPRESSED_CLOSE, special.EOS),
    )
)


class Tokenizer:
    """Ids are 0 pad, 1 bos, 2 eos, 12 and 13 around raw text, 14 and 15 around compressed text,
    other `special_tokens` below 64, and 64 + symbol. A portable recipe leaves out 14 and 15."""

    def __init__(
        self, recipe: Recipe, splitter: Splitter | None, codec: Codec,
        special_tokens: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """Use `Tokenizer.load`. With no splitter, the recipe's is made on the CPU when needed."""
        named = recipe.special_tokens if special_tokens is None else special_tokens
        self._names = special.special_names(named)
        self.recipe = replace(recipe, pack_bits=codec.pack_bits, special_tokens=tuple(named))
        self._splitter, self.codec, self._has_warned = splitter, codec, False
        self.sample_frame = _PORTABLE if codec.is_portable else _COMPRESSED
        for name in named if codec.is_portable else ():
            require(
                self.tokens.count(vocabulary.TWIN + name) == 0,
                f"the special token {name} is also the string of a code, and a tokenizer.json "
                "cannot hold both; choose another name",
            )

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
        """From a bundled recipe's name, or the folder of a recipe, output, export or model.

        `special_tokens` name the free ids from 22 on. They and `pack_bits` default to those that
        the folder was saved with. `device` is where a recipe's model runs, if it has one. The two
        paths supply a model or prior that an output was cut with and does not hold.
        """
        given = {
            "device": device,
            "entropy_model_path": entropy_model_path,
            "firstbyte_prob_path": firstbyte_prob_path,
        }
        refuse_added_tokens(recipe)
        found = find(recipe, given)
        codec = Codec.of(found, given, pack_bits)
        return cls(found, Splitter(found.split_settings(given)), codec, special_tokens)

    @cached_property
    def splitter(self) -> Splitter:
        return self._splitter or Splitter(self.recipe.split_settings({"device": "cpu"}))

    def save(self, folder: StrPath, *, overwrite: bool = False, raw: bool = False) -> None:
        """Write the whole recipe and the files of `transformers`, beside whatever else is there.

        With `raw`, write only a stock tokenizer of the special tokens and the 256 bytes.
        """
        if raw:
            saving.save_raw(self._names, path_of(folder), overwrite)
        else:
            saving.save(self, path_of(folder), overwrite)

    def token_bytes(self) -> list[bytes]:
        """The text that each id stands for, as bits per byte needs it. A special id has none."""
        if (coder := self.codec.listed) is None:
            raise CompressorError(
                "token_bytes needs lossless codes of up to 20 bits, each one symbol"
            )
        listed = [b""] * special.FIRST_SYMBOL + coder.strings
        return listed + [b""] * (self.vocab_size - len(listed))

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

    def encode(
        self,
        text: Text,
        *,
        add_special_tokens: bool = True,
        raw: bool = False,
        allowed_special: Allowed = (),
    ) -> Array:
        """A whole sample from bos to eos as int64, or only the ids of its symbols.

        With `raw` the symbols are its bytes. Text that spells a special token stays text, unless
        `allowed_special` names that token or is "all".
        """
        if allowed_special or raw:
            symbols = self._between_specials(self._stretches(text, allowed_special), raw)
        elif (direct := self.direct) and len(data := as_bytes(text)) < MOST_BYTES:
            return direct.encode(data, self.sample_frame if add_special_tokens else _BARE)
        else:
            symbols = self._symbols(text)
        return _ids(symbols, self._frame(add_special_tokens, raw))

    def encode_batch(
        self,
        texts: Iterable[Text],
        *,
        add_special_tokens: bool = True,
        raw: bool = False,
        allowed_special: Allowed = (),
        num_threads: int | None = None,
    ) -> list[Array]:
        """`encode` for each text. Uses every core by default, and one in a worker process."""
        batch = as_batch(texts)
        if allowed_special or raw:
            divided = (self._stretches(text, allowed_special) for text in batch)
            coded = [self._between_specials(stretches, raw) for stretches in divided]
        else:
            coded = encode_texts(self.splitter, self.codec, batch, num_threads)
        return [_ids(symbols, self._frame(add_special_tokens, raw)) for symbols in coded]

    @overload
    def encode_prompt(
        self, text: Text, raw: bool = ..., *, allowed_special: Allowed = ...,
        heal: Literal[False] = ...,
    ) -> Array: ...  # fmt: skip
    @overload
    def encode_prompt(
        self, text: Text, raw: bool = ..., *, allowed_special: Allowed = ..., heal: Literal[True]
    ) -> HealedPrompt: ...
    def encode_prompt(
        self, text: Text, raw: bool = False, *, allowed_special: Allowed = (), heal: bool = False
    ) -> Array | HealedPrompt:
        """A sample that is left open, for generation.

        A prompt may end inside a window, which the model never saw cut there. With `heal`, the
        result leaves out the windows that more text could change, and says which ids may follow.
        """
        if not raw:
            self._warn_if_cut_by_quantiles()
        stretches = self._stretches(text, allowed_special)
        frame = self._frame(True, raw)
        ids = _ids(self._between_specials(stretches, raw), frame)[: -(len(frame) // 2)]
        if not heal:
            return ids
        if raw:
            return HealedPrompt(ids, b"", self.vocab_size)
        return healing.heal(ids, self.splitter, self.codec)

    def decode(
        self, ids: ArrayLike, *, skip_special_tokens: bool = True, errors: str = "replace"
    ) -> str:
        """The text of raw and compressed ids alike. `errors` is as in `bytes.decode`."""
        return as_string(
            self.decode_utf8(self.checked_ids(ids), skip_special_tokens, errors), errors
        )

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

    def decode_stream(
        self, *, skip_special_tokens: bool = True, errors: str = "replace"
    ) -> DecodeStream:
        """Decodes ids as they come, and holds back a character until it is whole."""
        return DecodeStream(self, skip_special_tokens, errors)

    def offsets(
        self, ids: ArrayLike, *, skip_special_tokens: bool = True, in_bytes: bool = False
    ) -> Array:
        """[ids, 2]: each id's characters [start, end) in what `decode` gives, or its UTF-8 bytes.

        Ids that share a character or a code each get all of it. A skipped id's span is empty.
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
        starts = np.where(is_empty, begun[spans[:, 0]], begun[spans[:, 0] + ~is_empty] - 1)
        return np.stack((starts, begun[spans[:, 1]]), axis=1)

    def _frame(self, whole_sample: bool, raw: bool) -> Array:
        return (_RAW if raw else self.sample_frame) if whole_sample else _BARE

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
        """Each stretch is coded by itself. A special id stands here as a negative symbol."""
        parts = []
        for place, stretch in enumerate(stretches):
            data = stretch.encode("latin-1")
            if place % 2:
                parts.append(np.array([self._names.index(data.decode()) - special.FIRST_SYMBOL]))
            else:
                parts.append(as_array(data).astype(np.int64) if raw else self._symbols(data))
        return np.concatenate(parts)

    def checked_ids(self, ids: ArrayLike) -> Array:
        array = as_integers(ids, "ids")
        if len(wrong := np.flatnonzero((array < 0) | (array >= self.vocab_size))):
            raise CompressorError(
                f"id {array[wrong[0]]} at index {wrong[0]} is outside 0 to {self.vocab_size - 1}"
            )
        return array

    def decode_utf8(self, ids: Array, skip_special_tokens: bool, errors: str) -> bytes:
        """A code never goes on past a special id, though a character may."""
        parts = []
        for run in np.split(ids, np.flatnonzero(ids < special.FIRST_SYMBOL)):
            if len(run) and run[0] < special.FIRST_SYMBOL:
                parts += [] if skip_special_tokens else [self._names[run[0]].encode()]
                run = run[1:]
            if len(run):
                parts.append(self.codec.decode_utf8(run - special.FIRST_SYMBOL, errors))
        return b"".join(parts)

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
        return self.codec.uncut if self.splitter.is_implied_by(self.codec) else None

    @cached_property
    def tokens(self) -> list[str]:
        """Each id as the string that other libraries know it by."""
        codec = self.codec
        require(codec.vocab_size <= _MOST_TOKENS, "a list of tokens needs pack_bits of 20 or fewer")
        strings = codec.listed.strings if codec.listed else vocabulary.BYTES
        return vocabulary.tokens(strings, codec.vocab_size, self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self.recipe, self._splitter, self.codec)

    def __repr__(self) -> str:
        return f"<Tokenizer {self.recipe.name}, fingerprint {self.fingerprint[:12]}>"


def _ids(symbols: Array, frame: Array) -> Array:
    half, ids = len(frame) // 2, np.empty(len(symbols) + len(frame) - 1, np.int64)
    np.add(symbols, frame[0], out=ids[half : half + len(symbols)])
    ids[:half], ids[half + len(symbols) :] = frame[1 : 1 + half], frame[1 + half :]
    return ids
