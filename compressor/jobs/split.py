"""entropy-split: add each record's cuts, from a model's scores or from those that it has kept."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from compressor.errors import require
from compressor.jobs.block_size import pace_of
from compressor.jobs.stage import AddingStage, Block
from compressor.kernels.arrays import Ragged
from compressor.models.checkpoint import locate
from compressor.outputs import added_fields, kept_scores
from compressor.outputs.kept_scores import SCORES
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes import recipe_folder
from compressor.records import record
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags, SplitSettings
from compressor.splitting import description, methods

if TYPE_CHECKING:
    from compressor.tokenizing.splitter import Splitter


class Split(AddingStage):
    name = "split"

    def __init__(
        self, settings: SplitSettings, keep_scores: str | None = None, is_scored: bool = False
    ) -> None:
        """`is_scored` says that the input has kept its scores, so that no model is needed."""
        self._settings, self._cuts = settings, description.describe(settings)
        self._uses_scores = settings.segmentation == "entropy"
        require(
            keep_scores is None or self._uses_scores,
            "--keep_scores has no effect where no model makes the cuts; leave it out",
        )
        self.keep_scores, self._mark = keep_scores, kept_scores.mark_of(self._cuts)
        self.growth = 1.2 + (kept_scores.GROWTH if keep_scores == "bytes" and not is_scored else 0)
        self.switches = {"apply_line_split": settings.apply_line_split}
        self._method = None if is_scored else methods.choose(settings)
        self.model_device = self._method.device if self._method else None

    def describe(self, source: Source) -> Flags:
        return self._cuts | ({"keep_scores": self.keep_scores} if self.keep_scores else {})

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        if self._method is not None:
            self._method.check(locate(self._settings.entropy_model_path))

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        """The shards share nothing."""

    @cached_property
    def splitter(self) -> "Splitter":
        from compressor.tokenizing.splitter import Splitter, loaded

        return loaded(self._settings) if self._method else Splitter(self._settings)

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> None:
        self._text_key, self._has_scores = source.settings.text_key, kept_scores.are_in(source)
        self.scoring_splitter = None if self._has_scores else self.splitter
        self.pace = pace_of(self.scoring_splitter, None)
        self.unexpected_field = None if self._has_scores else added_fields.SEGMENTS

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        recipe_folder.store_model(folder.path, self._cuts, self._settings)

    def take(self, records: list[Record]) -> Block:
        block = Block(records, *record.joined_texts(records, self._text_key))
        return block._replace(scores=self.stored_scores(records, block.texts))

    def add(self, block: Block) -> Counts:
        starts = self.cut(block.records, block.texts, block.scores, self.pace.block_threads)
        added_fields.write_segments(block.records, starts, np.diff(block.texts.bounds))
        return Counts(segments=len(starts.values))

    def stored_scores(self, records: list[Record], texts: Ragged) -> Ragged | None:
        """Raises if any record's are bad."""
        if self._uses_scores and (self._has_scores or all(SCORES in fields for fields in records)):
            return kept_scores.read_scores(records, np.diff(texts.bounds), self._mark)
        return None

    def cut(
        self, records: list[Record], texts: Ragged, stored: Ragged | None, threads: int | None
    ) -> Ragged:
        """The starts of the texts' segments. It also gives the records the scores that are to be
        kept."""
        if self.keep_scores != "bytes":
            kept_scores.drop_scores(records)
        if stored is not None:
            return self.splitter.cut_joined(stored, threads)
        if self.keep_scores is None:
            return self.splitter.split_joined(texts, threads)
        scores, bits = self.splitter.scores_and_bits(texts, threads)
        kept_scores.write_bits(records, bits)
        if self.keep_scores == "bytes":
            kept_scores.write_scores(records, scores, self._mark)
        return self.splitter.cut_joined(scores, threads)
