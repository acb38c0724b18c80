"""A text file as UTF-8, whatever its compression and encoding."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

from xopen import xopen

from compressor.errors import CompressorError, first_line, require
from compressor.option_names import option
from compressor.records import files, unreadable
from compressor.records.file_names import split_name

BUFFER_BYTES = 1 << 18
_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")


def _keep_invalid(problem: UnicodeError) -> tuple[str, int]:
    """Undecodable bytes become invalid UTF-8, so the record that holds them is the one refused."""
    assert isinstance(problem, UnicodeDecodeError)
    invalid = problem.object[problem.start : problem.end]
    return "".join(chr(0xDC00 + byte) for byte in invalid), problem.end


codecs.register_error("entropy-window", _keep_invalid)


def encoding_of(head: bytes, asked: str | None) -> str:
    """That of a BOM; else the one that was asked for; else UTF-8, whose BOM stays in the text."""
    found = json.detect_encoding(head)
    chosen = found if found in _WITH_BOM else asked or "utf-8"
    return codecs.lookup(chosen).name.removesuffix("-sig")


def _decompressing(stored: IO[bytes], head: bytes) -> IO[bytes]:
    """`stored` itself if it is not compressed. It must have no name, so that its bytes decide."""
    is_pzstd = head[1:4] == b"\x2a\x4d\x18"  # opens with a skippable frame, which xopen misses
    return xopen(stored, "rb", threads=0, format="zst" if is_pzstd else None)


class TextStream:
    """Making one reads only the file's first bytes."""

    def __init__(self, file: files.File, encoding: str | None, is_wet: bool = False) -> None:
        self._is_wet = is_wet
        self._file, self._asked, self._head = (
            file,
            encoding,
            files.head(file, unreadable.HEAD_BYTES),
        )
        stored = io.BytesIO(self._head)
        self.is_compressed = _decompressing(stored, self._head) is not stored
        require(
            len(self._head) >= 6 or not split_name(file.label)[2],
            f"{file.label}: the stream is truncated",
        )
        # Whether positions in the text are positions in the file.
        self.direct = not self.is_compressed and encoding_of(self._head, encoding) == "utf-8"
        self.consumed = 0  # how many stored bytes the latest reader has decoded

    @contextmanager
    def open(self, position: int = 0) -> Iterator[IO[bytes]]:
        with self._file.open() as stored:
            if self.direct:
                stored.seek(position)
                yield reader_of(iter(lambda: stored.read(BUFFER_BYTES), b""))
                return
            stream = reader_of(self._decoded(stored))
            while position and (skipped := len(stream.read(min(position, BUFFER_BYTES)))):
                position -= skipped
            yield stream

    def length(self) -> int:
        """Costs a pass over the file, unless it is `direct`."""
        if self.direct:
            return self._file.size()
        with self._file.open() as stored:
            return sum(map(len, self._decoded(stored)))

    def _decoded(self, stored: IO[bytes]) -> Iterator[bytes]:
        chunks = self._decompressed(stored)
        first = next(chunks, b"")
        if self.is_compressed:
            unreadable.refuse(self._file.label, first, self._is_wet)
        name = encoding_of(first, self._asked)
        if name == "utf-8":
            yield from chain([first], chunks)
            return
        decoder = codecs.getincrementaldecoder(name)("entropy-window")
        try:
            for chunk in chain([first], chunks, [b""]):
                yield decoder.decode(chunk, final=not chunk).encode("utf-8", "surrogatepass")
        except UnicodeError as problem:  # raised by the codec itself, not for some bytes
            remedy = ""
            if name.startswith("utf"):
                remedy = f"; name its byte order, as in {option('encoding', f'{name}-le')}"
            raise CompressorError(
                f"{self._file.label}, line 1: it cannot be read as {name} ({problem}){remedy}"
            ) from None

    def _decompressed(self, stored: IO[bytes]) -> Iterator[bytes]:
        nameless = reader_of(iter(lambda: stored.read(BUFFER_BYTES), b""))
        stream = _decompressing(nameless, self._head)
        try:
            while chunk := stream.read(BUFFER_BYTES):
                self.consumed = stored.tell()
                yield chunk
            if nameless.read(1):  # xz and bz2 take a damaged second stream for padding
                raise OSError("bytes follow its end")
        except CompressorError:
            raise
        except Exception as problem:  # each codec has its own
            cause = "truncated" if isinstance(problem, EOFError) else "damaged"
            raise CompressorError(
                f"{self._file.label}: the stream is {cause}: {first_line(problem)}"
            ) from None


def reader_of(chunks: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Chunks(chunks), BUFFER_BYTES)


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
