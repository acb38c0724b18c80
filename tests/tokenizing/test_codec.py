import json
import math
import random
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from compressor import Codec, CompressorError, bundled, telemetry
from compressor.coding import prior
from compressor.models import weights
from compressor.models.checkpoint import locate
from tests import twin
from tests.helpers import TEXTS

FLAGS = list(product([True, False], repeat=2))
AWKWARD = [b"", b"x", bytes(range(256)), b" " * 20_000, b"\0" * 500, b"ab" * 9000, b"\xff\xfe"]
pieces = st.one_of(st.binary(max_size=30), st.sampled_from([t[:150].encode() for t in TEXTS]))
byte_strings = st.lists(pieces, max_size=6).map(b"".join)


@pytest.fixture(scope="module")
def codec():
    return Codec.load("code-v1")


@cache
def load(iterative, padding):
    return Codec.load(
        compression_model_path="code-v1",
        iterative_compress=iterative,
        force_padding_to_threshold=padding,
    )


def some_starts(size, seed=0):
    rng = random.Random(seed)
    return [i for i in range(size) if i == 0 or rng.random() < 0.08]


@pytest.mark.parametrize("flags", FLAGS)
@given(data=byte_strings, seed=st.integers(0, 99))
@example(data=b"", seed=0)
def test_any_bytes_round_trip(flags, data, seed):
    codec = load(*flags)
    for starts in (None, some_starts(len(data), seed)):
        assert codec.decode_bytes(codec.encode(data, starts)) == data


@pytest.mark.parametrize("bits", range(8, 21))
def test_every_width_round_trips_through_the_field(bits, make_model):
    model = make_model(dim=8, n_layers=1, n_heads=1, n_kv_heads=1, ffn_dim=8)
    for iterative, padding in FLAGS:
        codec = Codec.load(
            model,
            output_window_size=bits,
            iterative_compress=iterative,
            force_padding_to_threshold=padding,
        )
        for data in [*AWKWARD, TEXTS[0].encode()]:
            symbols = codec.encode(data, some_starts(len(data)))
            assert codec.decode_bytes(codec.from_field(codec.to_field(symbols))) == data
    assert codec.vocab_size == 256 + 2**bits - 320 * (bits >= 12)
    assert codec.window(codec.vocab_size - 257)


@pytest.fixture(scope="module")
def bundled_shares(codec):
    return cache(twin.subtree_shares([codec.window(code) for code in range(65_536)]))


@pytest.mark.parametrize("flags", FLAGS)
def test_kernels_agree_with_the_twin(flags, bundled_shares):
    long = "".join(TEXTS[:9]).encode()[:20_000]  # crosses the kernel's stretches and pieces
    for data in [*AWKWARD, long, *(long[:size] for size in range(1, 14))]:
        for starts in ([0], some_starts(len(data))):
            starts = starts[: len(data)]
            expected = twin.encode(data, starts, bundled_shares, 16, *flags)
            assert load(*flags).encode(data, starts).tolist() == expected


def test_decoding_agrees_with_the_twin(codec, bundled_shares):
    for code in random.Random(0).sample(range(65_536), 300):
        assert codec.window(code) == twin.decode_window(code, bundled_shares, 16)


def test_the_codebook_holds_the_models_likeliest_strings():
    model = weights.load(locate("code-v1"))

    def surprisals(prefix):
        if not prefix:
            return [-math.log2(p) for p in prior.read(bundled.MODELS["code-v1"] / "prior.json")]
        logits = model(torch.tensor([list(prefix)]))[0, -1]
        return (logits.log_softmax(-1) / -math.log(2)).tolist()

    codec = Codec.load(compression_model_path="code-v1", output_window_size=9)
    built = {codec.window(code) for code in range(512)}
    assert len(built & set(twin.likeliest(surprisals, 512))) >= 511  # a float tie at the edge


def test_every_code_decodes_and_codes_sort_as_their_strings(codec):
    strings = [codec.window(code) for code in range(65_536)]
    assert strings == sorted(set(strings))
    assert [s.tolist() for s in codec.encode_batch(strings)] == [[256 + c] for c in range(65_536)]


def certain_of_a(model):
    for parameter in model.layers.parameters():
        parameter.zero_()
    model.tok_embeddings.weight.fill_(1)
    model.output.weight.zero_()
    model.output.weight[ord("a")] = 50


