"""What a stage does to one block of records."""

import logging
from typing import Protocol

from compressor.coding import stored_symbols
from compressor.coding.codec import Codec
from compressor.errors import CompressorError
from compressor.jobs.pacing import Pace, pace_of
from compressor.outputs import added_fields
from compressor.outputs.manifest import Counts
from compressor.records import record
from compressor.records.record import Record
from compressor.splitting.splitter import Splitter

log = logging.getLogger(__name__)
Outcome = Record | CompressorError


class Transform(Protocol):
    pace: Pace
    codebook: str | None  # the fingerprint of the one whose codes are written

    def __call__(self, records: list[Record]) -> tuple[list[Outcome], Counts]:
        """For each record, what to write or why it is bad. Runs on several threads at once."""


class Encode:
    def __init__(
        self, splitter: Splitter | None, codec: Codec | None, text_key: str | None, drop_text: bool
    ) -> None:
        self._splitter, self._codec = splitter, codec
        self._text_key, self._drop_text = text_key, drop_text
        self._field = added_fields.SEGMENTS if codec is None else codec.field_name
        self._replaced = False
        self._uncut = bool(splitter and codec and splitter.is_implied_by(codec))
        self.pace = pace_of(splitter, codec)
        self.codebook = None if codec is None else codec.fingerprint

    def __call__(self, records: list[Record]) -> tuple[list[Outcome], Counts]:
        outcomes: list[Outcome] = []
        good, texts, starts = [], [], []
        for fields in records:
            try:
                key = record.find_text_key(fields, self._text_key)
                text = record.string(fields, key)
                stored = None if self._splitter else added_fields.read_segments(fields, len(text))
                fields = self._prepared(fields, key, text)
            except CompressorError as problem:
                outcomes.append(problem)
                continue
            outcomes.append(fields)
            good.append(fields)
            texts.append(text)
            starts += [] if stored is None else [stored]
        if self._splitter is not None and not self._uncut:
            starts = self._splitter.split_batch(texts)
        symbols = 0
        if (codec := self._codec) is None:
            for fields, text, at in zip(good, texts, starts, strict=True):
                fields[self._field] = added_fields.write_segments(at, len(text))
        else:
            threads = None if self.pace.uses_all_cores else 1
            batch = codec.encode_batch(texts, None if self._uncut else starts, threads)
            for fields, coded in zip(good, batch, strict=True):
                fields[self._field] = record.quoted(
                    stored_symbols.write(coded, codec.bits, codec.pack_bits)
                )
                symbols += len(coded)
        segments = symbols if self._uncut else sum(map(len, starts))
        return outcomes, Counts(len(good), 0, sum(map(len, texts)), segments, symbols)

    def _prepared(self, fields: Record, key: str, text: bytes) -> Record:
        if self._field in fields and not self._replaced:
            self._replaced = True
            log.warning("The input already has a field %s, which is replaced", self._field)
        if self._codec is None:
            return fields
        fields.pop(added_fields.SEGMENTS, None)
        if self._drop_text:
            return added_fields.drop_text(fields, key, text)
        added_fields.offer_text(fields, key)
        return fields


class Decode:
    def __init__(self, codec: Codec, text_key: str | None) -> None:
        self._codec, self._text_key = codec, text_key
        self.pace = pace_of(None, codec)
        self.codebook: str | None = None

    def __call__(self, records: list[Record]) -> tuple[list[Outcome], Counts]:
        outcomes: list[Outcome] = []
        sizes = []
        texts = added_fields.decode(self._codec, records, self._text_key)
        for fields, text in zip(records, texts, strict=True):
            try:
                if isinstance(text, CompressorError):
                    raise text
                del fields[self._codec.field_name]
                outcomes.append(added_fields.restore_text(fields, text))
                sizes.append(len(text))
            except CompressorError as problem:
                outcomes.append(problem)
        return outcomes, Counts(records=len(sizes), text_bytes=sum(sizes))
