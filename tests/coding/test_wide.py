import json
import os
from functools import cache

import numpy as np
import pytest
import torch

from compressor import Codec, CompressorError, Splitter
from compressor.coding import exact_wide
from compressor.models import exact as exact_model
from compressor.models.config import ModelConfig
from compressor.models.exact import ExactModel
from tests import twin
from tests.helpers import DATA, TEXTS, python
from tests.tokenizing.test_codec import AWKWARD, FLAGS, certain_of_a, some_starts

PINNED = DATA / "exact-vectors.json"
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
DECODE_ELSEWHERE = """
import json, sys, torch
from compressor import Codec
torch.set_num_threads(1)
assert torch.backends.cpu.get_cpu_capability() in ("DEFAULT", "NO AVX")
for path, symbols, texts in json.load(open(sys.argv[1])):
    codec = Codec.load(path, max_compression_batch_size=1, device="cpu")
    assert codec.decode_batch(symbols) == texts
"""


@pytest.mark.slow
def test_decodes_at_another_batch_size_thread_count_and_instruction_set(splitter, tmp_path):
    texts = [text[200:330] for text in TEXTS[::9]]
    cases = []
    for bits in (24, 32, 64):
        codec = Codec.load(
            compression_model_path="code-v1",
            output_window_size=bits,
            max_compression_batch_size=256,
        )
        coded = codec.encode_batch(texts, splitter.split_batch(texts), num_threads=2)
        cases.append((str(codec.codebook.path), [s.tolist() for s in coded], texts))
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    other = {"ATEN_CPU_CAPABILITY": "default", "OMP_NUM_THREADS": "1"}
    python(DECODE_ELSEWHERE, tmp_path / "cases.json", env=os.environ | other)


@pytest.mark.parametrize("device", DEVICES)
def test_stored_vectors_pin_the_integers(device):
    pinned = json.loads(PINNED.read_text())
    for bits, symbols in pinned["symbols"].items():
        codec = Codec.load(
            compression_model_path="code-v1", output_window_size=int(bits), device=device
        )
        assert codec.encode(pinned["text"], pinned["starts"]).tolist() == symbols
        assert codec.decode(symbols) == pinned["text"]
    for kind, units in pinned["scores_times_4096"].items():
        scores = Splitter.load(
            entropy_model_path="code-v1", precision="exact", score=kind, device=device
        ).scores(pinned["text"])
        assert (scores * 4096).tolist() == units


@pytest.mark.parametrize("scale", [None, 1, 300])
def test_the_fused_cpu_steps_equal_the_torch_ones(scale, make_model, monkeypatch):
    def enlarge(model):  # at 300, far enough to reach every clamp
        for parameter in model.layers.parameters():
            parameter *= scale if parameter.ndim == 2 else 1

    model = str(make_model(enlarge, sliding_window=5)) if scale else "code-v1"
    text = TEXTS[2][:1500]

    def results():
        symbols = Codec.load(
            compression_model_path=model, output_window_size=64, device="cpu"
        ).encode(text, range(0, 1500, 30))
        scores = Splitter.load(entropy_model_path=model, precision="exact", device="cpu").scores(
            text
        )
        return symbols.tolist(), scores.tolist()

    fused = results()
    monkeypatch.setattr(exact_model, "FUSED_ON", ())
    assert results() == fused


@pytest.mark.parametrize("bits", [21, 32, 64])
def test_kernels_agree_with_the_twin(bits, make_model):
    folder = make_model(sliding_window=3)
    codebook = Codec.load(folder, output_window_size=bits).codebook
    model = ExactModel(ModelConfig(**codebook.about["model"]), codebook.arrays, torch.device("cpu"))

    @cache
    def frequencies(prefix):
        if not prefix:
            return codebook.arrays["prior"].tolist()
        memory, path = model.new_cache(64), np.arange(64)[None]
        for length, byte in enumerate(prefix, 1):
            counts = model.step(np.array([byte]), path, np.array([length]), memory)
        return counts[0].tolist()

    shares, data = twin.remainder_shares(frequencies), TEXTS[0].encode()[:120] + b"\x01\xfe"
    starts = some_starts(len(data))
    for iterative, padding in FLAGS:
        options = {"iterative_compress": iterative, "force_padding_to_threshold": padding}
        codec = Codec.load(folder, output_window_size=bits, **options)
        expected = []
        for item in twin.encode(data, starts, shares, bits, iterative, padding):
            shifts = range(bits - codec.pack_bits, -1, -codec.pack_bits)
            pieces = [256 + (item - 256 >> shift) % 2**codec.pack_bits for shift in shifts]
            expected += pieces if item >= 256 else [item]
        assert codec.encode(data, starts).tolist() == expected
    for code in (0, 12_345, 2**bits // 3, 2**bits - 2):
        assert codec.window(code) == twin.decode_window(code, shares, bits)


def test_a_small_tree_changes_no_code(make_model, monkeypatch):
    folder = make_model()
    texts = [*(data[:300] for data in AWKWARD), TEXTS[1].encode()[:1500]]
    starts = [some_starts(len(text)) for text in texts]
    expected = Codec.load(folder, output_window_size=40).encode_batch(texts, starts)
    monkeypatch.setattr(exact_wide, "TREE_BYTES", 0)
    small = Codec.load(folder, output_window_size=40, max_compression_batch_size=3)
    assert all(map(np.array_equal, small.encode_batch(texts, starts), expected))
    assert small.decode_bytes_batch(expected) == texts
    assert len(small.coder._walker._tree.free) < 400 * exact_wide.MOST_THREADS


def test_codes_no_string_has_and_broken_codes_are_refused(make_model):
    codec = Codec.load(make_model(certain_of_a), output_window_size=32)
    with pytest.raises(CompressorError, match="not in the codebook"):
        codec.window(2**31)
    with pytest.raises(CompressorError, match="short of its 2 symbols"):
        codec.decode_bytes([300, 65])


@pytest.mark.slow
def test_exact_scores_cost_under_three_percent_and_ignore_the_batch():
    texts = [text[:600] for text in TEXTS[::6]]
    exact = Splitter.load(entropy_model_path="code-v1", precision="exact").scores_batch(texts)
    floats = np.concatenate(
        Splitter.load(entropy_model_path="code-v1", precision="fp32").scores_batch(texts)
    )
    assert abs(np.concatenate(exact).mean() / floats.mean() - 1) < 0.03
    assert np.abs(np.concatenate(exact) - floats).max() < 0.1
    alone = Splitter.load(
        entropy_model_path="code-v1", precision="exact", max_entropy_batch_size=1, num_threads=1
    )
    assert all(np.array_equal(alone.scores(t), s) for t, s in zip(texts, exact, strict=True))
