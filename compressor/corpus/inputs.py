"""From --input_file to sources. Some may be outputs of ours."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from compressor import file_systems, storage
from compressor.coding import codebooks
from compressor.corpus.file_choice import Input, choose
from compressor.errors import require
from compressor.option_names import option
from compressor.outputs import completeness, layout, sources
from compressor.records import formats
from compressor.records.file_names import split_name
from compressor.records.file_tree import Tree
from compressor.records.source import ReadSettings, Source
from compressor.threads import map_files


def find(name: str, settings: ReadSettings, output_dir: Path | None = None) -> list[Source]:
    """Outputs among them must be whole."""
    found = expand(name, settings, output_dir)
    completeness.refuse(faults(found))
    return open_all(found, settings, output_dir)


def expand(name: str, settings: ReadSettings, output_dir: Path | None = None) -> list[Input]:
    """`output_dir` is the command's own, which is never input."""
    if formats.is_streamed(name):
        return [Input(name, may_be_output=False)]
    file_systems.forget_listings()
    name, tree = _plain_name(name), tree_of(name)
    if settings.input_format == "text":
        return [Input(name, may_be_output=False)]
    return [Input(name)] if tree is None else choose(name, tree, settings, output_dir)


def tree_of(name: str) -> Tree | None:
    """None unless the name is that of a glob, or of a folder of files."""
    if formats.is_streamed(name):
        return None
    tree = Tree(name := _plain_name(name))
    if tree.is_remote:
        return tree if tree.pattern or _is_remote_folder(name) else None
    is_there = os.path.exists(tree.base or "." if tree.pattern else name)
    require(is_there or os.path.isdir(name + layout.PARTS), f"the input {name} does not exist")
    is_folder = os.path.isdir(name) and not formats.is_saved_dataset(name)
    return tree if tree.pattern or is_folder else None


def faults(found: Iterable[Input]) -> list[completeness.Fault]:
    """What keeps the outputs among these inputs from being whole."""
    outputs = {
        output: given.expected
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
            any(map(tree_of, names)),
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
        has_no_effect = "has no effect on Parquet, Arrow or a dataset"
        require(not settings.encoding, f"{option('encoding')} {has_no_effect}")
        require(settings.input_format == "auto", f"{option('input_format')} {has_no_effect}")


def open_all(
    found: Sequence[Input], settings: ReadSettings, output_dir: Path | None = None
) -> list[Source]:
    return map_files(lambda given: open_source(given, settings, output_dir), found, found[0].label)


def open_source(found: Input, settings: ReadSettings, output_dir: Path | None = None) -> Source:
    if settings.input_format == "text" and tree_of(found.label):
        return sources.open_tree(found.label, settings, output_dir)
    opener = sources.open_source if found.may_be_output else formats.open_source
    source = opener(found.label, settings)
    source.excluded_by = found.subfolder.rstrip("/") or found.path
    return source


def _plain_name(name: str) -> str:
    if storage.is_url(name) and not storage.is_local(storage.path_of(name)):
        return name
    name = str(storage.path_of(name)) if storage.is_url(name) else os.path.expanduser(name)
    return re.sub(r"(?<=\.jsonl)\.parts$", "", name.rstrip("/")) or "/"


def _is_remote_folder(name: str) -> bool:
    system, path = file_systems.of(name)
    if "http" not in system.protocol:
        return bool(file_systems.retried(lambda: system.isdir(path)))
    # Every page looks like a folder, and to list a data file would download it.
    if "?" in name or any(split_name(name)[1:]):
        return False
    return name.endswith("/") or codebooks.in_output(storage.path_of(name), 16).exists()
