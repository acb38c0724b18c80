"""What the hashed model's table of windows learns from: where a sample's windows start, and what
follows each start up to its segment's end. That table gives the codes of every other width."""

import numpy as np

from compressor.coding import prior as priors
from compressor.fitting.sample import Sample
from compressor.fitting.within_cuts import Chosen
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.chunks import prefix_tree
from compressor.kernels.contexts import END
from compressor.kernels.hashed_training import stretches_after_end
from compressor.settings import MAX_WINDOW_BYTES

SMOOTHING = 0.1
MOST_BYTES = 40_000_000  # of text
_IN_A_PASSAGE = 256


def prior_and_passages(
    sample: Sample, chosen: Chosen, rng: np.random.Generator
) -> tuple[priors.Prior, list[bytes]]:
    """A passage is several such stretches, with END between them."""
    assert sample.starts is not None
    chances = sample.weights * MOST_BYTES / sum(map(len, sample.texts))
    taken = np.flatnonzero(rng.random(len(chances)) * min(1, chances.max()) < chances)
    texts = [sample.texts[number] for number in taken]
    data, bounds = Ragged.of_texts(texts)
    cuts = [sample.starts[number] + at for number, at in zip(taken, bounds, strict=False)]
    edges, symbols = np.concatenate([*cuts, bounds[-1:]]), chosen.symbols.rows()
    sizes = np.array([1] * 256 + list(map(len, chosen.strings)))
    lengths = sizes[np.concatenate([symbols[number] for number in taken])]
    starts = lengths.cumsum() - lengths
    stops = np.minimum(edges[edges.searchsorted(starts, "right")], starts + MAX_WINDOW_BYTES)
    stretches = Ragged(*stretches_after_end(data, starts, stops))
    documents = Sample(texts, sample.projects[taken], sample.weights[taken], None)
    joined = _without_rare_ends(stretches, documents, stretches.bounds[starts.searchsorted(bounds)])
    prior = priors.normalised(np.bincount(data[starts], minlength=256).tolist(), SMOOTHING)
    passages = np.split(joined, np.flatnonzero(joined == END)[_IN_A_PASSAGE::_IN_A_PASSAGE])
    return prior, [passage[1:].tobytes() for passage in passages]


def _without_rare_ends(stretches: Ragged, documents: Sample, bounds: Array) -> Array:
    """Each stretch only as far as enough documents share it. Otherwise the table would learn a key
    or a name by heart, and a codebook of another width would list it."""
    joined, firsts, stops = stretches.values, stretches.bounds[:-1], stretches.bounds[1:]
    labels, _, _, node_of = prefix_tree(joined, firsts, stops)
    begun = (joined & 0xC0 != 0x80).cumsum(dtype=np.int32)
    characters = np.zeros(len(labels), np.int32)  # in the string that leads to each node
    characters[node_of] = begun - begun[firsts].repeat(stops - firsts)
    return joined[~documents.too_rare_by_length(characters, node_of, bounds)[node_of]]
