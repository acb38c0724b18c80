"""The tokenizers we are measured against."""

import json
from pathlib import Path

from benchmarks import corpora

GPT2 = "openai-community/gpt2"
TRAINING_TEXT = ("train-python", "train-code", "train-english", "train-non-latin")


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
    """65,536 entries from the bundled model's training text.

    Merges stay within the pieces of GPT-2's "regex", or within a "line".
    """
    from tokenizers import Tokenizer, models, trainers
    from tokenizers.pre_tokenizers import ByteLevel, Sequence, Split

    path = corpora.FOLDER / f"bpe-{by}.json"
    if not path.exists():
        bpe = Tokenizer(models.BPE())
        steps = [ByteLevel(add_prefix_space=False, use_regex=by == "regex")]
        lines = [Split("\n", "merged_with_previous")] if by == "line" else []
        bpe.pre_tokenizer = Sequence(lines + steps)
        trainer = trainers.BpeTrainer(
            vocab_size=65_536, initial_alphabet=ByteLevel.alphabet(), show_progress=False
        )
        bpe.train_from_iterator((t for name in TRAINING_TEXT for t in corpora.texts(name)), trainer)
        bpe.save(str(path))
    return Tokenizer.from_file(str(path))
