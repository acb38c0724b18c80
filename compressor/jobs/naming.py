"""Which output each input becomes.

It has the input's name. It also has the input's subfolder, unless a glob named the inputs and
their names all differ. An output that a command has placed stays there, however its input is named.
"""

import os
from collections.abc import Mapping

from compressor import storage
from compressor.corpus.copies import Input
from compressor.errors import CompressorError
from compressor.outputs import layout
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Entry, full_name
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.records.source import Source
from compressor.urls import without_secrets

Places = dict[tuple[str, str], str]


def places_in(logged: Mapping[str, Entry]) -> Places:
    """Each output's path in the folder, by its input and its own file name."""
    return {
        (entry.origin.input, os.path.basename(path)): path
        for path, entry in logged.items()
        if not entry.is_leaving
    }


def output_for(found: Input, source: Source, folder: OutputFolder, places: Places) -> Output:
    name = source.stem + layout.DATA
    if earlier := places.get((full_name(source.label), name)):
        return folder.output(earlier)
    flat, mirrored = folder.output(name), folder.output(found.subfolder + name)
    if not found.subfolder:
        return flat
    has_mirrored = mirrored.merged.manifest_path.exists() or mirrored.parts_folder.exists()
    if not found.is_mirrored:
        is_kept = has_mirrored and OutputFolder(mirrored.path.parent).is_subfolder()
        return mirrored if is_kept else flat
    return flat if not has_mirrored and _came_from(Contents(flat), source) else mirrored


def refuse_clash(output: Output, source: Source, taken: dict[Output, str], read: set[str]) -> None:
    """`taken` has the label behind each output so far, and `read` the inputs' real paths."""
    if os.path.realpath(output.path) in read:
        raise CompressorError(
            f"the output {output.path} would overwrite the input; use another --output_dir"
        )
    if taken.setdefault(output, source.label) != source.label:
        raise CompressorError(f"{taken[output]} and {source.label} would both write {output.path}")


def refuse_namesake(now: Contents, source: Source, job: Job) -> None:
    """Refuse an output that another input of the same name has made. The usual advice, --overwrite,
    would delete that input's output."""
    earlier, stored = now.any_input(), now.with_work()
    if earlier and _is_another(earlier, source) and all(c.job.input != job.input for c in stored):
        raise CompressorError(
            f"{now.output.path} was made from {earlier}, and {source.label} has the same name. "
            "Name both in one --input_file, such as 'DIR/**', which keeps their subfolders apart; "
            "or use another --output_dir"
        )


def _came_from(now: Contents, source: Source) -> bool:
    if (earlier := now.any_input()) and (storage.is_url(earlier) or os.path.exists(earlier)):
        return not _is_another(earlier, source)
    return any(claim.job.input == source.identity() for claim in now.with_work())


def _is_another(name: str, source: Source) -> bool:
    """Whether `name` is a different input that still exists, and not this one before a move."""
    is_there = storage.is_url(name) or os.path.exists(name)
    places = {os.path.realpath(without_secrets(label)) for label in (name, source.label)}
    return is_there and len(places) > 1
