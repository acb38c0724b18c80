"""What a fit is."""

import math
from dataclasses import dataclass

from compressor.errors import require
from compressor.settings import (
    MAX_LISTED_BITS,
    CodebookSize,
    check_at_least,
    check_device,
    shares_of,
)

DEFAULT_MAX_SURPRISAL = 4.75


@dataclass(frozen=True, kw_only=True)
class FitSettings(CodebookSize):
    input_file: tuple[str, ...]
    output_dir: str
    weight: tuple[float, ...] = ()
    portable: bool = False
    max_surprisal: float | None = None
    entropy_model_path: str | None = None
    firstbyte_prob_path: str | None = None
    project_key: str | None = None
    sample_bytes: int = 100_000_000
    device: str = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        bits, most = self.bits, self.max_surprisal
        require(
            8 <= bits <= MAX_LISTED_BITS,
            f"--output_window_size must be from 8 to {MAX_LISTED_BITS} bits to fit, not {bits}",
        )
        super().__post_init__()
        require(
            most is None or 0 <= most <= math.inf, f"--max_surprisal must be 0 or more, not {most}"
        )
        check_at_least(0, sample_bytes=self.sample_bytes)
        check_device(self.device)
        shares_of(self.weight, len(self.input_file))

    @property
    def shares(self) -> list[float]:
        return shares_of(self.weight, len(self.input_file))
