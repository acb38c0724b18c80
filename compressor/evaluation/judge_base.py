"""One candidate before one judge."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from compressor.evaluation import ngram
from compressor.evaluation.candidates import Candidate
from compressor.evaluation.prompts import Prompted, mean_bits
from compressor.evaluation.settings import PRESETS, JudgeSettings
from compressor.ids import BOS, COMPRESSED_OPEN, FIRST_SYMBOL
from compressor.kernels.arrays import Array
from compressor.text import as_array

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    name: str
    is_recipe: bool
    vocab_size: int
    bytes_per_symbol: float  # of the test documents
    encoded_bytes_per_second: float
    bits_per_byte: float  # the mean of `by_seed`
    by_seed: list[float]
    passes: float  # how often the judge read its training symbols
    lossless: bool
    end_bits_per_byte: float  # for the special tokens at the documents' ends; not in the others
    # For each test document: the bits of its text, as the mean over the seeds, and its symbols.
    by_document: Array = field(compare=False, repr=False)
    # By kind of place: `Prompted.bits_by_end`, the mean over the seeds.
    after_prompts: dict[str, Array] = field(default_factory=dict, compare=False, repr=False)

    def prompt_bits(self, kind: str) -> float | None:
        """The bits of 30 bytes after a prompt that ends such a place."""
        return mean_bits(self.after_prompts[kind])

    @property
    def spread(self) -> float:
        return max(self.by_seed) - min(self.by_seed)


def judge(
    candidate: Candidate, train: Sequence[bytes], test: Sequence[bytes], settings: JudgeSettings
) -> Result:
    log.info("Encoding with %s", candidate.name)
    tested, size = candidate.encode(test), sum(map(len, test))  # first, as a warm-up
    began = time.perf_counter()
    trained = candidate.encode(train)
    speed = sum(map(len, train)) / (time.perf_counter() - began)
    decode = candidate.decode
    lossless = decode is None or all(
        decode(symbols) == text.decode() for symbols, text in zip(tested, test, strict=True)
    )
    lossless &= candidate.segments is None
    lossless |= settings.compression_rate is not None  # then the test is of raw bytes
    prompted = Prompted.of(test if settings.compression_rate is None else [], candidate)
    if settings.judge == "ngram":
        costs = ngram.costs(trained, [*tested, *prompted.symbols], candidate.vocab_size)
        bits = np.array([[(each[:-1].sum(), each[-1]) for each in costs[: len(tested)]]])
        passes = 1.0
        scored = zip(costs[len(tested) :], prompted.ends, strict=True)
        following = [each[-1 - len(ends) : -1] for each, ends in scored]
    else:
        texts = (train, trained), (test, tested)
        bits, passes, following = _transformer(candidate, *texts, prompted, settings)
    of_text, of_ends = bits[..., 0], bits[..., 1]  # as in `bits_per_byte`, only the first counts
    by_seed = (of_text.sum(1) / size).tolist()
    details = float(of_ends.mean(0).sum() / size), np.c_[of_text.mean(0), list(map(len, tested))]
    ratio = size / max(1, sum(map(len, tested)))
    after = prompted.bits_by_end(following)
    about = candidate.name, candidate.is_recipe, candidate.vocab_size
    return Result(*about, ratio, speed, fmean(by_seed), by_seed, passes, lossless, *details, after)


def _transformer(
    candidate: Candidate,
    train: tuple[Sequence[bytes], list[Array]],
    test: tuple[Sequence[bytes], list[Array]],
    prompted: Prompted,
    settings: JudgeSettings,
) -> tuple[Array, float, list[Array]]:
    """The bits [seeds, test documents, text or end], the passes, and the mean bits of the symbols
    after each prompt. Texts come with their symbols."""
    from compressor.data import mix
    from compressor.evaluation.transformer import Judge
    from compressor.models.devices import choose_device

    rate = settings.compression_rate
    if rate is not None and candidate.is_raw:  # the row that a mix is to beat
        rate = 0.0
    # In the mix, another tokenizer's ids must make room for the raw bytes.
    shift = 256 if rate is not None and candidate.is_tokenizer else 0

    def samples(texts: Sequence[bytes], coded: list[Array], share: float) -> list[Array]:
        draws = np.random.default_rng(0).random((len(texts), 2))  # alike for every candidate
        return [
            mix.samples(raw.view, (symbols + shift).view, share, "sentinel", draw)[0]
            for raw, symbols, draw in zip(map(as_array, texts), coded, draws, strict=True)
        ]

    stream = np.concatenate(samples(*train, 1.0 if rate is None else rate), dtype=np.int32)
    tested = samples(*test, 1.0 if rate is None else 0.0)
    preset = PRESETS[settings.preset]
    preset = replace(preset, steps=settings.steps or preset.steps)
    vocab_size, device = FIRST_SYMBOL + shift + candidate.vocab_size, choose_device(settings.device)
    opened = [np.append((BOS, COMPRESSED_OPEN), FIRST_SYMBOL + ids) for ids in prompted.symbols]
    given = [len(ids) - len(ends) for ids, ends in zip(opened, prompted.ends, strict=True)]
    totals, following = [], []
    for seed in range(settings.seeds):
        model = Judge(preset, stream, vocab_size, seed, device)
        model.train(f"{candidate.name}, seed {seed}")
        costs = model.costs(tested, [2] * len(tested))  # bos and the opener are given
        totals.append([(each[:-2].sum(), each[-2:].sum()) for each in costs])
        following.append(model.costs(opened, given) if opened else [])
    passes = preset.steps * preset.batch * preset.context / len(stream)
    return np.array(totals), passes, [np.mean(seeds, 0) for seeds in zip(*following, strict=True)]
