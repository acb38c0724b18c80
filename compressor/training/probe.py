"""Use a model in mid-training as the product will: score text, and find its window starts."""

import numpy as np
import torch

from compressor.coding import prior as priors
from compressor.coding import ranked
from compressor.kernels.arrays import Array, Ragged
from compressor.kernels.cuts import segment_starts
from compressor.models import tuned
from compressor.models.transformer import ByteModel
from compressor.settings import MAX_WINDOW_BYTES, CodeSettings, SplitSettings
from compressor.splitting.scoring import ChunkScorer, cut_rules, first_byte_scores, score_documents
from compressor.tokenizing.codec import Codec

TUNED_QUANTILE = 0.95
TUNED_BITS = 16  # wider codebooks cost more to build, and start windows in much the same places
SMOOTHING = 0.1


def byte_prior(passages: list[bytes], starts: list[Array] | None = None) -> priors.Prior:
    data = [np.frombuffer(passage, np.uint8) for passage in passages]
    if starts is not None:
        data = [passage[at] for passage, at in zip(data, starts, strict=True)]
    counts = np.bincount(np.concatenate(data), minlength=256)
    return priors.normalised(counts.tolist(), SMOOTHING)


class Probe:
    def __init__(self, model: ByteModel, device: torch.device, prior: priors.Prior) -> None:
        self._scorer, self._prior = tuned.scorer(model, device), prior
        self._context, self._device = model.config.max_seqlen, str(device)
        self._settings = SplitSettings(
            base_global_quantile=TUNED_QUANTILE,
            base_monotonic_quantile=TUNED_QUANTILE,
            chunk_size=min(128, self._context),
        )

    def scores(self, passages: list[bytes]) -> list[Array]:
        first = first_byte_scores(self._prior, "surprisal")
        scorer = ChunkScorer(self._scorer, self._settings, self._device)
        return score_documents(
            Ragged.of_texts(passages), scorer, first, self._settings.score_kind
        ).rows()

    def window_starts(self, passages: list[bytes], bits: int) -> list[Array]:
        longest = min(MAX_WINDOW_BYTES, self._context)
        bits = min(bits, TUNED_BITS)
        codebook = ranked.build(self._scorer.next_byte, self._prior, bits, 1 << bits, longest, {})
        codec, rules = Codec(codebook, CodeSettings()), cut_rules(self._settings)
        starts = [segment_starts(scores, rules) for scores in self.scores(passages)]
        return [codec.offsets(symbols)[:, 0] for symbols in codec.encode_batch(passages, starts)]
