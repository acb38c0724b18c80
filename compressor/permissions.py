"""Who may read a file. What is made from private text is no more readable than that text."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

_OWNER, _GROUP, _OTHERS = 0o600, 0o060, 0o006


class Readers(NamedTuple):
    """The default is everyone, which leaves it to the umask."""

    others: bool = True
    group: int | None = None  # if others may not read: the one group that may, if any

    def mode_in(self, folder: Path) -> int:
        """The mode for a new file in that folder, whose group may differ from the input's."""
        if self.others:
            return _OWNER | _GROUP | _OTHERS
        status = folder.stat()
        group = status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()
        return _OWNER | _GROUP if group == self.group else _OWNER


EVERYONE = Readers()


def readers_of(path: str | Path) -> Readers:
    """Those of a local file. With an ACL its mode does not say who they are, so only the owner of
    what is made from it may read that."""
    status = os.stat(path)
    if not status.st_mode & stat.S_IRGRP or _has_acl(path):
        return Readers(others=False)
    return EVERYONE if status.st_mode & stat.S_IROTH else Readers(False, status.st_gid)


def _has_acl(path: str | Path) -> bool:
    with suppress(OSError, AttributeError):  # a mount or a system with no extended attributes
        return "system.posix_acl_access" in os.listxattr(path)
    return False


def common(each: Iterable[Readers]) -> Readers:
    """Those who may read all of several files."""
    limited = {readers for readers in each if not readers.others}
    if len(limited) > 1:
        return Readers(others=False)
    return next(iter(limited), EVERYONE)


def create(path: Path, readers: Readers) -> IO[bytes]:
    """A new file, which nobody else can open even for a moment."""
    mode = readers.mode_in(path.parent)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def restrict(path: Path, readers: Readers) -> None:
    """Narrow the mode of a file that a library wrote, before it leaves its private folder."""
    if not readers.others:
        with suppress(PermissionError):  # a mount whose modes are fixed
            path.chmod(path.stat().st_mode & readers.mode_in(path.parent))
