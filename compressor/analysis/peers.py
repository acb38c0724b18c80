"""What a study's symbols are compared with: other recipes, tokenizers and general compressors."""

import gzip
import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from compressor import bundled
from compressor.analysis.sample import Sample
from compressor.evaluation import candidates, other_tokenizers
from compressor.evaluation.candidates import Candidate
from compressor.kernels.arrays import Array
from compressor.text import as_array

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


log = logging.getLogger(__name__)

RECIPES = ("general-v2", "general-v1")
GZIP = Candidate("gzip", 256, lambda texts: [as_array(gzip.compress(t, mtime=0)) for t in texts])


class Size(NamedTuple):
    bytes_per_symbol: float | None  # None for a byte stream, which has no symbols
    bits_per_byte: float  # as stored


@cache
def _reference_bpes() -> list[Candidate]:
    if not other_tokenizers.has_library():
        log.warning("Leaving out the two regex BPEs, since %s", other_tokenizers.NEEDS_LIBRARY)
        return []
    import tokenizers

    found = []
    for name, path in bundled.REFERENCE_BPES.items():
        bpe = tokenizers.Tokenizer.from_str(gzip.decompress(path.read_bytes()).decode())
        bpe.decoder = tokenizers.decoders.ByteLevel()
        found.append(other_tokenizers.from_tokenizer(name, bpe))
    return found


def rivals(
    study: Sample, recipes: Iterable[str], others: Iterable[str] = (), fuzzy: bool = False
) -> list[Candidate]:
    """The study's own symbols, the recipes, and the other tokenizers or else our regex BPEs."""
    found = [_of_study(study)]
    if fuzzy and study.codec.coder.is_lossless:
        found.append(candidates.from_codec("fuzzy", study.splitter, study.model_codec(fuzzy=True)))
    found += [candidates.from_recipe(name) for name in dict.fromkeys(recipes) if name != study.name]
    given = [
        other_tokenizers.from_tokenizer(n, other_tokenizers.load_tokenizer(n))
        for n in dict.fromkeys(others)
    ]
    return found + (given or _reference_bpes())


def _of_study(study: Sample) -> Candidate:
    """The study's symbols as a candidate. Its documents keep their stored symbols, and other text
    is coded as they were."""
    stored = {item.text: item.symbols for item in study.items}

    def anew() -> Candidate:
        return candidates.from_codec(study.name, study.cutting_splitter, study.codec)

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


def compare(study: Sample) -> dict[str, Size]:
    """The sizes of the study's symbols, two BPEs, gzip and zstd, with each document apart."""
    texts, size, symbols = [item.text for item in study.items], study.text_bytes, len(study.symbols)
    tokens = {bpe.name: sum(map(len, bpe.encode(texts))) for bpe in _reference_bpes()}
    return {
        study.name: Size(size / symbols, study.codec.pack_bits * symbols / size),
        **{name: Size(size / count, 16 * count / size) for name, count in tokens.items()},
        "gzip -6": Size(None, 8 * sum(len(gzip.compress(text, 6)) for text in texts) / size),
        "zstd -3": Size(None, 8 * sum(len(zstd.compress(text, 3)) for text in texts) / size),
    }
