"""Training text, streamed: a weighted mix of sources, cut into pieces."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compressor.errors import require
from compressor.permissions import Readers, common
from compressor.records import reading
from compressor.records.source import Source
from compressor.urls import without_secrets

PIECE_BYTES = 2048
HELD_OUT_ONE_IN = 50  # by a hash of the piece, so that copies of one never fall on both sides
HELD_OUT_PIECES = 48
READ_AHEAD = 16  # bytes read for each byte sampled, which mixes documents
MOST_READ = 256 << 20

Cursor = tuple[int, int]  # a file's number, and a position in it


@dataclass
class Stream:
    """The files of one --input_file, read round and round."""

    name: str
    sources: list[Source]
    cursor: Cursor = (0, 0)

    def __post_init__(self) -> None:
        self.name = without_secrets(self.name)  # it goes into the model's summary

    def _documents(self, cursor: Cursor) -> Iterator[tuple[bytes, Cursor]]:
        """Each document once, from the cursor round to it again."""
        first, position = cursor
        for step in range(len(self.sources) + 1):
            number = (first + step) % len(self.sources)
            start, stop = self.sources[number].share(0, 1)
            start = position if step == 0 else start
            stop = position if step == len(self.sources) else stop
            for text, after in reading.texts(self.sources[number], start, stop):
                yield text, (number, after)

    def read(self, size: int) -> list[bytes]:
        """About `size` bytes of training pieces, or all there are. Moves the cursor."""
        pieces: list[bytes] = []
        for text, self.cursor in self._documents(self.cursor):  # noqa: B020
            pieces += (piece for piece in _pieces(text) if not _is_held_out(piece))
            if (size := size - len(text)) <= 0 and pieces:
                break
        require(pieces, f"{self.name} has no text to train on")
        return pieces

    def held_out(self) -> list[bytes]:
        pieces: list[bytes] = []
        for text, _ in self._documents((0, 0)):
            pieces += filter(_is_held_out, _pieces(text))
            if len(pieces) >= HELD_OUT_PIECES:
                break
        return pieces[:HELD_OUT_PIECES]


def readers(streams: list[Stream]) -> Readers:
    """Who may read a model of this text, which can give some of it back."""
    return common(source.readers() for stream in streams for source in stream.sources)


def sample(
    streams: list[Stream], shares: list[float], size: int, rng: np.random.Generator
) -> list[bytes]:
    """About `size` bytes of pieces. Ranks read the same text and draw different pieces from it."""
    drawn = []
    for stream, share in zip(streams, shares, strict=True):
        pieces = stream.read(int(share * min(size * READ_AHEAD, MOST_READ)))
        drawn += _draw(pieces, share * size, rng)
    return drawn


def whole(
    streams: list[Stream], shares: list[float], most: int, rng: np.random.Generator
) -> list[bytes]:
    """As much text as there is, up to about `most` bytes, in a random order. Sources are repeated
    or thinned to fit their shares."""
    read = [stream.read(int(most * share)) for stream, share in zip(streams, shares, strict=True)]
    size, drawn = sum(len(piece) for pieces in read for piece in pieces), []
    for pieces, share in zip(read, shares, strict=True):
        drawn += _draw(pieces, share * size, rng)
    return [drawn[index] for index in rng.permutation(len(drawn))]


def _draw(pieces: list[bytes], size: float, rng: np.random.Generator) -> list[bytes]:
    """No piece comes again before all have."""
    drawn = []
    while size > 0:
        for index in rng.permutation(len(pieces)):
            drawn.append(pieces[index])
            if (size := size - len(pieces[index])) <= 0:
                break
    return drawn


def _pieces(text: bytes) -> Iterator[bytes]:
    """Cut at line ends where there are any."""
    start = 0
    while start < len(text):
        end = start + PIECE_BYTES
        if end < len(text):
            end = text.rfind(b"\n", start + PIECE_BYTES // 2, end) + 1 or end
        yield text[start:end]
        start = end


def _is_held_out(piece: bytes) -> bool:
    return zlib.crc32(piece) % HELD_OUT_ONE_IN == 0
