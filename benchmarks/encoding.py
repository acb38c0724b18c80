"""From text to ids and back, beside tokenizers: one thread, one call for each document."""

from functools import partial
from statistics import median

import numpy as np

from benchmarks import common, peers, tokenizers_1
from benchmarks.common import Table, rate
from compressor import Codec, Splitter, Tokenizer

REPEATS = 15


def _each(function, *columns):
    return lambda: list(map(function, *columns))


def _unused(texts: list[str]) -> list[str]:
    """Copies, since Python keeps a string's UTF-8 form once a library has asked for it."""
    return [text.encode().decode() for text in texts]


def _timed(encode, texts: list[str]) -> tuple[float, int]:
    ids, work = [], _each(encode, _unused(texts))
    return common.seconds(lambda: ids.extend(work())), sum(map(len, ids))


def measure() -> Table:
    texts, tiktoken, hf = common.texts(), peers.tiktoken_gpt2(), peers.general_bpe()
    table, codec = Splitter.load(scorer="table"), Codec.load()
    rounds = []
    for number in range(REPEATS):
        # Loaded anew, so that none has seen the text.
        ours = partial(Tokenizer.load("general-v1").encode, add_special_tokens=False)
        gpt2, same_size = peers.gigatoken_gpt2().encode, peers.gigatoken_of(hf).encode
        newer = tokenizers_1.compiled(hf.to_str(), threads=1).encode
        encoders = {
            "`general-v1`, first sight": ours,
            "gigatoken, first sight": same_size,
            "gigatoken with GPT-2's vocabulary, first sight": gpt2,
            "`tokenizers` 1.0, first sight": newer,
            "`general-v1`, repeat": ours,
            "gigatoken, repeat": same_size,
            "gigatoken with GPT-2's vocabulary, repeat": gpt2,
            "`tokenizers` 1.0, repeat": newer,
        }
        if number < 3:
            encoders |= {
                "`code-v1`'s codebook at the cuts of `--scorer table`": lambda text: codec.encode(
                    text, table.split(text)
                ),
                "tiktoken with GPT-2's vocabulary": tiktoken.encode_ordinary,
                "`tokenizers` 0.23": lambda text: hf.encode_batch_fast([text])[0],
            }
        for encode in encoders.values():
            encode("Set up whatever is lazy")
        rounds.append({name: _timed(encode, texts) for name, encode in encoders.items()})
    size = common.size(texts)
    speed = {n: size / median(one[n][0] for one in rounds if n in one) for n in rounds[0]}
    ids = {name: size / count for name, (_, count) in rounds[0].items()}
    model, some = Tokenizer.load("code-v1"), texts[::12]
    model.encode("Load the model")
    took, count = _timed(partial(model.encode, add_special_tokens=False), some)
    name = "`code-v1`, which runs the model: both cores, a twelfth of the corpus"
    speed[name], ids[name] = common.size(some) / took, common.size(some) / count
    rows = [(name, rate(speed[name]), f"{ids[name]:.2f}") for name in speed]
    return Table(("Encoder", "Rate", "Bytes per id"), rows)


def parts() -> Table:
    """Coding at cuts that are already known, and decoding."""
    texts, starts, tiktoken = common.texts(), common.starts(), peers.tiktoken_gpt2()
    codec, tokenizer, gigatoken = Codec.load(), Tokenizer.load("general-v1"), peers.gigatoken_gpt2()
    decoders = {
        "`Tokenizer.decode`, `general-v1`": (tokenizer.decode, list(map(tokenizer.encode, texts))),
        "`Codec.decode`, `code-v1`": (codec.decode, list(map(codec.encode, texts, starts))),
        "gigatoken's `decode`": (
            lambda ids: gigatoken.decode(ids).decode(),
            [np.asarray(gigatoken.encode(text)) for text in texts],
        ),
        "tiktoken's `decode`": (tiktoken.decode, list(map(tiktoken.encode_ordinary, texts))),
    }
    works = {name: _each(*pair) for name, pair in decoders.items()}
    assert all(work() == texts for work in works.values())
    works["`Codec.encode`, `code-v1`, given its cuts"] = _each(codec.encode, texts, starts)
    took = common.in_turn(7, works)
    return Table(("Call", "Rate"), [(name, rate(common.size(texts) / took[name])) for name in took])
