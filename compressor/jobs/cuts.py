"""The cuts of a block's records, from a model's scores or from those that they have kept."""

from functools import cached_property
from typing import TYPE_CHECKING

from compressor.errors import BadRecord, require
from compressor.kernels.arrays import Array, Ragged
from compressor.models.checkpoint import locate
from compressor.outputs import kept_scores
from compressor.outputs.kept_scores import SCORED_BY, SCORES
from compressor.recipes.recipe import Recipe
from compressor.records.record import Record
from compressor.settings import Options
from compressor.splitting import methods

if TYPE_CHECKING:
    from compressor.tokenizing.splitter import Splitter


class Cuts:
    def __init__(self, recipe: Recipe, flags: Options, is_scored: bool) -> None:
        """`is_scored` says that the input has kept its scores, so that no model is needed."""
        self.settings, self._mark = recipe.split_settings(flags), kept_scores.mark_of(recipe.cuts)
        self.keep_scores = None if flags.get("keep_scores") == "none" else flags.get("keep_scores")
        self._uses_scores = self.settings.segmentation == "entropy"
        require(
            self.keep_scores is None or self._uses_scores,
            "--keep_scores has no effect where no model makes the cuts; pass --keep_scores none",
        )
        self._method = None if is_scored else methods.choose(self.settings)
        self.device = self._method.device if self._method else None

    def check_model(self) -> None:
        """Refuse a damaged model, which every shard would refuse. Keeps nothing of it."""
        if self._method is not None:
            self._method.check(locate(self.settings.entropy_model_path))

    @cached_property
    def splitter(self) -> "Splitter":
        from compressor.tokenizing.splitter import Splitter, loaded

        return loaded(self.settings) if self._method else Splitter(self.settings)

    def stored_scores(self, records: list[Record], sizes: Array, are_due: bool) -> Ragged | None:
        """Raises if any record's are bad, or are missing though they `are_due`."""
        if self._uses_scores and (are_due or all(SCORED_BY in fields for fields in records)):
            return kept_scores.read_scores(records, sizes, self._mark)
        if self.keep_scores == "bytes" and any(SCORES in r and SCORED_BY not in r for r in records):
            raise BadRecord(f"--keep_scores bytes would replace its field {SCORES!r}; rename that")
        return None

    def cut(
        self, records: list[Record], texts: Ragged, stored: Ragged | None, threads: int | None
    ) -> Ragged:
        """The starts of the texts' segments. It also gives the records the scores that are to be
        kept."""
        if stored is not None:
            return self.splitter.cut_joined(stored, threads)
        if self.keep_scores is None:
            return self.splitter.split_joined(texts, threads)
        scores, bits = self.splitter.scores_and_bits(texts, threads)
        kept_scores.write_bits(records, bits)
        if self.keep_scores == "bytes":
            kept_scores.write_scores(records, scores, self._mark)
        return self.splitter.cut_joined(scores, threads)
