"""An automaton that follows the longest known context ending at each byte.

table[state, byte] holds the next state in its high 16 bits and the byte's score, in units of
1/1024 bit, in its low 16. State 0 is the empty context.
"""

import numpy as np

from compressor.kernels.arrays import Array
from compressor.kernels.jit import kernel

SCORE_UNIT = 1024


@kernel
def transitions(parents: Array, labels: Array, lengths: Array) -> Array:
    """Aho-Corasick's next-state table. Context n is state n + 1; a parent of -1 is state 0."""
    table = np.zeros((len(parents) + 1, 256), np.uint32)
    suffix = np.zeros(len(table), np.int64)  # the longest proper suffix that is a state
    for length in range(1, lengths.max() + 1):
        level = np.flatnonzero(lengths == length)
        for node in level:
            suffix[node + 1] = table[parents[node] + 1, labels[node]]
            table[parents[node] + 1, labels[node]] = node + 1
        for node in level:
            table[node + 1] = table[suffix[node + 1]]
    return table


@kernel
def score_spans(table: Array, data: Array, begins: Array, ends: Array, out: Array) -> None:
    for span in range(len(begins)):
        entry = table[0, data[begins[span]]]
        for i in range(np.uint64(begins[span] + 1), np.uint64(ends[span])):
            entry = table[np.uint64(entry >> 16), data[i]]
            out[i] = np.float32(entry & 0xFFFF) * np.float32(1 / SCORE_UNIT)
