"""The score "word", which `kernels/words.py` describes."""

import numpy as np

from compressor.kernels import words
from compressor.kernels.arrays import Array, Ragged
from compressor.splitting.scoring import TextScorer, with_first_bytes
from compressor.threads import in_groups


def scores(texts: Ragged, scorer: TextScorer, first_byte: Array, threads: int) -> Array:
    found = scorer.score(texts, "surprisal", threads)
    with_first_bytes(texts, found, scorer, first_byte)

    def gather_group(first: int, stop: int) -> None:
        words.gather(texts.values, texts.bounds[first : stop + 1], found)

    in_groups(gather_group, texts, threads)
    return found


def starts(text: bytes) -> Array:
    sizes = np.ones(len(text), np.float32)
    words.gather(*Ragged.of_texts([text]), sizes)
    return np.flatnonzero(sizes)
