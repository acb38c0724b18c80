"""`entropy-window decompress`: turn the symbols back into the original records."""

from functools import cached_property
from typing import TYPE_CHECKING

from compressor.errors import CompressorError
from compressor.jobs.block_size import Pace, pace_of
from compressor.jobs.stage import Outcome
from compressor.outputs import added_fields
from compressor.outputs.manifest import Counts
from compressor.outputs.sources import codebook_of
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags, Options
from compressor.tokenizing.resolver import decoding_settings

if TYPE_CHECKING:
    from compressor.tokenizing.codec import LastCodec


class Decompress:
    name: str = "decompress"
    codebook: str | None = None

    def __init__(self, given: Options) -> None:
        self._settings = decoding_settings(given)

    def job_settings(self, source: Source) -> Flags:
        return {
            "codebook": codebook_of(source, self._settings).fingerprint
        } | source.settings.recorded()

    @cached_property
    def _codec_for(self) -> "LastCodec":
        from compressor.tokenizing.codec import LastCodec

        return LastCodec(self._settings)

    def turn_to(self, source: Source) -> None:
        self._codec = self._codec_for(codebook_of(source, self._settings))
        self._text_key = source.settings.text_key

    def check_record(self, fields: Record) -> object:
        from compressor.corpus.verify import checked_texts

        return checked_texts(self._codec, [fields], self._text_key)

    def load(self) -> Pace:
        return pace_of(None, self._codec)

    def process(self, records: list[Record]) -> tuple[list[Outcome], Counts]:
        from compressor.corpus.verify import decode_records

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
            del fields["text"]  # the copy that was added for the trainer
