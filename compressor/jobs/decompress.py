"""`entropy-window decompress`: turn the symbols back into the original records."""

import logging
from functools import cached_property
from typing import TYPE_CHECKING

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.errors import CompressorError
from compressor.jobs.block_size import pace_of
from compressor.jobs.stage import Outcome, Stage
from compressor.outputs import added_fields, folder_codebook
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.sources import data_files, manifests_of
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import CodeSettings, Flags

if TYPE_CHECKING:
    from compressor.tokenizing.codec import LastCodec

log = logging.getLogger(__name__)


class Decompress(Stage):
    name = "decompress"

    def __init__(self, settings: CodeSettings, whole_input: bool) -> None:
        self._settings, self._whole_input = settings, whole_input

    def describe(self, source: Source) -> Flags:
        return {"codebook": self._codebook_of(source).fingerprint}

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        """Each input brings its own codebook."""

    @cached_property
    def _codec_for(self) -> "LastCodec":
        from compressor.tokenizing.codec import LastCodec

        return LastCodec(self._settings)

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> None:
        if self._whole_input and source.settings.on_bad_record == "stop":
            data_files(source.label, thorough=True)
        self._codec = self._codec_for(self._codebook_of(source))
        self._text_key, self.pace = source.settings.text_key, pace_of(None, self._codec)
        self._has_told = False

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        """Plain text has no recipe."""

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
            del fields["text"]
            if not self._has_told:
                self._has_told = True
                log.info("Leaving out the field 'text', a copy that was added for the trainer")

    def _codebook_of(self, source: Source) -> ArrayFile:
        named, bits = self._settings.codebook, self._settings.output_window_size
        manifest = next(iter(manifests_of(source)), None)
        return folder_codebook.of_output(storage.path_of(source.label), manifest, named, bits)
