"""What an export holds."""

from dataclasses import dataclass

from compressor.errors import require
from compressor.settings import check_at_least, check_choice

FORMATS = ("megatron", "nanotron", "bin", "llmc", "parquet", "nanochat", "blt")


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """With the input, the recipe and the number of processes, these decide every byte."""

    format: str
    compression_rate: float = 1.0
    mode: str = "sentinel"
    shard_size: int = 250_000_000
    validation_share: float = 0.0
    shuffle: bool = True
    shuffle_bytes: int = 128 << 20
    seed: int = 0
    dtype: str | None = None
    num_chunks: int | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        require(
            self.dtype is None or (self.dtype, self.format) == ("uint32", "bin"),
            "--dtype can only be uint32, and is for --format bin; other formats state their type",
        )
        check_at_least(1, shard_size=self.shard_size)
        check_at_least(1, num_chunks=1 if self.num_chunks is None else self.num_chunks)
        require(
            self.format != "llmc" or self.shard_size <= 2_000_000_000,
            "llm.c counts a shard's ids in 32 bits, so --shard_size can be 2000000000 at most",
        )
        check_at_least(0, shuffle_bytes=self.shuffle_bytes, seed=self.seed)
        require(
            0 <= self.validation_share < 1,
            f"--validation_share must be at least 0 and below 1, not {self.validation_share:g}",
        )
