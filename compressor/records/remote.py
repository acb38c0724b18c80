"""A file by URL, read with retries and little more than is asked for.

fsspec's own read-ahead is up to 50 MiB at every seek, and a shard seeks often.
"""

import io
from contextlib import suppress
from typing import IO, Any

from compressor import file_systems
from compressor.errors import CompressorError, first_line, require
from compressor.permissions import EVERYONE, Readers
from compressor.storage import JsonObject

HEAD_BYTES = 4096  # kept, since several readers look at a file's start
AHEAD_SHARE, MOST_AHEAD = 1 / 16, 32 << 20  # of the bytes read so far without a seek
SMALL_FILE = 5 << 20  # may come whole from a server that knows no ranges


class RemoteFile:
    def __init__(self, label: str) -> None:
        self.label = label
        self.system, self.path = file_systems.of(label)
        self.head, self._is_stamped = b"", False
        self._known: JsonObject = {}

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Reader(self), 1)  # any buffer would read ahead

    def size(self) -> int:
        return self._first_info["size"]

    def readers(self) -> Readers:
        return EVERYONE

    def stamp(self) -> str:
        """The first call shares a request with `size`, and later ones ask again."""
        info = self._info() if self._is_stamped else self._first_info
        self._is_stamped = True
        return file_systems.stamp_in(info)

    def copy_stamp(self) -> str:
        return ""  # all readers have the same copy

    @property
    def _first_info(self) -> JsonObject:
        """Not a `cached_property`, whose lock in Python 3.11 is one for all files."""
        self._known = self._known or self._info()
        return self._known

    def _info(self) -> JsonObject:
        try:
            info = file_systems.retried(lambda: self.system.info(self.path))
        except Exception as problem:
            reason = first_line(problem.__cause__ or problem)
            raise CompressorError(
                f"the input {self.label} does not exist or cannot be reached: {reason}"
            ) from None
        require(info.get("size") is not None, f"{self.label}: the server gives no size")
        return dict(info)


class _Reader(io.RawIOBase):
    def __init__(self, file: RemoteFile) -> None:
        self._file, self._size = file, file.size()
        self._stream: IO[bytes] | None = None
        self._position = self._run_start = self._held_at = 0
        self._held = file.head

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._held_at < len(self._held):
            self._refill(len(buffer))
        skipped = self._position - self._held_at
        count = min(len(buffer), len(self._held) - skipped)
        buffer[:count] = memoryview(self._held)[skipped : skipped + count]
        self._position += count
        return count

    def _refill(self, wanted: int) -> None:
        at, label = self._position, self._file.label
        if at != self._held_at + len(self._held):
            self._run_start = at
        ahead = min(int((at - self._run_start) * AHEAD_SHARE), MOST_AHEAD)
        least = HEAD_BYTES if at == 0 else 0
        size = min(max(wanted, ahead, least), self._size - at)
        try:
            self._held_at, self._held = file_systems.retried(lambda: self._fetch(at, size))
        except Exception as problem:  # each file system has its own
            reason = first_line(problem.__cause__ or problem)
            raise CompressorError(f"{label} cannot be read at byte {at:,}: {reason}") from None
        require(self._held_at + len(self._held) > at, f"{label} became shorter while it was read")
        if at == 0:
            self._file.head = self._held[:HEAD_BYTES]

    def _fetch(self, at: int, size: int) -> tuple[int, bytes]:
        """Where the bytes begin, and the bytes. After a fault, the next try opens the file anew."""
        system, path = self._file.system, self._file.path
        is_web = "http" in system.protocol
        try:
            if self._stream is None:
                known = {"size": self._size} if is_web else {}
                self._stream = system.open(path, "rb", cache_type="none", **known)
            self._stream.seek(at)
            return at, self._stream.read(size)
        except Exception as problem:
            self._release()
            if is_web and isinstance(problem, ValueError) and self._size <= SMALL_FILE:
                return 0, system.cat_file(path)
            raise

    def _release(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            with suppress(Exception):
                stream.close()

    def close(self) -> None:
        self._release()
        super().close()
