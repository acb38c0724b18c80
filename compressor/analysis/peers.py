"""What a study's symbols are compared with: other recipes, tokenizers and general compressors."""

import gzip
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import tokenizers

from compressor import bundled
from compressor.evaluation import candidates, evaluate
from compressor.evaluation.candidates import Candidate
from compressor.evaluation.settings import JudgeSettings
from compressor.kernels.arrays import Array
from compressor.text import as_array

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from compressor.analysis.study import Study

RECIPES = ("general-v2", "general-v1")
GZIP = Candidate("gzip", 256, lambda texts: [as_array(gzip.compress(t, mtime=0)) for t in texts])


class Size(NamedTuple):
    bytes_per_symbol: float | None  # None for a byte stream, which has no symbols
    bits_per_byte: float  # as stored


@cache
def _bpe(name: str) -> Candidate:
    stored = gzip.decompress(bundled.REFERENCE_BPES[name].read_bytes()).decode()
    bpe = tokenizers.Tokenizer.from_str(stored)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    return candidates.from_tokenizer(name, bpe)


def rivals(
    study: "Study", recipes: Iterable[str], others: Iterable[str] = (), fuzzy: bool = False
) -> list[Candidate]:
    """The study's own symbols, the recipes, and the other tokenizers or else our regex BPEs."""
    found = [_of_study(study)]
    if fuzzy and study.codec.coder.is_lossless:
        found.append(candidates.from_codec("fuzzy", study.splitter, study.model_codec(fuzzy=True)))
    found += [candidates.from_recipe(name) for name in dict.fromkeys(recipes) if name != study.name]
    given = [
        candidates.from_tokenizer(n, candidates.load_tokenizer(n)) for n in dict.fromkeys(others)
    ]
    return found + (given or list(map(_bpe, bundled.REFERENCE_BPES)))


def _of_study(study: "Study") -> Candidate:
    """Its documents keep their stored symbols, and other text is coded as they were."""
    stored = {item.text: item.symbols for item in study.items}

    def anew() -> Candidate:
        return candidates.from_codec(study.name, study.own_splitter, study.codec)

    def encode(texts: Sequence[bytes]) -> list[Array]:
        is_stored = all(text in stored for text in texts)
        return [stored[text] for text in texts] if is_stored else anew().encode(texts)

    candidate = Candidate(study.name, study.codec.vocab_size, encode, True)
    if study.codec.coder.is_lossless:
        return candidate
    cuts = {item.text: item.starts for item in study.items}
    return replace(
        candidate, segments=(lambda texts: [cuts[t] for t in texts], study.codec.encode_batch)
    )


def judged(study: "Study", recipes: Iterable[str] = RECIPES) -> evaluate.Evaluation:
    """The n-gram judge, trained and tested on the study's sample."""
    chosen = rivals(study, recipes)
    train, test = evaluate.divide([item.text for item in study.items], None, chosen)
    return evaluate.compare(chosen, train, test, JudgeSettings())


def compare(study: "Study") -> dict[str, Size]:
    """Each document is compressed by itself."""
    texts, size, symbols = [item.text for item in study.items], study.text_bytes, len(study.symbols)
    tokens = {name: sum(map(len, _bpe(name).encode(texts))) for name in bundled.REFERENCE_BPES}
    return {
        study.name: Size(size / symbols, study.codec.pack_bits * symbols / size),
        **{name: Size(size / count, 16 * count / size) for name, count in tokens.items()},
        "gzip -6": Size(None, 8 * sum(len(gzip.compress(text, 6)) for text in texts) / size),
        "zstd -3": Size(None, 8 * sum(len(zstd.compress(text, 3)) for text in texts) / size),
    }
