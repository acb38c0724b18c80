"""A text file as UTF-8, whatever its compression and encoding."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from compressor.errors import CompressorError, first_line, require
from compressor.records.files import File, split_name

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

BUFFER_BYTES = 1 << 18
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_UNSUPPORTED = {
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"PK\x03\x04": "zip",
    b"\x04\x22\x4d\x18": "lz4",
}


def _keep_invalid(problem: Any) -> tuple[str, int]:
    """Undecodable bytes become invalid UTF-8, so the record that holds them is the one refused."""
    return "".join(
        chr(0xDC00 + b) for b in problem.object[problem.start : problem.end]
    ), problem.end


codecs.register_error("entropy-window", _keep_invalid)


class TextStream:
    def __init__(self, file: File, encoding: str | None) -> None:
        self._file = file
        with file.open() as stored:
            magic = stored.read(8)
        self._compression = _compression(magic, file.label)
        self._encoding = "utf-8"
        self._consumed = 0
        with self.open() as stream:
            head = stream.read(64)
        marked = next((name for bom, name in _BOMS if head.startswith(bom)), None)
        require(
            marked or encoding or b"\0" not in head[:4],
            f"{file.label}, line 1: the file is not UTF-8; name its encoding with --encoding, "
            "such as utf-16-le",
        )
        self._encoding = codecs.lookup(marked or encoding or "utf-8").name.removesuffix("-sig")

    @property
    def direct(self) -> bool:
        """Whether positions in the text are positions in the file."""
        return not self._compression and self._encoding == "utf-8"

    @property
    def consumed(self) -> int:
        """How many stored bytes the latest reader has decoded."""
        return self._consumed

    @contextmanager
    def open(self, position: int = 0) -> Iterator[IO[bytes]]:
        with self._file.open() as stored:
            if self.direct:
                stored.seek(position)
                yield io.BufferedReader(
                    _Chunks(iter(lambda: stored.read(BUFFER_BYTES), b"")), BUFFER_BYTES
                )
                return
            stream = io.BufferedReader(_Chunks(self._decoded(stored)), BUFFER_BYTES)
            while position and (skipped := len(stream.read(min(position, BUFFER_BYTES)))):
                position -= skipped
            yield stream

    def length(self) -> int:
        """Costs a pass over the file, unless it is `direct`."""
        if self.direct:
            return self._file.stat()[0]
        with self._file.open() as stored:
            return sum(map(len, self._decoded(stored)))

    def _decoded(self, stored: IO[bytes]) -> Iterator[bytes]:
        stream: Any = stored
        if self._compression == "gzip":
            stream = gzip.GzipFile(fileobj=stored)
        elif self._compression == "zstd":  # the limit admits files made with --long=31
            stream = zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})
        decoder = codecs.getincrementaldecoder(self._encoding)("entropy-window")
        chunk = b"first"
        while chunk:
            try:
                chunk = stream.read(BUFFER_BYTES)
            except (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError) as problem:
                cause = "truncated" if isinstance(problem, EOFError) else "damaged"
                raise CompressorError(
                    f"{self._file.label}: the {self._compression} stream is {cause}: "
                    f"{first_line(problem)}"
                ) from None
            self._consumed = stored.tell()
            if self._encoding == "utf-8":
                yield chunk
                continue
            try:
                yield decoder.decode(chunk, final=not chunk).encode("utf-8", "surrogatepass")
            except UnicodeError as problem:  # raised by the codec itself, not for some bytes
                name = self._encoding
                remedy = f"; name its byte order, as in --encoding {name}-le" * name.startswith(
                    "utf"
                )
                raise CompressorError(
                    f"{self._file.label}, line 1: it cannot be read as {name} ({problem}){remedy}"
                ) from None


def _compression(magic: bytes, label: str) -> str | None:
    if magic.startswith(b"\x1f\x8b"):
        return "gzip"
    if (
        magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18"
    ):  # or a skippable frame
        return "zstd"
    for prefix, name in _UNSUPPORTED.items():
        require(not magic.startswith(prefix), f"{label} is {name}; only gzip and zstd are read")
    require(len(magic) >= 4 or not split_name(label)[2], f"{label}: the stream is truncated")
    return None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._held = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        return count
