"""The tokenizers we are measured against."""

import json
from pathlib import Path

from benchmarks import corpora

GPT2 = "openai-community/gpt2"
TRAINING_TEXT = ("train-python", "train-code", "train-english", "train-non-latin")
PIECES = {
    # GPT-4's way of splitting, which suits code better than GPT-2's.
    "regex": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "line": r"[^\n]*\n|[^\n]+",
}


def gpt2_file(name: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(GPT2, name)


def tiktoken_gpt2():
    """tiktoken's own "gpt2" encoding, from the same vocabulary on Hugging Face."""
    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    shown = [b for b in range(256) if chr(b).isprintable() and b != 32]
    hidden = [b for b in range(256) if b not in shown]
    byte_of = {chr(b): b for b in shown} | {chr(256 + i): b for i, b in enumerate(hidden)}
    vocabulary = json.loads(Path(gpt2_file("vocab.json")).read_text())
    special = {"<|endoftext|>": vocabulary.pop("<|endoftext|>")}
    ranks = {bytes(map(byte_of.get, token)): rank for token, rank in vocabulary.items()}
    return tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens=special
    )


def gigatoken_gpt2():
    import gigatoken

    return gigatoken.Tokenizer(gpt2_file("tokenizer.json"))


def trained_bpe(by: str):
    """65,536 entries from the bundled model's training text, with merges inside PIECES[by]."""
    from tokenizers import Regex, Tokenizer, models, trainers
    from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split

    path = corpora.FOLDER / f"bpe-{by}.json"
    if not path.exists():
        bpe = Tokenizer(models.BPE())
        pieces = Split(Regex(PIECES[by]), "isolated")
        bpe.pre_tokenizer = Sequence([pieces, ByteLevel(add_prefix_space=False, use_regex=False)])
        trainer = trainers.BpeTrainer(
            vocab_size=65_536, initial_alphabet=ByteLevel.alphabet(), show_progress=False
        )
        bpe.train_from_iterator((t for name in TRAINING_TEXT for t in corpora.texts(name)), trainer)
        bpe.save(str(path))
    return Tokenizer.from_file(str(path))
