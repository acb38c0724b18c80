"""Training text: a weighted mix of inputs, sampled from all over each, and cut into passages."""

from collections.abc import Iterator

import numpy as np

from compressor.corpus import inputs
from compressor.fitting.sample import Input, Sample
from compressor.permissions import Readers, common
from compressor.records.source import ReadSettings
from compressor.training.settings import TrainSettings

PASSAGE_BYTES = 2048
HELD_OUT_PASSAGES = 48


def find(settings: TrainSettings, reading: ReadSettings) -> list[Input]:
    named = zip(settings.input_file, settings.shares, strict=True)
    return [(name, inputs.find(name, reading), share) for name, share in named]


def readers(found: list[Input]) -> Readers:
    """Who may read a model of this text, which can give some of it back."""
    return common(source.readers() for _, sources, _ in found for source in sources)


def passages(sample: Sample, size: int, rng: np.random.Generator) -> list[bytes]:
    """About `size` bytes, in a random order. Each input is repeated or thinned to fit its share."""
    divided = [list(_passages(text)) for text in sample.texts]
    every = [passage for some in divided for passage in some]
    order = rng.permutation(len(every))
    weights = sample.weights.repeat(list(map(len, divided)))[order]
    # Each comes as often as its weight says, rounded up or down.
    wanted = weights * size / sum(map(len, sample.texts))
    times = np.diff(np.ceil(wanted.cumsum()).astype(np.int64), prepend=0)
    return [every[index] for index in rng.permutation(order.repeat(times))]


def held_out(sample: Sample) -> dict[str, list[bytes]]:
    """For each input, a few passages from all over its held-out documents."""
    found = {}
    for name, texts in sample.held_out.items():
        every = [passage for text in texts for passage in _passages(text)]
        found[name] = every[:: len(every) // HELD_OUT_PASSAGES + 1]
    return found


def _passages(text: bytes) -> Iterator[bytes]:
    """Cut at line ends where there are any."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_BYTES
        if end < len(text):
            end = text.rfind(b"\n", start + PASSAGE_BYTES // 2, end) + 1 or end
        yield text[start:end]
        start = end
