"""What an evaluation is."""

from dataclasses import dataclass

from compressor.errors import require
from compressor.models.config import ModelConfig
from compressor.settings import check_at_least, check_choice, check_device, check_quantile

JUDGES = ("ngram", "transformer")
BPES = ("regex", "line", "none")
MOST_BPE_SIZE = 1 << 21  # the trainer takes memory for all entries at once


@dataclass(frozen=True)
class Preset:
    """A transformer judge's shape and schedule, which every candidate gets alike."""

    dim: int
    layers: int
    heads: int
    context: int
    batch: int  # sequences in a step
    steps: int
    negatives: int  # symbols drawn for a step's softmax, besides those in its batch
    learning_rate: float

    @property
    def config(self) -> ModelConfig:
        return ModelConfig(
            dim=self.dim,
            n_layers=self.layers,
            n_heads=self.heads,
            n_kv_heads=self.heads,
            head_dim=self.dim // self.heads,
            ffn_dim=self.dim * 8 // 3 // 32 * 32,
            max_seqlen=self.context,
        )


PRESETS = {
    "tiny": Preset(32, 1, 2, 32, 16, 300, 256, 0.01),
    "small": Preset(96, 2, 3, 128, 16, 1500, 768, 0.006),
    "medium": Preset(384, 6, 6, 512, 32, 4000, 8192, 0.003),
    "large": Preset(768, 12, 12, 1024, 32, 15_000, 16_384, 0.0015),
}


@dataclass(frozen=True, kw_only=True)
class JudgeSettings:
    judge: str = "ngram"
    preset: str = "small"
    steps: int | None = None
    seeds: int = 2
    compression_rate: float | None = None
    device: str = "auto"

    def __post_init__(self) -> None:
        check_choice("judge", self.judge, JUDGES)
        check_choice("preset", self.preset, tuple(PRESETS))
        check_at_least(1, steps=self.steps, seeds=self.seeds)
        check_quantile("compression_rate", self.compression_rate or 0)
        check_device(self.device)
        for name in ("preset", "steps", "seeds", "compression_rate"):
            is_default = getattr(self, name) == getattr(JudgeSettings, name)
            require(is_default or self.judge != "ngram", f"--{name} needs --judge transformer")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    input_file: str
    test_file: str | None = None
    recipe: tuple[str, ...] = ()
    tokenizer: tuple[str, ...] = ()
    bpe: tuple[str, ...] = ()  # none named is "regex", if it can be trained
    bpe_size: int | None = None
    raw_bytes: bool = False
    sample_bytes: int = 24_000_000
    test_bytes: int = 1_000_000

    def __post_init__(self) -> None:
        for within in self.bpe:
            check_choice("bpe", within, BPES)
        check_at_least(256, bpe_size=self.bpe_size)
        require(
            (self.bpe_size or 0) <= MOST_BPE_SIZE,
            f"--bpe_size must be at most {MOST_BPE_SIZE:,}, not {self.bpe_size}",
        )
        check_at_least(0, sample_bytes=self.sample_bytes, test_bytes=self.test_bytes)
