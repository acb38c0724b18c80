"""The symbols of a block's records, and the other fields that go with them."""

from collections.abc import Sequence
from functools import cached_property
from operator import contains, getitem
from typing import TYPE_CHECKING

import numpy as np

from compressor import telemetry
from compressor.coding import codebooks
from compressor.errors import require
from compressor.jobs.stage import Block
from compressor.kernels.arrays import Ragged
from compressor.outputs import added_fields
from compressor.outputs.added_fields import SEGMENTS
from compressor.outputs.manifest import Counts
from compressor.recipes.recipe import Recipe
from compressor.records import record
from compressor.records.record import Record
from compressor.settings import Options

if TYPE_CHECKING:
    from compressor.tokenizing.codec import Codec


class Codes:
    def __init__(self, recipe: Recipe, flags: Options) -> None:
        self._codebook, self._code_settings = recipe.read_codebook(), recipe.code_settings(flags)
        self.drop_text, self._is_fuzzy = bool(flags.get("drop_text")), self._code_settings.fuzzy
        require(
            not (self.drop_text and self._is_fuzzy),
            "--drop_text would lose the text, since fuzzy symbols cannot be decoded",
        )
        runs_torch, bits = (
            codebooks.kind_of(self._codebook).runs_torch,
            self._codebook.about["bits"],
        )
        self.device = self._code_settings.device if runs_torch else None
        self.settings = recipe.coding | {"output_window_size": bits, "drop_text": self.drop_text}

    @cached_property
    def codec(self) -> "Codec":
        from compressor.tokenizing.codec import Codec

        if self.device is not None:
            from compressor.models.devices import choose_device

            choose_device(self.device, float64=True)
        with telemetry.span("model_load"):
            return Codec(self._codebook, self._code_settings)

    def edited_copies(
        self, records: list[Record], text_key: str | None, coming: Sequence[str]
    ) -> Block:
        """The records as they are written, but for their symbols. The `coming` fields get their
        places now, since a copy of the text must stand just before the symbols."""
        copies = list(map(dict.copy, records))
        block = Block(copies, *record.joined_texts(copies, text_key))
        for fields in copies:
            fields.pop(SEGMENTS, None)
            for name in coming:
                fields.setdefault(name, record.value(None))
        keys, names = set(block.keys), set().union(*copies)
        is_alike = len(keys) == 1 and all(map(contains, copies, block.keys))
        is_alike = is_alike and added_fields.has_one_text(names, block.keys[0])
        if self.drop_text or self._is_fuzzy or not is_alike:
            return self._edited_one_by_one(block, text_key)
        if keys.isdisjoint(added_fields.TRAINER_KEYS):
            record.set_field(copies, "text", map(getitem, copies, block.keys))
        return block

    def _edited_one_by_one(self, block: Block, text_key: str | None) -> Block:
        edited, keep_text_last = [], []
        for fields, key, text in zip(block.records, block.keys, block.texts.rows(), strict=True):
            if self._is_fuzzy:  # first, since the order of the last fields matters
                fields = {SEGMENTS: record.value(None), **fields}
            if self.drop_text:
                fields = added_fields.drop_text(fields, key, text.tobytes())
            else:
                if added_fields.ends_in_copy(fields, text_key):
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
