"""Stored bytes: a local file, a URL, or several files read as one."""

import io
import os
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, Protocol

from compressor import storage
from compressor.errors import CompressorError, first_line, require

COMPRESSIONS = (".gz", ".gzip", ".zst", ".zstd")
FORMATS = (".jsonl", ".ndjson", ".json", ".parquet", ".pq", ".arrow", ".feather", ".ipc")


class File(Protocol):
    @property
    def label(self) -> str: ...
    def open(self) -> IO[bytes]: ...
    def stat(self) -> tuple[int, str]:
        """The size, and a stamp such as the time of the last change."""


def split_name(label: str) -> tuple[str, str, str]:
    """A file's stem, format suffix and compression suffix; the last two may be empty."""
    name = re.sub(r"\?.*", "", label) if label.startswith("http") else label
    name, found = name.partition("::")[0].rstrip("/").rpartition("/")[2], []
    for suffixes in (COMPRESSIONS, FORMATS):
        stem, suffix = os.path.splitext(name)
        found.append(suffix.lower() if suffix.lower() in suffixes else "")
        name = stem if found[-1] else name
    return name, found[1], found[0]


def filesystem(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as problem:
        raise CompressorError(f"cannot read {url}: {first_line(problem)}") from None
    return system, path


def named(label: str) -> File:
    return RemoteFile(label) if storage.is_url(label) else LocalFile(label, (Path(label),))


def joined(label: str, paths: tuple[Path, ...]) -> File:
    return LocalFile(label, paths) if storage.is_local(paths[0]) else RemoteFile(label, paths)


@dataclass(frozen=True)
class RemoteFile:
    label: str
    parts: tuple[Path, ...] = ()  # where its bytes are, if not under its name

    def open(self) -> IO[bytes]:
        if self.parts[1:]:
            return io.BufferedReader(_Joined(self.parts))
        system, path = filesystem(str(self.parts[0]) if self.parts else self.label)
        stream: IO[bytes] = system.open(path, "rb")
        return stream

    def stat(self) -> tuple[int, str]:
        size, stamp = 0, ""
        for url in map(str, self.parts or [self.label]):
            system, path = filesystem(url)
            info = system.info(path)
            require(info.get("size") is not None, f"{self.label}: the server gives no size")
            keys = ("ETag", "etag", "sha256", "blob_id", "mtime", "LastModified", "updated")
            size, stamp = size + info["size"], stamp + str([info[k] for k in keys if k in info])
        return size, storage.digest(stamp) if self.parts[1:] else stamp


@dataclass(frozen=True)
class LocalFile:
    """One file, or the parts of one in order."""

    label: str
    paths: tuple[Path, ...]

    def open(self) -> IO[bytes]:
        if len(self.paths) == 1:
            return self.paths[0].open("rb")
        return io.BufferedReader(_Joined(self.paths))

    def stat(self) -> tuple[int, str]:
        stats = [path.stat() for path in self.paths]
        return sum(s.st_size for s in stats), str(sum(s.st_mtime_ns for s in stats))


class _Joined(io.RawIOBase):
    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._starts = [0, *accumulate(path.stat().st_size for path in paths)]
        self._position = 0
        self._current: tuple[int, Any] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect_right(self._starts, self._position) - 1
        if index == len(self._paths):
            return 0
        if self._current is None or self._current[0] != index:
            self._release()
            self._current = index, self._paths[index].open("rb")
        self._current[1].seek(self._position - self._starts[index])
        count = self._current[1].readinto(buffer)
        self._position += count
        return count

    def _release(self) -> None:
        if self._current is not None:
            self._current[1].close()

    def close(self) -> None:
        self._release()
        super().close()
