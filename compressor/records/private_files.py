"""What a source tree keeps to itself: hidden files, and those that git ignores."""

import codecs
import io
import os
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dulwich import ignore
from dulwich.config import ConfigFile, StackedConfig

from compressor import storage
from compressor.errors import CompressorError, first_line
from compressor.records.file_tree import Folder, Tree

HIDDEN, IGNORED = "hidden", "ignored by git"
_IGNORE_FILES = (".gitignore", ".ignore")  # a later one wins
_ALWAYS_IGNORED = b"node_modules/"


class _Rule(NamedTuple):
    pattern: ignore.Pattern
    folder: str  # that it applies below, as a path from the repository's top


class _Rules(NamedTuple):
    """Those that hold in one folder. The last that matches decides."""

    listed: tuple[_Rule, ...] = ()
    ignores_case: bool = False

    def plus(self, content: bytes, folder: str) -> "_Rules":
        lines = ignore.read_ignore_patterns(io.BytesIO(content.removeprefix(codecs.BOM_UTF8)))
        patterns = ignore.IgnoreFilter(lines, self.ignores_case).patterns
        return self._replace(listed=(*self.listed, *(_Rule(one, folder) for one in patterns)))

    def ignoring(self, path: str, is_folder: bool) -> ignore.Pattern | None:
        for pattern, folder in reversed(self.listed):
            if pattern.matches(os.fsencode(path.removeprefix(folder)), is_folder):
                return pattern if pattern.is_exclude else None
        return None


class PrivateFiles:
    """The ignore rules of one walk, which must `enter` a folder before it asks about its
    entries."""

    def __init__(self, tree: Tree, include: tuple[str, ...]) -> None:
        self._tree = tree
        self._asked = {part for pattern in include for part in pattern.split("/")}
        self._asked |= set(tree.pattern)
        self._above = ""  # the path from the repository's top to the tree
        self._outer = _Rules().plus(_ALWAYS_IGNORED, "")
        if not tree.is_remote:
            self._add_rules_from_above(Path(tree.base).resolve())
        self._rules: dict[str, _Rules] = {}

    def enter(self, folder: Folder) -> None:
        parent = folder.path.removesuffix(folder.path.rstrip("/").rpartition("/")[2] + "/")
        rules = self._rules[parent] if folder.path else self._outer
        place = storage.path_of(self._tree.label(folder.path) or ".")
        if ".git" in folder.entries:
            rules = _with_repository(rules, place, self._above + folder.path)
        for name in filter(folder.entries.__contains__, _IGNORE_FILES):
            rules = rules.plus(_read(place / name), self._above + folder.path)
        self._rules[folder.path] = rules

    def reason_to_leave(self, folder: Folder, name: str) -> str | None:
        """None if the entry is to be read: it is not private, or is asked for by its name.

        A pattern such as *.json asks for no private file, unless it is the very rule that ignores.
        """
        path = self._above + folder.path + name
        rule = self._rules[folder.path].ignoring(path, folder.entries[name].is_folder)
        if rule is None and not name.startswith("."):
            return None
        for pattern in self._asked:
            is_specific = not pattern.startswith(("*", "?", "["))
            is_the_rule = str(rule) == pattern and pattern.strip("*") and not name.startswith(".")
            if pattern == name or (fnmatchcase(name, pattern) and (is_specific or is_the_rule)):
                return None
        return HIDDEN if name.startswith(".") else IGNORED

    def _add_rules_from_above(self, base: Path) -> None:
        """Add the rules of a repository that the tree lies inside.

        If they ignore the tree itself, it was asked for in spite of them. Then only the
        repository's own settings count, and not its .gitignore files.
        """
        top = next((path for path in (base, *base.parents) if (path / ".git").exists()), base)
        if top == base:
            return
        self._outer = rules = _with_repository(self._outer, top, "")
        above = ""
        for name in base.relative_to(top).parts:
            for file in _IGNORE_FILES:
                rules = rules.plus(_read(top / above / file), above)
            if rules.ignoring(above + name, is_folder=True):
                return
            above += name + "/"
        self._outer, self._above = rules, above


def _with_repository(rules: _Rules, top: Path, folder: str) -> _Rules:
    """Add what a repository ignores besides its .gitignore files. dulwich only reads git's
    settings, so no program that they name is run."""
    if not storage.is_local(top):
        return rules.plus(_read(top / ".git" / "info" / "exclude"), folder)
    own = _pointed_to(top / ".git", b"gitdir:") or top / ".git"  # elsewhere in a worktree
    shared = _pointed_to(own / "commondir", b"") or own
    paths = [own / "config.worktree", shared / "config"] if (own / "HEAD").exists() else []
    paths += [Path(os.fsdecode(file.path or "")) for file in StackedConfig.default_backends()]
    read = partial(ConfigFile.from_path, condition_matchers={"gitdir:": partial(_is_within, own)})
    try:
        config = StackedConfig([read(path) for path in paths if path.is_file()])
        rules = rules._replace(ignores_case=bool(config.get_boolean((b"core",), b"ignoreCase")))
    except ValueError as problem:
        raise CompressorError(
            f"cannot tell which files git ignores in {top}: {first_line(problem)}"
        ) from None
    user_file = top / os.path.expanduser(ignore.default_user_ignore_filter_path(config))
    return rules.plus(_read(user_file), folder).plus(_read(shared / "info" / "exclude"), folder)


def _pointed_to(file: Path, opening: bytes) -> Path | None:
    """The folder that one of git's pointer files names."""
    name = _read(file).removeprefix(opening).strip()
    return file.parent / os.fsdecode(name) if name else None


def _is_within(git_folder: Path, pattern: str) -> bool:
    """The condition of [includeIf "gitdir:PATTERN"]."""
    pattern = os.path.expanduser(pattern) + ("*" if pattern.endswith("/") else "")
    return fnmatchcase(str(git_folder.resolve()), pattern if pattern[:1] == "/" else f"*/{pattern}")


def _read(path: Path) -> bytes:
    return (storage.read_if_there(path) or b"") if path.is_file() else b""
