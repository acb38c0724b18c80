"""Check that outputs are complete, intact, and decode to their text."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from compressor import storage, telemetry
from compressor.coding.codec import Codec
from compressor.errors import CompressorError, require
from compressor.outputs import added_fields, folder_codebook, inputs, same_input
from compressor.outputs.manifest import Counts
from compressor.progress import Progress
from compressor.records import reading, record
from compressor.records.record import Record
from compressor.records.source import END, RawRecord, ReadSettings, Source
from compressor.settings import CodeSettings
from compressor.threads import ordered_map

log = logging.getLogger(__name__)
Check = Callable[[list[RawRecord]], Counts]


def verify_all(
    name: str, settings: CodeSettings, text_key: str | None = None
) -> Iterator[tuple[str, Counts]]:
    """Yields each sound output, and then names all the others."""
    faults, sound = [], []
    for label in inputs.expand(name):
        try:
            yield label, verify(label, settings, text_key)
            sound += [(label, made)] if (made := inputs.own_manifest(label)) else []
        except CompressorError as problem:
            faults.append(str(problem))
    folder_codebook.warn_if_mixed(sound)
    require(not faults, " | ".join(faults))


def verify(label: str, settings: CodeSettings, text_key: str | None = None) -> Counts:
    with telemetry.span("validation"):
        manifests = [made for _, made in inputs.own_pieces(label, thorough=True)]
        same_input.check_one_version(label, manifests)
        source = inputs.open_source(label, ReadSettings(text_key=text_key, max_record_bytes=END))
        check: Check
        if not manifests or manifests[0].codebook is not None:
            codebook = folder_codebook.of_output(
                storage.path_of(label),
                next(iter(manifests), None),
                settings.codebook,
                settings.output_window_size,
            )
            check = partial(_check_codes, source, Codec(codebook, settings))
        else:
            check = partial(_check_text, source, manifests[0].job.stage == "split")
        counts, (start, stop) = Counts(), source.share(0, 1)
        with Progress(f"verify {Path(label).name}", None if stop == END else stop) as progress:
            pending = reading.blocks(source, start, stop, 4096, 1 << 20)
            for block, seen in ordered_map(lambda block: (block, check(block)), pending, 2):
                counts += seen
                progress.update(block[-1].resume)
    if not manifests:
        log.warning("%s has no manifest: its records are sound, but some could be missing", label)
        return counts
    stated = sum((made.counts for made in manifests), Counts())
    require(
        (counts.records, counts.text_bytes) == (stated.records, stated.text_bytes),
        f"{label} has {counts}, but its manifest says {stated}",
    )
    return stated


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
