"""Samples and batches that leave a DataLoader's worker cheaply.

torch hands each tensor over in shared memory of its own, through a socket. For a batch of ids that
costs several times as much as making it, so these go through the worker's pipe in a short form. A
kernel makes that without releasing the GIL, since each release wakes the worker's other thread.
"""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # as torch's docs advise

from compressor.ids import IGNORED_LABEL, PAD
from compressor.kernels import samples
from compressor.kernels.arrays import Array
from compressor.storage import JsonObject

KEYS = ("input_ids", "labels", "position_ids", "document_ids")
IS_REPEAT = "is_repeat"


class Sample(dict[str, Tensor]):
    """A dict, which arrives from a worker as a plain one."""

    def __reduce__(self) -> tuple[object, ...]:
        if not self._has_our_tensors():
            return dict, (dict(self),)
        rows = samples.Rows(*(self[key].numpy().ravel() for key in KEYS))
        is_wide = rows.ids.max(initial=0) >= 1 << 16
        short_ids = np.zeros(len(rows.ids), np.uint32 if is_wide else np.uint16)
        breaks = samples.shorten(rows, short_ids)
        others: JsonObject = {**self, **dict.fromkeys(KEYS)}  # keeps the keys' order
        if IS_REPEAT in self:
            others[IS_REPEAT] = self[IS_REPEAT].tolist()
        return _restored, (others, tuple(self["labels"].shape), short_ids, breaks)

    def __copy__(self) -> "Sample":
        return Sample(self)

    def _has_our_tensors(self) -> bool:
        """A caller may have removed or replaced any."""
        return all(
            type(value := self.get(key)) is Tensor
            and value.dtype == torch.int64
            and value.is_cpu
            and value.shape == self[KEYS[0]].shape
            for key in KEYS
        )


def _restored(
    others: JsonObject, shape: tuple[int, ...], short_ids: Array, breaks: Array
) -> JsonObject:
    rows = samples.Rows(*(np.empty(len(short_ids), np.int64) for _ in KEYS))
    samples.restore(short_ids, breaks, rows)
    tensors = (torch.from_numpy(row.reshape(shape)) for row in rows)
    if IS_REPEAT in others:
        others[IS_REPEAT] = torch.tensor(others[IS_REPEAT])
    return others | dict(zip(KEYS, tensors, strict=True))


def sample_of(runs: list[Array], seq_len: int | None, is_repeat: bool) -> Sample:
    """From the ids of each document that it has a part of."""
    lengths = [len(run) for run in runs]
    used = sum(lengths)
    ids, labels, positions, documents = (
        np.full(seq_len or used, fill, np.int64) for fill in (PAD, IGNORED_LABEL, 0, -1)
    )
    ids[:used] = labels[:used] = np.concatenate(runs)
    documents[:used] = np.arange(len(runs)).repeat(lengths)
    positions[:used] = np.concatenate([np.arange(length) for length in lengths])
    tensors = map(torch.from_numpy, (ids, labels, positions, documents, np.array(is_repeat)))
    return Sample(zip((*KEYS, IS_REPEAT), tensors, strict=True))


def _collate(batch: list[Sample], **_: object) -> Sample:
    """As torch's own, which would stack them in shared memory and halve a worker's speed."""
    stacked = Sample()
    for key, first in batch[0].items():
        column = [sample[key] for sample in batch]
        stacked[key] = torch.stack(column) if isinstance(first, Tensor) else default_collate(column)
    return stacked


default_collate_fn_map[Sample] = _collate
