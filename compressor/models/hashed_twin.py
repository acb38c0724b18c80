"""The hashed model in torch, for a GPU. It gives the very integers of `kernels/hashed.py`.

The kernel follows a text byte by byte. Here every step works on all bytes at once.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from compressor.kernels import contexts, hashed
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.hashed import HEADS, TAG, UNIT, UNIT_BITS, WIDTH
from compressor.models.devices import BatchSize
from compressor.models.hashed import Arrays

GROUP_BYTES, BATCH_BYTES = 4 << 20, 1 << 18  # that are hashed at once, and scored at once
_LOW_32 = 0xFFFFFFFF


class Twin:
    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self._device, self._batch = device, BatchSize(BATCH_BYTES)
        self._rows = self._tensor(arrays["rows"])
        self._row_bits = len(self._rows).bit_length() - 1
        # CUDA multiplies no integer matrices. These sums are far below 2^24, so floats are exact.
        self._heads = self._tensor(arrays["heads"]).view(-1, WIDTH).T.float()
        self._biases, self._logs = self._tensor(arrays["biases"]), self._tensor(hashed.LOGS).int()
        self._is_letter = self._tensor(contexts.IS_LETTER)
        self._restarts = self._tensor(contexts.RESTARTS)

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self._device)

    def score(self, texts: Ragged, by_entropy: bool) -> Array:
        scores = [np.zeros(0, np.float32)]
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
            for first, stop in texts.groups(GROUP_BYTES):
                scores.append(self._score_group(texts.part(first, stop), by_entropy))
        return np.concatenate(scores)

    def _score_group(self, texts: Ragged, by_entropy: bool) -> Array:
        data = self._tensor(np.insert(texts.values, texts.bounds[:-1], contexts.END)).long()
        slots, targets = self._slots(data), F.pad(data[1:], (0, 1))

        def score_all(size: int) -> Tensor:
            batches = zip(slots.split(size), targets.split(size), strict=True)
            return torch.cat([self._units(*batch, by_entropy) for batch in batches])

        scores = (self._batch.run(score_all) / UNIT).float().cpu().numpy()
        after_last_bytes = texts.bounds[1:] + np.arange(len(texts.bounds) - 1)
        return np.delete(scores, after_last_bytes)

    def _slots(self, data: Tensor) -> Tensor:
        """[bytes, CONTEXTS]: the slots after each byte. The first byte must be END."""
        places = torch.arange(len(data), device=self._device)
        restarts, is_letter = self._restarts[data], self._is_letter[data]
        line_length = places - places.where(restarts, 0).cummax(0).values
        history = [
            (data.roll(back) << 8 * (back % 4)).where(back <= line_length, 0) for back in range(8)
        ]
        recent, older = torch.stack(history).view(2, 4, -1).sum(1)
        opens_word = is_letter & ~is_letter.roll(1)
        word_starts = places.where(opens_word | restarts, 0).cummax(0).values
        word = _rolling_hashes(data + 1, word_starts)
        previous_word = word[word_starts - 1].where(opens_word[word_starts], 0)
        four, word = _mixed(recent), _mixed(word) + contexts.WORD_SALT
        keys = [_mixed(recent & mask) for mask in (0xFF, 0xFFFF, 0xFFFFFF)]
        keys += [four, four + (older & 0xFFFF), four + older, word, word + previous_word]
        return (torch.stack(keys, 1) * contexts.SECOND_FACTOR & _LOW_32) >> 24 - self._row_bits

    def _units(self, slots: Tensor, targets: Tensor, by_entropy: bool) -> Tensor:
        inputs = torch.zeros(len(slots), WIDTH, dtype=torch.int16, device=self._device)
        for context, slot in enumerate(slots.T):
            is_owner = self._rows[slot >> 8, TAG] == slot.to(torch.int8)
            row = torch.where(is_owner, slot >> 8, (1 << self._row_bits) + context)
            inputs = (inputs + self._rows[row]).clamp(-128, 127)
        products = (inputs.float() @ self._heads).int().view(-1, HEADS, 16)
        logits = (products + self._biases).short().int()  # they wrap round, as in the kernel
        if by_entropy:
            return self._entropies(logits)
        every = torch.arange(len(slots), device=self._device)
        gaps, weights = _softmax(torch.stack((logits[:, 0], logits[every, 1 + (targets >> 4)]), 1))
        target_gap = gaps[every, 0, targets >> 4] + gaps[every, 1, targets & 15]
        return target_gap + self._logs[weights.sum(2) >> 4].sum(1)

    def _entropies(self, logits: Tensor) -> Tensor:
        gaps, weights = _softmax(logits)
        mass = weights.sum(2)
        entropies = self._logs[mass >> 4] + (weights * gaps).sum(2) // mass
        likely = weights[:, 0].where(weights[:, 0] >= hashed.LIKELY_WEIGHT, 0)
        return entropies[:, 0] + (likely * entropies[:, 1:]).sum(1) // likely.sum(1)


def _mixed(values: Tensor) -> Tensor:
    product = values * contexts.FIRST_FACTOR & _LOW_32
    return product ^ product >> 15


def _rolling_hashes(values: Tensor, starts: Tensor) -> Tensor:
    """h = (h + value) * WORD_FACTOR from each byte's start to that byte, as a difference of sums.

    The factor is odd, so it has an inverse. Only the low 32 bits count, and overflow keeps those.
    """
    powers = torch.full_like(values, contexts.WORD_FACTOR).cumprod(0)
    inverses = torch.full_like(values, pow(contexts.WORD_FACTOR, -1, 1 << 32)).cumprod(0)
    terms = values * inverses
    sums = terms.cumsum(0)
    return (sums - (sums - terms)[starts]) * powers * contexts.WORD_FACTOR


def _softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """As `gaps_of` and `weights_of` in the kernel."""
    gaps = logits.amax(-1, keepdim=True) - logits
    clipped = gaps.clamp(max=hashed.MOST_GAP)
    fraction = clipped >> UNIT_BITS - 8 & 255
    power = 0xFFFF - fraction * (171 - (fraction * 43 >> 8))
    return gaps, power >> (clipped >> UNIT_BITS) + 4
