"""The plain ways of doing the work, with the same model as ours."""

from itertools import pairwise

import numpy as np
import torch

from compressor import bundled
from compressor.coding import prior
from compressor.kernels.chunks import chunk_spans
from compressor.models import weights
from compressor.models.checkpoint import locate

BATCH = 256


def _padded(strings: list[bytes]) -> torch.Tensor:
    longest = max(map(len, strings))
    return torch.tensor([list(string.ljust(longest, b"\0")) for string in strings])


@torch.inference_mode()
def padded_scoring(texts: list[str]) -> None:
    """Chunks in order, 256 to an fp32 batch, padded to the batch's longest."""
    model, data = weights.load(locate("code-v1")), "".join(texts).encode()
    offsets = np.cumsum([0, *(len(text.encode()) for text in texts)])
    spans = chunk_spans(np.frombuffer(data, np.uint8), offsets, 128, True)
    chunks = [data[begin:end] for begin, end in zip(*spans, strict=True)]
    for first in range(0, len(chunks), BATCH):
        ids = _padded(chunks[first : first + BATCH])
        model(ids[:, :-1]).log_softmax(-1).gather(-1, ids[:, 1:, None])


@torch.inference_mode()
def model_per_window(texts: list[str], starts: list[np.ndarray], bits: int) -> int:
    """The paper's procedure, and the number of windows it makes.

    The model runs over a segment, the longest prefix that fits becomes a window, and the model runs
    again over the rest. To be fair to it, batches are sorted by length, the range is narrowed for a
    whole batch at once, and the segment cache is unbounded and also holds the rests.
    """
    model = weights.load(locate("code-v1"))
    first_byte = torch.tensor(prior.read(bundled.MODELS["code-v1"] / "prior.json"))
    segments = [
        data[start:end]
        for text, cuts in zip(texts, starts, strict=True)
        for data in [text.encode()]
        for start, end in pairwise([*cuts, len(data)])
    ]
    fits: dict[bytes, int] = {}
    windows = 0
    while segments:
        waiting = sorted({segment[:64] for segment in segments} - fits.keys(), key=len)
        for first in range(0, len(waiting), BATCH):
            batch = waiting[first : first + BATCH]
            ids = _padded(batch)
            later = model(ids).softmax(-1)[:, :-1].gather(-1, ids[:, 1:, None])[..., 0]
            chances = torch.cat((first_byte[ids[:, :1]], later), 1).double()
            lengths = (chances.cumprod(1) * 2.0**bits >= 1).sum(1).clamp(min=1)
            fits.update(zip(batch, lengths.tolist(), strict=True))
        windows += len(segments)
        segments = [rest for segment in segments if (rest := segment[fits[segment[:64]] :])]
    return windows
