"""What the coders share whose codebook lists its strings: decoding, healing and batches."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding.coder import FITTED_ON, Coder
from compressor.errors import CompressorError, require
from compressor.kernels import walk
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.intrinsics import COPY_BYTES
from compressor.settings import MAX_WINDOW_BYTES, CodeSettings
from compressor.threads import in_groups


class ListedCoder(Coder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings, types: dict[str, str]) -> None:
        """The kernels check no bounds, so a subclass checks every index in its own arrays."""
        super().__init__(codebook, settings)
        self._inconsistent = f"{codebook.path} is not a consistent codebook"
        found = {
            name: array.dtype.str for name, array in codebook.arrays.items() if array.ndim == 1
        }
        found.pop(FITTED_ON, None)
        require(found == {"offsets": "<u4", "strings": "|u1", **types}, self._inconsistent)
        self._offsets, self._strings = codebook.arrays["offsets"], codebook.arrays["strings"]
        self.code_count = len(self._offsets) - 257
        require(
            0 <= self.code_count <= self.vocabulary_codes <= 1 << codebook.about["bits"]
            and (self._offsets[1:] > self._offsets[:-1]).all()
            and int(self._offsets[-1]) + COPY_BYTES <= len(self._strings),
            self._inconsistent,
        )

    @cached_property
    def strings(self) -> list[bytes]:
        data = self._strings.tobytes()
        return [data[start:stop] for start, stop in pairwise(self._offsets.tolist())]

    @cached_property
    def _sorted(self) -> tuple[list[bytes], list[int]]:
        """The codes' strings in order, and their symbols."""
        symbols = sorted(range(256, len(self.strings)), key=self.strings.__getitem__)
        return [self.strings[symbol] for symbol in symbols], symbols

    def starting_with(self, text: bytes) -> list[int]:
        """The symbols of the codes whose strings begin with the text."""
        strings, symbols = self._sorted
        first = bisect_left(strings, text)
        return symbols[
            first : bisect_left(strings, True, first, key=lambda s: s[: len(text)] != text)
        ]

    def symbol_of(self, text: bytes) -> int | None:
        """The symbol of the code for exactly this text, if there is one."""
        strings, symbols = self._sorted
        at = bisect_left(strings, text)
        return symbols[at] if strings[at : at + 1] == [text] else None

    def settled_windows(self, windows: Sequence[bytes]) -> int:
        """How many of a text's first windows stay as they are, whatever text follows."""
        text, start = b"".join(windows), 0
        may_change = self._open_end(text)
        for count, window in enumerate(windows):
            if len(text) - start <= MAX_WINDOW_BYTES and (
                self.starting_with(text[start:]) or may_change(start, start + len(window))
            ):
                return count
            start += len(window)
        return len(windows)

    def _open_end(self, text: bytes) -> Callable[[int, int], bool]:
        """Tells whether more text could change the window [start, end), other than by making the
        rest of the text part of one code."""
        return lambda start, end: False

    @abstractmethod
    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        """Texts end to end, to their symbols end to end and the bounds between those.

        places[t] is where text t begins in `data` and in `starts`.
        """

    def encode_batch(self, texts: Ragged, starts: Ragged, threads: int) -> Ragged:
        def encode_group(first: int, stop: int) -> Ragged:
            some, cuts = texts.part(first, stop), starts.part(first, stop)
            places = np.column_stack((some.bounds, cuts.bounds))
            return Ragged(*self._encode_many(some.values, cuts.values, places))

        return Ragged.concatenate(in_groups(encode_group, texts, threads))

    def decode_batch(self, batch: Sequence[Array]) -> list[Array]:
        return [self._decode(symbols) for symbols in batch]

    def window_lengths(self, symbols: Array) -> Array:
        self._decode(symbols)
        return (self._offsets[symbols + 1] - self._offsets[symbols]).astype(np.int64)

    def _decode(self, symbols: Array) -> Array:
        data, bad = walk.decode(self._offsets, self._strings, symbols)
        if bad >= 0:
            raise CompressorError(
                f"symbol {symbols[bad]} at index {bad} is not in the codebook, whose symbols run "
                f"from 0 to {255 + self.code_count}"
            )
        return data
