"""What follows each window's start in a sample, up to its segment's end, and its commonest strings.

For the width that is trained, these counts give a codebook that is denser than the one from the
model's table of windows, which has to serve every width.
"""

import numpy as np

from compressor.coding import hashed_codebooks
from compressor.coding import prior as priors
from compressor.coding.likeliest import Tree
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.chunks import prefix_tree
from compressor.kernels.hashed_training import stretches_after_end
from compressor.settings import MAX_WINDOW_BYTES, CodeSettings
from compressor.tokenizing.codec import Codec

ROUNDS = 2
SMOOTHING = 0.1
_IN_A_PIECE = 256


class Windows:
    def __init__(self, data: Array, starts: Array, edges: Array) -> None:
        """`edges` are where segments meet. Each stretch is stored with END before it."""
        stops = np.minimum(edges[edges.searchsorted(starts, "right")], starts + MAX_WINDOW_BYTES)
        self._stretches = Ragged(*stretches_after_end(data, starts, stops))
        counts = np.bincount(data[starts], minlength=256)
        self.prior = priors.normalised(counts.tolist(), SMOOTHING)

    @classmethod
    def of(cls, texts: Ragged, cuts: Ragged, bits: int) -> "Windows":
        """Where windows start depends on the codebook, so it is found in rounds, from the cuts."""
        segments = cuts.values + texts.bounds[:-1].repeat(np.diff(cuts.bounds))
        edges = np.append(segments, len(texts.values))
        windows = cls(texts.values, segments, edges)
        for _ in range(ROUNDS):
            codebook = hashed_codebooks.listing(windows.commonest(bits), bits, {})
            codec = Codec(codebook, CodeSettings())
            starts = codec.offsets(codec.encode_joined(texts, cuts, None).values)[:, 0]
            windows = cls(texts.values, starts, edges)
        return windows

    def pieces(self) -> list[bytes]:
        """To train a table on: several stretches in each, with END between them."""
        joined, bounds = self._stretches
        some_bounds = np.append(bounds[:-1:_IN_A_PIECE], bounds[-1])
        return [piece[1:].tobytes() for piece in Ragged(joined, some_bounds).rows()]

    def commonest(self, bits: int) -> Tree:
        """The strings that most stretches begin with, enough for a codebook of this width."""
        joined, bounds = self._stretches
        labels, _, _, node_of = prefix_tree(joined, bounds[:-1], bounds[1:])
        parents = np.zeros(len(labels), np.int64)
        parents[node_of[1:]] = node_of[:-1]
        counts = np.bincount(node_of, minlength=len(labels))
        counts[0] = 0  # where END maps to
        # A parent was made before its children, so it also stays ahead of them on a tie.
        kept = np.argsort(-counts, kind="stable")[: hashed_codebooks.strings_needed(bits)]
        kept = kept[counts[kept] > 0]
        moved_to = np.full(len(labels), -1)
        moved_to[kept] = np.arange(len(kept))
        parents, lengths = moved_to[parents[kept]], np.zeros(len(kept) + 1, np.int64)
        for _ in range(MAX_WINDOW_BYTES):
            lengths[:-1] = lengths[parents] + 1
        return Tree(parents, labels[kept], lengths[:-1])
