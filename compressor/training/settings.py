"""What a training run is."""

from dataclasses import dataclass

from compressor.errors import require
from compressor.models.checkpoint import HASHED
from compressor.models.config import ModelConfig
from compressor.settings import CodebookSize, check_at_least, check_choice, check_device, shares_of


def _shape(dim: int, layers: int, heads: int, kv_heads: int, ffn: int, context: int) -> ModelConfig:
    return ModelConfig(
        dim=dim,
        n_layers=layers,
        n_heads=heads,
        n_kv_heads=kv_heads,
        head_dim=dim // heads,
        ffn_dim=ffn,
        max_seqlen=context,
    )


PRESETS = {
    "tiny": _shape(32, 1, 2, 1, 96, 128),  # for trying a pipeline out
    "small": _shape(128, 3, 4, 2, 352, 128),  # code-v1
    "medium": _shape(256, 6, 8, 4, 704, 256),
    "paper": _shape(512, 12, 8, 8, 1536, 512),
}
_FOR_TRANSFORMERS = (
    "init_from",
    "steps",
    "batch_bytes",
    "learning_rate",
    "checkpoint_steps",
    "precision",
    "device",
)
PRECISIONS = ("auto", "fp32", "bf16")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CodebookSize):
    input_file: tuple[str, ...]
    output_dir: str
    weight: tuple[float, ...] = ()
    preset: str = "small"
    init_from: str | None = None
    steps: int = 2000
    batch_bytes: int = 4096
    learning_rate: float = 0.004
    checkpoint_steps: int = 500
    seed: int = 0
    precision: str = "auto"
    device: str = "auto"
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_choice("preset", self.preset, (HASHED, *PRESETS))
        check_choice("precision", self.precision, PRECISIONS)
        super().__post_init__()
        check_device(self.device)
        check_at_least(1, steps=self.steps, checkpoint_steps=self.checkpoint_steps)
        check_at_least(256, batch_bytes=self.batch_bytes)
        check_at_least(0, seed=self.seed)
        require(0 < self.learning_rate < 10, "--learning_rate must be between 0 and 10")
        shares_of(self.weight, len(self.input_file))
        if self.preset == HASHED:
            for name in _FOR_TRANSFORMERS:
                is_usual = getattr(self, name) in (getattr(TrainSettings, name), "cpu")
                require(is_usual, f"--{name} is for the transformers, and not for --preset hashed")

    @property
    def shares(self) -> list[float]:
        return shares_of(self.weight, len(self.input_file))
