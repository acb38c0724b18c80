"""A read-only object store over a folder, with s3fs's read-ahead. It counts what it sends."""

import os
import threading
import time
from typing import ClassVar

import fsspec
from fsspec.spec import AbstractBufferedFile


class MockStore(fsspec.AbstractFileSystem):
    protocol = "mockstore"
    cachable = False
    sent = requests = 0
    seconds = 0.0  # that each request takes
    threads: ClassVar[set[int]] = set()
    _lock = threading.Lock()

    @classmethod
    def serve(cls, folder: os.PathLike, seconds: float = 0.0) -> str:
        """The folder's URL. The counts start again."""
        fsspec.register_implementation(cls.protocol, cls, clobber=True)
        cls.sent, cls.requests, cls.seconds, cls.threads = 0, 0, seconds, set()
        return f"{cls.protocol}://{folder}"

    @classmethod
    def request(cls, size: int = 0) -> None:
        with cls._lock:
            cls.sent, cls.requests = cls.sent + size, cls.requests + 1
            cls.threads.add(threading.get_ident())
        time.sleep(cls.seconds)

    def ls(self, path, detail=True, **options):
        self.request()
        folder = self._strip_protocol(path)
        found = [_about(os.path.join(folder, name)) for name in os.listdir(folder)]
        return found if detail else [info["name"] for info in found]

    def info(self, path, **options):
        self.request()
        return _about(self._strip_protocol(path))

    def _open(self, path, mode="rb", block_size=None, cache_type="readahead", size=None, **options):
        return _Object(self, path, mode, block_size or 50 << 20, cache_type=cache_type, size=size)


class _Object(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        with open(self.path, "rb") as file:
            file.seek(start)
            data = file.read(end - start)
        self.fs.request(len(data))
        return data


def _about(path: str) -> dict:
    stat, kind = os.stat(path), "directory" if os.path.isdir(path) else "file"
    return {"name": path, "type": kind, "size": stat.st_size, "ETag": str(stat.st_mtime_ns)}
