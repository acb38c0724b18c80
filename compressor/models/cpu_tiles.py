"""Tiles on a CPU: torch for the products, Numba between them, one tile to a thread."""

import threading

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from compressor.kernels import attention
from compressor.kernels.arrays import Array
from compressor.models.devices import limit_threads
from compressor.models.fused_weights import fuse
from compressor.models.tiles import Tiles, read_out
from compressor.models.transformer import ByteModel
from compressor.threads import ordered_map

TILE_ROWS = 768


class CpuTiles:
    """Each tile is computed by one thread, so the thread count never changes a score."""

    @torch.no_grad()
    def __init__(self, model: ByteModel, dtype: torch.dtype, batch_rows: int, threads: int) -> None:
        self.tile_rows = min(TILE_ROWS, batch_rows)
        self._lock = threading.Lock()  # one caller plans its tiles while another runs the model
        self._config, self._dtype, self._threads = model.config, dtype, threads
        self._cos, self._sin = model.cos.cpu().numpy(), model.sin.cpu().numpy()
        self._embeddings = model.tok_embeddings.weight.detach()
        self._layers, self._output = fuse(model, dtype)
        # The first layer's queries, keys and values depend on the byte alone.
        self._first_qkv = (self._normalised(self._embeddings) @ self._layers[0].qkv).float()

    def run(self, tiles: Tiles, kind: str) -> Array:
        read = tiles.rows
        assert read is not None
        # One array for all answers: small ones kept between a tile's large buffers split the heap.
        shape = {"all": (len(read), 256), "both": (len(read), 2)}.get(kind, len(read))
        answers = np.empty(shape, np.float32)

        def answer(start: int) -> None:
            stop = start + tiles.size
            span = slice(*read.searchsorted((start, stop)))
            rows, targets = map(torch.from_numpy, (read[span] - start, tiles.targets[span]))
            with torch.inference_mode():
                logits = self._logits(tiles.ids[start:stop], tiles.depths[start:stop])
                answers[span] = read_out(logits, rows, targets, kind).numpy()

        starts = range(0, len(tiles.ids), tiles.size)
        threads = min(self._threads, len(starts))
        with self._lock, limit_threads(1):
            list(ordered_map(answer, starts, threads if threads > 1 else 0))
        return answers

    def _logits(self, ids: Array, depths: Array) -> Tensor:
        config, index = self._config, torch.from_numpy(ids).long()
        torch.get_num_threads()  # makes a new thread adopt the process's setting of one
        x = self._embeddings.index_select(0, index)
        mixed = torch.empty(len(ids), config.n_heads * config.head_dim, dtype=torch.float32)
        for number, layer in enumerate(self._layers):
            if number == 0:
                qkv = self._first_qkv.index_select(0, index)
            else:
                qkv = (self._normalised(x) @ layer.qkv).float()
            attention.attend(
                qkv.numpy(),
                depths,
                self._cos,
                self._sin,
                config.n_heads,
                config.reach,
                mixed.numpy(),
            )
            self._add_product(x, mixed.to(self._dtype), layer.mix)
            h = self._normalised(x)
            self._add_product(
                x, F.silu(h @ layer.gate, inplace=True).mul_(h @ layer.up), layer.down
            )
        return self._normalised(x) @ self._output

    def _normalised(self, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        attention.normalise(x.numpy(), self._config.norm_eps, out.numpy())
        return out.to(self._dtype)

    def _add_product(self, x: Tensor, a: Tensor, b: Tensor) -> None:
        if a.dtype == x.dtype:
            x.addmm_(a, b)
        else:
            x.add_(a @ b)
