"""Files that are checksummed as they are written, and checked as they are read."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng

from compressor import permissions, storage
from compressor.errors import require
from compressor.outputs.manifest import Content
from compressor.permissions import Readers
from compressor.records.files import File
from compressor.threads import ordered_map

BLOCK_BYTES = 1 << 18  # part of the format
_COPY_BYTES, _CRC_BYTES = 1 << 20, 4


class BlockChecksums:
    """The CRC-32 of each block of a file, little-endian. With them, a shard checks the range that
    it reads, and need not read the rest."""

    def __init__(self) -> None:
        self._done, self._crc32, self._filled = bytearray(), 0, 0

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            taken, rest = rest[: BLOCK_BYTES - self._filled], rest[BLOCK_BYTES - self._filled :]
            self._crc32, self._filled = zlib_ng.crc32(taken, self._crc32), self._filled + len(taken)
            if self._filled == BLOCK_BYTES:
                self._done += self._crc32.to_bytes(_CRC_BYTES, "little")
                self._crc32 = self._filled = 0

    def digest(self) -> bytes:
        last = self._crc32.to_bytes(_CRC_BYTES, "little") if self._filled else b""
        return bytes(self._done) + last


class Sink:
    """A new file, written once from start to end."""

    def __init__(self, path: Path, readers: Readers) -> None:
        self.path, self.size, self._blocks = path, 0, BlockChecksums()
        self._file, self._hash = permissions.create(path, readers), hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)
        self._blocks.update(data)
        self.size += len(data)

    def sync(self) -> Content:
        """Put what is written so far on the disk, and describe it."""
        storage.sync(self._file)
        return Content(self.size, self._hash.hexdigest(), self._blocks.digest())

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


def read_blocks(file: File, content: Content, position: int) -> Iterator[bytes]:
    """A file's bytes from a position on, each block checked before it is given."""
    first, skipped = divmod(position, BLOCK_BYTES)
    with file.open() as stream:
        stream.seek(first * BLOCK_BYTES)
        for number in range(first, len(content.blocks) // _CRC_BYTES):
            block, at = stream.read(BLOCK_BYTES), number * _CRC_BYTES
            require(
                zlib_ng.crc32(block)
                == int.from_bytes(content.blocks[at : at + _CRC_BYTES], "little"),
                f"{file.label} is damaged, or was replaced while it was read: the block at byte "
                f"{number * BLOCK_BYTES:,} does not have the checksum in its manifest",
            )
            yield block[skipped:]
            skipped = 0


def read_checked(path: Path, content: Content) -> Iterator[bytes]:
    """The bytes that `content` describes; the file may have grown since. Only a reader who goes on
    to the end learns that they are damaged.

    A missing file is a FileNotFoundError, which callers expect when another process finishes first.
    """
    seen, left = hashlib.sha256(), content.size
    with path.open("rb") as file:
        while chunk := file.read(min(left, _COPY_BYTES)):
            seen.update(chunk)
            left -= len(chunk)
            yield chunk
    require(seen.hexdigest() == content.sha256, f"{path} is damaged: its checksum is wrong")
