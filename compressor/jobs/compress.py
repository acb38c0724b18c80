"""entropy-compress: turn each record's text and stored cuts into symbols."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import contains, getitem
from typing import TYPE_CHECKING

import numpy as np

from compressor import storage, telemetry
from compressor.coding import codebooks
from compressor.errors import require
from compressor.jobs.block_size import pace_of
from compressor.jobs.stage import AddingStage, Block
from compressor.kernels.arrays import Ragged
from compressor.outputs import added_fields, folder_codebook, folder_recipe, kept_scores
from compressor.outputs.added_fields import SEGMENTS
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.sources import settings_of
from compressor.recipes import recipe_folder
from compressor.recipes.recipe import CODING_FLAGS, Recipe
from compressor.records import record
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import CodeSettings, Flags

if TYPE_CHECKING:
    from compressor.tokenizing.codec import LastCodec


class Compress(AddingStage):
    name = "compress"

    def __init__(
        self, settings: CodeSettings, drop_text: bool, recipe: Recipe | None = None
    ) -> None:
        self._settings, self.drop_text, self._recipe = settings, drop_text, recipe
        self._request = codebooks.Request(settings)
        self._is_fuzzy = self._request.is_fuzzy
        require(
            not (drop_text and self._is_fuzzy),
            "--drop_text would lose the text, since fuzzy symbols cannot be decoded",
        )
        self.growth = 0.7 if drop_text else 1.8 if self._is_fuzzy else 1.6
        self.model_device = settings.device if self._request.kind.runs_torch else None
        names = {"model": "compression_model", "prior": "compression_prior"}
        self.switches = {flag: getattr(settings, flag) for flag in CODING_FLAGS}
        self.coding = {
            **{names.get(key, key): value for key, value in self._request.identity.items()},
            "output_window_size": self._request.bits,
            **self.switches,
            "drop_text": drop_text,
        }

    def describe(self, source: Source) -> Flags:
        earlier = settings_of(source)  # keeps a record of how the input was cut
        if self._recipe is not None:
            self._recipe.check_output(source.label, earlier, None)
        require(
            earlier.get("cut_codebook") in (None, self.coding.get("codebook")),
            f"{source.label} was split by a fitted recipe; pass the same --recipe to compress it",
        )
        if "keep_scores" in earlier:
            earlier = earlier | {"keep_scores": "document"}
        return earlier | self.coding

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        folder_codebook.existing(self._request, folder, new_codebook)

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        settings = replace(self._settings, device="cpu") if on_cpu else self._settings
        folder_codebook.settle(codebooks.Request(settings), folder, new_codebook)

    @cached_property
    def _codec_for(self) -> "LastCodec":
        from compressor.tokenizing.codec import LastCodec

        return LastCodec(self._settings)

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> None:
        if self.model_device is not None:
            from compressor.models.devices import choose_device

            choose_device(self.model_device, float64=True)
        with telemetry.span("model_load"):
            codebook = folder_codebook.settle(self._request, folder, new_codebook)
            self.codec = self._codec_for(codebook)
        self._text_key, self.pace = source.settings.text_key, pace_of(None, self.codec)
        self.codebook, self.unexpected_field = self.codec.fingerprint, self.codec.field_name

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        if cuts := settings_of(source):
            home = folder_recipe.model_home(storage.path_of(source.label), cuts)
            recipe_folder.carry_model(home, folder.path, cuts)

    def take(self, records: list[Record]) -> Block:
        block = self.edited_copies(records)
        starts = added_fields.read_each_segments(records, np.diff(block.texts.bounds))
        return block._replace(starts=starts)

    def add(self, block: Block) -> Counts:
        kept_scores.drop_scores(block.records)
        symbols = self.codec.encode_joined(block.texts, block.starts, self.pace.block_threads)
        return self.write(block, symbols, block.starts)

    def edited_copies(self, records: list[Record], coming: Sequence[str] = ()) -> Block:
        """The records as they are written, but for their symbols. The `coming` fields get their
        places now, since a copy of the text must stand just before the symbols."""
        copies = list(map(dict.copy, records))
        block = Block(copies, *record.joined_texts(copies, self._text_key))
        for fields in copies:
            fields.pop(SEGMENTS, None)
            for name in coming:
                fields.setdefault(name, record.value(None))
        keys, names = set(block.keys), set().union(*copies)
        is_alike = len(keys) == 1 and all(map(contains, copies, block.keys))
        is_alike = is_alike and added_fields.has_one_text(names, block.keys[0])
        if self.drop_text or self._is_fuzzy or not is_alike:
            return self._edited_one_by_one(block)
        if keys.isdisjoint(added_fields.TRAINER_KEYS):
            record.set_field(copies, "text", map(getitem, copies, block.keys))
        return block

    def _edited_one_by_one(self, block: Block) -> Block:
        edited, keep_text_last = [], []
        for fields, key, text in zip(block.records, block.keys, block.texts.rows(), strict=True):
            if self._is_fuzzy:  # first, since the order of the last fields matters
                fields = {SEGMENTS: record.value(None), **fields}
            if self.drop_text:
                fields = added_fields.drop_text(fields, key, text.tobytes())
            else:
                if added_fields.ends_in_copy(fields, self._text_key):
                    keep_text_last.append(fields)
                added_fields.offer_text(fields, key)
            edited.append(fields)
        return block._replace(records=edited, keep_text_last=keep_text_last)

    def write(self, block: Block, symbols: Ragged, starts: Ragged | None) -> Counts:
        """Without starts, each window counts as a segment."""
        stored = self.codec.to_fields(symbols)
        record.set_field(block.records, self.codec.field_name, record.raw_values(stored))
        for fields in block.keep_text_last:
            fields["text"] = fields.pop("text")
        if starts is not None and self._is_fuzzy:  # `verify` needs them
            added_fields.write_segments(block.records, starts, np.diff(block.texts.bounds))
        return Counts(segments=len((starts or symbols).values), symbols=len(symbols.values))
