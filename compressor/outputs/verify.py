"""Check that outputs are complete, intact, and decode to their text."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from compressor import storage, telemetry
from compressor.coding import codebooks
from compressor.coding.codec import Codec
from compressor.errors import CompressorError, require
from compressor.outputs import added_fields, folder_codebook, inputs, same_input
from compressor.outputs.choosing import Input
from compressor.outputs.manifest import Counts, Manifest
from compressor.progress import Progress
from compressor.records import reading, record
from compressor.records.record import Record
from compressor.records.source import END, RawRecord, ReadSettings, Source
from compressor.settings import CodeSettings
from compressor.threads import ordered_map

log = logging.getLogger(__name__)
_BLOCK_BYTES = 1 << 20
Check = Callable[[list[RawRecord]], Counts]


def verify_all(
    name: str, settings: CodeSettings, how: ReadSettings
) -> Iterator[tuple[str, Counts]]:
    """Yields each sound output, and then names all the others."""
    faults, sound, verifier = [], [], Verifier(settings, how.text_key)
    for found in inputs.expand(name, how):
        try:
            counts, made = verifier.verify(found.label)
            yield found.label, counts
            sound += [] if made is None else [(found.label, made.bits, made.codebook)]
        except CompressorError as problem:
            faults.append(str(problem))
    folder_codebook.warn_if_mixed(sound)
    require(not faults, " | ".join(faults))


class Verifier:
    def __init__(self, settings: CodeSettings, text_key: str | None = None) -> None:
        self._settings, self._codec_for = settings, codebooks.LastCodec(settings)
        self._reading = ReadSettings(text_key=text_key, max_record_bytes=END)

    def verify(self, label: str) -> tuple[Counts, Manifest | None]:
        with telemetry.span("validation"):
            manifests = [made for _, made in inputs.own_pieces(label, thorough=True)]
            same_input.check_one_version(label, manifests)
            source, made = (
                inputs.open_source(Input(label), self._reading),
                next(iter(manifests), None),
            )
            counts = _counts(source, self._check_for(source, made))
        if made is None:
            log.warning(
                "%s has no manifest: its records are sound, but some could be missing", label
            )
            return counts, None
        stated = sum((own.counts for own in manifests), Counts())
        require(
            (counts.records, counts.text_bytes) == (stated.records, stated.text_bytes),
            f"{label} has {counts}, but its manifest says {stated}",
        )
        return stated, made

    def _check_for(self, source: Source, made: Manifest | None) -> Check:
        if made is not None and made.codebook is None:
            return partial(_check_text, source, made.job.stage == "split")
        named, bits = self._settings.codebook, self._settings.output_window_size
        codebook = folder_codebook.of_output(storage.path_of(source.label), made, named, bits)
        return partial(_check_codes, source, self._codec_for(codebook))


def _counts(source: Source, check: Check) -> Counts:
    counts, (start, stop) = Counts(), source.share(0, 1)
    with Progress(f"verify {Path(source.label).name}", None if stop == END else stop) as progress:
        pending = reading.blocks(source, start, stop, 4096, _BLOCK_BYTES)
        threads = 2 if stop > _BLOCK_BYTES else 0
        for block, seen in ordered_map(lambda block: (block, check(block)), pending, threads):
            counts += seen
            progress.update(block[-1].resume)
    return counts


def _check_codes(source: Source, codec: Codec, block: list[RawRecord]) -> Counts:
    records = [reading.extract(source, raw, lambda parsed: parsed) or {} for raw in block]
    size = 0
    for raw, text in zip(
        block, added_fields.decode(codec, records, source.settings.text_key), strict=True
    ):
        if isinstance(text, CompressorError):
            raise CompressorError(f"{source.where(raw)}: {text}")
        size += len(text)
    return Counts(records=len(block), text_bytes=size)


def _check_text(source: Source, has_segments: bool, block: list[RawRecord]) -> Counts:
    def size_of(parsed: Record) -> int:
        size = len(record.text_of(parsed, source.settings.text_key))
        if has_segments:
            added_fields.read_segments(parsed, size)
        return size

    sizes = [reading.extract(source, raw, size_of) or 0 for raw in block]
    return Counts(records=len(block), text_bytes=sum(sizes))
