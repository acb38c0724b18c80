"""What each stage does to one block of records."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from operator import contains, getitem, methodcaller
from typing import NamedTuple, Protocol

import numpy as np

from compressor.corpus.verify import decode_records
from compressor.errors import CompressorError
from compressor.jobs.cutting import Cutter, drop_scores
from compressor.jobs.pacing import Pace, pace_of
from compressor.kernels.arrays import Ragged
from compressor.outputs import added_fields
from compressor.outputs.manifest import Counts
from compressor.records import record
from compressor.records.record import Record
from compressor.tokenizing.codec import Codec

log = logging.getLogger(__name__)
Outcome = Record | CompressorError


class Transform(Protocol):
    pace: Pace
    codebook: str | None  # the fingerprint of the one whose codes are written

    def __call__(self, records: list[Record]) -> tuple[Sequence[Outcome], Counts]:
        """For each record, what to write or why it is bad. Runs on several threads at once."""


class _Block(NamedTuple):
    """Good records, waiting for their new field."""

    records: list[Record]
    keys: list[str]  # under which each has its text
    texts: Ragged
    starts: Ragged | None = None
    scores: Ragged | None = None  # that the records have kept
    # Records whose own `text` field would be taken for our copy, if the symbols came after it.
    keep_text_last: Sequence[Record] = ()


class _AddField(ABC):
    """Works on a whole block in arrays. Records are checked one by one only to find bad ones."""

    codebook: str | None = None

    def __init__(self, field: str, text_key: str | None, pace: Pace) -> None:
        self._field, self._text_key, self.pace = field, text_key, pace
        self._warned = False

    def __call__(self, records: list[Record]) -> tuple[Sequence[Outcome], Counts]:
        if not self._warned and self._field in set().union(*records):
            self._warned = True
            log.warning("The input already has a field %s, which is replaced", self._field)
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
        return outcomes, read + self._add(block)

    def _fault_of(self, fields: Record) -> CompressorError | None:
        try:
            self._take([fields])
        except CompressorError as problem:
            return problem
        return None

    def _take(self, records: list[Record]) -> _Block:
        """Raises if any record is bad, and leaves those that it is given as they are."""
        return _Block(records, *record.joined_texts(records, self._text_key))

    @abstractmethod
    def _add(self, block: _Block) -> Counts:
        """Give each record the field, and count the segments and symbols."""


def _put_segments(block: _Block, starts: Ragged) -> None:
    stored = added_fields.write_segments(starts, np.diff(block.texts.bounds))
    record.set_field(block.records, added_fields.SEGMENTS, record.raw_values(stored))


def _pace(cutter: Cutter, codec: Codec | None) -> Pace:
    return pace_of(None if cutter.is_scored else cutter.splitter, codec)


class AddCuts(_AddField):
    def __init__(self, cutter: Cutter, text_key: str | None) -> None:
        super().__init__(added_fields.SEGMENTS, text_key, _pace(cutter, None))
        self._cutter, self._warned = cutter, cutter.is_scored  # new cuts are then what is wanted

    def _take(self, records: list[Record]) -> _Block:
        block = super()._take(records)
        return block._replace(scores=self._cutter.stored_scores(records, block.texts))

    def _add(self, block: _Block) -> Counts:
        threads = self.pace.block_threads
        starts = self._cutter.cut(block.records, block.texts, block.scores, threads)
        _put_segments(block, starts)
        return Counts(segments=len(starts.values))


class _AddSymbols(_AddField):
    _earlier_fields: Sequence[str] = ()

    def __init__(self, codec: Codec, text_key: str | None, drop_text: bool, pace: Pace) -> None:
        super().__init__(codec.field_name, text_key, pace)
        self._codec, self._drop_text, self.codebook = codec, drop_text, codec.fingerprint
        self._is_fuzzy = not codec.coder.is_lossless

    def _take(self, records: list[Record]) -> _Block:
        block = super()._take(list(map(dict.copy, records)))
        for name in self._earlier_fields:  # places for them, since the text's copy must come later
            for fields in block.records:
                fields.setdefault(name, record.value(None))
        list(map(methodcaller("pop", added_fields.SEGMENTS, None), block.records))
        keys, names = set(block.keys), set().union(*block.records)
        is_alike = len(keys) == 1 and all(map(contains, block.records, block.keys))
        is_alike = is_alike and added_fields.has_one_text(names, block.keys[0])
        if self._drop_text or self._is_fuzzy or not is_alike:
            return self._edited_one_by_one(block)
        if keys.isdisjoint(added_fields.TRAINER_KEYS):
            record.set_field(block.records, "text", map(getitem, block.records, block.keys))
        return block

    def _edited_one_by_one(self, block: _Block) -> _Block:
        edited, keep_text_last = [], []
        for fields, key, text in zip(block.records, block.keys, block.texts.rows(), strict=True):
            if self._is_fuzzy:  # first, since the order of the last fields matters
                fields = {added_fields.SEGMENTS: record.value(None), **fields}
            if self._drop_text:
                fields = added_fields.drop_text(fields, key, text.tobytes())
            else:
                if added_fields.ends_in_copy(fields, self._text_key):
                    keep_text_last.append(fields)
                added_fields.offer_text(fields, key)
            edited.append(fields)
        return block._replace(records=edited, keep_text_last=keep_text_last)

    def _code(self, block: _Block, starts: Ragged | None) -> Counts:
        """Without starts, each window counts as a segment."""
        stored, symbols = self._codec.encode_fields(block.texts, starts, self.pace.block_threads)
        record.set_field(block.records, self._field, record.raw_values(stored))
        for fields in block.keep_text_last:
            fields["text"] = fields.pop("text")
        if starts is not None and self._is_fuzzy:  # `verify` needs them
            _put_segments(block, starts)
        return Counts(segments=symbols if starts is None else len(starts.values), symbols=symbols)


class CodeAtStoredCuts(_AddSymbols):
    def __init__(self, codec: Codec, text_key: str | None, drop_text: bool) -> None:
        super().__init__(codec, text_key, drop_text, pace_of(None, codec))

    def _take(self, records: list[Record]) -> _Block:
        block = super()._take(records)
        sizes = np.diff(block.texts.bounds)
        return block._replace(starts=added_fields.read_each_segments(records, sizes))

    def _add(self, block: _Block) -> Counts:
        drop_scores(block.records)
        return self._code(block, block.starts)


class CutAndCode(_AddSymbols):
    def __init__(self, cutter: Cutter, codec: Codec, text_key: str | None, drop_text: bool) -> None:
        super().__init__(codec, text_key, drop_text, _pace(cutter, codec))
        self._cutter, self._earlier_fields = cutter, cutter.fields

    def _take(self, records: list[Record]) -> _Block:
        block = super()._take(records)
        return block._replace(scores=self._cutter.stored_scores(records, block.texts))

    def _add(self, block: _Block) -> Counts:
        cutter, records, texts = self._cutter, block.records, block.texts
        if cutter.splitter.is_implied_by(self._codec):
            drop_scores(records)
            return self._code(block, None)
        if self.pace.is_timed and block.scores is None and records:
            # Each alone, so that where blocks fall cannot move a cut.
            each = [
                cutter.cut([fields], texts.part(i, i + 1), None, 1)
                for i, fields in enumerate(records)
            ]
            return self._code(block, Ragged.concatenate(each))
        return self._code(block, cutter.cut(records, texts, block.scores, self.pace.block_threads))


class RestoreText:
    codebook: str | None = None

    def __init__(self, codec: Codec, text_key: str | None) -> None:
        self._codec, self._text_key, self.pace = codec, text_key, pace_of(None, codec)
        self._told = False

    def __call__(self, records: list[Record]) -> tuple[list[Outcome], Counts]:
        outcomes: list[Outcome] = []
        sizes = []
        texts = decode_records(self._codec, records, self._text_key)
        for fields, text in zip(records, texts, strict=True):
            try:
                if isinstance(text, CompressorError):
                    raise text
                self._remove_added(fields)
                outcomes.append(added_fields.restore_text(fields, text))
                sizes.append(len(text))
            except CompressorError as problem:
                outcomes.append(problem)
        return outcomes, Counts(records=len(sizes), text_bytes=sum(sizes))

    def _remove_added(self, fields: Record) -> None:
        were_last = next(reversed(fields)) == self._codec.field_name
        del fields[self._codec.field_name]
        if not self._codec.coder.is_lossless:
            del fields[added_fields.SEGMENTS]
        if were_last and added_fields.ends_in_copy(fields, self._text_key):
            del fields["text"]
            if not self._told:
                self._told = True
                log.info("Leaving out the field 'text', a copy that was added for the trainer")
