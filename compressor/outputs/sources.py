"""Open an input, knowing our own files: an output is read through its manifests, and checked."""

import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.errors import require
from compressor.option_names import option
from compressor.outputs import checksums, folder_codebook, folder_recipe, kinds, layout, old_formats
from compressor.outputs.contents import Contents, DataFile
from compressor.outputs.kinds import FolderKind
from compressor.outputs.manifest import Manifest
from compressor.recipes.recipe import Recipe
from compressor.records import files, formats, streams, text_files
from compressor.records.file_tree import Folder, Tree, say_left_out
from compressor.records.json_sources import JsonSource
from compressor.records.source import END, ReadSettings, Source
from compressor.settings import CodeSettings, Flags


class OutputSource(JsonSource):
    """An output's file or parts. Each block is checked before any record of it is given out."""

    _is_array = False

    def __init__(self, label: str, stored: Sequence[DataFile], settings: ReadSettings) -> None:
        self.stored, first = stored, stored[0].manifest
        # Our own files are UTF-8, passed the size limit before they grew, and name their text.
        text_key = settings.text_key or first.job.settings.get("text_key")
        settings = replace(
            settings, input_format="auto", text_key=text_key, encoding=None, max_record_bytes=END
        )
        super().__init__(files.joined(label, [file.stored.path for file in stored]), settings)
        self.codebook = first.codebook

    @contextmanager
    def _open_at(self, position: int) -> Iterator[IO[bytes]]:
        with closing(self._blocks_from(position)) as blocks:
            yield streams.reader_of(blocks)

    def _blocks_from(self, position: int) -> Generator[bytes, None, None]:
        for (_, path, _), manifest in self.stored:
            if position < manifest.content.size:
                content = old_formats.with_block_checksums(path, manifest.content)
                yield from checksums.read_blocks(files.named(str(path)), content, position)
            position = max(0, position - manifest.content.size)


def open_source(label: str, settings: ReadSettings) -> Source:
    stored = data_files(label)
    return OutputSource(label, stored, settings) if stored else formats.open_source(label, settings)


def open_tree(label: str, settings: ReadSettings, output_dir: Path | None = None) -> Source:
    """A folder or glob whose files are each a document, less our own files and `output_dir`."""
    tree, target = Tree(label), output_dir and os.path.realpath(output_dir)
    require(
        target != os.path.realpath(tree.base),
        f"{option('output_dir')} is the input's own folder, so outputs would be read as text; use "
        "another",
    )
    left_out: dict[str, list[str]] = defaultdict(list)

    def prune(folder: Folder) -> None:
        is_target = os.path.realpath(tree.label(folder.path)) == target
        kind = None if is_target else without_our_entries(tree, folder, left_out)
        if is_target or (folder.path and kind is FolderKind.OUTPUT):
            left_out["output folders"].append(folder.path)
            folder.entries.clear()
            folder.entered.clear()

    source = text_files.whole_tree(label, settings, prune)
    for reason, paths in left_out.items():
        say_left_out(label, reason, paths)
    return source


def open_again(label: str, settings: ReadSettings) -> Source:
    """The input that a manifest names."""
    is_tree = settings.input_format == "text" and not os.path.isfile(label)
    return open_tree(label, settings) if is_tree else open_source(label, settings)


def without_our_entries(
    tree: Tree, folder: Folder, left_out: dict[str, list[str]]
) -> FolderKind | None:
    """Take what a folder of ours keeps for itself out of a walk. Returns the folder's kind."""
    path = storage.path_of(tree.label(folder.path) or ".")
    kind = kinds.kind_of(path, folder.entries)
    for name in kinds.reserved_entries(path, kind, folder.entries):
        del folder.entries[name]
    folder.entered[:] = [name for name in folder.entered if name in folder.entries]
    if kind not in (None, FolderKind.OUTPUT):
        left_out[f"the files of {kind.value}"].append(folder.path or "./")
    return kind


def output_named(label: str) -> layout.Output | None:
    """None if it cannot be an output, by its name. A URL with a query has no files beside it."""
    if not label.endswith(layout.DATA) or re.match(r"hf:(?!//)|https?://.*\?", label):
        return None
    return layout.Output(storage.path_of(label))


def data_files(label: str, thorough: bool = False) -> list[DataFile]:
    """If this is an output of ours: its file or its parts, checked against their manifests."""
    return [] if (output := output_named(label)) is None else Contents(output).data_files(thorough)


def manifests_of(source: Source) -> list[Manifest]:
    """The manifests of a source's file or parts, if it is an output of ours."""
    return [file.manifest for file in source.stored] if isinstance(source, OutputSource) else []


def settings_of(source: Source) -> Flags:
    """The settings of the job that wrote a source; empty if none of ours did."""
    return next((manifest.job.settings for manifest in manifests_of(source)), {})


def codebook_of(source: Source, asked: CodeSettings) -> ArrayFile:
    """The codebook that decodes a source: the one that is `asked` for, or that of its folder."""
    path, manifest = storage.path_of(source.label), next(iter(manifests_of(source)), None)
    return folder_codebook.of_output(path, manifest, asked.codebook, asked.output_window_size)


def recipe_of(source: Source) -> Recipe | None:
    """The recipe of a source's stored cuts or symbols."""
    for manifest in manifests_of(source)[:1]:
        if manifest.job.stage != "decompress":
            folder, settings = storage.path_of(source.label).parent, manifest.job.settings
            return folder_recipe.recipe_of(folder, settings, manifest.codebook, source.label)
    return None
