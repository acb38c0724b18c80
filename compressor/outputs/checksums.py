"""Files that are checksummed as they are written, and checked as they are read."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from compressor import permissions, storage
from compressor.errors import require
from compressor.outputs.manifest import Content
from compressor.permissions import Readers
from compressor.threads import ordered_map

_COPY_BYTES = 1 << 20


class Sink:
    """A new file, written once from start to end."""

    def __init__(self, path: Path, readers: Readers) -> None:
        self.path, self.size = path, 0
        self._file, self._hash = permissions.create(path, readers), hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def sync(self) -> Content:
        """Put what is written so far on the disk, and describe it."""
        storage.sync(self._file)
        return Content(self.size, self._hash.hexdigest())

    def finish(self) -> Content:
        with self._file:
            return self.sync()

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()


def write(chunks: Iterable[bytes], target: Path, readers: Readers) -> Content:
    sink = Sink(target, readers)
    try:
        for _ in ordered_map(sink.write, chunks, 1):  # while the next is read and checked
            pass
        return sink.finish()
    except BaseException:
        sink.abandon()
        raise


def read_start(path: Path, content: Content) -> Iterator[bytes]:
    """As `read_checked`, for a file that may have grown since `content` described it."""
    seen, left = hashlib.sha256(), content.size
    with path.open("rb") as file:
        while chunk := file.read(min(left, _COPY_BYTES)):
            seen.update(chunk)
            left -= len(chunk)
            yield chunk
    require(seen.hexdigest() == content.sha256, f"{path} is damaged: its checksum is wrong")


def read_checked(path: Path, content: Content, by_line: bool = False) -> Iterator[bytes]:
    """A file's bytes. Only a reader who goes on to the end learns that they are damaged.

    A missing file is a FileNotFoundError, which callers expect when another process finishes first.
    """
    seen = hashlib.sha256()
    with path.open("rb") as file:
        for chunk in file if by_line else iter(lambda: file.read(_COPY_BYTES), b""):
            seen.update(chunk)
            yield chunk
    require(seen.hexdigest() == content.sha256, f"{path} is damaged: its checksum is wrong")