@pytest.mark.parametrize("bits", [8, 12, 32])
@pytest.mark.slow
def test_a_model_certain_of_one_byte(bits, make_model, tmp_path):
    (tmp_path / "prior.json").write_text(json.dumps({"97": 1}))
    codec = Codec.load(
        make_model(certain_of_a),
        output_window_size=bits,
        firstbyte_prob_path=tmp_path / "prior.json",
    )
    for data in [*(d[:600] for d in AWKWARD), b"a" * 1000, b"aab" * 50]:
        assert codec.decode_bytes(codec.encode(data)) == data
    assert np.diff(codec.offsets(codec.encode(b"a" * 130))).max() == 64
    assert codec.encode(b"b").tolist() == [ord("b")]


def test_a_code_the_codebook_does_not_hold(make_model, tmp_path):
    (tmp_path / "prior.json").write_text(json.dumps({"97": 1}))
    codec = Codec.load(make_model(max_seqlen=2), firstbyte_prob_path=tmp_path / "prior.json")
    assert codec.window(256) == b"a\xff"
    with pytest.raises(CompressorError, match="symbol 513 at index 0 is not in the codebook"):
        codec.window(257)


@pytest.mark.parametrize("symbols", [[-1], [65_792], [2**62], [1.5], [[1]]])
def test_bad_symbols(codec, symbols):
    with pytest.raises(CompressorError):
        codec.decode_bytes(symbols)


@pytest.mark.parametrize("starts", [[0, 5], [-1], [2, 1], [1, 1], [0.5]])
def test_bad_starts(codec, starts):
    with pytest.raises(CompressorError, match="starts"):
        codec.encode("hello", starts)


def test_text_is_never_altered(codec):
    with pytest.raises(CompressorError, match="lone surrogate"):
        codec.encode("a\ud83d")
    with pytest.raises(CompressorError, match="decode_bytes"):
        codec.decode([0xC3])
    with pytest.raises(TypeError, match="list of texts"):
        codec.encode_batch("one text")


def test_batch_equals_single(codec):
    texts = TEXTS * 3
    starts = [np.arange(0, len(text.encode()), 11) for text in texts]
    batch = codec.encode_batch(texts, starts, num_threads=3)
    assert all(map(np.array_equal, batch, map(codec.encode, texts, starts)))
    assert codec.decode_batch(batch) == texts
    assert batch[0].dtype == np.int64 and max(map(max, batch)) < codec.vocab_size == 65_792


@pytest.mark.parametrize("pack_bits", [16, 8, 4])
def test_offsets_and_pack_bits(pack_bits):
    codec, data = (
        Codec.load(compression_model_path="code-v1", pack_bits=pack_bits),
        TEXTS[0].encode() + b"\x01\x02",
    )
    symbols = codec.encode(data, [0, 7])
    spans = codec.offsets(symbols)
    assert 7 in spans[:, 0] and symbols.max() < codec.vocab_size and spans[-1, 1] == len(data)
    for start, end in np.unique(spans, axis=0):
        assert codec.decode_bytes(symbols[spans[:, 0] == start]) == data[start:end]
    assert codec.to_field(symbols) == Codec.load("code-v1").to_field(
        Codec.load("code-v1").encode(data, [0, 7])
    )


def test_a_built_codebook_is_cached(make_model, monkeypatch):
    model = make_model(seed=5)
    first = Codec.load(model, output_window_size=8)
    monkeypatch.setattr(weights, "load", None)
    assert Codec.load(model, output_window_size=8).fingerprint == first.fingerprint


@pytest.mark.parametrize(("name", "most"), [("code-v1", 8_000_000), ("fast-v1", 12_000_000)])
def test_the_bundled_files_are_small_and_need_no_build(name, most):
    assert sum(p.stat().st_size for p in bundled.MODELS[name].iterdir()) < most
    shipped = Codec.load(codebook=name).codebook
    assert Codec.load(compression_model_path=name).codebook.path == shipped.path


def test_a_callback_hears_spans_and_cannot_stop_the_work(codec, caplog):
    heard = []
    removers = [telemetry.add_callback(lambda span: 1 / 0), telemetry.add_callback(heard.append)]
    for _ in range(3):
        assert codec.encode_batch(["abc"])
    for remove in removers:
        remove()
    codec.encode_batch(["abc"])
    assert [(span.name, span.bytes) for span in heard] == [("coding", 3)] * 3
    assert heard[0].host and heard[0].peak_memory and caplog.text.count("callback raised") == 1
