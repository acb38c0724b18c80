"""The fastest scorer for a model and a device."""

import torch

from compressor.models.checked import CheckedScorer
from compressor.models.cpu_tiles import CpuTiles
from compressor.models.devices import has_bf16
from compressor.models.scorers import TreeScorer
from compressor.models.transformer import ByteModel
from compressor.threads import default_threads

# A smaller model gets its chunks packed side by side. That doubles the device's work on code, but
# building the tree of shared prefixes would keep it waiting. This size is an estimate.
TREE_FROM_PARAMETERS = 2_000_000


def scorer(
    model: ByteModel,
    device: torch.device,
    precision: str = "auto",
    batch_size: int = 256,
    longest: int = 128,
    threads: int | None = None,
    text_score: str | None = None,
) -> TreeScorer | CheckedScorer:
    """For batches of `batch_size` spans of `longest` bytes. Give `text_score`, the kind of score,
    where the spans are a text's chunks; without it they are taken to share most of their bytes."""
    bf16 = precision == "bf16" or (precision == "auto" and has_bf16(device))
    dtype, rows = torch.bfloat16 if bf16 else torch.float32, batch_size * longest
    if not is_accelerator(device):
        return TreeScorer(CpuTiles(model, dtype, rows, threads or default_threads()))
    packed = text_score is not None and model.config.num_parameters < TREE_FROM_PARAMETERS
    longest = min(longest, model.config.max_seqlen)
    return CheckedScorer(model, device, dtype, rows, longest, text_score or "surprisal", packed)


def is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"
