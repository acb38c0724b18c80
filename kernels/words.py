"""The score "word": each word's whole surprisal stands on its first byte, and 0 on its others.

So a cut can fall only between words. A word is a run of letters and digits, in which the two-byte
characters of alphabets such as Greek and Cyrillic count as letters; or a run of everything else in
ASCII. Each character of three or four bytes opens a word, since most such scripts have no spaces.
"""

import numpy as np

from compressor.kernels.arrays import Array, u
from compressor.kernels.jit import kernel

_PUNCTUATION, _LETTER, _INSIDE_CHARACTER, _LONG_CHARACTER = range(4)
_CLASSES = np.full(256, _PUNCTUATION, np.uint8)
_CLASSES[[byte for byte in range(128) if chr(byte).isalnum()]] = _LETTER
_CLASSES[0x80:0xC0], _CLASSES[0xC0:0xE0], _CLASSES[0xE0:] = (
    _INSIDE_CHARACTER,
    _LETTER,
    _LONG_CHARACTER,
)
# At [4 * the class of the byte before + this byte's class]: 1 if this byte opens a word.
_OPENS = np.array([0, 1, 0, 1] + [1, 0, 0, 1] * 3, np.float32)


@kernel
def gather(data: Array, bounds: Array, scores: Array) -> None:
    """Turn the surprisals of the texts data[bounds[t] : bounds[t + 1]] into their word scores."""
    for t in range(len(bounds) - 1):
        first, last = bounds[t], bounds[t + 1] - 1
        if first > last:
            continue
        later, this = np.float32(0), _CLASSES[data[last]]
        for i in range(last, first, -1):
            before = _CLASSES[data[u(i - 1)]]
            summed = scores[u(i)] + later
            scores[u(i)] = summed * _OPENS[u(4 * before + this)]
            later, this = summed * (np.float32(1) - _OPENS[u(4 * before + this)]), before
        scores[first] += later
