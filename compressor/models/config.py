"""The shape of a model."""

from dataclasses import dataclass

from compressor.errors import require


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    dim: int
    n_layers: int
    n_heads: int
    n_kv_heads: int
    head_dim: int
    ffn_dim: int
    max_seqlen: int
    norm_eps: float = 1e-5
    rope_theta: float = 10_000.0
    sliding_window: int | None = None  # positions a byte attends to, its own included

    def __post_init__(self) -> None:
        sizes = (self.dim, self.n_layers, self.n_heads, self.n_kv_heads, self.head_dim)
        require(min(*sizes, self.ffn_dim, self.max_seqlen, self.reach) > 0, f"bad sizes in {self}")
        require(self.n_heads % self.n_kv_heads == 0, "n_kv_heads must divide n_heads")
        require(self.head_dim % 2 == 0, "head_dim must be even")

    @property
    def reach(self) -> int:
        return self.sliding_window or self.max_seqlen

    @property
    def num_parameters(self) -> int:
        attention = 2 * (self.n_heads + self.n_kv_heads) * self.head_dim
        return self.dim * (self.n_layers * (attention + 3 * self.ffn_dim + 2) + 2 * 256 + 1)
