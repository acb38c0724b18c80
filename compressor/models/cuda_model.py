"""The model on CUDA: torch for the plain products, and Triton kernels for everything else.

It uses no CUDA graphs or streams, so that a splitter does not disturb the caller's model.
"""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from compressor.kernels import cuda
from compressor.models.fused_weights import FusedLayer, fuse
from compressor.models.transformer import ByteModel

# Rows that one program takes. Each divides the smallest tile.
NORM_ROWS, ATTENTION_ROWS, PRODUCT_ROWS = 8, 64, 128
PRODUCT_COLUMNS, PRODUCT_STEP = 64, 32


class CudaModel:
    def __init__(self, model: ByteModel, dtype: torch.dtype) -> None:
        self._config, self._cos, self._sin = model.config, model.cos, model.sin
        self._layers, self._output = fuse(model, dtype)
        self._embeddings = model.tok_embeddings.weight.detach().to(dtype)

    def __call__(self, ids: Tensor, depths: Tensor) -> Tensor:
        """As `device_tiles.Logits`."""
        tile, ends = depths.shape[1], torch.empty_like(depths)
        cuda.subtree_ends[(depths.numel() // ATTENTION_ROWS,)](depths, ends, tile, ATTENTION_ROWS)
        x = self._embeddings.index_select(0, ids.ravel())
        for layer in self._layers:
            x.addmm_(self._attended(self._normalised(x) @ layer.qkv, depths, ends), layer.mix)
            x.addmm_(self._gated(self._normalised(x), layer), layer.down)
        return self._normalised(x) @ self._output

    def _normalised(self, x: Tensor) -> Tensor:
        out, (rows, width) = torch.empty_like(x), x.shape
        cuda.normalise[(rows // NORM_ROWS,)](
            x, out, self._config.norm_eps, width, next_power_of_2(width), NORM_ROWS
        )
        return out

    def _attended(self, qkv: Tensor, depths: Tensor, ends: Tensor) -> Tensor:
        config, half = self._config, self._config.head_dim // 2
        out = qkv.new_empty(len(qkv), config.n_heads * config.head_dim)
        cuda.attend[(len(qkv) // ATTENTION_ROWS * config.n_heads,)](
            qkv,
            depths,
            ends,
            self._cos,
            self._sin,
            out,
            config.reach,
            config.n_heads,
            config.n_kv_heads,
            half,
            max(16, next_power_of_2(half)),
            depths.shape[1],
            ATTENTION_ROWS,
            num_stages=1,
        )
        return out

    def _gated(self, x: Tensor, layer: FusedLayer) -> Tensor:
        width, hidden = layer.gate.shape
        out = x.new_empty(len(x), hidden)
        cuda.gated_product[(len(x) // PRODUCT_ROWS * cdiv(hidden, PRODUCT_COLUMNS),)](
            x, layer.gate, layer.up, out, width, hidden, PRODUCT_ROWS, PRODUCT_COLUMNS, PRODUCT_STEP
        )
        return out
