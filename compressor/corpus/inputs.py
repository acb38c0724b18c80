"""From --input_file to sources. Some may be outputs of ours."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from compressor import file_systems, storage
from compressor.coding import codebooks
from compressor.corpus import copies, file_choice
from compressor.corpus.copies import Input
from compressor.errors import require
from compressor.option_names import option
from compressor.outputs import completeness, layout, sources
from compressor.outputs.kinds import FolderKind
from compressor.outputs.manifest import Manifest
from compressor.records import files, formats, text_files
from compressor.records.file_tree import Folder, Tree, say_left_out
from compressor.records.source import ReadSettings, Source
from compressor.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")


def find(name: str, settings: ReadSettings, output_dir: Path | None = None) -> list[Source]:
    """Outputs among them must be whole and current."""
    found = expand(name, settings, output_dir)
    completeness.refuse(faults(found))
    return open_all(found, settings, output_dir)


def expand(
    name: str, settings: ReadSettings, output_dir: Path | None = None, once: bool = True
) -> list[Input]:
    """`output_dir` is the command's own, which is never input.

    With `once`, inputs are refused if they would bring the same records twice.
    """
    if formats.is_streamed(name):
        return [Input(name, may_be_output=False)]
    file_systems.forget_listings()
    name, is_folder = _resolved(name)
    tree = Tree(name)
    if settings.input_format == "text":
        return [Input(name, may_be_output=False)]
    if not (is_folder or tree.pattern):
        return [Input(name)]
    found = file_choice.choose(name, tree, settings, output_dir)
    if once:
        copies.refuse_repeats(found, name, settings)
    return found


def is_many(name: str, settings: ReadSettings) -> bool:
    """Whether the name stands for a set of inputs, each of which becomes an output."""
    return settings.input_format != "text" and is_tree(name)


def is_tree(name: str) -> bool:
    """Whether it is a folder or a glob."""
    if formats.is_streamed(name):
        return False
    name, is_folder = _resolved(name)
    return is_folder or bool(Tree(name).pattern)


def faults(found: Iterable[Input]) -> list[completeness.Fault]:
    """What keeps the outputs among these inputs from being whole and current."""
    outputs = {
        output: given.entry
        for given in found
        if given.may_be_output and (output := sources.output_named(given.label)) is not None
    }
    return completeness.faults(outputs)


def refuse_idle_settings(names: Sequence[str], settings: ReadSettings) -> None:
    """Refuse a reading flag that has no effect on any of a command's inputs."""
    streamed = any(map(formats.is_streamed, names))
    include, split, config = option("include"), option("split"), option("dataset_config")
    if settings.include or settings.exclude:
        remedy = f"; for hf:NAME use {config} and {split}" if streamed else ""
        require(
            any(map(is_tree, names)),
            f"{include} and {option('exclude')} choose the files of a folder or glob{remedy}",
        )
    require(
        not settings.split or streamed or any(map(formats.has_splits, names)),
        f"{split} is for hf:NAME or a saved DatasetDict; among files, choose with {include}, as in "
        + option("include", f"{settings.split}*"),
    )
    require(not settings.dataset_config or streamed, f"{config} is for hf:NAME")
    require(
        not settings.revision or streamed,
        f"{option('revision')} is for hf:NAME; in a URL, write NAME@REVISION",
    )
    if all(map(formats.is_typed, names)):
        has_no_effect = "has no effect on a table or a dataset"
        require(not settings.encoding, f"{option('encoding')} {has_no_effect}")
        require(settings.input_format == "auto", f"{option('input_format')} {has_no_effect}")


def for_each(function: Callable[[T], R], items: Sequence[T], is_remote: bool) -> Iterator[R]:
    """`map` over inputs. Remote ones are mostly waited for, so many go at once."""
    return ordered_map(function, items, file_systems.THREADS if is_remote and items[1:] else 0)


def open_all(
    found: Sequence[Input], settings: ReadSettings, output_dir: Path | None = None
) -> list[Source]:
    is_remote = storage.is_url(found[0].label)
    return list(for_each(lambda given: open_source(given, settings, output_dir), found, is_remote))


def open_source(found: Input, settings: ReadSettings, output_dir: Path | None = None) -> Source:
    label = found.label
    if settings.input_format == "text" and is_tree(label):
        return _whole_tree(label, settings, output_dir)
    opener = sources.open_source if found.may_be_output else formats.open_source
    return opener(label, settings)


def _whole_tree(label: str, settings: ReadSettings, output_dir: Path | None) -> Source:
    tree, target = Tree(label), output_dir and os.path.realpath(output_dir)
    require(
        target != os.path.realpath(tree.base),
        f"{option('output_dir')} is the input's own folder, so outputs would be read as text; use "
        "another",
    )
    left_out: dict[str, list[str]] = defaultdict(list)

    def prune(folder: Folder) -> None:
        is_target = os.path.realpath(tree.label(folder.path)) == target
        kind = None if is_target else file_choice.without_our_entries(tree, folder, left_out)
        if is_target or (folder.path and kind is FolderKind.OUTPUT):
            left_out["output folders"].append(folder.path)
            folder.entries.clear()
            folder.entered.clear()

    source = text_files.whole_tree(label, settings, prune)
    for reason, paths in left_out.items():
        say_left_out(label, reason, paths)
    return source


def first_manifests(opened: Iterable[Source]) -> list[tuple[str, Manifest]]:
    """The label and a manifest of each that is an output."""
    outputs = [source for source in opened if source.is_output]
    found = for_each(
        sources.manifests_of, outputs, any(storage.is_url(s.label) for s in outputs[:1])
    )
    return [
        (source.label, manifests[0])
        for source, manifests in zip(outputs, found, strict=True)
        if manifests
    ]


def _resolved(name: str) -> tuple[str, bool]:
    """The name in its plain form, and whether it is a folder of inputs."""
    if storage.is_url(name) and not storage.is_local(place := storage.path_of(name)):
        system, path = file_systems.of(name)
        if "http" not in system.protocol:
            return name, "*" not in path and file_systems.retried(lambda: system.isdir(path))
        # Every page looks like a folder, and to list a data file would download it.
        if "?" in name or "*" in name or any(files.split_name(name)[1:]):
            return name, False
        return name, name.endswith("/") or codebooks.in_output(place, 16).exists()
    name = str(storage.path_of(name)) if storage.is_url(name) else os.path.expanduser(name)
    name = re.sub(r"(?<=\.jsonl)\.parts$", "", name.rstrip("/")) or "/"
    tree = Tree(name)
    is_there = os.path.exists(tree.base or "." if tree.pattern else name)
    require(is_there or os.path.isdir(name + layout.PARTS), f"the input {name} does not exist")
    return name, os.path.isdir(name) and not formats.is_saved_dataset(name)
