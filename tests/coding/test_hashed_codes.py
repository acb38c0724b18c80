"""The hashed model's codes: listed, wide and fuzzy."""

from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import Codec, CompressorError
from compressor.coding import wide
from compressor.kernels import hashed as kernels
from compressor.models import hashed, hashed_twin
from tests import twin
from tests.helpers import TEXTS, read_jsonl


@cache
def load(bits, **options):
    return Codec.load(compression_model_path="fast-v2", output_window_size=bits, **options)


def shares_of(codebook):
    """The range's division, nibble by nibble, in Python's own integers."""
    import torch

    table = hashed.for_kernels(hashed.checked(codebook, hashed.WINDOWS))

    def divide(room, weights):
        sums = [0, *accumulate(weight + 1 for weight in weights)]
        bounds = [(room * below + sums[-1] // 2) // sums[-1] for below in sums]
        return [high - low for low, high in pairwise(bounds)]

    def shares(prefix, room):
        if not prefix:
            return np.diff(wide.first_bounds(codebook)).tolist()
        strings, lengths = np.array([list(prefix)], np.uint8), np.array([len(prefix)])
        logits = kernels.next_logits(table, kernels.new_scratch(), strings, lengths)[0]
        logits[0, 15] = -32768
        high, *lows = hashed_twin._softmax(torch.tensor(logits).int())[1].tolist()
        rooms = zip(divide(room, high), lows, strict=True)
        return [share for its_room, low in rooms for share in divide(its_room, low)]

    return shares


@pytest.mark.parametrize("bits", [21, 32, 64])
@pytest.mark.parametrize("flags", [True, False])
def test_wide_codes_are_the_plain_coders(bits, flags, splitter):
    options = {"iterative_compress": flags, "force_padding_to_threshold": flags}
    codec = load(bits, pack_bits=1, **options)
    data = (
        TEXTS[0][2000:2300].encode()
        + b" " * 150
        + "😀é中 рождаются свободными".encode()
        + b"\xff\x00\xfe"
    )
    starts = splitter.split(data)[::3]
    items = twin.encode(data, starts.tolist(), shares_of(codec.codebook), bits, flags, flags, True)
    as_bits = lambda code: [256 + int(bit) for bit in f"{code:0{bits}b}"]  # noqa: E731
    expected = [s for item in items for s in (as_bits(item - 256) if item > 255 else [item])]
    assert codec.encode(data, starts).tolist() == expected
    assert codec.decode_bytes(expected) == data


@given(st.lists(st.binary(max_size=90) | st.text().map(str.encode)), st.sampled_from([24, 64]))
def test_any_bytes_come_back(splitter, texts, bits):
    codec = load(bits)
    assert codec.decode_bytes_batch(codec.encode_batch(texts, splitter.split_batch(texts))) == texts


def test_threads_change_no_wide_code(splitter):
    starts = splitter.split_batch(TEXTS)
    one, three = (load(32).encode_batch(TEXTS, starts, threads) for threads in (1, 3))
    assert all(map(np.array_equal, one, three)) and load(32).decode_batch(one) == TEXTS


def test_a_code_is_some_windows_or_is_refused():
    codec, spelled = load(64), 0
    for code in [2**64 - 1, *np.random.default_rng(0).integers(2**63, size=200).tolist()]:
        try:
            window = codec.window(code)
        except CompressorError:
            continue
        spelled += 1
        pieces = (codec.encode(window) - 256).tolist()
        assert sum(piece << 16 * (3 - at) for at, piece in enumerate(pieces)) == code
    assert 0 < spelled < 201


def test_fuzzy_windows_are_longer_and_verify(ew, corpus, tmp_path):
    sizes = []
    for name, flags in {"lossless": [], "fuzzy": ["--fuzzy"]}.items():
        place = "--input_file", corpus, "--output_dir", tmp_path / name
        ew("run", *place, "--output_window_size", 12, *flags)
        ew("verify", "--input_file", tmp_path / name)
        sizes.append(sum(len(r["m1_ac_ow12"]) for r in read_jsonl(tmp_path / name / corpus.name)))
    assert sizes[1] < sizes[0]


def longest_matches(data, strings):
    at = 0
    while at < len(data):
        sizes = (n for n in range(min(64, len(data) - at), 0, -1) if data[at : at + n] in strings)
        size = next(sizes, 1)
        yield strings.get(data[at : at + size], data[at])
        at += size


@pytest.mark.parametrize(("model", "bits"), [("fast-v2", 12), ("fast-v1", 16)])
def test_a_listed_window_is_the_longest_match_and_ends_on_a_character(model, bits):
    codec = Codec.load(compression_model_path=model, output_window_size=bits)
    strings = {string: 256 + code for code, string in enumerate(codec.listed.strings[256:])}
    assert len(strings) == codec.vocab_size - 256 and list(strings) == sorted(strings)
    for text in (TEXTS[0], "Все люди рождаются свободными. 人人生而自由 😀", "é" * 9000):
        data = text.encode()
        symbols = codec.encode(data)
        assert symbols.tolist() == list(longest_matches(data, strings))
        for start, end in codec.offsets(symbols).tolist():
            if end < len(data) and data[end] & 0xC0 == 0x80:  # then it is part of one character
                assert all(byte & 0xC0 == 0x80 for byte in data[start + 1 : end])
