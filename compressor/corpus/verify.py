"""Check that outputs are complete, intact, and decode to their text."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from compressor import storage, telemetry
from compressor.corpus import inputs
from compressor.errors import BadRecord, CompressorError, require
from compressor.outputs import added_fields, completeness
from compressor.outputs import sources as output_sources
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.progress import Progress
from compressor.records import reading, record
from compressor.records.record import Record
from compressor.records.source import END, RawRecord, ReadSettings, Source
from compressor.settings import CodeSettings
from compressor.text import as_array
from compressor.threads import ordered_map
from compressor.tokenizing.codec import Codec, LastCodec

if TYPE_CHECKING:
    from compressor.coding.fuzzy import FuzzyCoder

_BLOCK_BYTES = 1 << 20


def verify_all(
    name: str, settings: CodeSettings, how: ReadSettings
) -> Iterator[tuple[str, Counts]]:
    """Yields each sound output, and then names all the others."""
    found, verifier = inputs.expand(name, how), Verifier(settings, how.text_key)
    faults = inputs.faults(found)
    unsound = {fault.output for fault in faults} - {None}
    for given in found:
        try:
            if output_sources.output_named(given.label) not in unsound:
                yield given.label, verifier.verify(given.label)
        except CompressorError as problem:
            faults.append(completeness.Fault(None, str(problem)))
    if storage.is_folder(folder := storage.path_of(name)):
        faults += completeness.chunk_faults(OutputFolder(folder))
    completeness.refuse(faults)


class Verifier:
    def __init__(self, settings: CodeSettings, text_key: str | None = None) -> None:
        self._settings, self._codec_for = settings, LastCodec(settings)
        self._reading = ReadSettings(text_key=text_key, max_record_bytes=END)

    def verify(self, label: str) -> Counts:
        with telemetry.span("validation"):
            manifests = [about for _, about in output_sources.data_files(label, thorough=True)]
            counts = self._count(output_sources.open_source(label, self._reading))
        require(
            manifests,
            f"{label} has no manifest, so verify cannot tell whether records are missing. The "
            f"{counts.records:,} that it has are sound",
        )
        stated = sum((part.counts for part in manifests), Counts())
        require(
            (counts.records, counts.text_bytes) == (stated.records, stated.text_bytes),
            f"{label} has {counts}, but its manifest says {stated}",
        )
        return stated

    def _count(self, source: Source) -> Counts:
        """Check every record."""
        stage = next((one.job.stage for one in output_sources.manifests_of(source)), None)
        check = partial(_text_sizes, source, stage == "split")
        if stage not in ("split", "decompress"):
            codec = self._codec_for(output_sources.codebook_of(source, self._settings))
            check = partial(_decoded_sizes, source, codec)
        counts, (start, stop) = Counts(), source.share(0, 1)
        with Progress(f"verify {Path(source.label).name}", None if stop == END else stop) as bar:
            pending = reading.blocks(source, start, stop, 4096, _BLOCK_BYTES)
            threads = 2 if stop > _BLOCK_BYTES else 0
            for block, sizes in ordered_map(lambda block: (block, check(block)), pending, threads):
                counts += Counts(records=len(block), text_bytes=sum(sizes))
                bar.update(block[-1].resume)
        return counts


def _decoded_sizes(source: Source, codec: Codec, block: list[RawRecord]) -> list[int]:
    records = [reading.extract(source, raw, lambda parsed: parsed) or {} for raw in block]
    texts = decode_records(codec, records, source.settings.text_key)
    for raw, text in zip(block, texts, strict=True):
        if isinstance(text, CompressorError):
            raise source.fault(raw, text)
    return [len(text) for text in texts if isinstance(text, bytes)]


def _text_sizes(source: Source, has_segments: bool, block: list[RawRecord]) -> list[int]:
    def size_of(parsed: Record) -> int:
        size = len(record.text_of(parsed, source.settings.text_key))
        if has_segments:
            added_fields.read_segments(parsed, size)
        return size

    return [reading.extract(source, raw, size_of) or 0 for raw in block]


def checked_texts(codec: Codec, records: Sequence[Record], text_key: str | None) -> list[bytes]:
    """Symbols are decoded and compared with the text. Fuzzy ones are coded again instead."""
    if codec.coder.is_lossless:
        batch = [added_fields.read_symbols(one, codec.bits, codec.pack_bits) for one in records]
        decoded = zip(codec.decode_bytes_batch(batch), records, strict=True)
        return [added_fields.check_text(text, fields, text_key) for text, fields in decoded]
    coder = cast("FuzzyCoder", codec.coder)
    texts = [record.text_of(fields, text_key) for fields in records]
    for text, fields in zip(texts, records, strict=True):
        starts = added_fields.read_segments(fields, len(text))
        if not coder.gives(added_fields.read_symbols(fields, codec.bits), as_array(text), starts):
            raise BadRecord(
                "the record's text does not give its fuzzy codes: the record is damaged, or the "
                "codebook is not the one that made it"
            )
    return texts


def decode_records(
    codec: Codec, records: Sequence[Record], text_key: str | None
) -> list[bytes | CompressorError]:
    """Each record's text from its codes, checked against its stored text or checksum."""
    try:
        return list(checked_texts(codec, records, text_key))
    except CompressorError as problem:
        if len(records) == 1:
            return [problem]
    half = len(records) // 2
    first = decode_records(codec, records[:half], text_key)
    return first + decode_records(codec, records[half:], text_key)
