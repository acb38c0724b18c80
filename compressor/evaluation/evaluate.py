"""`entropy-window evaluate`: divide a corpus, and put every candidate before the same judge."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from compressor.corpus import inputs
from compressor.errors import require
from compressor.evaluation import candidates, other_tokenizers
from compressor.evaluation.candidates import Candidate
from compressor.evaluation.judge_base import Result, judge
from compressor.evaluation.settings import MOST_BPE_SIZE, EvaluateSettings, JudgeSettings
from compressor.records import holdout, sampling
from compressor.records.reading import text as text_of
from compressor.records.source import ReadSettings
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
DEFAULT_RECIPES, DEFAULT_BPE_SIZE = ("fast-v2", "general-v2"), 65_536


@dataclass(frozen=True)
class Evaluation:
    settings: JudgeSettings
    train_documents: int
    train_bytes: int
    test_documents: int
    test_bytes: int
    results: list[Result]
    # By input file: the numbers of its test documents, and their bytes.
    inputs: dict[str, tuple[list[int], int]] = field(default_factory=dict)

    def by_input(self, result: Result) -> dict[str, dict[str, float]]:
        found = {}
        for name, (documents, size) in self.inputs.items():
            bits, symbols = result.by_document[documents].sum(0).tolist()
            ratios = {"bytes_per_symbol": size / max(1, symbols), "bits_per_byte": bits / size}
            found[name] = {"test_bytes": size, **ratios}
        return found


def evaluate(
    settings: EvaluateSettings, judged: JudgeSettings, reading: ReadSettings
) -> Evaluation:
    bpes = [within for within in dict.fromkeys(settings.bpe or ["regex"]) if within != "none"]
    if bpes and not other_tokenizers.has_library():
        require(not settings.bpe, other_tokenizers.NEEDS_LIBRARY)
        log.warning("Leaving out the regex BPE, since %s", other_tokenizers.NEEDS_LIBRARY)
        bpes = []
    names = settings.recipe or (() if settings.tokenizer else DEFAULT_RECIPES)
    chosen = [candidates.from_recipe(name, judged.device) for name in names]
    size = settings.bpe_size or min(
        MOST_BPE_SIZE, chosen[0].vocab_size if chosen else DEFAULT_BPE_SIZE
    )
    chosen += [
        other_tokenizers.from_tokenizer(n, other_tokenizers.load_tokenizer(n))
        for n in settings.tokenizer
    ]
    if judged.judge == "transformer":
        from compressor.models.devices import choose_device

        choose_device(judged.device)

    origins: dict[bytes, str] = {}

    def read(name: str, most: int) -> list[bytes]:
        records = sampling.sample(inputs.find(name, reading), most or None)
        texts = [(text, source) for source, raw in records if (text := text_of(source, raw))]
        origins.update({text: source.label for text, source in texts if text not in origins})
        return [text for text, _ in texts]

    given_test = (
        None if settings.test_file is None else read(settings.test_file, settings.test_bytes)
    )
    train, test = divide(read(settings.input_file, settings.sample_bytes), given_test, chosen)
    test = _spread_sample(test, settings.test_bytes)
    for within in bpes:
        bpe = other_tokenizers.train_bpe(within, train, size)
        chosen.append(other_tokenizers.from_tokenizer(f"BPE by {within}", bpe))
    if settings.raw_bytes or judged.compression_rate is not None:
        chosen.append(candidates.raw_bytes())
    numbers = defaultdict(list)
    for number, text in enumerate(test):
        numbers[without_secrets(origins[text])].append(number)
    by_input = {name: (own, sum(len(test[n]) for n in own)) for name, own in numbers.items()}
    return replace(compare(chosen, train, test, judged), inputs=by_input)


def compare(
    chosen: Sequence[Candidate], train: list[bytes], test: list[bytes], settings: JudgeSettings
) -> Evaluation:
    results = [judge(candidate, train, test, settings) for candidate in chosen]
    sizes = len(train), sum(map(len, train)), len(test), sum(map(len, test))
    return Evaluation(settings, *sizes, results)


def divide(
    texts: list[bytes], test: list[bytes] | None, chosen: Sequence[Candidate]
) -> tuple[list[bytes], list[bytes]]:
    """The documents to train on, and those to test on: the given ones, or the held-out ones."""
    if test is None:
        test = [text for text in texts if holdout.is_held_out(text)]
        require(
            test,
            f"none of the {len(texts):,} documents is among the one in {holdout.ONE_IN} that "
            "are held out; give more documents, or name a --test_file",
        )
    for candidate in chosen:
        if (seen := np.isin(holdout.hashes(test), candidate.fitted_on)).any():
            log.warning(
                "Leaving out %d test documents that %s was fitted on. A recipe lists only some of "
                "a large corpus, so it may have seen others too",
                seen.sum(),
                candidate.name,
            )
            test = [text for text, known in zip(test, seen, strict=True) if not known]
    require(test, "no text is left to test on")
    tested = set(test)
    train = [text for text in texts if not holdout.is_held_out(text) and text not in tested]
    require(train, "no text is left to train on once the test documents are taken out")
    return train, test


def _spread_sample(texts: list[bytes], most: int) -> list[bytes]:
    """Evenly spaced documents of about `most` bytes in all; all of them for 0."""
    share = min(1.0, most / sum(map(len, texts)) or 1.0)
    places = np.linspace(0, len(texts), max(1, round(len(texts) * share)), endpoint=False)
    return [texts[int(place)] for place in places]
