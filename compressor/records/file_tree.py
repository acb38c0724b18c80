"""Walk a folder or a glob, local or by URL."""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from compressor import file_systems, storage
from compressor.errors import CompressorError, first_line
from compressor.threads import map_files
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
ANY_DEPTH = "**"


class Entry(NamedTuple):
    is_folder: bool
    is_link: bool = False
    size: int | None = None  # known only for a remote file
    stamp: str = ""


@dataclass
class Folder:
    """Take names out of `entered` to keep the walk from going into them."""

    path: str  # below the base: empty, or ending in a slash
    entries: dict[str, Entry]
    entered: list[str]
    _wanted: list[str]

    def matches(self, name: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self._wanted)


class Tree:
    """A name as a `base` folder and the `pattern` below it, which is empty for the folder itself.

    A name that exists is taken as it is, whatever characters it has.
    """

    def __init__(self, name: str) -> None:
        self.is_remote, self._chain = storage.is_url(name), ""
        if self.is_remote:
            self._system = file_systems.of(name)[0]
            name, mark, rest = name.partition("::")
            if "://" in name:
                self._chain = mark + rest
            else:  # a cache in front of the URL
                name += mark + rest
        parts = name.split("/")
        is_web = self.is_remote and "http" in self._system.protocol  # where "?" opens a query
        magic = [
            i for i, part in enumerate(parts) if ("*" in part if is_web else glob.has_magic(part))
        ]
        literal = (i for i in magic if is_web or not self._exists("/".join(parts[: i + 1])))
        size = next(literal, len(parts))
        self.pattern = [part for part in parts[size:] if part]
        base = "/".join(parts[:size])
        needs_slash = size > 0 and (self.pattern or not base.endswith("/"))
        self.base = f"{base}/" if needs_slash else base

    def label(self, path: str) -> str:
        return self.base + path + self._chain

    def matches(self, path: str) -> bool:
        """Whether the glob gives a file at this path below the base. A folder gives any."""
        *folders, name = path.split("/")
        pattern = self.pattern or [ANY_DEPTH]
        places = _reached(pattern, {0})
        for folder in folders:
            places = _step(pattern, places, folder)
        is_named = name == pattern[-1] or fnmatchcase(name, pattern[-1])
        return is_named and len(pattern) - 1 in places

    def walk(self, pattern: Sequence[str]) -> Iterator[Folder]:
        """Level by level, since a remote level can be listed all at once."""
        level, linked = [("", _reached(pattern, {0}))], set()
        while level:
            listed = map_files(self.entries, [path for path, _ in level], self.base)
            below = []
            for (path, places), entries in zip(level, listed, strict=True):
                wanted = [pattern[-1]] if len(pattern) - 1 in places else []
                steps = {n: _step(pattern, places, n) for n in entries if entries[n].is_folder}
                folder = Folder(path, entries, [n for n in sorted(steps) if steps[n]], wanted)
                yield folder
                for name in folder.entered:
                    if entries[name].is_link:  # it may lead back to a folder that is read
                        real = os.path.realpath(self.label(path + name)) + os.sep
                        here = os.path.realpath(self.label(path)) + os.sep
                        if here.startswith(real) or real in linked:
                            continue
                        linked.add(real)
                    below.append((f"{path}{name}/", steps[name]))
            level = below

    def entries(self, path: str) -> dict[str, Entry]:
        label = self.label(path) or "."
        if not self.is_remote:
            with os.scandir(label) as found:
                return {entry.name: Entry(entry.is_dir(), entry.is_symlink()) for entry in found}
        system, inner = file_systems.of(label)
        try:
            listed = file_systems.retried(lambda: system.ls(inner, detail=True))
        except FileNotFoundError:
            return {}
        except Exception as problem:
            raise CompressorError(f"cannot list {label}: {first_line(problem)}") from None
        named = {
            info["name"].rstrip("/").rpartition("/")[2]: info
            for info in listed
            if len(info["name"].strip("/")) > len(inner.strip("/"))
        }
        return {
            name: Entry(
                info["type"] == "directory", False, info.get("size"), file_systems.stamp_in(info)
            )
            for name, info in named.items()
            if not (label.startswith("http") and re.search("[?#]", name))
        }

    def _exists(self, name: str) -> bool:
        if not self.is_remote:
            return os.path.lexists(name)
        return "*" not in name and bool(self._system.exists(file_systems.of(name + self._chain)[1]))


def is_named_by(patterns: Sequence[str], path: str) -> bool:
    """Whether a pattern of `include` or `exclude` matches the path, a folder on it, or a name in
    it."""
    parts = path.split("/")
    names = [*parts, *("/".join(parts[:size]) for size in range(2, len(parts) + 1))]
    plain = [pattern.removeprefix("./").rstrip("/") for pattern in patterns]
    forms = {*plain, *(pattern.replace("**/", "") for pattern in plain)}
    return any(name == form or fnmatchcase(name, form) for name in names for form in forms)


def say_left_out(name: str, kind: str, paths: Sequence[str]) -> None:
    if paths:
        listed = ", ".join(sorted(paths)[:5])
        log.warning(
            "Left out of %s, as %s: %s (%d in all)", without_secrets(name), kind, listed, len(paths)
        )


def _reached(pattern: Sequence[str], places: set[int]) -> set[int]:
    """Places in the pattern, with those after any ** among them, which may stand for nothing."""
    for place in range(len(pattern) - 1):
        if place in places and pattern[place] == ANY_DEPTH:
            places.add(place + 1)
    return places


def _step(pattern: Sequence[str], places: set[int], folder: str) -> set[int]:
    stay = {place for place in places if pattern[place] == ANY_DEPTH}
    on = {p + 1 for p in places - stay if p + 1 < len(pattern) and fnmatchcase(folder, pattern[p])}
    return _reached(pattern, stay | on)
