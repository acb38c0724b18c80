"""Which outputs a folder must have: a log of the inputs that its commands were given.

A command that brings anything new adds one file to the log before it begins its work. No file is
ever changed, so any number of commands can start at once. Read in order, they give the corpus.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.outputs import layout, manifest, old_formats
from compressor.outputs.output_folder import OutputFolder
from compressor.settings import Flags, Options
from compressor.threads import map_files
from compressor.urls import without_secrets


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The input that an output stands for."""

    input: str  # as `full_name` gives it
    identity: str = ""  # its quick hash, if it could be opened
    fault: str = ""  # else why not
    revision: int = 0  # as in a job
    reading: Flags = {}  # the job's READING_SETTINGS
    is_kept: bool = False  # by --keep_missing


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file of the log. Outputs go by their names in the folder."""

    input_file: str = ""
    flags: Flags = {}  # the reading flags that were given with it
    num_processes: int = 1
    outputs: dict[str, Origin] = {}
    withdrawn: tuple[str, ...] = ()
    stage: str = ""  # only where the folder has no declaration to tell it


class Entry(NamedTuple):
    """What the log says of one output, and the latest change that has it."""

    origin: Origin
    number: int
    input_file: str
    num_processes: int
    stage: str = ""


@dataclass
class Log:
    entries: dict[str, Entry] = field(default_factory=dict)
    flags: dict[str, Flags] = field(default_factory=dict)  # by --input_file


def added_up(logged: Options | None, given: Options) -> Flags:
    """An --input_file's reading flags after one more command. Excludes add up. So do includes,
    unless an earlier command had none, and so took every file."""
    flags = {**(logged or {}), **given}
    for name in {"include", "exclude"} & flags.keys():
        flags[name] = sorted({*(logged or {}).get(name, ()), *flags[name]})
    if logged is not None and "include" not in logged:
        flags.pop("include", None)
    return flags


def file_names(folder: Path) -> list[str]:
    """The log as it stands, oldest first."""
    names = storage.names_in(folder / layout.INPUT_LOG)
    return sorted(filter(layout.INPUT_LOG_FILE.fullmatch, names), key=layout.natural_order)


def next_number(names: list[str]) -> int:
    """Commands that start together take the same one, and their files differ in name."""
    return _number(names[-1]) + 1 if names else 1


def concerning(names: list[str], subjects: Iterable[str]) -> list[str]:
    """The files that a command with one input must read, among those of thousands like it.

    The name of a file with one output has the tags of that output, its input and its hash. Files
    with a tag of these subjects count, and so do all others about the same outputs.
    """
    tags = {name: name.split(".")[1].split("_") for name in names}
    wanted = set(map(_tag, subjects))
    wanted |= {own[0] for own in tags.values() if wanted.intersection(own)}
    return [name for name, own in tags.items() if len(own) == 1 or own[0] in wanted]


def read(folder: Path, names: list[str]) -> Log:
    paths, log = [folder / layout.INPUT_LOG / name for name in names], Log()
    for name, change in zip(names, map_files(_change, paths, folder), strict=True):
        if change.input_file:
            log.flags[change.input_file] = added_up(log.flags.get(change.input_file), change.flags)
        for output, origin in change.outputs.items():
            command = change.input_file or origin.input, change.num_processes, change.stage
            log.entries[output] = Entry(origin, _number(name), *command)
        for output in change.withdrawn:
            log.entries.pop(output, None)
    return log


def entries_of(folder: OutputFolder) -> dict[str, Entry]:
    """What the logs of a folder and of those above it say of its outputs, by their names here."""
    found, prefix = dict[str, Entry](), ""
    for home in folder.lineage():
        entries = read(home.path, file_names(home.path)).entries
        found |= {name[len(prefix) :]: entries[name] for name in entries if name.startswith(prefix)}
        prefix = f"{home.real_path().name}/{prefix}"
    return found


def add(folder: Path, number: int, change: Change) -> None:
    """The shards of one command write the same bytes under the same name."""
    tags = "all"
    if len(change.outputs) == 1 and not change.withdrawn:
        ((name, origin),) = change.outputs.items()
        tags = "_".join(map(_tag, (name, origin.input, origin.identity, change.input_file)))
    mark = storage.digest(msgspec.to_builtins(change))[:12]
    (folder / layout.INPUT_LOG).mkdir(parents=True, exist_ok=True)
    manifest.write(folder / layout.INPUT_LOG / f"{number:06}.{tags}.{mark}.json", change)


def withdraw(path: Path) -> Path | None:
    """Take an output out of the corpus. Returns its new place, if it had anything stored.

    The log changes last, so after a kill the folder is not whole until this is done again.
    """
    # An output that was logged but never begun may not have its subfolder yet.
    homes = (OutputFolder(parent).lineage()[-1] for parent in path.parents)
    folder = next(homes)
    if not (folder.outputs() or file_names(folder.path)):
        folder = next((home for home in homes if file_names(home.path)), folder)
    output = layout.Output(path)
    names, name = file_names(folder.path), folder.name_of(output)
    entry = read(folder.path, names).entries.get(name)
    require(entry or output in folder.outputs(), f"{output.path} is not an output of {folder.path}")
    folder.set_chunks_aside()
    place = folder.set_aside(name, entry.number if entry else 0)
    add(folder.path, next_number(names), Change(withdrawn=(name,)))
    return place


def full_name(label: str) -> str:
    """An input's name, the same from any working folder and with any signature.

    A file that is a link keeps its own name, as those in Hugging Face's cache must.
    """
    if storage.is_url(label) or label.startswith("hf:"):
        if not label.startswith("file://"):
            return without_secrets(label).rstrip("/")
        label = str(storage.path_of(label))
    path = os.path.abspath(os.path.expanduser(label))
    if os.path.isdir(path):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def is_gone(label: str) -> bool:
    """Splits that are not merged exist only as parts."""
    if label.startswith("hf:") and not storage.is_url(label):
        return False
    return not any(storage.path_of(label + suffix).exists() for suffix in ("", layout.PARTS))


def _tag(subject: str) -> str:
    return storage.digest(subject)[:10]


def _number(name: str) -> int:
    return int(name.partition(".")[0])


def _change(path: Path) -> Change:
    try:
        change = manifest.read(path, Change, old_formats.logged_change)
    except CompressorError as problem:
        raise CompressorError(
            f"{problem}; delete it, and run the commands that wrote the folder again"
        ) from None
    for name in change.outputs:
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        require(is_inside, f"{path} names a file outside its folder: {name}")
    return change
