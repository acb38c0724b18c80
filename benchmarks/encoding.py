"""From text to ids and back, beside tokenizers: one thread, one call for each document."""

from collections import defaultdict
from functools import partial
from statistics import median

import numpy as np

from benchmarks import common, general, large_text, peers, tokenizers_1
from benchmarks.common import Table, rate
from compressor import Codec, Splitter, Tokenizer
from compressor.tokenizing.tokenizer_folder import stock_json


def _each(function, *columns):
    return lambda: list(map(function, *columns))


def _unused(texts: list[str]) -> list[str]:
    """Copies, since Python keeps a string's UTF-8 form once a library has asked for it."""
    return [text.encode().decode() for text in texts]


def _timed(encode, texts: list[str]) -> tuple[float, int]:
    """The ids are counted and dropped, as by a caller that writes them somewhere."""
    counts, unused = [], _unused(texts)
    return common.seconds(lambda: counts.extend(map(len, map(encode, unused)))), sum(counts)


def _fast_encoders(bpe) -> dict:
    """Each is loaded anew for a round, so that it has not seen the text."""

    def ours(recipe: str):
        return partial(Tokenizer.load(recipe).encode, add_special_tokens=False)

    def by_entropy():
        splitter, codec = Splitter.load(score="entropy"), Codec.load("fast-v2")
        return lambda text: codec.encode(text, splitter.split(text))

    return {
        "**`fast-v2`**": partial(ours, "fast-v2"),
        "The same with `--score entropy`": by_entropy,
        "`fast-v1`": partial(ours, "fast-v1"),
        "`general-v2`": partial(ours, "general-v2"),
        "`general-v1`": partial(ours, "general-v1"),
        "gigatoken": lambda: peers.gigatoken_of(bpe).encode,
        "`tokenizers` 1.0": lambda: tokenizers_1.compiled(bpe.to_str(), threads=1).encode,
        "tiktoken": lambda: peers.tiktoken_of_bpe(bpe).encode_ordinary,
    }


def _slow_encoders(bpe) -> dict:
    stock = stock_json(Tokenizer.load("general-v2"))
    return {
        "`tokenizers` 1.0, with `general-v2`'s tokenizer.json": lambda: (
            tokenizers_1.compiled(stock, threads=1).encode
        ),
        "`tokenizers` 0.23": lambda: lambda text: bpe.encode_batch_fast([text])[0],
    }


def _rates(loaders: dict, texts: list[str], rounds: int) -> dict[str, tuple[float, float]]:
    """The median bytes a second, and the bytes for each id."""
    size, found = common.size(texts), defaultdict(list)
    for _ in range(rounds):
        for name, load in loaders.items():
            (encode := load())("Set up whatever is lazy")
            found[name].append(_timed(encode, texts))
    return {n: (size / median(t for t, _ in each), size / each[0][1]) for n, each in found.items()}


def measure() -> Table:
    bpe, large = general.regex_bpe(), large_text.texts()
    fast, slow = _fast_encoders(bpe), _slow_encoders(bpe)
    on_large = _rates(fast, large, 3) | _rates(slow, large[::40], 1)
    on_small = _rates(fast, common.texts(), 9) | _rates(slow, common.texts(), 1)
    english = large_text.texts(large_text.fetch_english())
    on_english = _rates(fast, english, 5) | _rates(slow, english[::4], 1)
    rows = [
        (name, rate(speed), f"{ratio:.2f}", rate(on_english[name][0]), rate(on_small[name][0]))
        for name, (speed, ratio) in on_large.items()
    ]
    return Table(
        ("Encoder", "Large corpus", "Bytes per id", "English prose", "Benchmark corpus"), rows
    )


def parts() -> Table:
    """Coding at cuts that are already known, and decoding."""
    texts, starts, tiktoken = common.texts(), common.starts(), peers.tiktoken_gpt2()
    codec, tokenizer, gigatoken = (
        Codec.load("code-v1"),
        Tokenizer.load("general-v2"),
        peers.gigatoken_gpt2(),
    )
    decoders = {
        "`Tokenizer.decode`, `general-v2`": (tokenizer.decode, list(map(tokenizer.encode, texts))),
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
