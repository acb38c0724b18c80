"""Which files of a folder or glob are inputs.

What could be data is read, or else the command is refused and told which flag decides. The rest is
left out, and named.
"""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from compressor import file_systems, storage
from compressor.corpus import file_roles
from compressor.corpus.copies import Input, without_copies, without_earlier_outputs
from compressor.corpus.file_roles import Role
from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.outputs import kinds, layout, manifest
from compressor.outputs.input_log import Entry
from compressor.outputs.kinds import FolderKind
from compressor.outputs.output_folder import OutputFolder
from compressor.records import files, unreadable
from compressor.records.file_tree import ANY_DEPTH, Folder, Tree, is_named_by, say_left_out
from compressor.records.source import ReadSettings
from compressor.threads import ordered_map

T = TypeVar("T")
R = TypeVar("R")
_UNSAID_FOLDER = re.compile(
    r"(.*/)? ( \.(git|cache|\w+\.tmp) | logs/[0-9a-f]{16}\.slurm )", re.VERBOSE
)


def choose(name: str, tree: Tree, settings: ReadSettings, output_dir: Path | None) -> list[Input]:
    """`output_dir` is the command's own, if it writes outputs."""
    choice = _Choice(name, tree, settings, output_dir)
    for folder in tree.walk(tree.pattern or [ANY_DEPTH]):
        choice.look_at(folder)
    chosen = choice.chosen()
    if output_dir is not None and not tree.is_remote:
        kept = without_earlier_outputs(chosen, output_dir)
        choice.left_out["made from its inputs"] += [found.path for found in {*chosen} - {*kept}]
        chosen = kept
    chosen = chosen and without_copies(chosen, name)
    for kind, paths in choice.left_out.items():
        say_left_out(name, kind, paths)
    require(choice.has_matches or not tree.pattern, f"the input {name} does not exist")
    if not chosen:
        named = ""
        if settings.include or settings.exclude:
            named = f" that {option('include')} and {option('exclude')} allow"
        raise CompressorError(
            f"{name} has no JSONL, JSON, Parquet, Arrow, CSV or .txt files{named}; pass "
            f"{option('input_format', 'text')} to make each file a document, or lines to make each "
            "line one"
        )
    stems = Counter(files.split_name(found.label)[0] for found in chosen)
    is_mirrored = not tree.pattern or max(stems.values()) > 1
    return [
        found._replace(is_mirrored=is_mirrored, entry=choice.expected.get(found.path))
        for found in chosen
    ]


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


