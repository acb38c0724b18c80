"""`entropy-window train --preset hashed`: from text to a model, its prior and its codebook.

The table that scores text comes first, and cuts a sample. That sample's windows then give the
prior, the codebook and the table of windows.
"""

import logging
import os
from functools import partial

import numpy as np

from compressor import bundled, storage, telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks, hashed_codebooks
from compressor.corpus import inputs
from compressor.errors import require
from compressor.kernels import words
from compressor.kernels.arrays import Ragged
from compressor.models import checkpoint, hashed
from compressor.models.hashed_scorer import HashedScorer
from compressor.outputs import kinds
from compressor.records.source import ReadSettings
from compressor.settings import MAX_TABLE_BITS, SplitSettings
from compressor.splitting import scoring
from compressor.threads import default_threads
from compressor.training import corpus, hashed_table, publishing
from compressor.training.settings import TrainSettings
from compressor.training.windows import Windows

log = logging.getLogger(__name__)
MOST_BYTES, MOST_SAMPLE_BYTES = 256_000_000, 64_000_000  # of text that each table learns from
TEXT_ROW_BITS, WINDOW_ROW_BITS, LEAST_ROW_BITS = 18, 16, 10
LONGEST_WORD = 40  # bytes
TUNED_BITS = 16  # wider codebooks cost more to build, and start windows in much the same places


def train(settings: TrainSettings, reading: ReadSettings) -> None:
    folder, rng = storage.path_of(settings.output_dir), np.random.default_rng(settings.seed)
    is_alone = os.environ.get("WORLD_SIZE", "1") == "1"
    require(is_alone, "--preset hashed trains in one process; start it without torchrun")
    kinds.require_room(folder, kinds.FolderKind.CHECKPOINT)
    if not settings.overwrite:
        publishing.refuse_a_model(folder)
        is_begun = (folder / checkpoint.TRAINING_STATE).exists()
        require(not is_begun, f"{folder} holds another run; pass --overwrite to start again")
    streams = [corpus.Stream(name, inputs.find(name, reading)) for name in settings.input_file]
    with telemetry.span("data_load"):
        held_out = {stream.name: stream.held_out() for stream in streams}
        pieces = corpus.whole(streams, settings.shares, MOST_BYTES, rng)
    folder.mkdir(parents=True, exist_ok=True)
    size, width = sum(map(len, pieces)), settings.output_window_size
    usual = hashed.read(checkpoint.locate(None), hashed.TEXT)
    before = _said(_bits(HashedScorer(usual, "cpu", 1), held_out))
    log.info("Held-out bits per byte before training, by %s: %s", bundled.DEFAULT_MODEL, before)
    log.info("Training a hashed model on %s bytes", f"{size:,}")
    with telemetry.span("training", size):
        text = hashed_table.train(pieces, _row_bits(size, TEXT_ROW_BITS), rng, "Learning the text")
        scorer = HashedScorer(text, "cpu", default_threads())
        sample = Ragged.of_texts(pieces[: len(pieces) * MOST_SAMPLE_BYTES // size])
        if not (has_words := _has_words(sample)):
            log.info("This text has no words, so the model cuts it by each byte's surprisal")
        cuts = _cut(sample, scorer, "word" if has_words else "surprisal")
        windows = Windows.of(sample, cuts, min(width, TUNED_BITS))
        row_bits = _row_bits(size, WINDOW_ROW_BITS)
        table = hashed_table.train(windows.pieces(), row_bits, rng, "Learning the windows")
    bits = _bits(scorer, held_out)
    log.info("Held-out bits per byte: %s", _said(bits))
    about = {"preset": settings.preset, "weight": settings.weight, "seed": settings.seed}
    summary = {"settings": about, "history": [{"bytes": size, "held_out": bits}]}
    with telemetry.span("writing"):
        save = partial(hashed.save, text, table, has_words=has_words)
        build, readers = partial(_codebook, windows), corpus.readers(streams)
        publishing.publish(settings, save, build, windows.prior, summary, readers)
        (folder / checkpoint.TRAINING_STATE).unlink(missing_ok=True)  # of an overwritten run


def _bits(scorer: HashedScorer, held_out: dict[str, list[bytes]]) -> dict[str, float]:
    return {
        name: float(scorer.score(Ragged.of_texts(some), "surprisal", 1).mean(dtype=np.float64))
        for name, some in held_out.items()
        if some
    }


def _said(bits: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in bits.items()) or "too little text"


def _codebook(windows: Windows, request: codebooks.Request) -> ArrayFile:
    if request.bits > MAX_TABLE_BITS:
        return request.obtain()
    return hashed_codebooks.listing(windows.commonest(request.bits), request.bits, request.identity)


def _row_bits(size: int, most: int) -> int:
    """A small corpus has few contexts, and gets a small table."""
    return min(max(size.bit_length(), LEAST_ROW_BITS), most)


def _has_words(texts: Ragged) -> bool:
    """DNA has none: a whole line of it is one word, which the score "word" never cuts."""
    lengths = np.ones(len(texts.values), np.float32)
    words.gather(texts.values, texts.bounds, lengths)
    return bool(lengths[lengths > LONGEST_WORD].sum(dtype=np.float64) < len(lengths) / 2)


def _cut(texts: Ragged, scorer: HashedScorer, score: str) -> Ragged:
    split, threads = SplitSettings().completed(score), default_threads()
    first_byte = scoring.first_byte_scores(None, "surprisal")
    scores = scoring.score_documents(texts, scorer, first_byte, split, threads)
    return scoring.cut_documents(scores, scoring.cut_rules(split), threads)
