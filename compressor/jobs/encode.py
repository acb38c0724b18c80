"""The stages split, compress and run, which cut records' texts, code them, or do both.

They work on a whole block in arrays. Records are checked one by one only to find the bad ones.
"""

import logging
from collections.abc import Sequence

import numpy as np

from compressor import telemetry
from compressor.errors import CompressorError, require
from compressor.jobs.block_size import Pace, pace_of
from compressor.jobs.codes import Codes
from compressor.jobs.cuts import Cuts
from compressor.jobs.stage import Block, Outcome
from compressor.kernels.arrays import Ragged
from compressor.outputs import added_fields, kept_scores
from compressor.outputs.manifest import Counts
from compressor.outputs.sources import settings_of
from compressor.recipes.recipe import Recipe
from compressor.records import record
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags, Options
from compressor.splitting.description import cuts_in

log = logging.getLogger(__name__)


class Encode:
    def __init__(self, name: str, recipe: Recipe, flags: Options, first: Source) -> None:
        """`flags` has keep_scores, drop_text and those for speed. `first` is the first input."""
        self.name, self.recipe, self.codebook = name, recipe, recipe.coding.get("codebook")
        self.cuts = None if name == "compress" else Cuts(recipe, flags, kept_scores.are_in(first))
        self.codes = None if name == "split" else Codes(recipe, flags)
        require(
            not (self.cuts and self.cuts.keep_scores == "bytes" and flags.get("drop_text")),
            "--keep_scores bytes is of no use without the text that --drop_text leaves out",
        )
        # The --device, if a model is known to run on the text.
        self.model_device = next(
            (p.device for p in (self.cuts, self.codes) if p and p.device), None
        )

    def job_settings(self, source: Source) -> Flags:
        splits = settings_of(source)
        cuts, keep_scores = cuts_in(splits), "document" if "keep_scores" in splits else None
        if self.cuts is not None:
            cuts, keep_scores = self.recipe.cuts, self.cuts.keep_scores
        settings = cuts | ({"keep_scores": keep_scores} if keep_scores else {})
        return settings | (self.codes.settings if self.codes else {}) | source.settings.recorded()

    def turn_to(self, source: Source) -> None:
        self._text_key, self._has_scores = source.settings.text_key, kept_scores.are_in(source)

    def check_record(self, fields: Record) -> object:
        return self._take([fields])

    def load(self) -> Pace:
        codec = self.codes.codec if self.codes else None
        self._pace = pace_of(
            self.cuts.splitter if self.cuts and not self._has_scores else None, codec
        )
        self._own_field = None if self._has_scores else added_fields.SEGMENTS
        self._own_field = codec.field_name if codec else self._own_field
        return self._pace

    def process(self, records: list[Record]) -> tuple[Sequence[Outcome], Counts]:
        if (field := self._own_field) and field in set().union(*records):
            self._own_field = None  # warn once
            log.warning("The input already has a field %s, which is replaced", field)
        outcomes: Sequence[Outcome]
        try:
            block = self._take(records)
            outcomes = block.records
        except CompressorError:
            faults = [self._fault_of(fields) for fields in records]
            block = self._take([r for r, fault in zip(records, faults, strict=True) if not fault])
            good = iter(block.records)
            outcomes = [fault or next(good) for fault in faults]
        read = Counts(records=len(block.records), text_bytes=len(block.texts.values))
        return outcomes, read + self._add_field(block)

    def _fault_of(self, fields: Record) -> CompressorError | None:
        try:
            self._take([fields])
        except CompressorError as problem:
            return problem
        return None

    def _take(self, records: list[Record]) -> Block:
        """Raises if any record is bad, and leaves those that it is given as they are."""
        if self.codes is None:
            block = Block(records, *record.joined_texts(records, self._text_key))
        else:
            coming = kept_scores.FIELDS[self.cuts.keep_scores if self.cuts else None]
            block = self.codes.edited_copies(records, self._text_key, coming)
        sizes = np.diff(block.texts.bounds)
        if self.cuts is None:
            return block._replace(starts=added_fields.read_each_segments(records, sizes))
        return block._replace(scores=self.cuts.stored_scores(records, sizes, self._has_scores))

    def _add_field(self, block: Block) -> Counts:
        from compressor.coding.piece_kernel import MOST_BYTES

        cuts, codes, texts, threads = self.cuts, self.codes, block.texts, self._pace.block_threads
        if cuts is None or cuts.keep_scores != "bytes":
            kept_scores.drop_scores(block.records)
        if codes is None:
            assert cuts is not None
            found = cuts.cut(block.records, texts, block.scores, threads)
            added_fields.write_segments(block.records, found, np.diff(texts.bounds))
            return Counts(segments=len(found.values))
        may_be_direct = block.scores is None and len(texts.values) < MOST_BYTES
        only_cuts = cuts if cuts and may_be_direct and not cuts.keep_scores else None
        if only_cuts and (direct := only_cuts.splitter.direct(codes.codec)):
            with telemetry.span("coding", len(texts.values)):  # one kernel both cuts and codes
                symbols = direct.encode_batch(texts, 1)
            return codes.write(block, symbols, None)
        starts = self._starts(cuts, codes, block) if cuts else block.starts
        return codes.write(block, codes.codec.encode_joined(texts, starts, threads), starts)

    def _starts(self, cuts: Cuts, codes: Codes, block: Block) -> Ragged | None:
        records, texts = block.records, block.texts
        if cuts.splitter.is_implied_by(codes.codec):
            return None
        if self._pace.is_timed and block.scores is None and records:
            # Each alone, so that where blocks fall cannot move a cut.
            each = [cuts.cut([one], texts.part(i, i + 1), None, 1) for i, one in enumerate(records)]
            return Ragged.concatenate(each)
        return cuts.cut(records, texts, block.scores, self._pace.block_threads)
