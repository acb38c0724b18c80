"""What a fit is."""

import math
from dataclasses import dataclass

from compressor.errors import require
from compressor.ids import FIRST_SYMBOL
from compressor.settings import MAX_TABLE_BITS, check_at_least, check_device, shares_of

DEFAULT_MAX_SURPRISAL = 4.75
LEAST_VOCAB_SIZE = 512
_FIRST_CODE = FIRST_SYMBOL + 256


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    input_file: tuple[str, ...]
    output_dir: str
    weight: tuple[float, ...] = ()
    portable: bool = False
    vocab_size: int | None = None
    output_window_size: int | None = None
    max_surprisal: float | None = None
    entropy_model_path: str | None = None
    firstbyte_prob_path: str | None = None
    project_key: str | None = None
    sample_bytes: int = 100_000_000
    device: str = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        bits, most = self.bits, self.max_surprisal
        largest = _FIRST_CODE + (1 << min(max(8, self.output_window_size or bits), MAX_TABLE_BITS))
        require(
            self.vocab_size is None or LEAST_VOCAB_SIZE <= self.vocab_size <= largest,
            f"--vocab_size must be from {LEAST_VOCAB_SIZE} to {largest:,}, not {self.vocab_size}",
        )
        require(
            8 <= bits <= MAX_TABLE_BITS,
            f"--output_window_size must be from 8 to {MAX_TABLE_BITS} bits to fit, not {bits}",
        )
        require(
            most is None or 0 <= most <= math.inf, f"--max_surprisal must be 0 or more, not {most}"
        )
        check_at_least(0, sample_bytes=self.sample_bytes)
        check_device(self.device)
        shares_of(self.weight, len(self.input_file))

    @property
    def bits(self) -> int:
        if self.output_window_size is not None:
            return self.output_window_size
        return max(8, (self.codes - 1).bit_length())

    @property
    def codes(self) -> int:
        """At 16 bits the last codes stay unused, so that every id of a model fits in uint16."""
        if self.vocab_size is not None:
            return self.vocab_size - _FIRST_CODE
        bits = self.output_window_size or 16
        return (1 << 16) - _FIRST_CODE if bits == 16 else 1 << bits

    @property
    def shares(self) -> list[float]:
        return shares_of(self.weight, len(self.input_file))
