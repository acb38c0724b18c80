"""Samples and batches that leave a DataLoader's worker cheaply.

torch hands each tensor over in shared memory of its own, through a socket. For a batch of ids that
costs several times as much as making it, so these go through the worker's pipe as plain bytes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from compressor.storage import JsonObject


class Sample(dict[str, Tensor]):
    """A dict, which arrives from a worker as a plain one."""

    def __reduce__(self) -> tuple[object, ...]:
        return _unpacked, ({key: _packed(value) for key, value in self.items()},)

    def __copy__(self) -> "Sample":
        return Sample(self)


def _packed(value: Any) -> tuple[bool, Any]:
    """Whether it was narrowed, and what is sent. A caller may have put anything in."""
    if type(value) is Tensor and value.dtype == torch.int64 and value.is_cpu and value.numel():
        array = value.numpy()
        low, high = array.min(), array.max()
        return True, array.astype(np.min_scalar_type(min(low, -1 - high) if low < 0 else high))
    return False, value


def _unpacked(packed: dict[str, tuple[bool, Any]]) -> JsonObject:
    return {
        key: torch.from_numpy(value.astype(np.int64)) if is_narrow else value
        for key, (is_narrow, value) in packed.items()
    }


def _collate(samples: list[Sample], **_: Any) -> Sample:
    """As torch's own, which would stack them in shared memory."""
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    return Sample(
        {
            key: torch.stack(column) if isinstance(column[0], Tensor) else default_collate(column)
            for key, column in columns.items()
        }
    )


default_collate_fn_map[Sample] = _collate
