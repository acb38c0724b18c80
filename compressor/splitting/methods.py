"""The ways to score: which one some settings choose, what it costs, and where it runs.

Choosing loads neither torch nor Numba; `Method.load` does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from compressor.coding.prior import Prior
from compressor.models.checkpoint import Checkpoint, locate
from compressor.settings import SplitSettings
from compressor.threads import default_threads

if TYPE_CHECKING:
    import torch

    from compressor.models.scorers import Scorer
    from compressor.models.transformer import ByteModel
    from compressor.splitting.pieces import Cutter
    from compressor.splitting.scoring import TextScorer


class Engine(NamedTuple):
    scorer: "TextScorer"
    num_parameters: int
    cutter: "Cutter | None" = None  # a faster way to the cuts, if there is one


@dataclass(frozen=True)
class Method:
    load: Callable[[Checkpoint, Prior | None, SplitSettings], Engine]
    check: Callable[[Checkpoint], object]  # refuses a damaged model, and keeps nothing
    # Relative time for each byte and parameter. None for a model too fast to need planning.
    cost: int | None = None
    device: str | None = None  # the device that was asked for, if torch may run on it


def choose(settings: SplitSettings) -> Method | None:
    """None if the cuts need no scores."""
    if settings.segmentation != "entropy":
        return None
    checkpoint = locate(settings.entropy_model_path)
    if checkpoint.is_hashed:
        on_cpu = settings.device in ("auto", "cpu")
        return Method(_hashed, _read_hashed, device=None if on_cpu else settings.device)
    if checkpoint.completed(settings).scorer == "blt":
        return Method(_blt, _read_transformer, 3, settings.device)
    make, cost = {
        "auto": (_tuned, 1),
        "bf16": (_tuned, 2),
        "fp32": (_plain_batches, 3),
        "exact": (_exact_batches, 14),
    }[settings.precision]
    return Method(partial(_transformer, make), _read_transformer, cost, settings.device)


def _read_hashed(checkpoint: Checkpoint) -> object:
    from compressor.models import hashed

    return hashed.read(checkpoint, hashed.TEXT)


def _read_transformer(checkpoint: Checkpoint) -> object:
    from compressor.models import weights

    return weights.load(checkpoint)


def _hashed(checkpoint: Checkpoint, prior: Prior | None, settings: SplitSettings) -> Engine:
    from compressor.models import hashed
    from compressor.models.hashed_scorer import HashedScorer
    from compressor.splitting.pieces import cutter_for

    arrays = hashed.read(checkpoint, hashed.TEXT)
    scorer = HashedScorer(arrays, settings.device)
    return Engine(scorer, hashed.num_parameters(arrays), cutter_for(scorer, settings))


def _blt(checkpoint: Checkpoint, prior: Prior | None, settings: SplitSettings) -> Engine:
    """As in BLT, a GPU computes in bf16."""
    from compressor.models import devices, weights
    from compressor.models.blt import BltScorer

    with devices.one_thread_in_workers():
        device, model = devices.choose_device(settings.device), weights.load(checkpoint, True)
    is_usual = settings.precision == "auto" and device.type == "cuda" and devices.has_bf16(device)
    usual = SplitSettings.chunk_size
    batch = usual * (settings.max_entropy_batch_size or devices.usual_batch(device, usual))
    threads = settings.num_threads or default_threads()
    scorer = BltScorer(model, device, is_usual or settings.precision == "bf16", batch, threads)
    return Engine(scorer, model.config.num_parameters)


def _transformer(
    make: Callable[["ByteModel", "torch.device", int, SplitSettings], "Scorer"],
    checkpoint: Checkpoint,
    prior: Prior | None,
    settings: SplitSettings,
) -> Engine:
    from compressor.models import devices, weights
    from compressor.splitting.scoring import ChunkScorer

    with devices.one_thread_in_workers():
        device = devices.choose_device(settings.device, float64=settings.precision == "exact")
        batch = settings.max_entropy_batch_size or devices.usual_batch(device, settings.chunk_size)
        model = weights.load(checkpoint)
        scorer = make(model, device, batch, settings)
    return Engine(ChunkScorer(scorer, settings, str(device)), model.config.num_parameters)


def _tuned(
    model: "ByteModel", device: "torch.device", batch: int, settings: SplitSettings
) -> "Scorer":
    from compressor.models import tuned

    sizes = batch, settings.chunk_size, settings.num_threads
    return tuned.scorer(model, device, settings.precision, *sizes, settings.score_kind.of_byte)


def _plain_batches(
    model: "ByteModel", device: "torch.device", batch: int, settings: SplitSettings
) -> "Scorer":
    from compressor.models import scorers

    scores = partial(scorers.float_scores, model.to(device))
    return scorers.BatchScorer(scores, device, batch, settings.num_threads)


def _exact_batches(
    model: "ByteModel", device: "torch.device", batch: int, settings: SplitSettings
) -> "Scorer":
    from compressor.models import scorers
    from compressor.models.exact import ExactModel
    from compressor.models.quantise import quantise

    exact = ExactModel(model.config, quantise(model, settings.chunk_size), device)
    return scorers.BatchScorer(exact.scores, device, batch, settings.num_threads)
