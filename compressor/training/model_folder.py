"""A trained model's folder: its weights, prior, codebook and summary."""

import json
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.coding.coder import FITTED_ON
from compressor.coding.prior import Prior
from compressor.errors import CompressorError, require
from compressor.file_set import files_of, was_interrupted
from compressor.kernels.arrays import Array
from compressor.models import checkpoint
from compressor.permissions import Readers
from compressor.settings import CodeSettings
from compressor.storage import JsonObject
from compressor.training.settings import TrainSettings


def refuse_a_model(folder: Path) -> None:
    is_used = checkpoint.holds_model(folder) or codebooks.present(folder)
    is_left_over = was_interrupted(folder, checkpoint.CONFIG)
    require(
        not is_used or is_left_over,
        f"{folder} already holds a model; pass --overwrite to start again",
    )


def publish(
    settings: TrainSettings,
    save_model: Callable[[Path], None],
    make_codebook: Callable[[codebooks.Request], ArrayFile],
    prior: Prior,
    summary: JsonObject,
    seen: Array,
    readers: Readers,
    device: str = "cpu",
) -> None:
    """Everything is made before any file of an earlier model is replaced. `seen` are the hashes of
    the training documents."""
    folder, bits = storage.path_of(settings.output_dir), settings.bits

    def is_replaced(name: str) -> bool:
        """Codebooks of other widths stay, if they are this very model's."""
        is_codebook = fnmatchcase(name, "codebook-ow*.safetensors")
        return settings.overwrite and is_codebook and not _is_built_from(folder / name, source)

    with files_of(folder, is_replaced, checkpoint.CONFIG, readers) as staged:
        storage.write_json(staged / checkpoint.PRIOR, prior)
        save_model(staged)
        coding = CodeSettings(
            compression_model_path=str(staged), output_window_size=bits, device=device
        )
        codebook = make_codebook(codebooks.Request(coding))
        arrays = codebook.arrays | {FITTED_ON: seen}
        codebook = ArrayFile.of(codebook.about, arrays)
        codebook.write(codebooks.in_model(staged, bits))
        config = json.loads((staged / checkpoint.CONFIG).read_bytes())
        storage.write_json(staged / checkpoint.CONFIG, config | {"codebook": codebook.fingerprint})
        source = codebook.about["source"]
        storage.write_json(staged / checkpoint.TRAINING_SUMMARY, summary)


def _is_built_from(codebook: Path, source: dict[str, str]) -> bool:
    try:
        return bool(codebooks.read(codebook).about["source"] == source)
    except CompressorError:
        return False
