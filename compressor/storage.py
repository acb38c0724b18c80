"""Paths and URLs, atomic writes and content hashes.

Output folders may be network mounts, so only create, sequential write, mkdir, rename and delete
are used: no locks, links, append or truncate.
"""

import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from compressor import file_systems, permissions
from compressor.errors import CompressorError, first_line
from compressor.permissions import EVERYONE, Readers

StrPath = str | os.PathLike[str]
JsonObject = dict[str, Any]


def is_url(name: str) -> bool:
    """A local name may have "::" too, so what stands before that must be a protocol."""
    if (match := re.match(r"([A-Za-z][\w+.-]+)(://|::)", name)) is None or match[2] == "://":
        return match is not None
    import fsspec

    return match[1] in fsspec.available_protocols() and not os.path.lexists(name)


def read_if_there(path: Path) -> bytes | None:
    """A server may answer for a missing file that it is forbidden."""
    try:
        return path.read_bytes() if is_local(path) else file_systems.retried(path.read_bytes)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Exception:
        if is_local(path) or path.exists():
            raise
        return None


def path_of(name: StrPath) -> Path:
    """A local path, or for a URL an object that can be read as one."""
    if not is_url(text := str(name)):
        return Path(name).expanduser()
    from upath import UPath

    try:
        path = UPath(text)
        if path.protocol == "hf":  # UPath has no public way to take the one that threads share
            path._fs_cached = file_systems.of("hf://")[0]
        return Path(path.path) if path.protocol in ("file", "local") else cast(Path, path)
    except (ImportError, ValueError) as problem:
        raise CompressorError(f"cannot read {text}: {first_line(problem)}") from None


def is_local(path: Path) -> bool:
    return isinstance(path, Path)


def is_folder(path: Path) -> bool:
    """To ask a web server this is to download the page, so a URL's suffix is believed."""
    return (is_local(path) or path.suffix not in (".jsonl", ".safetensors")) and path.is_dir()


def names_in(folder: Path) -> list[str]:
    """Empty if it is not a folder, or is on a server that lists none."""
    if not is_local(folder):
        try:
            return file_systems.retried(lambda: [path.name for path in folder.iterdir()])
        except Exception:
            if folder.exists() and folder.is_dir():
                raise
            return []
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_temporary(name: str) -> bool:
    return bool(re.fullmatch(r"\.[0-9a-f]{16}\.tmp", name))


def unique_name(kind: str) -> str:
    """A name no other process picks, and that the trainer's pattern never matches."""
    return f".{secrets.token_hex(8)}.{kind}"


def sync(file: IO[bytes]) -> None:
    file.flush()
    try:
        os.fsync(file.fileno())
    except OSError as problem:
        if problem.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


@contextmanager
def atomic_file(path: Path, readers: Readers = EVERYONE) -> Iterator[IO[bytes]]:
    """A file that appears at `path` only when whole."""
    partial = path.with_name(unique_name("tmp"))
    try:
        with permissions.create(partial, readers) as file:
            yield file
            sync(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes, readers: Readers = EVERYONE) -> None:
    with atomic_file(path, readers) as file:
        file.write(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1).encode() + b"\n")


@contextmanager
def first_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `path` unless another process gets there first.

    Renaming onto a folder that has content fails, which elects one winner without a lock.
    """
    partial = path.with_name(unique_name("tmp"))
    partial.mkdir()
    try:
        yield partial
        try:
            partial.rename(path)
        except OSError as problem:
            if problem.errno not in (errno.ENOTEMPTY, errno.EEXIST) and not path.is_dir():
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def cache_folder() -> Path:
    """Where built codebooks are kept. It may be missing or read-only."""
    if chosen := os.environ.get("ENTROPY_WINDOW_CACHE"):
        return Path(chosen)
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(root) / "entropy-window"


def digest(value: object) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sampled_digest(file: IO[bytes], size: int, samples: int = 8, sample_bytes: int = 4096) -> str:
    """A hash of the size and of evenly spread samples, the first and last bytes among them."""
    hashed = hashlib.sha256(str(size).encode())
    for i in range(samples):
        file.seek(max(0, size - sample_bytes) * i // (samples - 1))
        hashed.update(file.read(sample_bytes))
    return hashed.hexdigest()
