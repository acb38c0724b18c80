"""Codec and the table scorer beside tokenizers: one thread, one call for each document."""

from statistics import median

from benchmarks import common, peers
from benchmarks.common import Table, rate
from compressor import Codec, Splitter

REPEATS = 7


def measure() -> Table:
    texts, starts = common.texts(), common.starts()
    size, tiktoken, codec = common.size(texts), peers.tiktoken_gpt2(), Codec.load()
    table = Splitter.load(scorer="table", **common.AT_95)
    symbols = list(map(codec.encode, texts, starts))
    tokens = list(map(tiktoken.encode_ordinary, texts))
    assert list(map(codec.decode, symbols)) == list(map(tiktoken.decode, tokens)) == texts
    table.split("compile the kernels")

    def each(function, *columns):
        return lambda: list(map(function, *columns))

    rounds = []
    for _ in range(REPEATS):
        gigatoken, codec = peers.gigatoken_gpt2(), Codec.load()  # neither has seen the text
        works = {
            "Codec.encode, with cuts": each(codec.encode, texts, starts),
            "Codec.encode, no cuts": each(Codec.load().encode, texts),
            "tiktoken": each(tiktoken.encode_ordinary, texts),
            "gigatoken, first sight": each(gigatoken.encode, texts),
            "gigatoken, repeat": each(gigatoken.encode, texts),
            "table split + encode": each(lambda t, c=codec: c.encode(t, table.split(t)), texts),
            "Codec.decode": each(codec.decode, symbols),
            "tiktoken's decode": each(tiktoken.decode, tokens),
        }
        rounds.append(common.in_turn(1, works))
    speed = {name: size / median(one[name] for one in rounds) for name in rounds[0]}
    pairs = [
        ("Codec.encode, with cuts", "tiktoken"),
        ("Codec.encode, with cuts", "gigatoken, first sight"),
        ("Codec.encode, with cuts", "gigatoken, repeat"),
        ("Codec.encode, no cuts", "tiktoken"),
        ("Codec.decode", "tiktoken's decode"),
        ("table split + encode", "tiktoken"),
    ]
    rows = [(a, rate(speed[a]), b, rate(speed[b]), f"{speed[a] / speed[b]:.1f}x") for a, b in pairs]
    bars = {name: value / 1e6 for name, value in speed.items() if "decode" not in name}
    return Table(("Ours", "Rate", "Beside", "Its rate", "Result"), rows, bars)
