"""The score "word", and the cuts that it gives."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import Splitter, Tokenizer
from tests.helpers import TEXTS

LETTERS = "[0-9A-Za-z\x80-\u07ff]"
WORD = re.compile(rf"[^\x00-\u07ff]{LETTERS}*|{LETTERS}+|(?:(?!{LETTERS})[\x00-\x7f])+")


@pytest.fixture(scope="module")
def splitter():
    return Splitter.load("fast-v1")


@pytest.fixture(scope="module")
def by_byte():
    return Splitter.load(entropy_model_path="fast-v1", score="surprisal")


@given(text=st.text("ab1 _.\né中😀", max_size=60) | st.text(max_size=30))
def test_a_words_bits_stand_on_its_first_byte(splitter, by_byte, text):
    surprisals, at = by_byte.scores(text), 0
    expected = np.zeros_like(surprisals)
    for word in WORD.findall(text):
        size = len(word.encode())
        expected[at], at = surprisals[at : at + size].sum(), at + size
    assert at == len(expected)
    np.testing.assert_array_equal(splitter.scores(text), expected)


def test_the_cuts_are_between_words_and_need_no_later_line(splitter):
    text = (
        TEXTS[0][:3000]
        + "\n人人生而自由，在尊严和权利上一律平等。\nВсе люди рождаются свободными\n"
    )
    data, starts = text.encode(), splitter.split(text)
    edges = np.cumsum([0, *(len(word.encode()) for word in WORD.findall(text))])
    assert len(starts) > 200 and set(starts) < set(edges)
    np.testing.assert_array_equal(splitter.cut(splitter.scores(text)), starts)
    end = int(edges[len(edges) // 2])
    np.testing.assert_array_equal(splitter.split(data[:end]), starts[starts < end])


def test_each_rule_has_a_default_that_suits_the_score():
    def rules(**options):
        settings = Splitter.load(**options).settings
        level = settings.global_threshold or settings.base_global_quantile
        return settings.score, level, settings.base_monotonic_quantile

    assert rules() == ("piece", 10.0, 1)
    assert rules(entropy_model_path="fast-v1") == rules(score="word") == ("word", 5.0, 1)
    assert rules(base_global_quantile=0.95) == ("piece", 0.95, 1)
    assert rules(score="entropy") == ("entropy", 0.9, 0.9)
    assert rules(entropy_model_path="code-v1") == ("surprisal", 0.9, 0.9)
    assert rules(entropy_model_path="code-v1", score="word") == ("word", 5.0, 1)


def test_fast_v1s_ids_fit_in_uint16():
    assert Tokenizer.load("fast-v1").vocab_size == 2**16


def test_a_healed_prompt_is_coded_as_the_whole_text_is():
    tokenizer, text = (
        Tokenizer.load("fast-v1"),
        TEXTS[1][:2500] + " Все люди рождаются 人人生而自由",
    )
    whole = tokenizer.encode(text).tolist()
    for end in range(len(text)):
        ids = tokenizer.encode_prompt(text[:end], heal=True).ids.tolist()
        assert ids == whole[: len(ids)], end
