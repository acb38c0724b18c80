"""Other tokenizers as candidates, through the `tokenizers` library of the extra "compare"."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from compressor.errors import CompressorError, first_line, require
from compressor.evaluation.candidates import Candidate
from compressor.kernels.arrays import Array

if TYPE_CHECKING:
    from tokenizers import Tokenizer

log = logging.getLogger(__name__)

NEEDS_LIBRARY = "comparing with a BPE needs the library tokenizers 0.x: pip install 'tokenizers<1'"
# What a BPE may merge within. The first is GPT-4's pattern, which suits code better than GPT-2's.
BPE_PIECES = {
    "regex": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "line": r"[^\n]*\n|[^\n]+",
}
_TEXTS_AT_ONCE = 256


def has_library() -> bool:
    """Version 1.0 can neither train a BPE nor give offsets."""
    return bool(find_spec("tokenizers") and find_spec("tokenizers.trainers"))


def from_tokenizer(name: str, tokenizer: "Tokenizer") -> Candidate:
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True  # text that spells a special token stays text

    def encode(texts: Sequence[bytes]) -> list[Array]:
        return [
            np.array(coded.ids, np.int32)
            for start in range(0, len(texts), _TEXTS_AT_ONCE)
            for coded in tokenizer.encode_batch_fast(
                [text.decode() for text in texts[start : start + _TEXTS_AT_ONCE]],
                add_special_tokens=False,
            )
        ]

    def decode(symbols: Array) -> str:
        return tokenizer.decode(symbols.tolist(), skip_special_tokens=False)

    def ends(texts: Sequence[bytes]) -> list[Array]:
        strings = [text.decode() for text in texts]
        coded = tokenizer.encode_batch(strings, add_special_tokens=False)
        return [
            np.array([len(string[:end].encode()) for _, end in one.offsets], int)
            for string, one in zip(strings, coded, strict=True)
        ]

    size = max(tokenizer.get_vocab().values()) + 1
    return Candidate(name, size, encode, decode=decode, ends=ends)


def load_tokenizer(name: str) -> "Tokenizer":
    """From a tokenizer.json, a folder that has one, or a Hugging Face repository."""
    require(has_library(), NEEDS_LIBRARY)
    import tokenizers

    path = Path(name).expanduser()
    try:
        if path.exists() or path.suffix == ".json":
            return tokenizers.Tokenizer.from_file(
                str(path / "tokenizer.json" if path.is_dir() else path)
            )
        return tokenizers.Tokenizer.from_pretrained(name)
    except Exception as problem:  # the library raises no narrower type
        raise CompressorError(f"cannot load the tokenizer {name}: {first_line(problem)}") from None


def train_bpe(within: str, texts: Sequence[bytes], size: int) -> "Tokenizer":
    """`within` is a key of BPE_PIECES, or a pattern."""
    import tokenizers
    from tokenizers.pre_tokenizers import ByteLevel, Split

    log.info("Training a BPE of %s entries, by %s", f"{size:,}", within)
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    pieces = Split(tokenizers.Regex(BPE_PIECES.get(within, within)), "isolated")
    spelling = ByteLevel(add_prefix_space=False, use_regex=False)
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([pieces, spelling])
    bpe.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, initial_alphabet=ByteLevel.alphabet(), show_progress=False
    )
    bpe.train_from_iterator((text.decode() for text in texts), trainer)
    return bpe
