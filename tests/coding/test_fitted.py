"""The coder for codebooks whose strings lack some of their prefixes."""

import pickle
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import Codec, CompressorError
from compressor.arrayfile import ArrayFile
from compressor.coding import fitted, piece_kernel, pieces
from compressor.settings import CodeSettings
from tests import twin
from tests.helpers import TEXTS

EDGES = pieces.Edges(Codec.load("general-v1").codebook.arrays)
ATOMS = [b"a", b"b", b"ab", b" ", b".", b"(", b"\n", b"1", b"'", "я".encode(), "中".encode(),
         "😀".encode(), b"\xe4", b"\xb8", b"\xff", b"\0", b"a" * 30]  # fmt: skip


def made_of_atoms(most):
    return st.lists(st.sampled_from(ATOMS), max_size=most).map(b"".join)


def codec_of(strings, costs=None, edges=EDGES):
    costs = np.full(256 + len(strings), 9) if costs is None else costs
    file = fitted.build(sorted(strings), np.array(costs, "u1"), edges, 12, {}, np.zeros(0, "i8"))
    return Codec(file, CodeSettings())


def windows(codec, text, starts=None):
    data = text.encode() if isinstance(text, str) else text
    return [data[start:end] for start, end in codec.offsets(codec.encode(data, starts))]


def edges_of(data):
    return set(np.flatnonzero(EDGES.marks(*pieces.end_to_end([data]))).tolist())


@pytest.mark.parametrize(
    "text",
    [
        "def| get|_name|(|self|):\n   | return| self|.|_name|[|123|456|7|]",
        "It|'s| John|’s|,| isn|'t| it|? '|No|'",
        "Привет|,| мир|!| naïve| हिन्दी| می\u200cخواهم",
        "用|Python|写的程序です|。|ภาษาไทย|😀❤️|ok",
    ],
)
def test_pieces(text):
    data = text.replace("|", "").encode()
    found = sorted(edges_of(data))
    assert "|".join(data[a:b].decode() for a, b in pairwise(found)) == text


@given(st.text("aZ _.(\n12", max_size=40))
def test_ascii_pieces_follow_their_pattern(text):
    pattern = r"[ ._]?[a-zA-Z]+|\d{1,3}|(?:(?![ ._][a-zA-Z])[^a-zA-Z\d])+"
    assert edges_of(text.encode()) == {0, *(m.end() for m in re.finditer(pattern, text))}


@st.composite
def cases(draw):
    """A text, cuts, and a codebook of stretches of that text, so that they do match."""
    data = draw(made_of_atoms(60))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    spans = zip(rng.integers(len(data) + 1, size=80), rng.geometric(0.15, 80), strict=True)
    strings = sorted({s for at, n in spans if 1 < len(s := data[at : at + n]) <= 56})
    cuts = (
        sorted(set(rng.integers(len(data), size=draw(st.integers(0, 4))).tolist())) if data else []
    )
    return data, cuts, strings, rng.integers(1, 6, 256 + len(strings)).tolist()


@given(cases(), st.booleans())
def test_the_kernel_agrees_with_its_twin(case, with_edges):
    data, cuts, strings, costs = case
    codec = codec_of(strings, costs, EDGES if with_edges else pieces.no_edges())
    edges = edges_of(data) if with_edges else set()
    symbols = codec.encode(data, cuts)
    assert symbols.tolist() == twin.encode_fitted(data, edges, set(cuts), strings, costs)
    assert codec.decode_bytes(symbols) == data
    batch = codec.encode_batch([b"", data, data[:9], data], [None, cuts, None, cuts])
    assert batch[1].tolist() == batch[3].tolist() == symbols.tolist()


@given(cases(), made_of_atoms(200))
def test_what_the_cache_has_seen_changes_no_symbol(case, other):
    data, _, strings, costs = case
    codec = codec_of(strings, costs)
    for text in (other, data, data + other, b"", data):
        expected = twin.encode_fitted(text, edges_of(text), set(), strings, costs)
        assert codec.encode(text).tolist() == expected


