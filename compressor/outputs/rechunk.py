"""Rewrite merged outputs as a chosen number of files, to suit the trainer's world size."""

import logging
from collections.abc import Iterator, Sequence

from compressor import storage
from compressor.coding import codebooks
from compressor.errors import require
from compressor.outputs import (
    added_fields,
    folder_codebook,
    folder_recipe,
    layout,
    manifest,
    writing,
)
from compressor.outputs.contents import Contents, Piece
from compressor.outputs.folder import OutputFolder
from compressor.outputs.manifest import Counts, Job, Manifest
from compressor.progress import Progress
from compressor.recipes.folder import carry_model
from compressor.records import record

log = logging.getLogger(__name__)


def rechunk(
    folder: OutputFolder, merged: Sequence[Piece], count: int, overwrite: bool
) -> OutputFolder:
    """Chunks keep the records' order, are balanced by bytes, and are never empty."""
    first, chunks = merged[0].made, OutputFolder(folder.path / f"chunks-{count}")
    require(
        len({(made.codebook, made.job.settings["text_key"]) for _, made in merged}) == 1,
        f"the outputs in {folder.path} differ in codebook or text key, so they cannot share chunks",
    )
    codebook = folder_codebook.of_output(merged[0].stored.path, first)
    records = sum(made.counts.records for _, made in merged)
    require(count <= records, f"--num_chunks {count} is more than the {records} records there are")
    job = Job("chunks", _hash(merged), count, first.job.settings)
    if chunks.path.exists() and not overwrite:
        found = [made.job for output in chunks.outputs() for _, made in Contents(output).pieces()]
        require(found == [job] * count, f"{chunks.path} holds other chunks; pass --overwrite")
        return chunks
    lines, size, done = _lines(merged), sum(made.content.size for _, made in merged), 0
    line = next(lines)
    with folder.replacing_chunks(chunks.path) as staged, Progress("Writing chunks", size) as bar:
        folder_codebook.publish(codebook, codebooks.in_output(staged.path, first.bits or 0).parent)
        cuts = first.job.settings
        carry_model(folder_recipe.model_home(merged[0].stored.path, cuts), staged.path, cuts)
        for number in range(count):
            chunk = staged.output(f"data.chunk.{number:0{max(2, len(str(count - 1)))}}.jsonl")
            later, sink, counts = count - 1 - number, writing.Sink(chunk.path), Counts()
            goal = (size - done) / (later + 1)
            while records > later and (not sink.size or sink.size + len(line) / 2 < goal):
                sink.write(line)
                counts, records, line = counts + _counts(line, first), records - 1, next(lines, b"")
                bar.update(done + sink.size)
            made = Manifest(job, str(folder.path), first.codebook, [], counts, sink.finish(), None)
            manifest.write(chunk.merged.manifest_path, made)
            done += sink.size
    return chunks


def warn_of_stale_chunks(folder: OutputFolder, merged: Sequence[Piece]) -> None:
    for name in filter(layout.CHUNKS.fullmatch, sorted(storage.names_in(folder.path))):
        chunks = (Contents(output).merged for output in OutputFolder(folder.path / name).outputs())
        if (chunk := next(filter(None, chunks), None)) and chunk.made.job.input != _hash(merged):
            log.warning(
                "Warning: %s was made before the outputs last changed; to make it again, pass "
                "--num_chunks %d --overwrite",
                folder.path / name, chunk.made.job.num_processes,
            )  # fmt: skip


def _hash(merged: Sequence[Piece]) -> str:
    return storage.digest([made.content.sha256 for _, made in merged])


def _lines(merged: Sequence[Piece]) -> Iterator[bytes]:
    for piece in merged:  # first, so that a damaged line is not blamed on its content
        piece.checked(thorough=True)
    for piece in merged:
        with piece.stored.path.open("rb") as file:
            yield from file


def _counts(line: bytes, made: Manifest) -> Counts:
    parsed = record.parse(line[:-1])
    symbols = added_fields.read_symbols(parsed, made.job.settings["output_window_size"])
    size = added_fields.text_size(parsed, made.job.settings["text_key"])
    return Counts(records=1, text_bytes=size, symbols=len(symbols))
