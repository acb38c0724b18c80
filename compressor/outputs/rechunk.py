"""Rewrite merged outputs as a chosen number of files, to suit the trainer's world size."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from compressor import storage
from compressor.errors import require
from compressor.outputs import added_fields, folder_codebook, layout, manifest
from compressor.outputs.layout import Output, Stored
from compressor.outputs.manifest import Counts, Job, Manifest
from compressor.outputs.writing import Sink
from compressor.progress import Progress
from compressor.recipes.folder import carry_model
from compressor.records import record

Merged = Sequence[tuple[Output, Manifest]]


def rechunk(merged: Merged, count: int, overwrite: bool) -> Path:
    """Chunks keep the records' order, are balanced by bytes, and are never empty."""
    source, first = merged[0][0].path.parent, merged[0][1]
    folder = source / f"chunks-{count}"
    require(
        len({(made.codebook, made.job.settings["text_key"]) for _, made in merged}) == 1,
        f"the outputs in {source} differ in codebook or text key, so they cannot share chunks",
    )
    codebook = folder_codebook.behind(str(merged[0][0].path))
    records = sum(made.counts.records for _, made in merged)
    require(count <= records, f"--num_chunks {count} is more than the {records} records there are")
    contents = storage.digest([made.content.sha256 for _, made in merged])
    job = Job("chunks", contents, count, first.job.settings)
    if folder.exists() and not overwrite:
        found = [made.job for output in layout.outputs_in(folder) for _, made in output.pieces()]
        require(found == [job] * count, f"{folder} holds other chunks; pass --overwrite")
        return folder
    for output, made in merged:
        layout.check_content(output, made, thorough=True)
    layout.remove(folder)
    lines, size, done = _lines(merged), sum(made.content.size for _, made in merged), 0
    line = next(lines)
    with storage.first_folder(folder) as staged, Progress("Writing chunks", size) as progress:
        folder_codebook.publish(codebook, staged)
        carry_model(source, staged, first.job.settings)
        for number in range(count):
            chunk = Stored(staged / f"data.chunk.{number:0{max(2, len(str(count - 1)))}}.jsonl")
            later, sink, counts = count - 1 - number, Sink(chunk.path), Counts()
            goal = (size - done) / (later + 1)
            while records > later and (not sink.size or sink.size + len(line) / 2 < goal):
                sink.write(line)
                counts, records, line = counts + _counts(line, first), records - 1, next(lines, b"")
                progress.update(done + sink.size)
            made = Manifest(job, str(source), first.codebook, [], counts, sink.finish(), None)
            manifest.write(chunk.manifest_path, made)
            done += sink.size
    return folder


def _lines(merged: Merged) -> Iterator[bytes]:
    for output, _ in merged:
        with output.path.open("rb") as file:
            yield from file


def _counts(line: bytes, made: Manifest) -> Counts:
    parsed = record.parse(line[:-1])
    symbols = added_fields.read_symbols(parsed, made.job.settings["output_window_size"])
    size = added_fields.text_size(parsed, made.job.settings["text_key"])
    return Counts(records=1, text_bytes=size, symbols=len(symbols))
