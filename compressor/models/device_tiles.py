"""Tiles on an accelerator: copies there and back, batches, and the model with a mask for the tree.

There are no CUDA graphs and no streams of our own. Both are shared by the whole process: freeing a
graph frees cuBLAS memory that other graphs use, one capture spoils another, and leaving a stream
makes a context on the thread's earlier device. Fused kernels are few enough to launch one by one.
"""

import copy
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from compressor import telemetry
from compressor.kernels.arrays import Array
from compressor.models.devices import BatchSize
from compressor.models.tiles import Tiles, read_out
from compressor.models.transformer import ByteModel

TILE_ROWS = 256
# From int32 bytes and depths [tiles, rows] to logits [tiles * rows, 256].
Logits = Callable[[Tensor, Tensor], Tensor]


class DeviceTiles:
    """Threads take turns only to queue their work. Each prepares its input before that and waits
    for its scores afterwards, so the device has the next block when it finishes one."""

    def __init__(self, logits: Logits, batch_rows: int, device: torch.device) -> None:
        self.tile_rows = TILE_ROWS
        self._logits, self._device, self._is_cuda = logits, device, device.type == "cuda"
        self._batch_rows, self._lock = BatchSize(batch_rows), threading.Lock()

    def run(self, tiles: Tiles, kind: str) -> Array:
        arrays = [tiles.ids, tiles.depths, tiles.targets]
        if tiles.rows is not None:
            arrays.append(tiles.rows)
        # Triton launches on the thread's current device, whatever its tensors are on.
        with torch.no_grad(), torch.cuda.device(self._device) if self._is_cuda else nullcontext():
            inputs = list(map(self._pinned, arrays))
            with telemetry.span("device", device=str(self._device)):
                with self._lock:
                    answers = self._batch_rows.run(partial(self._queue, tiles, inputs, kind))
                    wait = self._mark()
                wait()
        return answers.numpy()

    def _pinned(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self._is_cuda else tensor

    def _mark(self) -> Callable[[], None]:
        """A function that sleeps until the work queued so far is done."""
        if not self._is_cuda:
            return lambda: None
        event = torch.cuda.Event(blocking=True)
        event.record()
        return event.synchronize

    def _queue(self, tiles: Tiles, inputs: list[Tensor], kind: str, batch_rows: int) -> Tensor:
        ids, depths, targets, *given = (
            tensor.to(self._device, non_blocking=self._is_cuda) for tensor in inputs
        )
        step, answers = max(1, batch_rows // tiles.size) * tiles.size, []
        starts = range(0, len(ids) + step, step)
        if tiles.rows is None:
            rows, bounds = torch.arange(len(ids), device=self._device), list(starts)
        else:
            rows, bounds = given[0], tiles.rows.searchsorted(starts).tolist()
        rows, targets = rows % step, targets.long()
        ids, depths = (
            F.pad(column.int(), (0, -len(column) % tiles.size)).view(-1, tiles.size)
            for column in (ids, depths)
        )
        batches = zip(ids.split(step // tiles.size), depths.split(step // tiles.size), strict=True)
        for batch, (low, high) in zip(batches, pairwise(bounds), strict=True):
            answers.append(read_out(self._logits(*batch), rows[low:high], targets[low:high], kind))
        return torch.cat(answers).to("cpu", non_blocking=self._is_cuda)


class MaskedModel:
    """`Logits` in plain torch, for any device."""

    def __init__(self, model: ByteModel, dtype: torch.dtype) -> None:
        self._model, self._dtype = copy.deepcopy(model).to(dtype), dtype

    def __call__(self, ids: Tensor, depths: Tensor) -> Tensor:
        allowed = ancestors(depths, self._model.config.sliding_window)
        mask = torch.full_like(allowed, -torch.inf, dtype=self._dtype).masked_fill_(allowed, 0)
        return self._model(ids, depths, mask[:, None]).flatten(0, 1)


def ancestors(depths: Tensor, window: int | None) -> Tensor:
    """[tiles, i, j]: whether row j is row i or above it, in a forest laid out depth first."""
    size = depths.shape[1]
    index = torch.arange(size, dtype=torch.int32, device=depths.device)
    i, j, depth_i, depth_j = index[:, None], index, depths[:, :, None], depths[:, None, :]
    subtree_ends = torch.where((i > j) & (depth_i <= depth_j), i, size).amin(1, keepdim=True)
    mask = (i >= j) & (i < subtree_ends)
    return mask & (depth_j > depth_i - window) if window else mask
