"""A trained model's folder: its weights, prior, codebook and summary."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.coding.prior import Prior
from compressor.errors import CompressorError, require
from compressor.models import checkpoint
from compressor.settings import CodeSettings
from compressor.training.settings import TrainSettings


def refuse_a_model(folder: Path) -> None:
    is_used = checkpoint.holds_model(folder) or codebooks.present(folder)
    require(not is_used, f"{folder} already holds a model; pass --overwrite to start again")


def publish(
    settings: TrainSettings,
    save_model: Callable[[Path], None],
    make_codebook: Callable[[codebooks.Request], ArrayFile],
    prior: Prior,
    summary: dict[str, Any],
    device: str = "cpu",
) -> None:
    """Everything is made before any file of an earlier model is replaced."""
    folder, bits = storage.path_of(settings.output_dir), settings.output_window_size
    with tempfile.TemporaryDirectory(prefix=".", suffix=".tmp", dir=folder) as name:
        staged = Path(name)
        storage.write_json(staged / checkpoint.PRIOR, prior)
        save_model(staged)
        coding = CodeSettings(compression_model_path=name, output_window_size=bits, device=device)
        codebook = make_codebook(codebooks.Request(coding))
        codebook.write(codebooks.in_model(staged, bits))
        storage.write_json(staged / checkpoint.TRAINING_SUMMARY, summary)
        for path in sorted(staged.iterdir()):
            path.replace(folder / path.name)
    for path in folder.glob("codebook-ow*.safetensors"):
        if settings.overwrite and not _is_built_from(path, codebook.about["source"]):
            path.unlink()


def _is_built_from(codebook: Path, source: dict[str, str]) -> bool:
    try:
        return bool(codebooks.read(codebook).about["source"] == source)
    except CompressorError:
        return False
