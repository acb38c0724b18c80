"""The hashed model in torch, for a GPU. It gives the very integers of `kernels/hashed.py`.

The CPU follows the text and hashes its contexts, which is serial work and a small part of it. The
device looks the rows up and runs the heads, for a batch of bytes at once.
"""

import threading
from functools import partial

import numpy as np
import torch
from torch import Tensor

from compressor.kernels import contexts, hashed
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.hashed import HEADS, TAG, UNIT, UNIT_BITS, WIDTH
from compressor.models.devices import BatchSize
from compressor.models.hashed import Arrays

GROUP_BYTES, BATCH_BYTES = 1 << 20, 1 << 18  # that are hashed at once, and scored at once


class Twin:
    def __init__(self, arrays: Arrays, device: torch.device) -> None:
        self._device, self._batch = device, BatchSize(BATCH_BYTES)
        self._lock = threading.Lock()  # so that the device holds one batch, however many threads
        self._rows = self._tensor(arrays["rows"])
        self._row_bits = len(self._rows).bit_length() - 1
        # CUDA multiplies no integer matrices. These sums are far below 2^24, so floats are exact.
        self._heads = self._tensor(arrays["heads"]).view(-1, WIDTH).T.float()
        self._biases, self._logs = self._tensor(arrays["biases"]), self._tensor(hashed.LOGS).int()

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self._device)

    def score(self, texts: Ragged, by_entropy: bool) -> Array:
        data = np.insert(texts.values, texts.bounds[:-1], contexts.END)
        data.flags.writeable = False  # as text is, so that no kernel is compiled twice
        scores, known = np.empty(len(data), np.float32), contexts.new_known()
        for start in range(1, len(data), GROUP_BYTES):
            targets = data[start : start + GROUP_BYTES]
            slots = contexts.slots_after(known, data[start - 1 :][: len(targets)], self._row_bits)
            with self._lock:
                units = self._batch.run(partial(self._in_batches, slots, targets, by_entropy))
            scores[start : start + GROUP_BYTES] = units / UNIT
        return np.delete(scores, texts.bounds[:-1] + np.arange(len(texts.bounds) - 1))

    def _in_batches(self, slots: Array, targets: Array, by_entropy: bool, size: int) -> Array:
        found = []
        with torch.inference_mode(), torch.autocast(self._device.type, enabled=False):
            for at in range(0, len(slots), size):
                some = self._tensor(slots[at : at + size].view(np.int32)).long() & 0xFFFFFFFF
                units = self._units(some, self._tensor(targets[at : at + size]).long(), by_entropy)
                found.append(units.cpu().numpy())
        return np.concatenate(found)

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


def _softmax(logits: Tensor) -> tuple[Tensor, Tensor]:
    """As `gaps_of` and `weights_of` in the kernel."""
    gaps = logits.amax(-1, keepdim=True) - logits
    clipped = gaps.clamp(max=hashed.MOST_GAP)
    fraction = clipped >> UNIT_BITS - 8 & 255
    power = 0xFFFF - fraction * (171 - (fraction * 43 >> 8))
    return gaps, power >> (clipped >> UNIT_BITS) + 4
