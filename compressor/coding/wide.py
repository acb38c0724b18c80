"""What the coders for windows of 21 to 64 bits share. An integer model runs while they code."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding import stored_symbols
from compressor.coding.coder import Coder
from compressor.coding.prior import Prior
from compressor.errors import CompressorError, require
from compressor.kernels import arithmetic
from compressor.kernels.arithmetic import OPENS_WINDOW, RAW
from compressor.kernels.arrays import Array, Ragged
from compressor.settings import MAX_WINDOW_BYTES, CodeSettings
from compressor.threads import default_threads

PRIOR_TOTAL = 1 << 28


def prior_counts(prior: Prior) -> Array:
    return np.round(np.array(prior) * PRIOR_TOTAL).astype("<i8")


def first_bounds(codebook: ArrayFile) -> Array:
    """The whole range, as the prior divides it."""
    bounds, room = np.zeros(257, np.uint64), np.uint64(min(2 ** codebook.about["bits"], 2**64 - 1))
    arithmetic.divide(room, codebook.arrays["prior"].copy(), bounds)
    return bounds


class WideCoder(Coder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings)
        self._longest = codebook.about["max_window_bytes"]
        prior = codebook.arrays.get("prior", np.zeros(0))
        require(
            prior.shape == (256,)
            and prior.min() >= 0
            and 0 < prior.sum() < 2 * PRIOR_TOTAL
            and 0 < self._longest <= MAX_WINDOW_BYTES,
            f"{codebook.path} is not a consistent codebook",
        )
        bits = codebook.about["bits"]
        self._pack_bits = stored_symbols.choose_pack_bits(bits)
        self._shifts = np.arange(0, bits, self._pack_bits, dtype=np.uint64)[::-1]
        self._raw_up_to = 0 if settings.force_padding_to_threshold else (bits + 7) // 8

    @abstractmethod
    def _code_segments(self, segments: Ragged, threads: int, roles: Array, codes: Array) -> None:
        """Set each byte's role, and the code at each byte that opens a window."""

    @abstractmethod
    def _spell_codes(self, codes: Array, strings: Array, lengths: Array) -> None:
        """A code that no string has keeps its length of 0."""

    def encode(self, data: Array, starts: Array) -> Array:
        texts, cuts = Ragged.of_one(data), Ragged.of_one(starts)
        return self.encode_batch(texts, cuts, default_threads()).values

    def encode_batch(self, texts: Ragged, starts: Ragged, threads: int) -> Ragged:
        data, is_edge = texts.values, np.zeros(len(texts.values) + 1, bool)
        is_edge[texts.bounds] = True
        is_edge[starts.values + texts.bounds[:-1].repeat(np.diff(starts.bounds))] = True
        roles, codes = np.full(len(data), RAW, np.uint8), np.zeros(len(data), np.uint64)
        if len(data):
            self._code_segments(Ragged(data, np.flatnonzero(is_edge)), threads, roles, codes)
        counts = np.select((roles == RAW, roles == OPENS_WINDOW), (1, len(self._shifts)))
        symbols = data.repeat(counts).astype(np.int64)
        pieces = codes[roles == OPENS_WINDOW, None] >> self._shifts
        pieces &= np.uint64(2**self._pack_bits - 1)
        symbols[roles.repeat(counts) == OPENS_WINDOW] = 256 + pieces.ravel().astype(np.int64)
        return Ragged(symbols, np.append(0, counts.cumsum())[texts.bounds])

    def decode_batch(self, batch: Sequence[Array]) -> list[Array]:
        columns = np.arange(self._longest)
        return [strings[columns < lengths[:, None]] for strings, lengths in self._spell(batch)]

    def window_lengths(self, symbols: Array) -> Array:
        return self._spell([symbols])[0][1]

    def _spell(self, batch: Sequence[Array]) -> list[tuple[Array, Array]]:
        """For each sequence, the bytes and length of each window, a raw byte counting as one."""
        if not batch:
            return []
        windows = [self._windows(symbols) for symbols in batch]
        codes = np.unique(np.concatenate([its_codes for _, its_codes in windows]))
        strings = np.zeros((len(codes), self._longest), np.uint8)
        lengths = np.zeros(len(codes), np.int64)
        self._spell_codes(codes, strings, lengths)
        if not lengths.all():
            raise CompressorError(f"code {codes[lengths.argmin()]} is not in the codebook")
        spelled = []
        for firsts, its_codes in windows:
            rows, sizes = np.zeros((len(firsts), self._longest), np.uint8), np.ones_like(firsts)
            rows[:, 0], found = firsts.astype(np.uint8), codes.searchsorted(its_codes)
            rows[firsts >= 256], sizes[firsts >= 256] = strings[found], lengths[found]
            spelled.append((rows, sizes))
        return spelled

    def _windows(self, symbols: Array) -> tuple[Array, Array]:
        """Each window's first symbol, and the codes."""
        stored_symbols.write(symbols, self._codebook.about["bits"], self._pack_bits)  # checks them
        pieces = (symbols[symbols >= 256] - 256).astype(np.uint64).reshape(-1, len(self._shifts))
        opens = stored_symbols.window_openers(symbols, len(self._shifts))
        return symbols[opens], (pieces << self._shifts).sum(1, dtype=np.uint64)
