"""Which files of a folder or glob are inputs. Names decide, and no data file is opened.

Where the names leave a doubt, the command is refused and told which flag decides.
"""

import os
import re
import shlex
from collections import Counter, defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.outputs import completeness, layout, sources
from compressor.outputs.completeness import Expected
from compressor.outputs.kinds import FolderKind
from compressor.outputs.output_folder import OutputFolder
from compressor.records import file_names, formats
from compressor.records.file_names import Role, split_name
from compressor.records.file_tree import ANY_DEPTH, Folder, Tree, is_named_by, say_left_out
from compressor.records.source import ReadSettings

_LEFT_OUT = {Role.HIDDEN: "hidden", Role.NOT_DATA: "not data files"}
_HOUSEKEEPING = re.compile(r"\.(git.*|cache|_.*|.*\.(tmp|crc))|_SUCCESS")  # not worth naming
_NOTES_BESIDE_OUTPUTS = (".txt", ".csv", ".tsv", ".json")


class Input(NamedTuple):
    label: str  # an output that exists only as parts goes by its merged name
    path: str = ""  # below the folder or glob that named it
    keeps_subfolder: bool = False  # whether its output is put in the same subfolder
    may_be_output: bool = True
    expected: Expected | None = None  # for an output, what its folder asks of it

    @property
    def subfolder(self) -> str:
        """Empty, or ending in a slash."""
        return self.path.removesuffix(os.path.basename(self.path))


def choose(name: str, tree: Tree, settings: ReadSettings, output_dir: Path | None) -> list[Input]:
    """`output_dir` is the command's own, whose outputs are never input."""
    choice = _Choice(name, tree, settings, output_dir)
    for folder in tree.walk(tree.pattern or [ANY_DEPTH]):
        choice.look_at(folder)
    chosen = choice.chosen()
    for reason, paths in choice.left_out.items():
        say_left_out(name, reason, paths)
    require(chosen or choice.left_out or not tree.pattern, f"the input {name} matches no file")
    if not chosen:
        allowed = ""
        if settings.include or settings.exclude:
            allowed = f" that {option('include')} and {option('exclude')} allow"
        raise CompressorError(
            f"{name} has no data files ({', '.join(file_names.FORMATS)}){allowed}; pass "
            f"{option('input_format', 'text')} to make each file a document"
        )
    stems = Counter(split_name(found.label)[0] for found in chosen)
    keeps_subfolder = not tree.pattern or max(stems.values()) > 1
    chosen.sort(key=lambda found: layout.natural_order(found.label))
    return [found._replace(keeps_subfolder=keeps_subfolder) for found in chosen]