def test_the_cached_way_agrees_with_the_walk_on_real_and_long_texts(general):
    alike = " ".join(f"abcdefgh{a}{b}ijklmnop" for a in "qrs" for b in "tuv")  # they hash alike
    whole = "".join(TEXTS)
    texts = [*TEXTS, alike * 2, whole * (piece_kernel._USUAL_BYTES // len(whole) + 1)]
    walked = [general.encode(text, [0]) for text in texts]
    assert all(map(np.array_equal, map(general.encode, texts), walked))
    assert all(map(np.array_equal, general.encode_batch(texts * 2, num_threads=3), walked * 2))


@given(cases(), st.integers(0, 999), st.sampled_from([2, 5, 12]))
def test_any_automaton_of_edges(case, seed, states):
    data, _, strings, costs = case
    moves = np.random.default_rng(seed).integers(4 * states, size=states * EDGES.tables[1].shape[1])
    edges = pieces.Edges(EDGES.arrays | {"moves": moves})
    places = set(np.flatnonzero(edges.marks(*pieces.end_to_end([data]))).tolist())
    expected = twin.encode_fitted(data, places, set(), strings, costs)
    assert codec_of(strings, costs, edges).encode(data).tolist() == expected


@given(cases())
def test_a_prefix_codes_as_the_whole_but_for_64_bytes(case):
    data, _, strings, costs = case
    codec = codec_of(strings, costs)
    whole = codec.encode(data)
    starts = codec.offsets(whole)[:, 0]
    for size in range(len(data)):
        settled = (starts <= size - 64).sum()
        assert codec.encode(data[:size])[:settled].tolist() == whole[:settled].tolist()


def test_real_prompts_code_as_their_texts_do():
    codec, rng = Codec.load("general-v1"), np.random.default_rng(0)
    for text in [*TEXTS, "中文没有空格" * 40, "=" * 999, " " * 999]:
        data = text.encode()
        whole = codec.encode(data)
        starts = codec.offsets(whole)[:, 0]
        for size in rng.integers(len(data), size=10):
            settled = (starts <= size - 64).sum()
            assert (codec.encode(data[:size])[:settled] == whole[:settled]).all()


@given(
    st.binary(max_size=300) | st.text(max_size=100).map(lambda t: t.encode(errors="surrogatepass"))
)
def test_any_bytes_round_trip(general, data):
    symbols = general.from_field(general.to_field(general.encode(data)))
    assert general.decode_bytes(symbols) == data


@pytest.fixture(scope="module")
def general():
    return Codec.load("general-v1")


def test_a_window_crosses_an_edge_only_from_edge_to_edge():
    codec = codec_of([b"if not", b"if no", b"f not", b" nothing", b"if"])
    assert windows(codec, "if not") == [b"if not"]
    assert windows(codec, "if nothing") == [b"if", b" nothing"]
    assert b"f not" not in windows(codec, "elf not")
    assert windows(codec, "if not", [0, 2])[0] == b"if"


def test_an_unknown_word_is_spelled_the_likeliest_way():
    strings = [b"query", b"querys", b"set", b"et"]
    for rare, expected in ((b"querys", [b"query", b"set"]), (b"set", [b"querys", b"et"])):
        costs = [99] * 256 + [50 if s == rare else 9 for s in sorted(strings)]
        assert windows(codec_of(strings, costs), "queryset") == expected


def test_long_near_misses_are_coded():
    """Every place begins a match that fails at its last byte: the most work there can be."""
    codec, data = codec_of([b"a" * 55 + b"b", b"a " * 27 + b"b"]), b"a" * 200_000 + b"a " * 100_000
    assert codec.encode(data).tolist() == list(data)


def test_codes_sort_as_their_strings_and_ids_fit_16_bits(general):
    strings = [general.window(code) for code in range(general.vocab_size - 256)]
    assert strings == sorted(set(strings)) and 64 + general.vocab_size == 1 << 16
    with pytest.raises(CompressorError, match="not in the codebook"):
        general.window(len(strings))


def test_pickles_and_other_symbol_widths(general):
    text = TEXTS[0]
    assert (pickle.loads(pickle.dumps(general)).encode(text) == general.encode(text)).all()
    halves = Codec.load("general-v1", pack_bits=8)
    assert halves.vocab_size == 512 and halves.decode(halves.encode(text)) == text


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("costs", lambda a: a[:-1]),
        ("moves", lambda a: a + 400),
        ("moves", lambda a: a[:-1]),
        ("class_ids", lambda a: a + 200),
        ("class_starts", lambda a: a[::-1]),
        ("class_starts", lambda a: a * 9999),
        ("strings", lambda a: np.where(np.arange(len(a)) == 256, 255, a).astype("u1")),
        ("strings", lambda a: np.roll(a, 1)),
        ("offsets", lambda a: np.append(a[:-1], a[-2] + 1).astype("u4")),
    ],
)
def test_an_inconsistent_codebook_is_refused(name, change):
    good = codec_of([b"ab", b"cd"]).codebook
    bad = ArrayFile.of(good.about, good.arrays | {name: change(good.arrays[name])})
    with pytest.raises(CompressorError, match="not a consistent codebook"):
        Codec(bad, CodeSettings()).encode("abcd")
