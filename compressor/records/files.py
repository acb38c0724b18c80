"""Stored bytes: a local file, a URL, or several files read as one."""

import io
import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import IO, Any, Protocol

from compressor import permissions, storage
from compressor.permissions import Readers
from compressor.records.remote import RemoteFile


class File(Protocol):
    @property
    def label(self) -> str: ...
    def open(self) -> IO[bytes]: ...
    def size(self) -> int: ...
    def readers(self) -> Readers: ...
    def stamp(self) -> str:
        """A value that changes with the file, such as the time of its last change."""

    def copy_stamp(self) -> str:
        """See `Source.copy_stamp`."""


def named(label: str) -> File:
    return RemoteFile(label) if storage.is_url(label) else LocalFile(label)


def joined(label: str, paths: Sequence[storage.StrPath]) -> File:
    return JoinedFile(label, tuple(named(str(path)) for path in paths))


def head(file: File, size: int) -> bytes:
    with file.open() as stream:
        return stream.read(size)


@dataclass(frozen=True)
class LocalFile:
    label: str

    def open(self) -> IO[bytes]:
        return open(self.label, "rb")

    def size(self) -> int:
        return os.stat(self.label).st_size

    def readers(self) -> Readers:
        return permissions.readers_of(self.label)

    def stamp(self) -> str:
        return str(os.stat(self.label).st_mtime_ns)

    def copy_stamp(self) -> str:
        return str(os.stat(self.label).st_ctime_ns)


@dataclass(frozen=True)
class JoinedFile:
    """The parts of one file, in order."""

    label: str
    parts: tuple[File, ...]

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Joined(self.parts)) if self.parts[1:] else self.parts[0].open()

    def size(self) -> int:
        return sum(part.size() for part in self.parts)

    def readers(self) -> Readers:
        return permissions.common(part.readers() for part in self.parts)

    def stamp(self) -> str:
        stamps = [part.stamp() for part in self.parts]
        if all(isinstance(part, LocalFile) for part in self.parts):
            return str(sum(map(int, stamps)))
        return storage.digest(stamps) if stamps[1:] else stamps[0]

    def copy_stamp(self) -> str:
        return storage.digest([part.copy_stamp() for part in self.parts])


class _Joined(io.RawIOBase):
    def __init__(self, parts: Sequence[File]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(part.size() for part in parts)]
        self._position = 0
        self._current: tuple[int, IO[bytes]] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._starts, self._position) - 1
        if index == len(self._parts):
            return 0
        if self._current is None or self._current[0] != index:
            self._release()
            self._current = index, self._parts[index].open()
        stream: Any = self._current[1]
        stream.seek(self._position - self._starts[index])
        count = stream.readinto(buffer)
        self._position += count
        return count

    def _release(self) -> None:
        if self._current is not None:
            self._current[1].close()

    def close(self) -> None:
        self._release()
        super().close()
