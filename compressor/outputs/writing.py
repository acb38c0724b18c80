"""Checksummed files, and the step that makes one an output."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compressor import storage
from compressor.errors import require
from compressor.outputs.layout import Stored
from compressor.outputs.manifest import Content

_COPY_BYTES = 1 << 20


class Sink:
    """A new file, written once from start to end."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, 0
        self._file, self._hash = path.open("xb"), hashlib.sha256()

    def write(self, data: bytes) -> None:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)

    def finish(self) -> Content:
        with self._file:
            storage.sync(self._file)
        return Content(self.size, self._hash.hexdigest())

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()
        with suppress(OSError):
            self.path.unlink()


def concatenate(pieces: Iterable[tuple[Path, Content]], target: Path) -> Content:
    """Join files, checking each against its checksum on the way."""
    sink = Sink(target)
    try:
        for path, content in pieces:
            seen = hashlib.sha256()
            with path.open("rb") as file:
                while chunk := file.read(_COPY_BYTES):
                    seen.update(chunk)
                    sink.write(chunk)
            require(seen.hexdigest() == content.sha256, f"{path} is damaged: its checksum is wrong")
        return sink.finish()
    except BaseException:
        sink.abandon()
        raise


@contextmanager
def publishing(work: Path, target: Stored) -> Iterator[Stored]:
    """Files to fill, which then become `target`.

    Two processes may do this at once, with different float rounding. One's set of files is elected
    whole and only that set is moved, so data and manifest always belong together.
    """
    with storage.first_folder(work / "elected") as staged:
        yield Stored(staged / "data")
    move_elected(work, target)


def move_elected(work: Path, target: Stored) -> None:
    """Also finishes the move for a process that died in the middle of it."""
    elected = Stored(work / "elected" / "data")
    if elected.manifest_path.exists() and not target.manifest_path.exists():
        for name in ("rejects_path", "path", "manifest_path"):
            with suppress(FileNotFoundError):
                getattr(elected, name).replace(getattr(target, name))
