"""What a source tree keeps to itself: hidden files, and those that git ignores."""

import io
import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from dulwich import ignore
from dulwich.config import StackedConfig

from compressor import storage
from compressor.records.listing import Folder, Tree

HIDDEN, IGNORED = "hidden", "ignored by git"
_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")  # a later one wins
_ALWAYS_IGNORED = b"node_modules/"


class _Rule(NamedTuple):
    pattern: ignore.Pattern
    folder: str  # that it applies below, as a path from the repository's top


class PrivateFiles:
    """The ignore rules of one walk, which must `enter` a folder before it asks about its
    entries."""

    def __init__(self, tree: Tree, include: tuple[str, ...]) -> None:
        self._tree = tree
        self._asked = {part for pattern in include for part in pattern.split("/")}
        self._asked |= set(tree.pattern)
        self._above = ""  # the path from the repository's top to the tree
        rules = _rules_in(_ALWAYS_IGNORED, "")
        if not tree.is_remote:
            rules += self._rules_from_outside(Path(tree.base).resolve())
        self._outer = rules
        self._rules: dict[str, list[_Rule]] = {}

    def enter(self, folder: Folder) -> None:
        parent = folder.path.removesuffix(folder.path.rstrip("/").rpartition("/")[2] + "/")
        rules = self._rules[parent] if folder.path else self._outer
        for name in _IGNORE_FILES:
            if name.partition("/")[0] in folder.entries:
                content = _read(storage.path_of(self._tree.label(folder.path + name)))
                rules = rules + _rules_in(content, self._above + folder.path)
        self._rules[folder.path] = rules

    def reason_to_leave(self, folder: Folder, name: str) -> str | None:
        """None if the entry is to be read: it is not private, or is asked for by its name.

        A pattern such as *.json asks for no private file, unless it is the very rule that ignores.
        """
        path = self._above + folder.path + name
        rule = _ignoring(self._rules[folder.path], path, folder.entries[name].is_folder)
        if rule is None and not name.startswith("."):
            return None
        for pattern in self._asked:
            is_specific = not pattern.startswith(("*", "?", "["))
            is_the_rule = str(rule) == pattern and pattern.strip("*") and not name.startswith(".")
            if pattern == name or (fnmatchcase(name, pattern) and (is_specific or is_the_rule)):
                return None
        return HIDDEN if name.startswith(".") else IGNORED

    def _rules_from_outside(self, base: Path) -> list[_Rule]:
        """The user's own rules, and those of the repository's folders above the tree.

        If those ignore the tree itself, it was asked for in spite of them, and they are dropped.
        """
        top = next((path for path in (base, *base.parents) if (path / ".git").exists()), None)
        if top is None:
            return []
        user_file = ignore.default_user_ignore_filter_path(StackedConfig.default())
        usual = _rules_in(_read(Path(user_file).expanduser()), "")
        rules = list(usual)
        for name in base.relative_to(top).parts:
            for file in _IGNORE_FILES:
                rules += _rules_in(_read(top / self._above / file), self._above)
            if _ignoring(rules, self._above + name, is_folder=True):
                self._above = ""
                return usual
            self._above += name + "/"
        return rules


def _read(path: Path) -> bytes:
    return (storage.read_if_there(path) or b"") if path.is_file() else b""


def _rules_in(content: bytes, folder: str) -> list[_Rule]:
    lines = ignore.read_ignore_patterns(io.BytesIO(content.removeprefix(b"\xef\xbb\xbf")))
    return [_Rule(pattern, folder) for pattern in ignore.IgnoreFilter(lines).patterns]


def _ignoring(rules: list[_Rule], path: str, is_folder: bool) -> ignore.Pattern | None:
    """The last rule that matches decides."""
    for pattern, folder in reversed(rules):
        if pattern.matches(os.fsencode(path.removeprefix(folder)), is_folder):
            return pattern if pattern.is_exclude else None
    return None
