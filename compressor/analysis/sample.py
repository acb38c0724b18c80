"""Some documents with their symbols, and what cut and coded them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from compressor import bundled
from compressor.kernels.arrays import Array, Ragged
from compressor.recipes.recipe import Recipe
from compressor.settings import SplitSettings
from compressor.storage import JsonObject
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter


@dataclass(frozen=True, eq=False)
class Item:
    """One document of a study."""

    name: str
    text: bytes
    symbols: Array
    fields: JsonObject  # the record's short values; a.b is b inside a
    # Where its segments start, if its codes are fuzzy.
    starts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: Array | None = None  # these two, if the record has kept them
    bits_per_byte: float | None = None

    @property
    def ratio(self) -> float:
        """Bytes per symbol."""
        return len(self.text) / len(self.symbols)


@dataclass(frozen=True, eq=False)
class Sample:
    items: list[Item]  # empty documents are left out: they have no ratio
    codec: Codec
    split: SplitSettings  # for `scores`; a recipe without a model gets fast-v2's
    recipe: Recipe | None = None  # the one asked for, or that of an output with a fitted codebook
    name: str = bundled.DEFAULT_MODEL  # of the items' symbols, beside others
    is_whole: bool = True  # if not, the input has more documents than these

    @cached_property
    def splitter(self) -> Splitter:
        """What scores the study's text."""
        return Splitter(self.split)

    @cached_property
    def cutting_splitter(self) -> Splitter:
        """What cuts the study's text, where `splitter` is what scores it."""
        if self.recipe is None or self.recipe.cuts.get("segmentation", "entropy") == "entropy":
            return self.splitter
        return Splitter(self.recipe.split_settings({}))

    @cached_property
    def scores(self) -> list[Array]:
        """Each item's scores: those that it has kept, or else the model's."""
        kept = [item.scores for item in self.items if item.scores is not None]
        return kept if len(kept) == len(self.items) else self._scored[0].rows()

    @cached_property
    def bits_per_byte(self) -> Array:
        """Each item's mean surprisal: the higher, the less the model can predict it."""
        kept = [item.bits_per_byte for item in self.items]
        return self._scored[1] if None in kept else np.array(kept)

    @cached_property
    def _scored(self) -> tuple[Ragged, Array]:
        return self.splitter.scores_and_bits(Ragged.of_texts([item.text for item in self.items]))

    @cached_property
    def text_bytes(self) -> int:
        """The size of the sample's text."""
        return sum(len(item.text) for item in self.items)

    @cached_property
    def symbols(self) -> Array:
        """Those of all documents, end to end."""
        return np.concatenate([item.symbols for item in self.items])

    def model_codec(self, bits: int | None = None, fuzzy: bool = False) -> Codec:
        """A codec of the model that scores the text."""
        model = self.split.entropy_model_path or bundled.DEFAULT_MODEL
        return Codec.load(compression_model_path=model, output_window_size=bits, fuzzy=fuzzy)
