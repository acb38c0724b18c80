"""Arrays and their description in one safetensors file that carries its own fingerprint."""

import hashlib
import json
import logging
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from compressor import storage
from compressor.errors import CompressorError, first_line, require
from compressor.kernels.arrays import Array
from compressor.permissions import EVERYONE, Readers, common, readers_of
from compressor.storage import JsonObject

log = logging.getLogger(__name__)

VERSION = 1  # written unless a kind of file asks for a later one
NEWEST_VERSION = 4
_KEY = "entropy-window"
_TYPES = {f"{sign}{8 * size}": f"<{sign.lower()}{size}" for sign in "UI" for size in (1, 2, 4, 8)}


@dataclass(frozen=True, eq=False)
class ArrayFile:
    about: JsonObject
    arrays: dict[str, Array]  # read-only; mapped from `path` if there is one
    fingerprint: str
    path: Path | None = None

    @classmethod
    def of(cls, about: JsonObject, arrays: dict[str, Array]) -> "ArrayFile":
        about = {"version": VERSION, **about}
        arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
        for array in arrays.values():
            array.flags.writeable = False
        return cls(about, arrays, _fingerprint(about, arrays))

    @classmethod
    def read(cls, path: Path) -> "ArrayFile":
        """Map the file, so that processes share its pages, and check its fingerprint."""
        with path.open("rb") as file:
            try:
                content: mmap.mmap | bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except (OSError, ValueError):  # an empty file, or a mount that cannot map
                content = file.read()
        try:
            about, arrays = _parse(content)
            fingerprint = about.pop("fingerprint")
            intact = fingerprint == _fingerprint(about, arrays)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise CompressorError(f"{path} is damaged, or not a file of entropy-window") from None
        require(intact, f"{path} is damaged: its content does not match its fingerprint")
        require(
            about.get("version") in range(VERSION, NEWEST_VERSION + 1),
            f"{path} has format version {about.get('version')}; upgrade entropy-window to read it",
        )
        return cls(about, arrays, fingerprint, path.absolute())

    def readers(self) -> Readers:
        is_stored = self.path is not None and storage.is_local(self.path) and self.path.exists()
        return readers_of(str(self.path)) if is_stored else EVERYONE

    def write(self, path: Path, readers: Readers = EVERYONE) -> None:
        """The copy is no more readable than the file that this was read from."""
        about = json.dumps({**self.about, "fingerprint": self.fingerprint}, sort_keys=True)
        content = safetensors.numpy.save(self.arrays, metadata={_KEY: about})
        storage.write_bytes(path, content, common([readers, self.readers()]))

    def __reduce__(self) -> tuple[object, ...]:
        if self.path is None or not storage.is_local(self.path):
            return ArrayFile.of, (self.about, self.arrays)
        return _reopen, (str(self.path), self.fingerprint)


def cached(
    kind: str, key: JsonObject, build: Callable[[], ArrayFile], readers: Readers
) -> ArrayFile:
    """The cache folder's file for this key, built if it is missing or damaged."""
    path = storage.cache_folder() / f"{kind}-{storage.digest(key)[:24]}.safetensors"
    try:
        return ArrayFile.read(path)
    except (OSError, CompressorError):
        built = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        built.write(path, readers)
        return ArrayFile.read(path)
    except OSError as problem:
        log.info("The %s is not cached in %s: %s", kind, path.parent, first_line(problem))
        return built


def _reopen(path: str, fingerprint: str) -> ArrayFile:
    file = ArrayFile.read(Path(path))
    require(file.fingerprint == fingerprint, f"{path} has changed since it was loaded")
    return file


def _parse(content: mmap.mmap | bytes) -> tuple[JsonObject, dict[str, Array]]:
    """The safetensors library copies what it loads, so the header is read here."""
    body = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : min(body, 1 << 24)])
    about = json.loads(header.pop("__metadata__")[_KEY])
    arrays = {}
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        raw = np.frombuffer(content, np.uint8, stop - start, body + start)
        arrays[name] = raw.view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
    return about, arrays


def _fingerprint(about: JsonObject, arrays: dict[str, Array]) -> str:
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    hashed = hashlib.sha256(json.dumps([about, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        hashed.update(arrays[name].data)
    return hashed.hexdigest()
