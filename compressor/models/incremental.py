"""The model on many strings that each grow by one byte at a time, keeping their keys and values."""

import torch
from torch import Tensor
from torch.nn import functional as F

from compressor.kernels.arrays import Array
from compressor.models.scorers import require_finite
from compressor.models.transformer import Block, ByteModel, rotate


class Stepper:
    def __init__(self, model: ByteModel) -> None:
        self._model, self._length = model, 0
        # For each layer: [strings, keys or values, KV heads, length, head_dim].
        self._caches: dict[Block, Tensor] = {}

    @torch.inference_mode()
    def step(self, rows: Array, labels: Array) -> Array:
        """Add a byte to these rows of the last step, and forget the others. Returns the
        probabilities of their next bytes, [rows, 256]."""
        model, config = self._model, self._model.config
        kept, ids = (
            torch.tensor(array, device=model.cos.device).long() for array in (rows, labels)
        )
        x, turn = model.tok_embeddings(ids), (model.cos[self._length], model.sin[self._length])
        for layer in model.layers:
            assert isinstance(layer, Block)
            heads, normed = layer.attention, layer.attention_norm(x)
            shape = len(x), config.n_kv_heads, -1, config.head_dim
            q, k, v = (project(normed).view(shape) for project in (heads.wq, heads.wk, heads.wv))
            cache = torch.stack((rotate(k, *turn), v), 1)
            if self._length:
                cache = torch.cat((self._caches[layer].index_select(0, kept), cache), 3)
            self._caches[layer] = cache = cache[..., -config.reach :, :]
            mixed = F.scaled_dot_product_attention(rotate(q, *turn), cache[:, 0], cache[:, 1])
            x = x + heads.wo(mixed.flatten(1))
            x = x + layer.feed_forward(layer.ffn_norm(x))
        self._length += 1
        chances: Array = model.output(model.norm(x)).softmax(1).cpu().numpy()
        require_finite(chances)
        return chances
