"""What it costs that a prompt is coded alone, with no sight of the text that follows.

Where windows would have run on past the prompt's end, the judge meets symbols that it never saw in
that order, and the next bytes take more bits.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from compressor.evaluation.candidates import Candidate
from compressor.kernels.arrays import Array

PLACES = {
    "line": re.compile(rb"(?<=\n)"),
    "word": re.compile(rb"(?<=[A-Za-z\x80-\xff])(?= [A-Za-z\x80-\xff])"),
}
PROMPT_BYTES, LEAST_BYTES, MOST_BYTES = 600, 30, 60
_CODED_BYTES = 120  # of what follows, so that the windows that are scored end as in the document
_MOST_PLACES, _BYTES_FOR_A_PLACE = 1200, 500


@dataclass(frozen=True)
class Prompted:
    """Prompts with what follows them, as one candidate codes the two apart."""

    symbols: list[Array]
    ends: list[Array]  # the byte at which each symbol after the prompt ends
    kinds: Array  # of PLACES

    @classmethod
    def of(cls, test: Sequence[bytes], candidate: Candidate) -> "Prompted":
        """The places depend on the test documents alone."""
        places = [(kind, *place) for kind in PLACES for place in _places(test, kind)]
        if not places or candidate.ends is None:
            return cls([], [], np.array([], str))
        prompts = [_whole(text[max(0, at - PROMPT_BYTES) : at]) for _, text, at in places]
        following = [_whole(text[at : at + _CODED_BYTES]) for _, text, at in places]
        ends = [found[found <= MOST_BYTES] for found in candidate.ends(following)]
        coded = zip(candidate.encode(prompts), candidate.encode(following), ends, strict=True)
        symbols = [np.append(prompt, rest[: len(scored)]) for prompt, rest, scored in coded]
        return cls(symbols, ends, np.array([kind for kind, _, _ in places]))

    def bits_by_end(self, costs: Sequence[Array]) -> dict[str, Array]:
        """From the bits of the symbols after each prompt: for each kind of place, [places, bytes],
        the bits up to each byte from LEAST_BYTES on, or NaN where no symbol ends."""
        table = np.full((len(self.ends), MOST_BYTES + 1), np.nan)
        for row, ends, bits in zip(table, self.ends, costs, strict=True):
            row[ends] = bits.cumsum()  # of symbols that end together, the last is kept
        return {kind: table[self.kinds == kind, LEAST_BYTES:] for kind in PLACES}


def mean_bits(table: Array) -> float | None:
    """The mean bits of LEAST_BYTES bytes after a prompt, scaled from the fewest whole symbols that
    cover them."""
    rows = table[np.isfinite(table).any(1)]
    ends = np.isfinite(rows).argmax(1)
    bits = rows[np.arange(len(rows)), ends] * LEAST_BYTES / (LEAST_BYTES + ends)
    return float(bits.mean()) if len(bits) else None


def _places(test: Sequence[bytes], kind: str) -> list[tuple[bytes, int]]:
    found = [
        (text, match.start())
        for text in test
        for match in PLACES[kind].finditer(text, 0, max(0, len(text) - _CODED_BYTES))
    ]
    count = min(len(found), _MOST_PLACES, sum(map(len, test)) // _BYTES_FOR_A_PLACE)
    return [found[index] for index in np.linspace(0, len(found) - 1, count).astype(int)]


def _whole(text: bytes) -> bytes:
    return text.decode(errors="ignore").encode()
