"""`entropy-window train --preset hashed`: from text to a model, its prior and its codebook.

The table that scores text comes first, and cuts it. The codebook's strings are counted inside
those segments, as `fit` does. Its windows then give the prior and the table of windows.
"""

import logging
import os
from dataclasses import replace
from functools import partial

import numpy as np

from compressor import bundled, storage, telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import require
from compressor.fitting import sample
from compressor.fitting.within_cuts import choose_strings
from compressor.kernels import words
from compressor.kernels.arrays import Array, Ragged
from compressor.models import checkpoint, hashed
from compressor.models.hashed_scorer import HashedScorer
from compressor.outputs import kinds
from compressor.records import holdout
from compressor.records.source import ReadSettings
from compressor.settings import MAX_LISTED_BITS, CodebookSize, SplitSettings
from compressor.splitting import scoring
from compressor.threads import default_threads
from compressor.training import corpus, hashed_table, model_folder, windows
from compressor.training.settings import TrainSettings

log = logging.getLogger(__name__)
MOST_BYTES = 256_000_000  # of records that are learnt from
TEXT_ROW_BITS, WINDOW_ROW_BITS, LEAST_ROW_BITS = 18, 16, 10
LONGEST_WORD = 40  # bytes


def train(settings: TrainSettings, reading: ReadSettings) -> None:
    folder, rng = storage.path_of(settings.output_dir), np.random.default_rng(settings.seed)
    is_alone = os.environ.get("WORLD_SIZE", "1") == "1"
    require(is_alone, "--preset hashed trains in one process; start it without torchrun")
    kinds.require_room(folder, kinds.FolderKind.CHECKPOINT)
    if not settings.overwrite:
        model_folder.refuse_a_model(folder)
        is_begun = (folder / checkpoint.TRAINING_STATE).exists()
        require(not is_begun, f"{folder} holds another run; pass --overwrite to start again")
    inputs = corpus.find(settings, reading)
    with telemetry.span("data_load"):
        documents = sample.gather(inputs, MOST_BYTES, rng)
    folder.mkdir(parents=True, exist_ok=True)
    size, held_out = sum(map(len, documents.texts)), corpus.held_out(documents)
    before = _said(_bits(hashed.read(checkpoint.locate(None), hashed.TEXT), held_out))
    log.info("Held-out bits per byte before training, by %s: %s", bundled.DEFAULT_MODEL, before)
    log.info("Training a hashed model on %s bytes", f"{size:,}")
    is_listed = settings.bits <= MAX_LISTED_BITS
    with telemetry.span("training", size):
        passages = corpus.passages(documents, size, rng)
        text = hashed_table.train(
            passages, _row_bits(size, TEXT_ROW_BITS), rng, "Learning the text"
        )
        del passages
        score = _score_for(documents)
        split = SplitSettings().completed(score)
        documents = replace(documents, starts=_cuts(documents, text, split))
        chosen = choose_strings(documents, split, (settings if is_listed else CodebookSize()).codes)
        prior, passages = windows.prior_and_passages(documents, chosen, rng)
        row_bits = _row_bits(size, WINDOW_ROW_BITS)
        table = hashed_table.train(passages, row_bits, rng, "Learning the windows")
    bits = _bits(text, held_out)
    log.info("Held-out bits per byte: %s", _said(bits))
    about = {"preset": settings.preset, "weight": settings.weight, "seed": settings.seed}
    summary = {"settings": about, "history": [{"bytes": size, "held_out": bits}]}
    seen = holdout.listed(holdout.hashes(documents.texts))

    def build(request: codebooks.Request) -> ArrayFile:
        if not is_listed:
            return request.obtain()
        sample.warn_if_unfilled(len(chosen.strings), settings.codes)
        return chosen.codebook(request.bits, request.identity, seen)

    with telemetry.span("writing"):
        save = partial(hashed.save, text, table, score)
        model_folder.publish(settings, save, build, prior, summary, seen, corpus.readers(inputs))
        (folder / checkpoint.TRAINING_STATE).unlink(missing_ok=True)  # of an overwritten run


def _bits(table: hashed.Arrays, held_out: dict[str, list[bytes]]) -> dict[str, float]:
    scorer = HashedScorer(table, "cpu")
    return {
        name: float(scorer.score(Ragged.of_texts(some), "surprisal", 1).mean(dtype=np.float64))
        for name, some in held_out.items()
        if some
    }


def _said(bits: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in bits.items()) or "too little text"


def _row_bits(size: int, most: int) -> int:
    """A small corpus has few contexts, and gets a small table."""
    return min(max(size.bit_length(), LEAST_ROW_BITS), most)


def _score_for(documents: sample.Sample) -> str:
    """DNA has no words: a whole line of it is one piece, which the score "piece" never cuts."""
    texts = Ragged.of_texts(documents.texts)
    lengths = np.ones(len(texts.values), np.float32)
    words.gather(texts.values, texts.bounds, lengths)
    if lengths[lengths > LONGEST_WORD].sum(dtype=np.float64) < len(lengths) / 2:
        return "piece"
    log.info("This text has no words, so the model cuts it by each byte's surprisal")
    return "surprisal"


def _cuts(documents: sample.Sample, table: hashed.Arrays, split: SplitSettings) -> list[Array]:
    texts, threads = Ragged.of_texts(documents.texts), default_threads()
    first_byte = scoring.first_byte_scores(None, "surprisal")
    scores = scoring.score_documents(
        texts, HashedScorer(table, "cpu"), first_byte, split.score_kind, threads
    )
    return scoring.cut_documents(scores, scoring.cut_rules(split), threads).rows()
