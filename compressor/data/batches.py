"""Samples and batches that leave a DataLoader's worker cheaply.

torch hands each tensor over in shared memory of its own, through a socket. For a batch of ids that
costs several times as much as making it, so these go through the worker's pipe in a short form. A
kernel makes that without releasing the GIL, since each release wakes the worker's other thread.
"""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from compressor.kernels import samples
from compressor.kernels.arrays import Array
from compressor.storage import JsonObject

KEYS = ("input_ids", "labels", "position_ids", "document_ids")


class Sample(dict[str, Tensor]):
    """A dict, which arrives from a worker as a plain one."""

    def __reduce__(self) -> tuple[object, ...]:
        if not self._has_our_tensors():
            return dict, (dict(self),)
        rows = samples.Rows(*(self[key].numpy().ravel() for key in KEYS))
        is_wide = rows.ids.max(initial=0) >= 1 << 16
        short_ids = np.zeros(len(rows.ids), np.uint32 if is_wide else np.uint16)
        breaks = samples.shorten(rows, short_ids)
        others = {**self, **dict.fromkeys(KEYS)}  # keeps the keys' order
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
    return others | dict(zip(KEYS, tensors, strict=True))


def _collate(batch: list[Sample], **_: object) -> Sample:
    """As torch's own, which would stack them in shared memory."""
    columns = {key: [sample[key] for sample in batch] for key in batch[0]}
    return Sample(
        {
            key: torch.stack(column) if isinstance(column[0], Tensor) else default_collate(column)
            for key, column in columns.items()
        }
    )


default_collate_fn_map[Sample] = _collate
