"""Codec: text to symbols and back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from compressor import telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding import broken_codes, codebooks, stored_symbols
from compressor.coding.coder import AS_PROXY, TextCoder
from compressor.coding.listed import ListedCoder
from compressor.errors import CompressorError, require
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.cuts import are_starts
from compressor.recipes.recipe import Recipe
from compressor.settings import CodeSettings, Options, given_options
from compressor.storage import StrPath
from compressor.text import Text, as_array, as_batch, as_integers
from compressor.threads import default_threads
from compressor.tokenizing.resolver import resolve

_NO_CUTS = np.zeros(0, np.int64)


class Codec:
    """Turns text into int64 symbols: 0-255 is a raw byte, and 256 + code a window. They decode to
    the same text, unless the codec is fuzzy."""

    def __init__(self, codebook: ArrayFile, settings: CodeSettings, pack_bits: int | None = None):
        """Use `Codec.load`."""
        self.codebook = codebook
        self._settings = replace(
            settings, compression_model_path=None, firstbyte_prob_path=None, codebook=None
        )
        self.bits: int = codebook.about["bits"]
        self.pack_bits = stored_symbols.choose_pack_bits(self.bits, pack_bits)
        self.symbols_per_code = self.bits // self.pack_bits
        self._coder_bits = stored_symbols.choose_pack_bits(self.bits)
        self.is_packed_as_usual = self.pack_bits == self._coder_bits
        self.coder = codebooks.coder_for(codebook, settings)
        self.usage = self.coder.usage if self.symbols_per_code == 1 else AS_PROXY

    @classmethod
    def load(
        cls,
        path: StrPath | None = None,
        *,
        pack_bits: int | None = None,
        output_window_size: int | None = None,
        iterative_compress: bool | None = None,
        force_padding_to_threshold: bool | None = None,
        compression_model_path: str | None = None,
        firstbyte_prob_path: str | None = None,
        codebook: str | None = None,
        device: str | None = None,
        max_compression_batch_size: int | None = None,
        fuzzy: bool | None = None,
    ) -> "Codec":
        """The codec of a recipe, an output folder, a model or a codebook file.

        One must be named, since symbols do not show which codebook made them. An option that is
        left out has the value that `path` implies, or else the default of the commands.

        Args:
            path: A bundled recipe's name, or a folder or file.
            pack_bits: The width of a symbol, up to 32. A wider code becomes several symbols.
            output_window_size: The width of a code, from 8 to 64 bits.
            iterative_compress: Whether a segment is coded past its first window.
            force_padding_to_threshold: Whether a window is coded even if that saves no bytes.
            compression_model_path: The model behind the codes, in place of `path`.
            firstbyte_prob_path: The prior for a window's first byte.
            codebook: A codebook file, in place of a model and a prior.
            device: Where a transformer runs.
            max_compression_batch_size: The most windows that it takes at once.
            fuzzy: Whether to use many-to-one codes, which cannot be decoded.
        """
        options = given_options(CodeSettings, locals())
        CodeSettings(**options)  # refuses a bad value
        require(
            path or compression_model_path or codebook,
            "Codec.load needs to know which codes: name the output folder or recipe that made your "
            "symbols, or one of fast-v2 (the default of the commands), fast-v1, code-v1, "
            "general-v2 and general-v1. For another width or fuzzy codes, pass the name as "
            "compression_model_path",
        )
        return cls.of(resolve(options | {"recipe": path}, cuts=False), options, pack_bits)

    @classmethod
    def of(cls, recipe: Recipe, flags: Options, pack_bits: int | None = None) -> "Codec":
        """Internal: the codec of a recipe that `resolve` gave."""
        pack_bits = recipe.pack_bits if pack_bits is None else pack_bits
        return cls(recipe.read_codebook(), recipe.code_settings(flags), pack_bits)

    @property
    def vocab_size(self) -> int:
        """Every symbol is below this."""
        is_whole = self.symbols_per_code == 1
        return 256 + (self.coder.vocabulary_codes if is_whole else 1 << self.pack_bits)

    @property
    def num_parameters(self) -> int:
        """The size of the model that runs while coding: 0 for windows of up to 20 bits."""
        return self.coder.num_parameters

    @property
    def listed(self) -> ListedCoder | None:
        """The coder, if each symbol stands for a string that it lists."""
        is_whole = self.symbols_per_code == 1 and self.coder.is_lossless
        return self.coder if is_whole and isinstance(self.coder, ListedCoder) else None

    @property
    def uncut(self) -> TextCoder | None:
        """What `encode` comes to without starts, where that is one call of a kernel."""
        return self.coder.uncut if self.is_packed_as_usual else None

    @property
    def device(self) -> str:
        """Where its model runs, or "cpu" if none does."""
        return self.coder.device

    @property
    def fingerprint(self) -> str:
        """The hash of the codebook. Symbols decode only with the codebook that made them."""
        return self.codebook.fingerprint

    def encode(self, text: Text, starts: ArrayLike | None = None) -> Array:
        """The symbols of `text`. `starts` are the byte offsets of its cuts; by default none."""
        data = as_array(text)
        return self._from_coder(self.coder.encode(data, _checked(starts, len(data))))

    def encode_batch(
        self,
        texts: Iterable[Text],
        starts: Sequence[ArrayLike | None] | None = None,
        num_threads: int | None = None,
    ) -> list[Array]:
        """`encode` for each of `texts`, with its own `starts`.

        `num_threads` is every core by default, and one in a worker process.
        """
        batch = as_batch(texts)
        starts = [None] * len(batch) if starts is None else starts
        require(len(starts) == len(batch), f"got {len(batch)} texts but {len(starts)} starts")
        cuts = [_checked(s, len(text)) for text, s in zip(batch, starts, strict=True)]
        joined = Ragged.of_texts(batch), Ragged.of_integers(cuts)
        return self.encode_joined(*joined, num_threads).rows()

    def encode_joined(self, texts: Ragged, starts: Ragged | None, threads: int | None) -> Ragged:
        """For a job: `encode_batch` in arrays, with starts that are known to fit."""
        starts = starts or Ragged(_NO_CUTS, np.zeros_like(texts.bounds))
        with telemetry.span("coding", len(texts.values), self.device):
            coded = self.coder.encode_batch(texts, starts, threads or default_threads())
        if self.is_packed_as_usual:
            return coded
        return Ragged.of_integers([self._from_coder(symbols) for symbols in coded.rows()])

    def decode(self, symbols: ArrayLike, errors: str = "strict") -> str:
        """The text of `symbols`. If they may cut a character or a code, set `errors` to
        "replace"."""
        return as_string(self.decode_utf8(symbols, errors), errors)

    def decode_utf8(self, symbols: ArrayLike, errors: str) -> bytes | memoryview:
        """Unless `errors` is strict, a code that is cut or unknown becomes an invalid byte."""
        array = as_integers(symbols, "symbols")
        try:
            return self.coder.decode_batch([self._for_coder(array)])[0].data
        except CompressorError:
            may_mend = errors != "strict" and self.coder.is_lossless
            if not may_mend or array.min() < 0 or array.max() >= self.vocab_size:
                raise
        return broken_codes.decode_around_faults(self.decode_bytes, array, self.symbols_per_code)

    def decode_bytes(self, symbols: ArrayLike) -> bytes:
        """The bytes of `symbols`, which need not be UTF-8."""
        return self.coder.decode_batch([self._for_coder(symbols)])[0].tobytes()

    def decode_batch(self, batch: Iterable[ArrayLike], errors: str = "strict") -> list[str]:
        """`decode` for each row of `batch`, with the same `errors`."""
        arrays = [as_integers(symbols, "symbols") for symbols in batch]
        try:
            return [as_string(data, errors) for data in self.decode_bytes_batch(arrays)]
        except CompressorError:
            return [self.decode(symbols, errors) for symbols in arrays]

    def decode_bytes_batch(self, batch: Iterable[ArrayLike]) -> list[bytes]:
        """`decode_bytes` for each row of `batch`."""
        with telemetry.span("coding", device=self.device) as span:
            decoded = self.coder.decode_batch([self._for_coder(symbols) for symbols in batch])
            span.bytes = sum(map(len, decoded))
        return [data.tobytes() for data in decoded]

    def offsets(self, symbols: ArrayLike) -> Array:
        """The start and end, in bytes, of each of `symbols`. Those of one code share a span."""
        whole = self._for_coder(symbols)
        lengths = self.coder.window_lengths(whole)
        spans = np.stack((lengths.cumsum() - lengths, lengths.cumsum()), axis=1)
        is_code = whole[stored_symbols.window_openers(whole, self.bits // self._coder_bits)] >= 256
        return spans.repeat(np.where(is_code, self.symbols_per_code, 1), axis=0)

    def window(self, code: int) -> bytes:
        """The bytes that `code` stands for. The last codes of a width may be unused."""
        require(0 <= code < 1 << self.bits, f"code {code} is not a number of {self.bits} bits")
        shifts = range(self.bits - self.pack_bits, -1, -self.pack_bits)
        return self.decode_bytes([256 + (int(code) >> n) % (1 << self.pack_bits) for n in shifts])

    def to_field(self, symbols: ArrayLike) -> str:
        """`symbols` as an output file stores them, under `field_name`."""
        return stored_symbols.write(
            as_integers(symbols, "symbols"), self.bits, self.pack_bits
        ).decode()

    def from_field(self, stored: str | bytes) -> Array:
        """The symbols in `stored`, the value of an output's field."""
        return stored_symbols.read(stored, self.bits, self.pack_bits)

    @property
    def field_name(self) -> str:
        """The field of an output's records that holds the symbols."""
        return stored_symbols.name(self.bits)

    def to_fields(self, symbols: Ragged) -> Ragged:
        """For a job: each text's field as a JSON string."""
        return stored_symbols.write_each(symbols, self.bits, self.pack_bits)

    def _from_coder(self, symbols: Array) -> Array:
        if self.is_packed_as_usual:
            return symbols
        return stored_symbols.repack(symbols, self.bits, self._coder_bits, self.pack_bits)

    def _for_coder(self, symbols: ArrayLike) -> Array:
        array = as_integers(symbols, "symbols")
        if self.is_packed_as_usual:
            return array
        return stored_symbols.repack(array, self.bits, self.pack_bits, self._coder_bits)

    def __reduce__(self) -> tuple[object, ...]:
        return Codec, (self.codebook, self._settings, self.pack_bits)

    def __repr__(self) -> str:
        return f"<Codec of {self.bits} bits, fingerprint {self.fingerprint[:12]}>"


class LastCodec:
    """Gives the codec of a codebook, and keeps the last: a corpus's files mostly share one."""

    def __init__(self, settings: CodeSettings) -> None:
        self._settings = settings
        self._codec: Codec | None = None

    def __call__(self, codebook: ArrayFile) -> Codec:
        if (codec := self._codec) is None or codec.fingerprint != codebook.fingerprint:
            codec = self._codec = Codec(codebook, self._settings)
        return codec


def _checked(starts: ArrayLike | None, size: int) -> Array:
    if starts is None:
        return _NO_CUTS
    array = as_integers(starts, "starts")
    if not are_starts(array, size):
        raise CompressorError(f"starts must be rising byte offsets within the text's {size} bytes")
    return array


def as_string(data: bytes | memoryview, errors: str) -> str:
    try:
        return str(data, "utf-8", errors)
    except UnicodeDecodeError as problem:
        raise CompressorError(
            f"the decoded bytes are not UTF-8 at byte {problem.start}; use decode_bytes, or pass "
            "errors='replace'"
        ) from None
