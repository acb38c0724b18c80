"""A fitted codebook whose strings were counted inside the segments of some cuts.

It stands in for the codebook that a model's predictions give, so it follows the coding flags too.
"""

import math
from functools import cached_property

import numpy as np

from compressor.arrayfile import ArrayFile
from compressor.coding.fitted import CACHE_BYTES, FittedCoder
from compressor.coding.piece_kernel import PieceKernel
from compressor.coding.pieces import Edges
from compressor.kernels import cached_matching, piece_cuts
from compressor.kernels.arrays import Array
from compressor.settings import CodeSettings

KIND = "counted"


class CountedCoder(FittedCoder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings)
        self.finds_cuts, self.suits_any_cuts = False, "model" in codebook.about["source"]
        self._codes_all = settings.iterative_compress and settings.force_padding_to_threshold

    @cached_property
    def uncut(self) -> PieceKernel | None:
        return self._kernel(cached_matching.encode) if self._codes_all else None

    def cutting(self, edges: Edges, model: piece_cuts.Model) -> PieceKernel | None:
        if not self._codes_all or not self._edges.is_same(edges):
            return None

        def new_scratch(size: int) -> tuple[Array, piece_cuts.Scratch]:
            for_model = piece_cuts.new_scratch(piece_cuts.SMALL_MEMO_BYTES)
            return cached_matching.new_scratch(size), for_model

        tables = self._tables, model
        return PieceKernel(
            cached_matching.cut_and_encode, tables, new_scratch, most_cache=CACHE_BYTES
        )

    def _encode_many(self, data: Array, starts: Array, places: Array) -> tuple[Array, Array]:
        """Without the coding flags, some windows are put back as raw bytes."""
        symbols, bounds = super()._encode_many(data, starts, places)
        if self._codes_all:
            return symbols, bounds
        lengths = np.diff(self._offsets).astype(np.int64)[symbols]
        window_starts, texts = lengths.cumsum() - lengths, places[:, 0]
        is_coded = np.ones(len(symbols), np.bool_)
        if not self._settings.force_padding_to_threshold:
            is_coded &= lengths > math.ceil(self._codebook.about["bits"] / 8)
        if not self._settings.iterative_compress:
            cuts = starts + texts[:-1].repeat(np.diff(places[:, 1]))
            is_coded &= np.isin(window_starts, np.append(texts, cuts), kind="table")
        by_byte, is_kept = data.astype(np.int64), (~is_coded).repeat(lengths)
        by_byte[window_starts[is_coded]], is_kept[window_starts] = symbols[is_coded], True
        return by_byte[is_kept], np.append(0, is_kept.cumsum())[texts]
