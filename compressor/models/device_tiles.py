"""Tiles on an accelerator: fixed shapes, a mask for the tree, and CUDA graphs where they exist."""

import copy
import logging
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from compressor.kernels.arrays import Array
from compressor.kernels.chunks import subtree_ends
from compressor.models.devices import BatchSize
from compressor.models.tiles import Tiles, read_out
from compressor.models.transformer import ByteModel

log = logging.getLogger(__name__)
TILE_ROWS = 256


class DeviceTiles:
    """All input goes up in one asynchronous copy and all scores come back in one, so the host
    queues every batch without waiting for the one before."""

    def __init__(
        self, model: ByteModel, dtype: torch.dtype, batch_rows: int, device: torch.device
    ) -> None:
        self.tile_rows = TILE_ROWS
        self._model = copy.deepcopy(model).to(device, dtype)
        self._device, self._cuda = device, device.type == "cuda"
        self._batch_rows = BatchSize(batch_rows)
        self._graphs: dict[tuple[int, ...], Callable[[Tensor], Tensor]] = {}

    def run(self, tiles: Tiles, kind: str) -> Array:
        with (
            torch.inference_mode(),
            torch.cuda.device(self._device) if self._cuda else nullcontext(),
        ):
            return self._batch_rows.run(lambda n: self._run(tiles, kind, n), self._graphs.clear)

    def _run(self, tiles: Tiles, kind: str, batch_rows: int) -> Array:
        count = -(-len(tiles.ids) // tiles.size)
        # Powers of two keep the number of shapes, and so of graphs, small.
        batch = min(max(1, batch_rows // tiles.size), 1 << (count - 1).bit_length())
        step = batch * tiles.size
        inputs = np.zeros((3, -(-count // batch) * step), np.int32)
        inputs[0, : len(tiles.ids)], inputs[1, : len(tiles.ids)] = tiles.ids, tiles.depths
        inputs[2] = subtree_ends(inputs[1]) - np.arange(inputs.shape[1])
        batches = self._upload(inputs).unflatten(1, (-1, batch, tiles.size))
        rows, targets = self._upload(tiles.rows % step), self._upload(tiles.targets)
        bounds = tiles.rows.searchsorted(np.arange(0, inputs.shape[1] + 1, step)).tolist()
        answers = []
        for number in range(batches.shape[1]):
            own = slice(bounds[number], bounds[number + 1])
            answers.append(
                read_out(self._replay(batches[:, number]), rows[own], targets[own], kind)
            )
        return torch.cat(answers).cpu().numpy()

    def _upload(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        if self._cuda:
            tensor = tensor.pin_memory()
        return tensor.to(self._device, non_blocking=self._cuda)

    def _logits(self, batch: Tensor) -> Tensor:
        ids, depths, subtree_sizes = batch.long().unbind()
        index = torch.arange(ids.shape[1], device=ids.device)
        ahead = index[:, None] - index  # how far row i lies after row j
        mask = (ahead >= 0) & (ahead < subtree_sizes[:, None, :])
        if window := self._model.config.sliding_window:
            mask &= depths[:, :, None] - depths[:, None, :] < window
        logits: Tensor = self._model(ids, depths, mask[:, None])
        return logits.flatten(0, 1)

    def _replay(self, batch: Tensor) -> Tensor:
        """The logits, valid until the next call."""
        if not self._cuda:
            return self._logits(batch)
        if batch.shape not in self._graphs:
            self._graphs[batch.shape] = self._capture(batch.clone())
        return self._graphs[batch.shape](batch)

    def _capture(self, static: Tensor) -> Callable[[Tensor], Tensor]:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set themselves up outside the capture
            self._logits(static)
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                logits = self._logits(static)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError:
            log.warning("CUDA graphs cannot be captured here; running without them")
            return self._logits

        def replay(batch: Tensor) -> Tensor:
            static.copy_(batch)
            graph.replay()
            return logits

        return replay
