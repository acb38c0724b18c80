"""--scorer table: the model's scores for its likeliest contexts, computed once and looked up."""

import logging

import numpy as np

from compressor import arrayfile
from compressor.arrayfile import ArrayFile
from compressor.coding.codebooks import source_of
from compressor.coding.likeliest import likeliest_strings
from compressor.coding.prior import Prior, derived
from compressor.errors import require
from compressor.kernels import automaton
from compressor.kernels.arrays import Array
from compressor.models.checkpoint import Checkpoint
from compressor.settings import SplitSettings

log = logging.getLogger(__name__)
CONTEXTS = 65_535
LONGEST_CONTEXT = 32
_BATCH = 8192


class ScoreTable:
    def __init__(self, file: ArrayFile) -> None:
        self._table = file.arrays["table"]
        self.num_parameters: int = file.about["num_parameters"]
        consistent = self._table.shape[1:] == (256,) and self._table.max() >> 16 < len(self._table)
        require(consistent, f"{file.path} is not a consistent score table; delete it")

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        """`kind` was fixed when the table was built."""
        require(kind != "both", "a table of entropies has no bits per byte; use --scorer model")
        automaton.score_spans(self._table, data, begins, ends, out)


def load(checkpoint: Checkpoint, prior: Prior | None, settings: SplitSettings) -> ScoreTable:
    key = {**source_of(checkpoint, prior), "score": settings.byte_score, "contexts": CONTEXTS}

    def build() -> ArrayFile:
        from compressor.models.devices import own_threads

        with own_threads():
            return _build(checkpoint, prior, settings)

    return ScoreTable(arrayfile.cached("scores", key, build))


def _build(checkpoint: Checkpoint, prior: Prior | None, settings: SplitSettings) -> ArrayFile:
    from compressor.models import devices, tuned, weights

    log.info("Building the score table of %s", checkpoint.folder)
    device = devices.choose_device(settings.device)
    model = weights.load(checkpoint)
    scorer = tuned.scorer(model, device, "fp32", threads=settings.num_threads)
    # Any byte can open a context, whether or not it can open a window.
    openers = np.maximum(prior or derived(scorer.next_byte), 1e-4)
    longest = min(LONGEST_CONTEXT, model.config.max_seqlen)
    tree = likeliest_strings(scorer.next_byte, tuple(openers), CONTEXTS, longest)
    table = automaton.transitions(tree.parents, tree.labels, tree.lengths) << 16
    table[0] |= _stored(-np.log2(openers)[None], settings.byte_score)[0]
    for start in range(0, len(tree.labels), _BATCH):
        nodes = np.arange(start, min(start + _BATCH, len(tree.labels)))
        table[nodes + 1] |= _stored(scorer.next_byte(*tree.spell(nodes)), settings.byte_score)
    about = {"kind": "scores", "num_parameters": model.config.num_parameters}
    return ArrayFile.of(about, {"table": table})


def _stored(surprisals: Array, kind: str) -> Array:
    bits = surprisals
    if kind == "entropy":
        bits = (np.exp2(-surprisals) * surprisals).sum(1, keepdims=True)
    units: Array = np.clip(np.round(bits * automaton.SCORE_UNIT), 0, 0xFFFF).astype(np.uint32)
    return units
