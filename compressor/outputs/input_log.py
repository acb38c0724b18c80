"""Which outputs a folder must have: a log of the inputs that its commands were given.

A command that brings anything new adds one file to the log before it begins its work. No file is
ever changed, so any number of commands can start at once. Read in order, they give the corpus.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from compressor import file_systems, storage
from compressor.errors import CompressorError
from compressor.outputs import layout, manifest
from compressor.threads import ordered_map
from compressor.urls import without_secrets

_FOR_EVERY_COMMAND = "all"


class Selection(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a command was asked to read."""

    input_file: str  # an absolute path or glob, or a URL's label
    include: tuple[str, ...] = ()


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The input that an output stands for."""

    input: str  # an absolute path, or a URL's label
    identity: str = ""  # its quick hash, if it could be opened
    fault: str = ""  # else why not


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """One file of the log. Outputs go by their names in the folder."""

    selection: Selection | None = None
    command: tuple[str, ...] = ()  # less --output_dir and --process_id
    outputs: dict[str, Origin] = {}
    withdrawing: tuple[str, ...] = ()  # about to be moved out of the folder
    withdrawn: tuple[str, ...] = ()


@dataclass(eq=False)
class Entry:
    """What the log says of one output."""

    folder: Path
    origin: Origin
    number: int = 0  # of the latest change that has it
    selection: Selection | None = None  # of that change
    command: tuple[str, ...] = ()  # the latest with that selection
    # For each selection that has given it, the latest file of the log in which it did.
    listed_in: dict[Selection, str] = field(default_factory=dict)
    is_leaving: bool = False


def file_names(folder: Path) -> list[str]:
    """The log as it stands, oldest first."""
    names = storage.names_in(folder / layout.INPUT_LOG)
    return sorted(filter(layout.INPUT_LOG_FILE.fullmatch, names), key=layout.natural_order)


def next_number(names: list[str]) -> int:
    """Commands that start together take the same one, and their files differ in name."""
    return _number(names[-1]) + 1 if names else 1


def concerning(names: list[str], identity: str) -> list[str]:
    """All that a command with one input needs to read, among those of thousands like it."""
    return [name for name in names if name.split(".")[1] in (_FOR_EVERY_COMMAND, identity[:12])]


def read(folder: Path, names: Iterable[str] | None = None) -> dict[str, Entry]:
    """Empty for a folder of format 1 to 3."""
    listed = file_names(folder) if names is None else list(names)
    threads = 0 if storage.is_local(folder) else file_systems.THREADS
    changes = ordered_map(lambda name: _change(folder / layout.INPUT_LOG / name), listed, threads)
    entries: dict[str, Entry] = {}
    commands: dict[Selection | None, tuple[str, ...]] = {}
    for name, change in zip(listed, changes, strict=True):
        if change.selection is not None:
            commands[change.selection] = change.command
            for output, origin in change.outputs.items():
                listed_in = entries[output].listed_in if output in entries else {}
                listed_in[change.selection] = name
                entries[output] = Entry(
                    folder, origin, _number(name), change.selection, listed_in=listed_in
                )
        for output in change.withdrawing:
            entries.setdefault(output, Entry(folder, Origin(""))).is_leaving = True
        for output in change.withdrawn:
            entries.pop(output, None)
    for entry in entries.values():
        entry.command = commands.get(entry.selection, ())
    return entries


def has(entries: Mapping[str, Entry], selection: Selection, outputs: Mapping[str, Origin]) -> bool:
    """Whether the log already says that this selection gives these outputs."""
    return all(
        (entry := entries.get(name)) is not None
        and entry.origin == origin
        and selection in entry.listed_in
        and not entry.is_leaving
        for name, origin in outputs.items()
    )


def add(folder: Path, number: int, change: Change) -> None:
    """The shards of one command write the same bytes under the same name."""
    identities = [origin.identity for origin in change.outputs.values()]
    is_one_file = len(identities) == 1 and identities[0] and not change.withdrawing
    topic = identities[0][:12] if is_one_file else _FOR_EVERY_COMMAND
    mark = storage.digest(msgspec.to_builtins(change))[:12]
    (folder / layout.INPUT_LOG).mkdir(parents=True, exist_ok=True)
    manifest.write(folder / layout.INPUT_LOG / f"{number:06}.{topic}.{mark}.json", change)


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


def _number(name: str) -> int:
    return int(name.partition(".")[0])


def _change(path: Path) -> Change:
    try:
        change = manifest.read(path, Change)
    except CompressorError as problem:
        raise CompressorError(
            f"{problem}; delete it, and run the commands that wrote the folder again"
        ) from None
    for name in (*change.outputs, *change.withdrawing):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise CompressorError(f"{path} names a file outside its folder: {name}")
    return change
