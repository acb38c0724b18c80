"""Rewrite merged outputs as a chosen number of files, to suit the trainer's world size."""

from collections.abc import Iterator, Sequence

from compressor import permissions, storage
from compressor.coding import codebooks
from compressor.errors import require
from compressor.outputs import (
    added_fields,
    checksums,
    folder_codebook,
    folder_recipe,
    manifest,
)
from compressor.outputs.completeness import hash_of
from compressor.outputs.contents import Contents, DataFile
from compressor.outputs.manifest import Counts, Job, Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.progress import Progress
from compressor.recipes.recipe_folder import store_model
from compressor.records import record


def rechunk(
    folder: OutputFolder, merged: Sequence[DataFile], count: int, overwrite: bool
) -> OutputFolder:
    """Chunks keep the records' order, are balanced by bytes, and are never empty."""
    first, chunks = merged[0].manifest, OutputFolder(folder.path / f"chunks-{count}")
    require(
        len({(about.codebook, about.job.settings["text_key"]) for _, about in merged}) == 1,
        f"the outputs in {folder.path} differ in codebook or text key, so they cannot share chunks",
    )
    codebook = folder_codebook.of_output(merged[0].stored.path, first)
    home = merged[0].stored.path.parent
    records = sum(about.counts.records for _, about in merged)
    require(count <= records, f"--num_chunks {count} is more than the {records} records there are")
    job = Job("chunks", hash_of(file.manifest for file in merged), count, first.job.settings)
    if chunks.path.exists() and not overwrite:
        found = [
            about.job for output in chunks.outputs() for _, about in Contents(output).data_files()
        ]
        require(found == [job] * count, f"{chunks.path} holds other chunks; pass --overwrite")
        return chunks
    lines, size, done = _lines(merged), sum(about.content.size for _, about in merged), 0
    line, readers = next(lines), permissions.common(file.readers() for file in merged)
    with storage.first_folder(chunks.path) as place, Progress("Writing chunks", size) as bar:
        staged = OutputFolder(place)
        folder_codebook.publish(codebook, codebooks.in_output(place, first.bits or 0).parent)
        store_model(place, folder_recipe.recipe_of(home, first.job.settings, None, ""))
        for number in range(count):
            chunk = staged.output(f"data.chunk.{number:0{max(2, len(str(count - 1)))}}.jsonl")
            later, sink, counts = count - 1 - number, checksums.Sink(chunk.path, readers), Counts()
            goal = (size - done) / (later + 1)
            while records > later and (not sink.size or sink.size + len(line) / 2 < goal):
                sink.write(line)
                counts, records, line = counts + _counts(line, first), records - 1, next(lines, b"")
                bar.update(done + sink.size)
            about = Manifest(job, str(folder.path), first.codebook, [], counts, sink.finish(), None)
            manifest.write(chunk.merged.manifest_path, about)
            done += sink.size
        folder.set_chunks_aside(only=chunks.path)
    return chunks


def _lines(merged: Sequence[DataFile]) -> Iterator[bytes]:
    for data_file in merged:  # first, so that a damaged line is not blamed on its content
        data_file.checked(thorough=True)
    for data_file in merged:
        with data_file.stored.path.open("rb") as file:
            yield from file


def _counts(line: bytes, manifest: Manifest) -> Counts:
    parsed = record.parse(line[:-1])
    symbols = added_fields.read_symbols(parsed, manifest.job.settings["output_window_size"])
    size = added_fields.text_size(parsed, manifest.job.settings["text_key"])
    return Counts(records=1, text_bytes=size, symbols=len(symbols))
