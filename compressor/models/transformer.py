"""A Llama-style transformer over the 256 byte values. Parameter names are Lingua's."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compressor.models.config import ModelConfig

Past = dict[nn.Module, list[Tensor]]  # each attention's latest keys and values; a defaultdict


def rotary_angles(config: ModelConfig) -> Tensor:
    """[max_seqlen, head_dim / 2], in float64."""
    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float64) / config.head_dim
    positions = torch.arange(config.max_seqlen, dtype=torch.float64)
    return torch.outer(positions, config.rope_theta**-exponents)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn adjacent pairs of channels."""
    even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)


def window_mask(length: int, reach: int, device: torch.device, last_rows: int = 0) -> Tensor:
    """[length, length], or its last rows: whether position i attends to position j."""
    first = length - last_rows if last_rows else 0
    every = torch.ones(length - first, length, dtype=torch.bool, device=device)
    return every.tril(first).triu(first + 1 - reach)


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.head_dim, self.group = config.head_dim, config.n_heads // config.n_kv_heads
        self.wq = nn.Linear(config.dim, config.n_heads * config.head_dim, bias=False)
        self.wk = nn.Linear(config.dim, config.n_kv_heads * config.head_dim, bias=False)
        self.wv = nn.Linear(config.dim, config.n_kv_heads * config.head_dim, bias=False)
        self.wo = nn.Linear(config.n_heads * config.head_dim, config.dim, bias=False)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None, past: Past | None
    ) -> Tensor:
        q, k, v = (w(x).unflatten(-1, (-1, self.head_dim)) for w in (self.wq, self.wk, self.wv))
        cos, sin = cos.to(q.dtype), sin.to(q.dtype)
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if past is not None and mask is not None:
            if past[self]:  # rows that have ended are the last ones
                earlier = (old[: len(x), x.shape[1] - mask.shape[1] :] for old in past[self])
                k, v = (torch.cat(pair, 1) for pair in zip(earlier, (k, v), strict=True))
            past[self] = [k, v]
        if self.group > 1:
            k, v = k.repeat_interleave(self.group, 2), v.repeat_interleave(self.group, 2)
        q, k, v = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None)
        out: Tensor = self.wo(mixed.transpose(1, 2).flatten(2))
        return out


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.w1 = nn.Linear(config.dim, config.ffn_dim, bias=False)
        self.w2 = nn.Linear(config.ffn_dim, config.dim, bias=False)
        self.w3 = nn.Linear(config.dim, config.ffn_dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.w2(F.silu(self.w1(x)) * self.w3(x))
        return out


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(config.dim, config.norm_eps)
        self.attention = Attention(config)
        self.ffn_norm = nn.RMSNorm(config.dim, config.norm_eps)
        self.feed_forward = FeedForward(config)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None, past: Past | None = None
    ) -> Tensor:
        x = x + self.attention(self.attention_norm(x), cos, sin, mask, past)
        out: Tensor = x + self.feed_forward(self.ffn_norm(x))
        return out


class ByteModel(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, config: ModelConfig, vocabulary: int = 256) -> None:
        super().__init__()
        self.config = config
        self.tok_embeddings = nn.Embedding(vocabulary, config.dim)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.n_layers))
        self.norm = nn.RMSNorm(config.dim, config.norm_eps)
        self.output = nn.Linear(config.dim, vocabulary, bias=False)
        self.float()  # whatever torch's default dtype is: BLT's loader sets it to bfloat16
        angles = rotary_angles(config)
        self.register_buffer("cos", angles.cos().float(), persistent=False)
        self.register_buffer("sin", angles.sin().float(), persistent=False)

    def forward(
        self, ids: Tensor, positions: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        """Bytes [batch, length] to next-byte logits [batch, length, 256].

        Rows are plain sequences, unless `positions` [batch, length] and `mask` [batch, 1, length,
        length] describe another structure.
        """
        if positions is None:
            length = ids.shape[1]
            positions = torch.arange(length, device=ids.device)
            if length > self.config.reach:
                mask = window_mask(length, self.config.reach, ids.device)
        return self._logits(ids, positions, mask, None)

    def go_on(self, ids: Tensor, position: int, past: Past) -> Tensor:
        """The logits for more ids of the rows whose first `position` ids have left `past`."""
        length, reach = ids.shape[1], self.config.reach
        seen = min(position, reach)
        mask = window_mask(seen + length, reach, ids.device, last_rows=length)
        positions = torch.arange(position, position + length, device=ids.device)
        return self._logits(ids, positions, mask, past)

    def _logits(
        self, ids: Tensor, positions: Tensor, mask: Tensor | None, past: Past | None
    ) -> Tensor:
        cos, sin = self.cos[positions].unsqueeze(-2), self.sin[positions].unsqueeze(-2)
        x = self.tok_embeddings(ids)
        for layer in self.layers:
            x = layer(x, cos, sin, mask, past)
        logits: Tensor = self.output(self.norm(x))
        return logits
