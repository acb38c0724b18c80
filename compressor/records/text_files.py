"""Files that are each one document. Positions are offsets into all of them, end to end."""

import json
import os
import re
import stat
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from compressor import storage
from compressor.errors import CompressorError, first_line, require
from compressor.option_names import option
from compressor.permissions import EVERYONE, Readers, common, readers_of
from compressor.records import files, unreadable
from compressor.records.file_names import split_name, unread_kind
from compressor.records.file_tree import ANY_DEPTH, Entry, Folder, Tree, is_named_by, say_left_out
from compressor.records.source import RawRecord, ReadSettings, Source, even_share
from compressor.records.streams import TextStream, encoding_of
from compressor.threads import ordered_map

BINARY = "it is a binary file"
_HISTORY = (".git", ".hg", ".svn")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_PEEK_BYTES = 8000


class _Listed(NamedTuple):
    path: str
    size: int
    stamp: str
    readers: Readers = EVERYONE
    copy_stamp: str = ""


class TextFiles(Source):
    def __init__(
        self, label: str, stem: str, tree: Tree, listed: Sequence[_Listed], settings: ReadSettings
    ) -> None:
        self.label, self.stem, self.settings, self._tree = label, stem, settings, tree
        self._paths = [file.path for file in listed]
        self._starts = array("q", accumulate((file.size + 1 for file in listed), initial=0))
        self._stamp = storage.digest([file.stamp for file in listed])
        self._copy_stamp = storage.digest([file.copy_stamp for file in listed])
        self._readers = common(file.readers for file in listed)

    def identity(self) -> str:
        return storage.digest(["text", self._paths, self._starts.tolist()])

    def stamp(self) -> str:
        """A hash of the files' stamps, as they were when they were listed."""
        return self._stamp

    def copy_stamp(self) -> str:
        return self._copy_stamp

    def readers(self) -> Readers:
        return self._readers

    def size(self) -> int:
        return self._starts[-1]

    def share(self, index: int, count: int) -> tuple[int, int]:
        return even_share(self.size(), index, count)

    def read(self, start: int, stop: int) -> Iterator[RawRecord]:
        numbers = range(
            *(bisect_left(self._starts, at, 0, len(self._paths)) for at in (start, stop))
        )
        return ordered_map(self._record, numbers, 16 if self._tree.is_remote else 0)

    def file_of(self, record: RawRecord) -> str:
        return self._tree.label(self._paths[record.origin])

    def where(self, record: RawRecord) -> str:
        file = self.file_of(record)
        return f"{file}, line {record.line + 1}" if record.line else file

    def _record(self, number: int) -> RawRecord:
        raw = RawRecord(b"", self._starts[number + 1], 0, number)
        limit = self.settings.max_record_bytes
        is_long = raw.resume - self._starts[number] - 1 > limit
        try:
            data = self._content(self.file_of(raw), _PEEK_BYTES if is_long else limit + 1)
        except OSError as problem:
            return raw._replace(fault=problem.strerror or first_line(problem))
        except CompressorError as problem:
            return raw._replace(fault=str(problem).removeprefix(self.file_of(raw)).lstrip(": "))
        if unreadable.kind_of(data[:64]) == unreadable.LFS_POINTER:
            return raw._replace(fault=f"it is {unreadable.LFS_POINTER}", is_text=False)
        encoding = encoding_of(data, self.settings.encoding)
        try:
            text = data.decode(encoding)
        except UnicodeError as problem:
            if _CONTROL.search(data):
                return raw._replace(fault=BINARY, is_text=False)
            if not is_long:
                line = data.count(b"\n", 0, getattr(problem, "start", 0))
                fault = (
                    f"it is not {encoding}; name its encoding with {option('encoding')}, or "
                    f"{option('exclude')} it"
                )
                return raw._replace(line=line, fault=fault)
            text = ""
        if "\0" in text:
            return raw._replace(fault=BINARY, is_text=False)
        if is_long or len(data) > limit:
            return raw._replace(fault=self.too_long())
        path = json.dumps(self._paths[number]).encode()  # which can escape a name that is not UTF-8
        return raw._replace(data=b'{"path":%b,"text":%b}' % (path, msgspec.json.encode(text)))

    def _content(self, label: str, most: int) -> bytes:
        file = files.named(label)
        if split_name(label)[2] and not unread_kind(label):
            with TextStream(file, "utf-8").open() as stream:
                return stream.read(most)
        return files.head(file, min(most, file.size() + 1))


def one_file(label: str, settings: ReadSettings) -> TextFiles:
    head, mark, chain = label.partition("::") if storage.is_url(label) else (label, "", "")
    folder, slash, name = head.rpartition("/")
    file, tree = files.named(label), Tree((folder + slash or "./") + mark + chain)
    listed = [_Listed(name, file.size(), file.stamp(), file.readers(), file.copy_stamp())]
    return TextFiles(label, split_name(label)[0], tree, listed, settings)


def whole_tree(label: str, settings: ReadSettings, prune: Callable[[Folder], None]) -> TextFiles:
    """The regular files of a folder or glob, less private ones, version history and the pruned."""
    from compressor.records.private_files import PrivateFiles

    tree, listed, left_out = Tree(label), [], defaultdict(list)
    private = PrivateFiles(tree, settings.include)
    for folder in tree.walk(tree.pattern or [ANY_DEPTH]):
        private.enter(folder)
        prune(folder)
        reached, folder.entered = set(folder.entered), []
        for name, entry in sorted(folder.entries.items()):
            path = folder.path + name
            is_included = not settings.include or is_named_by(settings.include, path)
            is_wanted = folder.matches(name) and is_included
            if name in _HISTORY or is_named_by(settings.exclude, path):
                continue
            if not is_wanted and name not in reached:
                continue
            if reason := private.reason_to_leave(folder, name):
                left_out[reason].append(path + "/" if entry.is_folder else path)
            elif name in reached and not entry.is_link:
                folder.entered.append(name)
            elif found := _regular_file(path, tree.label(path), entry):
                listed.append(found)
            elif is_wanted:
                left_out["links, subfolders or special files"].append(path)
    for reason, paths in left_out.items():
        say_left_out(label, reason, paths)
    include = option("include")
    require(
        listed,
        f"{label} has no files{f' that {include} names' if settings.include else ''}; hidden and "
        f"git-ignored ones are read only if {include} gives their own names",
    )
    listed.sort()
    name = tree.base.rstrip("/") if tree.is_remote else os.path.abspath(tree.base)
    return TextFiles(label, name.rpartition("/")[2] or "files", tree, listed, settings)


def _regular_file(path: str, label: str, entry: Entry) -> _Listed | None:
    if entry.is_link or entry.is_folder:
        return None
    if not storage.is_url(label):
        status = os.stat(label)
        if not stat.S_ISREG(status.st_mode):
            return None
        modified, changed = str(status.st_mtime_ns), str(status.st_ctime_ns)
        return _Listed(path, status.st_size, modified, readers_of(label), changed)
    if entry.size is not None:
        return _Listed(path, entry.size, entry.stamp)
    file = files.named(label)
    return _Listed(path, file.size(), file.stamp())
