"""SuperBPE (arXiv 2503.13423), rebuilt from its description: a BPE within words for most of the
vocabulary, and then merges by plain frequency across spaces."""

import json

import numpy as np
import tokenizers

from compressor.coding.vocabulary import spell
from compressor.evaluation.other_tokenizers import train_bpe
from compressor.kernels import counting, merging

_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT_4O = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}|\p{{N}}{{1,3}}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ACROSS_WORDS = r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"
WORD_SHARE, MOST_WORDS, SPACE = 0.9, 4, spell(b" ")


def train(texts: list[bytes], size: int) -> tokenizers.Tokenizer:
    stored = json.loads(train_bpe(GPT_4O, texts, int(size * WORD_SHARE)).to_str())
    stored["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = ACROSS_WORDS
    vocabulary, merges = stored["model"]["vocab"], stored["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    symbols, bounds = _pieces(tokenizers.Tokenizer.from_str(json.dumps(stored)), texts)
    while (first := len(tokens)) < size:
        keys = np.append(symbols[:-1].astype(np.int64) << 21 | symbols[1:], -1)
        keys[bounds[1:] - 1] = -1
        numbers, keys = counting.number(keys)
        most = min(size - first, 10 + (first - int(size * WORD_SHARE)) // 20)
        chosen, lefts, rights = [], set(), set()
        for key in keys[np.argsort(-np.bincount(numbers + 1)[1:], kind="stable")]:
            left, right = divmod(int(key), 1 << 21)
            token = tokens[left] + tokens[right]
            if len(token.strip(SPACE).split(SPACE)) > MOST_WORDS or f":{SPACE}" in token:
                continue
            if token not in vocabulary and left not in rights and right not in lefts:
                vocabulary[token] = len(tokens)
                merges.append([tokens[left], tokens[right]])
                tokens.append(token), chosen.append((left, right))
                lefts.add(left), rights.add(right)
            if len(chosen) == most:
                break
        table = merging.pair_table(np.array(chosen), first)
        symbols, bounds = merging.merge_texts(table, symbols, bounds)
    return tokenizers.Tokenizer.from_str(json.dumps(stored))


def _pieces(tokenizer: tokenizers.Tokenizer, texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The texts' symbols, and the bounds between the pieces that the pattern makes."""
    symbols, opens = [], []
    for text in texts:
        coded = tokenizer.encode(text.decode())
        symbols.append(np.array(coded.ids, np.int32))
        opens.append(np.diff(coded.word_ids, prepend=-1) != 0)
    return np.concatenate(symbols), np.flatnonzero(np.concatenate([*opens, [True]]))
