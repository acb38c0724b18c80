"""Inference that gives the same integers on every device, batch size and thread count.

Tensors are float64 and hold integers. The clamps keep every sum below 2^53, so no sum is rounded
and its order cannot matter. The other steps are scaling by a power of two, floor, table look-up
and IEEE division. Any change to the integers computed here is a change of the stored format.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from compressor.kernels import exact_steps
from compressor.kernels.arrays import Array
from compressor.models.config import ModelConfig
from compressor.models.quantise import (
    LOG_BITS,
    RESIDUAL_BITS,
    SIGMOID_REACH,
    STEP_BITS,
    TABLE_BITS,
    VALUE_BITS,
)
from compressor.models.transformer import rotate, window_mask

RESIDUAL_LIMIT, QKV_LIMIT, HIDDEN_LIMIT = 2.0**36, 2.0**19, 2.0**24
FUSED_ON = ("cpu",)  # devices on which `exact_steps` stands in for the slowest torch code
_FAR_BELOW = -(2.0**52)

# (layer, queries [..., heads, size], keys and values [..., 2, kv heads, size]) to mixed values
Attend = Callable[[int, Tensor, Tensor], Tensor]


def _shifted(x: Tensor, bits: int) -> Tensor:
    """In place."""
    return x.mul_(2.0**-bits).floor_()


def _limited(x: Tensor, limit: float) -> Tensor:
    return x.clamp_(-limit, limit)


class ExactModel:
    def __init__(self, config: ModelConfig, arrays: Mapping[str, Array], device: torch.device):
        self.config, self.device = config, device
        self._fused = device.type in FUSED_ON
        self._floor, self._root_dim = map(float, arrays["norm"])
        self._t: dict[str, Tensor] = {}
        for name, array in arrays.items():
            values = np.ldexp(1.0, -array) if name.endswith(".shifts") else array.astype(float)
            self._t[name] = torch.from_numpy(np.ascontiguousarray(values)).to(device)
        self._first_qkv = self._qkv(_limited(self._t["embeddings"], RESIDUAL_LIMIT), 0)

    def scores(self, ids: Tensor, kind: str) -> Tensor:
        """Bytes [n, length] to the score in bits of each but the first, [n, length - 1]."""
        length, group = ids.shape[1] - 1, self.config.n_heads // self.config.n_kv_heads
        hidden = ~window_mask(length, self.config.reach, self.device)

        def attend(layer: int, q: Tensor, kv: Tensor) -> Tensor:
            k, v = kv.repeat_interleave(group, -2).permute(2, 0, 3, 1, 4)
            products = (q.transpose(1, 2) @ k.mT).masked_fill_(hidden, _FAR_BELOW)
            weights = self._exp2(products.amax(-1, keepdim=True) - products, 2 * VALUE_BITS)
            return (weights @ v).div_(weights.sum(-1, keepdim=True)).floor_().transpose(1, 2)

        gaps = self._gaps(ids[:, :-1], torch.arange(length, device=self.device), attend)
        frequencies = self._exp2(gaps.clone(), VALUE_BITS)
        total = frequencies.sum(-1)
        log_total = torch.searchsorted(self._t["log2_steps"], total).double() * 2.0**-LOG_BITS

        def bits(by_entropy: bool) -> Tensor:
            if by_entropy:
                gap = (frequencies * gaps).sum(-1).div_(total).floor_()
            else:
                gap = gaps.gather(-1, ids[:, 1:, None])[..., 0]
            return (gap * 2.0**-VALUE_BITS + log_total).float()

        if kind == "both":
            return torch.stack((bits(True), bits(False)), -1)
        return bits(kind == "entropy")

    def new_cache(self, nodes: int) -> Tensor:
        c = self.config
        shape = (c.n_layers, nodes, 2, c.n_kv_heads, c.head_dim)
        return torch.empty(shape, dtype=torch.int32, device=self.device)

    def step(self, ids: Array, paths: Array, lengths: Array, cache: Tensor) -> Array:
        """Next-byte frequencies [n, 256] for nodes of a tree whose ancestors are in the cache.

        paths[i, :lengths[i]] are the cache rows of node i's ancestors, and last its own, which
        this fills. Attention runs over the list of (node, ancestor) pairs, so nothing is padded.
        """
        ahead = lengths[:, None] - 1 - np.arange(lengths.max())
        asking, level = np.nonzero((ahead >= 0) & (ahead < self.config.reach))
        indices = (
            ids,
            lengths - 1,
            paths[np.arange(len(ids)), lengths - 1],
            asking,
            paths[asking, level],
        )
        byte, position, row, asker, asked = (
            torch.from_numpy(array.astype(np.int64)).to(self.device) for array in indices
        )

        def attend(layer: int, q: Tensor, kv: Tensor) -> Tensor:
            cache[layer, row] = kv.int()
            if self._fused:
                out, known = q.new_empty(q.shape), cache[layer].numpy()
                reach, exp2 = self.config.reach, self._t["exp2"].numpy()
                exact_steps.attend(q.numpy(), known, paths, lengths, reach, exp2, out.numpy())
                return out
            k, v = cache[layer].index_select(0, asked).double().unsqueeze(3).unbind(1)
            q = q.unflatten(1, (self.config.n_kv_heads, -1))
            products = q.index_select(0, asker).mul_(k).sum(-1)
            places = asker[:, None, None].expand_as(products)
            top = q.new_full(q.shape[:3], _FAR_BELOW).scatter_reduce_(0, places, products, "amax")
            weights = self._exp2(top.index_select(0, asker) - products, 2 * VALUE_BITS)[..., None]
            mixed = q.new_zeros(q.shape).index_add_(0, asker, weights * v)
            total = q.new_zeros((*q.shape[:3], 1)).index_add_(0, asker, weights)
            return mixed.div_(total).floor_().flatten(1, 2)

        return self._exp2(self._gaps(byte, position, attend), VALUE_BITS).long().cpu().numpy()

    def _gaps(self, ids: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """How far each logit lies below the largest, in bits with VALUE_BITS fractional bits."""
        c, t = self.config, self._t
        cos, sin = t["cos"][positions].unsqueeze(-2), t["sin"][positions].unsqueeze(-2)
        x = t["embeddings"][ids]
        for n in range(c.n_layers):
            qkv = (self._qkv(x, n) if n else self._first_qkv[ids]).unflatten(-1, (-1, c.head_dim))
            turning = qkv[..., : c.n_heads + c.n_kv_heads, :]
            turning.copy_(_shifted(rotate(turning, cos, sin), TABLE_BITS))
            q, kv = qkv.split([c.n_heads, 2 * c.n_kv_heads], -2)
            self._add(x, attend(n, q, kv.unflatten(-2, (2, -1))).flatten(-2), f"{n}.mix")
            self._add(x, self._hidden(self._normalised(x), f"{n}.gate_up"), f"{n}.down")
        logits = _limited(self._product(self._normalised(x), "output"), HIDDEN_LIMIT)
        return logits.amax(-1, keepdim=True) - logits

    def _qkv(self, x: Tensor, layer: int) -> Tensor:
        return _limited(self._product(self._normalised(x), f"{layer}.qkv"), QKV_LIMIT)

    def _hidden(self, x: Tensor, name: str) -> Tensor:
        if self._fused:
            sums = (x.flatten(0, -2) @ self._t[name]).numpy()
            out = np.empty((len(sums), self.config.ffn_dim))
            tables = self._t[f"{name}.shifts"].numpy(), self._t["sigmoid"].numpy()
            exact_steps.swiglu(sums, *tables, HIDDEN_LIMIT, out)
            return torch.from_numpy(out).view(*x.shape[:-1], -1)
        gate, up = _limited(self._product(x, name), HIDDEN_LIMIT).chunk(2, -1)
        index = (gate * 2.0 ** (STEP_BITS - VALUE_BITS)).add_(SIGMOID_REACH)
        silu = _shifted(self._look_up("sigmoid", index).mul_(gate), TABLE_BITS)
        return _limited(_shifted(silu.mul_(up), VALUE_BITS), HIDDEN_LIMIT)

    def _product(self, x: Tensor, name: str, more_bits: int = 0) -> Tensor:
        return (x @ self._t[name]).mul_(self._t[f"{name}.shifts"] * 2.0**more_bits).floor_()

    def _add(self, x: Tensor, update: Tensor, name: str) -> None:
        _limited(x.add_(self._product(update, name, RESIDUAL_BITS - VALUE_BITS)), RESIDUAL_LIMIT)

    def _normalised(self, x: Tensor) -> Tensor:
        """RMSNorm. Rows are first scaled to 14 bits; epsilon takes part as one more channel."""
        if self._fused:
            rows = x.flatten(0, -2).numpy()
            out = np.empty_like(rows)
            exact_steps.normalise(rows, self._floor, self._root_dim, out)
            return torch.from_numpy(out).view(x.shape)
        peak = x.abs().amax(-1, keepdim=True).clamp_(min=self._floor)
        scaled = (x * 2.0**TABLE_BITS).div_(peak).floor_()
        epsilon = torch.full_like(peak, self._floor * 2.0**TABLE_BITS).div_(peak).floor_()
        squares = (scaled * scaled).sum(-1, keepdim=True).add_(epsilon * epsilon)
        root = squares.sqrt().floor_()  # vector square roots may be off by one place
        root += ((root + 1) * (root + 1) <= squares).double() - (root * root > squares).double()
        return scaled.mul_(self._root_dim).div_(root).floor_()

    def _exp2(self, gaps: Tensor, bits: int) -> Tensor:
        """2^(20 - gap), for gaps with `bits` fractional bits. Overwrites `gaps`."""
        return self._look_up("exp2", gaps.mul_(2.0 ** (STEP_BITS - bits)).add_(0.5))

    def _look_up(self, name: str, index: Tensor) -> Tensor:
        table = self._t[name]
        flat = index.clamp_(0, len(table) - 1).int().flatten()
        return table.index_select(0, flat).view(index.shape)
