"""Replace a set of files that belong together, such as a tokenizer's, without ever mixing two sets.

Where it can, one rename exchanges the whole folder. Where it cannot, as on NFS or in a folder with
subfolders of the user's, all old files go before any new one comes. One file marks the set as
whole: it goes first and comes last.
"""

import ctypes
import filecmp
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compressor import permissions, storage
from compressor.permissions import EVERYONE, Readers

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def files_of(
    folder: Path, is_in_set: Callable[[str], object], mark: str, readers: Readers = EVERYONE
) -> Iterator[Path]:
    """A folder to fill with the new set. Other entries of `folder` are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    folder = folder.resolve()
    staged = folder / storage.unique_name("tmp")
    staged.mkdir(0o700)
    try:
        yield staged
        for path in filter(Path.is_file, staged.rglob("*")):
            permissions.restrict(path, readers)
    except BaseException:
        shutil.rmtree(staged, ignore_errors=True)
        raise
    present = [name for name in os.listdir(folder) if not storage.is_temporary(name)]
    old = [name for name in present if is_in_set(name) or (staged / name).exists()]
    outdated = [name for name in old if not _is_same(folder / name, staged / name)]
    others = [name for name in present if name not in old]
    # Files that are only added spoil nothing, and others may be writing beside them.
    if (outdated or not present) and _exchange_folder(folder, staged, others):
        return
    if outdated:
        for name in (mark, *outdated):
            _delete(folder / name)
    for name in sorted(os.listdir(staged), key=lambda name: name == mark):
        if not (folder / name).exists():
            (staged / name).replace(folder / name)
    shutil.rmtree(staged, ignore_errors=True)


def was_interrupted(folder: Path, mark: str) -> bool:
    """Whether the files there are part of a set that a killed process was moving in."""
    names = filter(storage.is_temporary, storage.names_in(folder))
    return not (folder / mark).exists() and any((folder / name / mark).exists() for name in names)


def _is_same(old: Path, new: Path) -> bool:
    if old.is_dir() and new.is_dir():
        names = {*os.listdir(old), *os.listdir(new)}
        return all(_is_same(old / name, new / name) for name in names)
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)


def _exchange_folder(folder: Path, staged: Path, others: list[str]) -> bool:
    """False if it cannot be done. The working folder is left, since a shell would stay in the
    old one."""
    if Path.cwd().is_relative_to(folder) or any((folder / name).is_dir() for name in others):
        return False
    beside = folder.with_name(staged.name)
    try:
        for name in others:
            os.link(folder / name, staged / name, follow_symlinks=False)
        shutil.copymode(folder, staged)
        staged.rename(beside)
        if os.listdir(folder):
            _exchange(beside, folder)
        else:
            beside.rename(folder)
    except OSError:
        with suppress(FileNotFoundError):
            beside.rename(staged)
        return False
    shutil.rmtree(beside, ignore_errors=True)
    return True


def _exchange(first: Path, second: Path) -> None:
    """Python has no name for Linux's renameat2."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second)
    if rename is None or rename(*paths, _RENAME_EXCHANGE):
        raise OSError("these folders cannot be exchanged")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