class _Choice:
    def __init__(
        self, name: str, tree: Tree, settings: ReadSettings, output_dir: Path | None
    ) -> None:
        self._name, self._tree, self._settings = name, tree, settings
        self._output_dir = output_dir and os.path.realpath(output_dir)
        self._patterns = [one.rpartition("/")[2] for one in (*settings.include, *tree.pattern[-1:])]
        self._data: list[Input] = []
        self._output_folders: list[Folder] = []
        self.left_out: dict[str, list[str]] = defaultdict(list)

    def look_at(self, folder: Folder) -> None:
        label, names = self._tree.label(folder.path) or ".", set(folder.entries)
        is_target = os.path.realpath(label) == self._output_dir
        has_outputs = (
            sources.without_our_entries(self._tree, folder, self.left_out) is FolderKind.OUTPUT
        )
        if is_target and folder.path:
            folder.entered.clear()
        elif (
            has_outputs
            and str(OutputFolder.open(label).lineage()[-1].real_path()) != self._output_dir
        ):
            self._output_folders.append(folder)
            # Only a glob leads on from an output folder to its chunks.
            folder.entered[:] = filter(layout.CHUNKS.fullmatch, folder.entered)
            if folder.path or not self._tree.pattern:
                folder.entered.clear()
        else:
            self._look_at_subfolders(folder)
            for name in self._wanted_files(folder):
                if not (has_outputs and {name + layout.MANIFEST, name + layout.PARTS} & names):
                    self._take(folder.path + name, *self._role_of(name))

    def chosen(self) -> list[Input]:
        """Output folders below the named one are read only if there is no other data."""
        nested = [folder for folder in self._output_folders if folder.path]
        if named := [folder for folder in self._output_folders if not folder.path]:
            return self._outputs_in(named) or self._outputs_in(nested)
        if not self._data:
            return self._outputs_in(nested)
        self.left_out["output folders"] += [folder.path for folder in nested]
        data = self._without_links(self._data)
        self._refuse_doubts(data)
        return data

    def _look_at_subfolders(self, folder: Folder) -> None:
        reached, folder.entered = set(folder.entered), []
        for name in sorted(name for name, entry in folder.entries.items() if entry.is_folder):
            path, is_named = folder.path + name, folder.matches(name)
            if not (name in reached or is_named) or is_named_by(self._settings.exclude, path):
                continue
            if name.startswith((".", "_")):
                self._take(f"{path}/", Role.HIDDEN)
            elif is_named and formats.is_saved_dataset(self._tree.label(path)):
                if self._is_wanted(path):
                    self._take(path, Role.DATA)
            elif name in reached:
                folder.entered.append(name)
            else:
                self.left_out["subfolders"].append(f"{path}/")

    def _wanted_files(self, folder: Folder) -> list[str]:
        names = [name for name, entry in sorted(folder.entries.items()) if not entry.is_folder]
        if {*names} >= formats.SAVED_DATASET:  # by URL or glob; its caches repeat its records
            names = [name for name in names if fnmatchcase(name, "data-*.arrow")]
        return [n for n in names if folder.matches(n) and self._is_wanted(folder.path + n)]

    def _role_of(self, name: str) -> tuple[Role, str]:
        role, doubt = file_names.role_of(name, self._settings.input_format)
        if role is Role.HIDDEN:
            is_data = any(one[:1] == name[0] and fnmatchcase(name, one) for one in self._patterns)
        elif role is Role.NOT_DATA and file_names.format_of(name):  # such as README.txt
            is_data = name in self._patterns
        else:
            is_data = self._is_asked_for(name)
        return Role.DATA if is_data else role, doubt

    def _take(self, path: str, role: Role, doubt: str = "", pattern: str = "") -> None:
        if role is Role.UNDECIDED:
            pattern = pattern or _all_like(path)
            reading = f"To read it, pass {option('include', pattern)}, and one for each other kind"
            raise CompressorError(
                f"{self._tree.label(path)} {doubt}. "
                + ("" if file_names.unread_kind(path) else f"{reading}. ")
                + f"To leave it out, pass {option('exclude', pattern)}"
            )
        if role is Role.DATA:
            self._data.append(Input(self._tree.label(path), path, may_be_output=False))
        elif not _HOUSEKEEPING.fullmatch(os.path.basename(path.rstrip("/"))):
            self.left_out[_LEFT_OUT[role]].append(path)

    def _is_wanted(self, path: str) -> bool:
        include, exclude = self._settings.include, self._settings.exclude
        return not is_named_by(exclude, path) and (not include or is_named_by(include, path))

    def _is_asked_for(self, name: str) -> bool:
        """Whether the glob or an --include spells the file's suffix, or names one that has none."""
        ending = _last_suffix(name)
        spelled = (one for one in self._patterns if one.strip("*") and one.endswith(ending))
        return any(name == one or fnmatchcase(name, one) for one in spelled)

    def _outputs_in(self, folders: list[Folder]) -> list[Input]:
        """What these folders' logs list. A file beside them may be an edited output, or more data,
        so it is read only if it is asked for."""
        found: list[Input] = []
        for folder in folders:
            home = OutputFolder.open(self._tree.label(folder.path) or ".")
            logged = completeness.of_folder(home)
            listed = {folder.path + home.name_of(output): logged[output] for output in logged}
            origins = {os.path.basename(e.entry.origin.input) for e in logged.values() if e.entry}
            for name in self._wanted_files(folder):
                role, path = self._role_of(name)[0], folder.path + name
                if path not in listed and name not in origins and role is not Role.HIDDEN:
                    if role is not Role.DATA or name.endswith(_NOTES_BESIDE_OUTPUTS):
                        role = Role.NOT_DATA
                    elif not self._is_asked_for(name):
                        role = Role.UNDECIDED
                    self._take(path, role, "lies among outputs, and has no manifest", name)
            paths = (path for path in listed if self._tree.matches(path) and self._is_wanted(path))
            found += [Input(self._tree.label(path), path, expected=listed[path]) for path in paths]
        if folders[1:]:
            self._refuse_one_corpus_twice(found)
        return found + self._data

    def _refuse_one_corpus_twice(self, outputs: list[Input]) -> None:
        """Refuse folders of different stages, such as splits and their output, and two that were
        made from one input."""
        by_stage: dict[str, Input] = {}
        by_input: dict[str, Input] = {}
        for found in outputs:
            for _, manifest in sources.data_files(found.label)[:1]:
                by_stage.setdefault(manifest.job.stage, found)
                other = by_input.setdefault(manifest.job.input, found)
                homes = {one.expected.home for one in (found, other) if one.expected}
                if len(homes) > 1 and manifest.counts.records:
                    raise self._may_repeat(other, found)
        if len(by_stage) > 1:
            raise self._may_repeat(*list(by_stage.values())[:2])

    def _without_links(self, data: list[Input]) -> list[Input]:
        """One path to each file: the one without a symbolic link, if there is one."""
        if self._tree.is_remote:
            return data
        real = {found.path: os.path.realpath(found.label) for found in data}
        first: dict[object, Input] = {}
        for found in sorted(data, key=lambda one: not real[one.path].endswith(f"/{one.path}")):
            if first.setdefault(_file_key(real[found.path]), found) is not found:
                self.left_out["links to files that are read"].append(found.path)
        return list(first.values())

    def _refuse_doubts(self, data: list[Input]) -> None:
        by_stem: dict[tuple[str, str], Input] = {}
        for found in data:
            other = by_stem.setdefault((found.subfolder, split_name(found.label)[0]), found)
            if other is not found:
                raise self._may_repeat(other, found)
        given = self._settings.input_format
        by_format = {file_names.format_of(found.label, given): found for found in reversed(data)}
        unasked = [one for one in data if not self._is_asked_for(os.path.basename(one.path))]
        if len(by_format) > 1 and unasked:
            first, second = [found.path for found in sorted(by_format.values(), key=data.index)][:2]
            raise CompressorError(
                f"{self._name} has data in more than one format, such as {first} and {second}. To "
                f"read both, pass {option('include', _all_like(first))} "
                f"{option('include', _all_like(second))}. To leave one out, pass "
                + option("exclude", _all_like(second))
            )
        below = [found.path for found in data if found.subfolder]
        if 0 < len(below) < len(data) and not (self._tree.pattern or self._settings.include):
            raise CompressorError(
                f"{self._name} has data of its own, and also {below[0]} in a subfolder. To read "
                f"both, name {shlex.quote(self._name.rstrip('/') + '/**')}; to leave the subfolder "
                f"out, pass {option('exclude', below[0].partition('/')[0])}"
            )

    def _may_repeat(self, first: Input, second: Input) -> CompressorError:
        return CompressorError(
            f"{self._name} has both {first.path} and {second.path}, which may hold the same "
            f"records. Choose with {option('include')} or {option('exclude')}"
        )


def _file_key(real_path: str) -> object:
    """What all hard links to a file share. Some mounts give no true inode numbers, so a file with
    one name goes by that."""
    with suppress(OSError):
        if (status := os.stat(real_path)).st_nlink > 1 and os.path.isfile(real_path):
            return status.st_dev, status.st_ino
    return real_path


def _last_suffix(name: str) -> str:
    """With a compression's after it. Empty if the name has none, or only a number."""
    compression = name[len(name) - len(split_name(name)[2]) :]
    suffix = os.path.splitext(name.removesuffix(compression))[1]
    return suffix + compression if suffix.strip(".0123456789") else ""


def _all_like(path: str) -> str:
    """A pattern for the files with this one's suffixes, from its first data suffix on. If it has
    none, for those that are numbered alike."""
    name = os.path.basename(path)
    suffixes = re.search(rf"({'|'.join(map(re.escape, file_names.FORMATS))}|\.warc)(\..*)?$", name)
    ending = suffixes[0] if suffixes else _last_suffix(name)
    return f"*{ending}" if ending else re.sub(r"\d+", "*", name)
