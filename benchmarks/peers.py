"""The tokenizers we are measured against."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks import corpora, super_bpe
from compressor.coding.vocabulary import spell
from compressor.evaluation.other_tokenizers import BPE_PIECES, train_bpe

GPT2 = "openai-community/gpt2"
TRAINING_TEXT = ("train-python", "train-code", "train-english", "train-non-latin")
SIZE = 65_472  # as many symbols as a fitted 16-bit recipe has


def gpt2_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(GPT2, name)


def _tiktoken(vocabulary: dict[str, int], pattern: str):
    import tiktoken

    byte_of = {spell(bytes([byte])): byte for byte in range(256)}
    ranks = {bytes(map(byte_of.get, token)): rank for token, rank in vocabulary.items()}
    return tiktoken.Encoding("peer", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def tiktoken_gpt2():
    from tiktoken_ext.openai_public import r50k_pat_str

    return _tiktoken(json.loads(Path(gpt2_file("vocab.json")).read_text()), r50k_pat_str)


def tiktoken_of_bpe(bpe: Tokenizer):
    return _tiktoken(bpe.get_vocab(), BPE_PIECES["regex"])


def gigatoken_gpt2():
    import gigatoken

    return gigatoken.Tokenizer(gpt2_file("tokenizer.json"))


def gigatoken_of(tokenizer: Tokenizer):
    import gigatoken

    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(f"{folder}/tokenizer.json")
        return gigatoken.Tokenizer(f"{folder}/tokenizer.json")


def bpe(name: str, within: str, texts: Callable[[], list[bytes]], size: int = SIZE) -> Tokenizer:
    """Trained on first use."""
    path = corpora.FOLDER / f"bpe-{name}.json"
    if not path.exists():
        train = super_bpe.train if within == "super" else partial(train_bpe, within)
        train(texts(), size).save(str(path))
    return Tokenizer.from_file(str(path))


def trained_bpe(within: str) -> Tokenizer:
    """65,536 entries from the bundled model's training text."""

    def texts() -> list[bytes]:
        return [text.encode() for name in TRAINING_TEXT for text in corpora.texts(name)]

    return bpe(within, within, texts, 65_536)
