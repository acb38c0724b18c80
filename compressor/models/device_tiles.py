"""Tiles on an accelerator: fixed shapes, a mask for the tree, and CUDA graphs where they exist."""

import copy
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from compressor import telemetry
from compressor.kernels.arrays import Array
from compressor.models.devices import BatchSize
from compressor.models.tiles import Tiles, read_out
from compressor.models.transformer import ByteModel

TILE_ROWS = 256
Step = Callable[[Tensor], Tensor]  # takes ids, depths and targets: [3, tiles, rows]


class DeviceTiles:
    """Threads take turns only to queue their work. Each prepares its input before that and waits
    for its scores afterwards, so the device has the next block when it finishes one."""

    def __init__(
        self,
        model: ByteModel,
        dtype: torch.dtype,
        batch_rows: int,
        device: torch.device,
        compiled: bool = False,
    ) -> None:
        self.tile_rows = TILE_ROWS
        self._model = copy.deepcopy(model).to(device, dtype).requires_grad_(False)
        self._device, self._dtype, self._compiled = device, dtype, compiled
        self._batch_rows, self._lock = BatchSize(batch_rows), threading.Lock()
        self._steps: dict[tuple[torch.Size, str | None], Step] = {}
        self._stream = None
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # the weights were copied on another stream
            self._stream = torch.cuda.Stream(device)
        if compiled:
            _compile_layers(self._model)

    def run(self, tiles: Tiles, kind: str) -> Array:
        # A graph captured under inference_mode would break the caller's own later captures.
        with torch.inference_mode(False), torch.no_grad():
            arrays = [tiles.ids, tiles.depths, tiles.targets]
            arrays += [] if tiles.rows is None else [tiles.rows]
            with nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
                inputs = list(map(self._pinned, arrays))
                with telemetry.span("device", device=str(self._device)):
                    with self._lock:
                        queue = partial(self._queue, tiles, inputs, kind)
                        answers = self._batch_rows.run(queue, self._steps.clear)
                        wait = self._mark()
                    wait()
        return answers.numpy()

    def _pinned(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self._stream is None else tensor.pin_memory()

    def _mark(self) -> Callable[[], None]:
        """A function that sleeps until the work queued so far is done."""
        if self._stream is None:
            return lambda: None
        event = torch.cuda.Event(blocking=True)
        event.record(self._stream)
        return event.synchronize

    def _queue(self, tiles: Tiles, inputs: list[Tensor], kind: str, batch_rows: int) -> Tensor:
        is_async = self._stream is not None
        ids, depths, targets, *rows = (t.to(self._device, non_blocking=is_async) for t in inputs)
        count, batch = -(-len(ids) // tiles.size), max(1, batch_rows // tiles.size)
        if not self._compiled:  # powers of two keep the number of shapes, and so of graphs, small
            batch = min(batch, 1 << (count - 1).bit_length())
        step = batch * tiles.size
        padded = ids.new_zeros((3, -(-count // batch) * step), dtype=torch.int32)
        padded[0, : len(ids)], padded[1, : len(ids)] = ids, depths
        batches = padded.unflatten(1, (-1, batch, tiles.size)).unbind(1)
        if tiles.rows is None:
            padded[2, : len(ids)] = targets
            answers = [self._replay(one, kind).clone() for one in batches]
        else:
            within = rows[0] % step
            bounds = tiles.rows.searchsorted(np.arange(len(batches) + 1) * step).tolist()
            answers = [
                read_out(self._replay(one, None), within[low:high], targets[low:high], kind)
                for one, (low, high) in zip(batches, pairwise(bounds), strict=True)
            ]
        return torch.cat(answers).to("cpu", non_blocking=is_async)

    def _replay(self, batch: Tensor, kind: str | None) -> Tensor:
        """As `_forward`, but valid only until the next call."""
        if (key := (batch.shape, kind)) not in self._steps:
            forward = partial(self._forward, kind=kind)
            self._steps[key] = forward if self._stream is None else _capture(forward, batch.clone())
        return self._steps[key](batch)

    def _forward(self, batch: Tensor, kind: str | None) -> Tensor:
        """Each row's score, or with no `kind` its logits."""
        ids, depths, targets = batch.long().unbind()
        allowed = ancestors(depths, self._model.config.sliding_window)
        mask = torch.full_like(allowed, -torch.inf, dtype=self._dtype).masked_fill_(allowed, 0)
        logits: Tensor = self._model(ids, depths, mask[:, None]).flatten(0, 1)
        if kind is None:
            return logits
        return read_out(logits, torch.arange(len(logits), device=ids.device), targets.ravel(), kind)


def ancestors(depths: Tensor, window: int | None) -> Tensor:
    """[tiles, i, j]: whether row j is row i or above it, in a forest laid out depth first."""
    size = depths.shape[1]
    index = torch.arange(size, dtype=torch.int32, device=depths.device)
    i, j, depth_i, depth_j = index[:, None], index, depths[:, :, None], depths[:, None, :]
    subtree_ends = torch.where((i > j) & (depth_i <= depth_j), i, size).amin(1, keepdim=True)
    mask = (i >= j) & (i < subtree_ends)
    return mask & (depth_j > depth_i - window) if window else mask


def _compile_layers(model: ByteModel) -> None:
    """The layers are alike, so one compilation serves them all."""
    from torch import _inductor

    # Otherwise kernels that round differently are chosen by timing them.
    options = {"deterministic": True} if "deterministic" in _inductor.list_options() else {}
    for layer in model.layers:
        layer.compile(dynamic=False, fullgraph=True, options=options)


def _capture(forward: Step, static: Tensor) -> Step:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # libraries set themselves up, and compile, outside the capture
        forward(static)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        result = forward(static)

    def replay(batch: Tensor) -> Tensor:
        static.copy_(batch)
        graph.replay()
        return result

    return replay
