"""Join each output's parts into one file."""

from pathlib import Path

from compressor.errors import CompressorError, require
from compressor.outputs import folder_codebook, layout, manifest
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Counts, Manifest
from compressor.outputs.writing import concatenate, move_elected, publishing


def merge_folder(folder: Path, keep_parts: bool = False) -> list[tuple[Output, Manifest]]:
    """Merges every output that is complete, and then names all that are not."""
    outputs, merged, faults = layout.outputs_in(folder), [], []
    require(outputs, f"{folder} holds no outputs or parts")
    for output in outputs:
        try:
            merged.append((output, merge(output, keep_parts)))
        except CompressorError as problem:
            faults.append(str(problem))
    require(not faults, " | ".join(faults))
    return merged


def merge(output: Output, keep_parts: bool = False) -> Manifest:
    if output.manifest() is None:
        try:
            _join(output)
        except (CompressorError, FileNotFoundError):
            if output.manifest() is None:  # else another process merged it meanwhile
                raise
    ((_, made),) = output.pieces()
    for path in output.foreign(made.job):
        raise CompressorError(f"{path} is foreign: it belongs to another job than {output.path}")
    if not keep_parts:
        layout.remove(output.parts_folder)
    return made


def _join(output: Output) -> None:
    parts = output.complete_parts()
    first = parts[0][1]
    if first.codebook is not None:
        folder_codebook.behind(str(output.path))
    work = output.parts_folder / f"merge.{first.job.id}.work"
    move_elected(work, output)
    if output.manifest() is not None:
        return
    work.mkdir(exist_ok=True)
    rejects = [(part.rejects_path, made.rejects) for part, made in parts if made.rejects]
    for path, content in rejects:
        require(path.is_file(), str(content.fault(path, thorough=False)))
    with publishing(work, output) as staged:
        joined = Manifest(
            first.job,
            first.input_name,
            first.codebook,
            [made.shares[0] for _, made in parts],
            sum((made.counts for _, made in parts), Counts()),
            concatenate(((part.path, made.content) for part, made in parts), staged.path),
            concatenate(rejects, staged.rejects_path) if rejects else None,
        )
        manifest.write(staged.manifest_path, joined)
