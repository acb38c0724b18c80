"""The judges, on sources whose entropy is known."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from compressor.evaluation import candidates, ngram
from compressor.evaluation.judge_base import judge
from compressor.evaluation.settings import PRESETS, JudgeSettings
from compressor.evaluation.transformer import Judge

CPU = torch.device("cpu")


def chain(documents, length, states, seed):
    """Each symbol follows from the last by one of four steps, with 1.75 bits of entropy."""
    rng, steps = (
        np.random.default_rng(seed),
        np.random.default_rng(99).integers(states, size=(states, 1)),
    )
    choices = rng.choice(4, (length, documents), p=[1 / 2, 1 / 4, 1 / 8, 1 / 8])
    symbols = np.empty((length, documents), np.int64)
    last = rng.integers(states, size=documents)
    for t in range(length):
        symbols[t] = last = (steps[last, 0] + last + choices[t]) % states
    return list(symbols.T.copy())


def bits(model, documents):
    return np.array([costs.sum() for costs in model.costs(documents, [1] * len(documents))])


def ngram_bits(*arguments):
    return np.array([costs.sum() for costs in ngram.costs(*arguments)])


def per_symbol(bits, documents):
    return bits.sum() / sum(map(len, documents))


def test_the_ngram_judge_finds_the_entropy_of_a_chain():
    test = chain(10, 4000, 30, 1)
    assert 1.74 < per_symbol(ngram_bits(chain(100, 4000, 30, 0), test, 30), test) < 1.80


@pytest.mark.parametrize("vocabulary", [2, 16, 1024])
def test_the_ngram_judge_cannot_beat_chance(vocabulary):
    rng = np.random.default_rng(0)
    train, test = (list(rng.integers(vocabulary, size=(n, 5000))) for n in (60, 8))
    found = per_symbol(ngram_bits(train, test, vocabulary), test)
    assert np.log2(vocabulary) < found < np.log2(vocabulary) * 1.02


def test_the_ngram_judge_copies_from_the_same_document_only():
    rng = np.random.default_rng(0)
    train = [np.tile(rng.integers(4096, size=300), 2) for _ in range(100)]
    once = rng.integers(4096, size=300)
    first, second, twice = ngram_bits(train, [once, once, np.tile(once, 2)], 4096)
    assert first == pytest.approx(second) and first > 300 * 11.9
    assert twice - first < 300 * 0.5


def test_the_ngram_judge_gives_out_a_probability_of_one():
    """A document's end is an outcome too, so over all documents the chances add up to 1."""
    rng = np.random.default_rng(0)
    train = [rng.integers(2, size=rng.geometric(0.6) - 1) for _ in range(3000)]
    every = [np.array(bits, int).reshape(-1) for n in range(13) for bits in np.ndindex(*[2] * n)]
    assert 0.99 < np.exp2(-ngram_bits(train, every, 2)).sum() < 1  # the rest is longer documents


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("vocabulary", [30, 3000], ids=["full softmax", "sampled softmax"])
@pytest.mark.slow
def test_the_transformer_finds_the_entropy_of_a_chain(vocabulary, device):
    spread = vocabulary // 30
    train, test = ([spread * d for d in chain(n, 2000, 30, seed)] for n, seed in ((100, 0), (8, 1)))
    model = Judge(PRESETS["tiny"], np.concatenate(train), vocabulary, 0, torch.device(device))
    model.train("")
    assert 1.73 < per_symbol(bits(model, test), test) < 1.83


@pytest.mark.parametrize("length", [2, 17, 32, 33, 34, 49, 700])
def test_the_transformer_scores_every_symbol_once(length):
    rng = np.random.default_rng(0)
    model = Judge(replace(PRESETS["tiny"], steps=1), np.arange(64).repeat(9), 64, 0, CPU)
    model._embedding.zero_()  # leaves the unigram, at 6 bits a symbol
    test = [rng.integers(64, size=n) for n in (length, 5)]
    assert bits(model, test) == pytest.approx([6 * (length - 1), 6 * 4], rel=1e-5)


def test_the_transformer_cannot_see_ahead():
    rng = np.random.default_rng(0)
    model = Judge(PRESETS["tiny"], rng.integers(1024, size=200_000), 1024, 0, CPU)
    model.train("")
    assert 10 < bits(model, [rng.integers(1024, size=5001)])[0] / 5000 < 10.2


@pytest.mark.parametrize("name", ["ngram", "transformer"])
def test_bits_per_byte_do_not_depend_on_how_bytes_are_grouped(name):
    """Random letters out of four cost 2 bits each, alone or in pairs."""
    rng = np.random.default_rng(0)
    train, test = (
        [bytes(t) for t in rng.integers(4, size=(n, 2000), dtype="u1")] for n in (200, 8)
    )
    paired = candidates.Candidate(
        "pairs", 16, lambda texts: [np.frombuffer(t, "u1").reshape(-1, 2) @ [4, 1] for t in texts]
    )
    more = {"preset": "tiny", "steps": 60, "seeds": 1} if name == "transformer" else {}
    for candidate, ratio in ((candidates.raw_bytes(), 1), (paired, 2)):
        result = judge(candidate, train, test, JudgeSettings(judge=name, **more))
        assert result.bytes_per_symbol == ratio and 2 < result.bits_per_byte < 2.04


def test_the_mix_is_tested_on_raw_bytes():
    """These symbols hold nothing of the text, so only raw bytes can show its 2 bits."""
    rng = np.random.default_rng(0)
    train, test = ([bytes(t) for t in rng.integers(4, size=(n, 500), dtype="u1")] for n in (200, 8))
    empty = candidates.Candidate("", 300, lambda ts: [np.full(len(t) // 4, 299) for t in ts], True)
    settings = JudgeSettings(judge="transformer", preset="tiny", steps=100, seeds=1)
    assert judge(empty, train, test, settings).bits_per_byte < 0.1
    assert (
        2 < judge(empty, train, test, replace(settings, compression_rate=0.5)).bits_per_byte < 2.1
    )
