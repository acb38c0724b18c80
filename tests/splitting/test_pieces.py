"""The score "piece", and the three ways to its symbols, which must all agree."""

import json
import re

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from compressor import Codec, Splitter, Tokenizer
from compressor.kernels import matching, piece_cuts
from compressor.kernels.arrays import Ragged
from compressor.splitting import pieces
from tests.helpers import DATA, TEXTS

LETTER, OTHER = "[a-zé中]", "[-(._'，😀\r]"
PIECE = re.compile(
    rf"(?<={LETTER}|[0-9])[._']{LETTER}+"
    rf"|[ \t]?(?:{LETTER}+|[0-9]{{1,3}}|{OTHER}+\n*)"
    r"|[ \t]*\n+|[ \t]+(?=[ \t][^ \t\n])|[ \t]+"
)
SMALL_TEXTS = st.text("abé中12 \t\n\r-(._'，😀", max_size=60)
ANY_BYTES = st.binary(max_size=60) | SMALL_TEXTS.map(str.encode)
ODD = [b"", b"a", b"\n\n", bytes(range(256)), b"x" * 9999, b" " * 99 + b"x", b"a " * 3000, b""]
REAL = [text[:6000].encode() for text in TEXTS[::2]]
PINNED = DATA / "fast-v2.json"


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.load("fast-v2")


@pytest.fixture(scope="module")
def by_byte():
    return Splitter.load(score="surprisal")


def plain_symbols(codec, text, starts):
    """With no cache, filter or memo."""
    data, bounds = Ragged.of_texts([text])
    marks = codec.coder._edges.marks(data, bounds, np.asarray(starts, np.int64))
    return matching.encode(*codec.coder._trie, data, marks, bounds)[0].tolist()


@given(SMALL_TEXTS)
@example("a_b.c'd 12345\n\n    e(._f \n")
def test_a_piece_is_scored_after_the_end_of_the_one_before(splitter, by_byte, text):
    found, before, at = splitter.scores(text), b"\n", 0
    expected = np.zeros_like(found)
    for piece in (piece.encode() for piece in PIECE.findall(text)):
        is_sure = before.endswith(b"\n") or piece[-1:].isdigit()
        bits = by_byte.scores(before[-8:] + piece)[-len(piece) :].sum()
        expected[at], before, at = min(bits, 1024) + 32 * is_sure, piece, at + len(piece)
    assert at == len(expected)
    np.testing.assert_array_equal(found, expected)


@given(st.lists(ANY_BYTES, max_size=4))
@example(ODD + REAL)
def test_the_memo_gives_the_scores_of_the_plain_way(splitter, texts):
    plain = pieces.scores_of_pairs(Ragged.of_texts(texts), splitter._engine().scorer, 1)
    found = np.concatenate([np.zeros(0), *splitter.scores_batch(texts)])
    np.testing.assert_array_equal(found, plain)


@pytest.mark.parametrize("threshold", [None, 0, 2.5, 31.9])
@pytest.mark.parametrize("memo_bytes", [256, 1 << 20])
def test_every_way_gives_the_same_ids_whatever_is_remembered(threshold, memo_bytes, monkeypatch):
    for name in ("MEMO_BYTES", "SMALL_MEMO_BYTES"):
        monkeypatch.setattr(piece_cuts, name, memo_bytes)
    monkeypatch.setattr("compressor.threads.GROUP_BYTES", 20_000)
    splitter, codec = Splitter.load(global_threshold=threshold), Codec.load("fast-v2")
    texts, direct = ODD + REAL, splitter.direct(codec)
    starts = [splitter.cut(scores).tolist() for scores in splitter.scores_batch(texts)]
    expected = [plain_symbols(codec, *pair) for pair in zip(texts, starts, strict=True)]
    for threads in (1, 3):
        joined = Ragged.of_texts(texts)
        assert [s.tolist() for s in splitter.split_joined(joined, threads).rows()] == starts
        assert [s.tolist() for s in codec.encode_batch(texts, starts, threads)] == expected
        assert [s.tolist() for s in direct.encode_batch(joined, threads).rows()] == expected
    assert [direct.encode(text).tolist() for text in texts[::-1]] == expected[::-1]
    if threshold == 2.5:  # so the model was asked, and mattered
        assert expected != [codec.encode(text).tolist() for text in texts]


@given(ANY_BYTES, st.sets(st.integers(0, 200)))
def test_any_bytes_are_coded_alike_at_any_cuts(tokenizer, text, cuts):
    starts, codec = sorted(cut for cut in cuts if cut < len(text)), tokenizer.codec
    assert codec.encode(text, starts).tolist() == plain_symbols(codec, text, starts)
    symbols = tokenizer.encode(text, add_special_tokens=False) - 64
    assert symbols.tolist() == plain_symbols(codec, text, tokenizer.splitter.split(text))
    assert codec.decode_bytes(symbols) == text


def test_a_prompt_that_ends_a_line_begins_the_ids_of_the_whole_text(tokenizer):
    for text in (*REAL, REAL[0].replace(b"\n", b"\r\n")):
        whole = tokenizer.encode(text, add_special_tokens=False).tolist()
        lines = re.findall(rb"[^\n]*\n+|[^\n]+", text)
        coded = tokenizer.encode_batch(lines, add_special_tokens=False)
        assert np.concatenate(coded).tolist() == whole


def test_a_healed_prompt_is_coded_as_the_whole_text_is(tokenizer):
    text = (TEXTS[1][:2500] + " Все люди рождаются 人人生而自由, l’été").encode()
    whole = tokenizer.encode(text).tolist()
    for end in range(len(text)):
        ids = tokenizer.encode_prompt(text[:end], heal=True).ids.tolist()
        assert ids == whole[: len(ids)], end


def test_a_transformer_scores_pieces_too():
    options = {"entropy_model_path": "code-v1", "precision": "fp32", "device": "cpu"}
    scores = Splitter.load(**options, score="piece").scores("import os\n")
    expected = Splitter.load(**options).scores("import os")[-3:].sum()
    assert np.flatnonzero(scores).tolist() == [0, 6, 9] and scores[6] == pytest.approx(expected)


def test_bits_per_byte_are_the_surprisal_of_the_whole_text(splitter, by_byte):
    _, bits = splitter.scores_and_bits(Ragged.of_texts(REAL))
    np.testing.assert_allclose(bits, [by_byte.scores(text).mean() for text in REAL], rtol=1e-5)


def pinned_results(text):
    splitter = Splitter.load("fast-v2")
    found = {"scores": (splitter.scores(text) * 512).tolist()}
    found["ids"] = Tokenizer.load("fast-v2").encode(text).tolist()
    wide = Codec.load(compression_model_path="fast-v2", output_window_size=32)
    return found | {"32": wide.encode(text, splitter.split(text)).tolist()}


def test_fast_v2_never_changes():
    pinned = json.loads(PINNED.read_text())
    assert pinned_results(pinned["text"]) == pinned["results"]
    assert Tokenizer.load("fast-v2").vocab_size == 2**16
