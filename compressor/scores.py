"""The kinds of score that text can be cut by. Everything that depends on the kind is in SCORES.

A new kind is a row there, and a module in `compressor.splitting` that is a `scoring.Rule`.
"""

from typing import NamedTuple


class Score(NamedTuple):
    meaning: str
    of_byte: str  # what the model gives for each byte: "surprisal" or "entropy"
    adds_up: bool  # whether a text's scores add up to its surprisal
    module: str | None = None  # None if each byte keeps its own score
    # The default, in bits; None for a quantile. It is part of a released recipe, and never changes.
    threshold: float | None = None


SCORES = {
    "piece": Score(
        "each piece's surprisal after the one before", "surprisal", False, "pieces", 10.0
    ),
    "word": Score("each word's surprisal", "surprisal", True, "words", 5.0),
    "surprisal": Score("each byte's surprisal", "surprisal", True),
    "entropy": Score("each prediction's entropy", "entropy", False),
}