class _Choice:
    def __init__(
        self, name: str, tree: Tree, settings: ReadSettings, output_dir: Path | None
    ) -> None:
        self._name, self._tree, self._settings = name, tree, settings
        self._output_dir = output_dir and os.path.realpath(output_dir)
        self._data: list[Input] = []
        self._sheets: list[Input] = []
        self._output_folders: set[str] = set()
        self._takes_all_subfolders = bool(tree.pattern)
        self._searched: set[str] = set()  # subfolders that are not read, and must have no data
        self.expected: dict[str, Entry] = {}  # by the logs of output folders, under their paths
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self.has_matches = False

    def look_at(self, folder: Folder) -> None:
        is_target = os.path.realpath(self._tree.label(folder.path) or ".") == self._output_dir
        if folder.path and is_target:
            folder.entered.clear()
            return
        has_log = layout.INPUT_LOG in folder.entries or not folder.path
        kind = without_our_entries(self._tree, folder, self.left_out)
        if folder.path in self._searched:
            self._refuse_data_in(folder, kind)
            return
        if kind is FolderKind.OUTPUT:
            self._output_folders.add(folder.path)
            if has_log and not is_target:
                self._read_log(folder)
        for found, role in self._files_in(folder):
            if role in (Role.DATA, Role.OUTPUT):
                self._data.append(found)
            elif role is Role.SHEET:
                self._sheets.append(found)
            elif role in (Role.MISNAMED, Role.OTHER_FORMAT) and self._names_its_suffix(found):
                self._data.append(found)
            elif role is Role.MISNAMED:
                raise self._undecided(found, "holds records, though its name tells no format")
            elif role is Role.OTHER_FORMAT:
                raise self._undecided(found, "is not plain lines, by its name")
            elif role is Role.UNREADABLE:
                kind_said = unreadable.kind_by_name(found.path)
                raise CompressorError(
                    f"{found.label} is {kind_said}. To go on without it, pass "
                    + option("exclude", _all_like(found))
                )
            else:
                self.left_out[role.value].append(found.path)
        folder.entered[:] = self._subfolders(folder, kind is FolderKind.OUTPUT)

    def chosen(self) -> list[Input]:
        """Sheets and .txt files count where there is nothing else, or if they are asked for."""
        self._add_missing_outputs()
        data, sheets, settings = self._without_nested_outputs(), self._sheets, self._settings
        if settings.input_format in files.SHEET_FORMATS:
            self.left_out[f"not {settings.input_format.upper()}"] += [found.path for found in data]
            data = []
        if settings.include:
            kept = sheets
        elif data:
            kept = []
            if not all(found.may_be_output for found in data):
                self._refuse_sheets_beside_data()
        else:
            kept = [found for found in sheets if not file_roles.is_note(found.label)] or sheets
        self.left_out[Role.SHEET.value] += [found.path for found in {*sheets} - {*kept}]
        return sorted(data + kept, key=lambda found: layout.natural_order(found.label))

    def _files_in(self, folder: Folder) -> list[tuple[Input, Role]]:
        stood_for = filter(None, {self._stands_for(folder, name) for name in folder.entries})
        names = [
            n for n in sorted(stood_for) if folder.matches(n) and self._is_wanted(folder.path + n)
        ]
        self.has_matches |= bool(names)
        roles = self._each(
            lambda name: file_roles.role_of(self._tree, folder, name, self._settings), names
        )
        return [
            (
                Input(self._tree.label(folder.path + n), folder.path, False, role is Role.OUTPUT),
                role,
            )
            for n, role in zip(names, roles, strict=True)
            if role is not None
        ]

    def _read_log(self, folder: Folder) -> None:
        home = OutputFolder.open(self._tree.label(folder.path) or ".")
        for name, entry in home.expected().items():
            if self._tree.matches(path := folder.path + name) and self._is_wanted(path):
                self.expected[path] = entry

    def _add_missing_outputs(self) -> None:
        """Add the outputs that a folder's log expects, even if they are not written yet."""
        self._data = [found for found in self._data if found.path not in self.expected]
        for path in self.expected:
            subfolder = path.removesuffix(os.path.basename(path))
            self._data.append(Input(self._tree.label(path), subfolder))
            self._output_folders.add(subfolder)
            self.has_matches = True

    def _without_nested_outputs(self) -> list[Input]:
        """Output folders inside a corpus are no part of it. With no corpus around them, they are
        what was asked for."""
        nested = {found for found in self._data if found.may_be_output and found.subfolder}
        if not nested or "" in self._output_folders:
            return self._data
        if all(found.subfolder in self._output_folders for found in self._data):
            sheets = {os.path.realpath(found.label) for found in self._sheets}
            if not any(found.origin() in sheets for found in nested if sheets):
                return self._data
        self.left_out[Role.OUTPUT.value] += {found.subfolder for found in nested}
        return [found for found in self._data if found not in nested]

    def _refuse_sheets_beside_data(self) -> None:
        for found in self._sheets:
            if file_roles.may_be_corpus(found.label, self._settings):
                raise self._undecided(found, "may be data, beside files of another kind")

    def _refuse_data_in(self, folder: Folder, kind: FolderKind | None) -> None:
        """A folder with data of its own often keeps other splits or copies below it, so its
        subfolders are neither read nor passed over unasked."""
        if kind is not None:
            folder.entered.clear()
            return
        for found, role in self._files_in(folder):
            is_sheet = role is Role.SHEET and file_roles.may_be_corpus(found.label, self._settings)
            if is_sheet or role in (Role.DATA, Role.MISNAMED, Role.UNREADABLE):
                top, base = found.path.partition("/")[0], self._name.rstrip("/")
                raise CompressorError(
                    f"{self._name} has data of its own, and also {found.path} in a subfolder. To "
                    f"read both, name {shlex.quote(base + '/**')}; to leave the subfolder out, "
                    f"pass {option('exclude', top)}"
                )
        folder.entered[:] = [name for name in self._open_folders(folder) if name in folder.entered]
        self._searched |= {f"{folder.path}{name}/" for name in folder.entered}

    def _undecided(self, found: Input, what: str) -> CompressorError:
        pattern = _all_like(found)
        return CompressorError(
            f"{found.label} {what}. To read it too, pass {option('include', pattern)} and an "
            f"{option('include')} for the others; to leave it out, pass "
            + option("exclude", pattern)
        )

    def _names_its_suffix(self, found: Input) -> bool:
        """Whether a glob or `include` asks for files with this suffix, and not just for all
        files."""
        name = os.path.basename(found.path)
        endings = (
            p.rpartition("/")[2] for p in (*self._settings.include, *self._tree.pattern[-1:])
        )
        return is_named_by([ending for ending in endings if ending.strip("*")], name)

    def _stands_for(self, folder: Folder, name: str) -> str | None:
        """Parts and a manifest stand for their file, so that one which is missing is noticed."""
        if folder.entries[name].is_folder:
            return name.removesuffix(layout.PARTS) if _is_parts(name) else None
        merged = name.removesuffix(layout.MANIFEST)
        if merged == name or merged in folder.entries:
            return merged if not folder.entries[merged].is_folder else name
        is_ours = manifest.find(storage.path_of(self._tree.label(folder.path + name)))
        return merged if is_ours else name

    def _is_wanted(self, path: str) -> bool:
        include, exclude = self._settings.include, self._settings.exclude
        return not is_named_by(exclude, path) and (not include or is_named_by(include, path))

    def _open_folders(self, folder: Folder) -> list[str]:
        """Its subfolders, less those that are hidden, excluded or our bookkeeping."""
        names = []
        for name in sorted(n for n, entry in folder.entries.items() if entry.is_folder):
            is_reached = name in folder.entered or folder.matches(name)
            is_side = _is_parts(name) or _UNSAID_FOLDER.fullmatch(folder.path + name)
            is_excluded = is_named_by(self._settings.exclude, folder.path + name)
            if is_reached and not (is_side or is_excluded):
                self.has_matches = True
                if name.startswith("."):
                    self.left_out[Role.HIDDEN.value].append(f"{folder.path}{name}/")
                else:
                    names.append(name)
        return names

    def _subfolders(self, folder: Folder, is_output: bool) -> list[str]:
        """A folder that is named by itself gives those that are part of it as an output folder.
        It gives all if it has no data of its own, or with --include. Others are only searched."""
        names, read = self._open_folders(folder), set(folder.entered)
        if not self._takes_all_subfolders:
            marks = self._each(lambda name: is_output and self._is_marked(folder, name), names)
            marked = {name for name, mark in zip(names, marks, strict=True) if mark}
            has_data = (self._data or self.expected) and not self._settings.include
            self._takes_all_subfolders = not (folder.path or marked or has_data)
            read = read if self._takes_all_subfolders else marked
        entered = []
        for name in names:
            is_ours = name in (layout.LOGS, layout.TELEMETRY) or layout.CHUNKS.fullmatch(name)
            if name in read:
                entered.append(name)
            elif not (is_output and is_ours):
                self.left_out["subfolders"].append(f"{folder.path}{name}/")
                if not self._tree.pattern:  # else the glob has decided
                    self._searched.add(f"{folder.path}{name}/")
                    entered.append(name)
        return entered

    def _is_marked(self, folder: Folder, name: str) -> bool:
        return OutputFolder.open(self._tree.label(folder.path + name)).is_subfolder()

    def _each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        threads = file_systems.THREADS if self._tree.is_remote and items[1:] else 0
        return list(ordered_map(function, items, threads))


def _all_like(found: Input) -> str:
    """A pattern for the files with its suffix."""
    stem, suffix = os.path.splitext(os.path.basename(found.path))
    if suffix in files.COMPRESSIONS:
        suffix = os.path.splitext(stem)[1] + suffix
    return f"*{suffix}" if suffix else re.sub(r"\d+", "*", stem)


def _is_parts(name: str) -> bool:
    return name.endswith(layout.DATA + layout.PARTS)
