"""A block's cuts, from a model's scores or from those that its records have kept."""

import numpy as np

from compressor.kernels.arrays import Ragged
from compressor.outputs import kept_scores
from compressor.outputs.kept_scores import SCORED_BY, SCORES
from compressor.records.record import Record
from compressor.splitting.describing import describe
from compressor.tokenizing.splitter import Splitter


class Cutter:
    """With `is_scored`, every record must have scores, and no model is loaded."""

    def __init__(self, splitter: Splitter, keep_scores: str | None, is_scored: bool) -> None:
        self.splitter, self.is_scored = splitter, is_scored
        self.fields = kept_scores.FIELDS[keep_scores]  # that it adds to a record
        self._uses_scores = splitter.settings.segmentation == "entropy"
        self._mark = kept_scores.mark_of(describe(splitter.settings))

    def stored_scores(self, records: list[Record], texts: Ragged) -> Ragged | None:
        """Raises if any record's are bad."""
        if self._uses_scores and (self.is_scored or all(SCORES in fields for fields in records)):
            return kept_scores.read_scores(records, np.diff(texts.bounds), self._mark)
        return None

    def cut(
        self, records: list[Record], texts: Ragged, stored: Ragged | None, threads: int | None
    ) -> Ragged:
        """Also gives the records the scores that are to be kept, and no others."""
        if SCORES not in self.fields:
            drop_scores(records)
        if stored is not None:
            return self.splitter.cut_joined(stored, threads)
        if not self.fields:
            return self.splitter.split_joined(texts, threads)
        scores, bits = self.splitter.scores_and_bits(texts, threads)
        kept_scores.write_bits(records, bits)
        if SCORES in self.fields:
            kept_scores.write_scores(records, scores, self._mark)
        return self.splitter.cut_joined(scores, threads)


def drop_scores(records: list[Record]) -> None:
    for fields in records:
        if SCORES in fields:
            del fields[SCORES]
            fields.pop(SCORED_BY, None)
