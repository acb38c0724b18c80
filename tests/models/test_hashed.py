"""The hashed model: the kernel against its twin, its file, and the choice of device."""

import json
import os
import shutil
import time
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compressor import CompressorError, Splitter, bundled
from compressor.arrayfile import ArrayFile
from compressor.kernels import contexts
from compressor.kernels import hashed as kernels
from compressor.kernels.arrays import Ragged
from compressor.models import hashed, hashed_scorer, hashed_twin
from compressor.models.checkpoint import locate
from compressor.models.hashed_scorer import HashedScorer
from compressor.models.hashed_twin import Twin
from tests.helpers import DATA, TEXTS, python

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
ODD = [b"", b"a", b"\n\n", bytes(range(256)), b"\xff\xffa\0\0b", b"x" * 999, "中文 é".encode(), b""]
REAL = [text[:3000].encode() for text in TEXTS[::4]]
PINNED = DATA / "format-4" / "fast-v1.json"


@pytest.fixture(scope="module")
def arrays():
    return hashed.read(locate("fast-v1"), hashed.TEXT)


def wild_arrays():
    """Weights so large that sums clip and logits wrap round, with every tag owning its row."""
    rng = np.random.default_rng(0)
    rows = rng.integers(-128, 128, (64 + 8, 32), np.int8)
    heads = np.pad(rng.integers(-63, 64, (17, 16, 31), np.int8), ((0, 0), (0, 0), (0, 1)))
    return {"rows": rows, "heads": heads, "biases": rng.integers(-30000, 30000, (17, 16), np.int16)}


def assert_twins_agree(arrays, texts, device="cpu", threads=1):
    joined, twin = Ragged.of_texts(texts), Twin(arrays, torch.device(device))
    for kind in ("surprisal", "entropy"):
        found = HashedScorer(arrays, "cpu", 1).score(joined, kind, threads)
        np.testing.assert_array_equal(found, twin.score(joined, kind == "entropy"))


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_and_its_twin_give_the_same_integers(arrays, device, monkeypatch):
    monkeypatch.setattr(hashed_twin, "GROUP_BYTES", 5000)
    monkeypatch.setattr(hashed_twin, "BATCH_BYTES", 1000)
    monkeypatch.setattr("compressor.threads.GROUP_BYTES", 4000)
    assert_twins_agree(arrays, ODD + REAL, device, threads=3)
    assert_twins_agree(wild_arrays(), ODD + REAL[:2], device)


@given(st.lists(st.binary(max_size=80) | st.text("ab \n.é").map(str.encode), max_size=4))
def test_they_agree_on_any_bytes(texts):
    assert_twins_agree(wild_arrays(), texts)


def test_the_scores_are_those_of_a_distribution(arrays):
    scorer = HashedScorer(arrays, "cpu", 1)
    for opening in (b"def __in", b"        ", b"It was the ", "Привет, ".encode(), b"\x01\x02"):
        texts = Ragged.of_texts([opening + bytes([byte]) for byte in range(256)])
        bits = scorer.score(texts, "surprisal", 1)[texts.bounds[1:] - 1]
        assert np.exp2(-bits).sum() == pytest.approx(1, abs=0.01)
        entropy = scorer.score(texts, "entropy", 1)[len(opening)]
        assert entropy == pytest.approx((np.exp2(-bits) * bits).sum(), abs=0.3)


def test_a_line_scores_alike_wherever_it_stands(splitter):
    line = "    return value.strip()\n"
    one, other = (splitter.scores(f"{before}\n{line}") for before in ("x", "a = f(b"))
    np.testing.assert_array_equal(one[-len(line) + 4 :], other[-len(line) + 4 :])
    slots = contexts.slots_of(np.frombuffer(b"ab\nc", np.uint8), 18)
    assert (slots[3] != slots[0]).all()  # after a newline is not at a text's start


def pinned_results(text):
    from compressor import Codec, Splitter

    found = {
        kind: (Splitter.load(score=kind, device="cpu").scores(text) * 4096).tolist()
        for kind in ("word", "surprisal", "entropy")
    }
    starts = Splitter.load().split(text)
    for bits in (16, 32):
        codec = Codec.load(compression_model_path="fast-v1", output_window_size=bits)
        found[str(bits)] = codec.encode(text, starts).tolist()
    return found


def test_fast_v1_never_changes():
    pinned = json.loads(PINNED.read_text())
    assert pinned_results(pinned["text"]) == pinned["results"]


@pytest.mark.slow
def test_a_cpu_without_avx2_gives_the_same():
    code = (
        "from tests.models.test_hashed import *; test_fast_v1_never_changes()\n"
        "assert_twins_agree(wild_arrays(), ODD + REAL[:2])\n"
        "from compressor.kernels.hashed import score\n"
        "assert '+avx2' not in score.targetctx.codegen().magic_tuple()[2]"
    )
    python(code, env=os.environ | {"NUMBA_CPU_NAME": "generic"})


def rewrite(path, edit, version=hashed.FILE_VERSION):
    arrays = dict(ArrayFile.read(path).arrays)
    edit(arrays)
    ArrayFile.of({"version": version, "kind": "hashed"}, arrays).write(path)


DAMAGE = {
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:-1000]),
    "format version 5": lambda path: rewrite(path, lambda arrays: None, 5),
    "lacks the array windows.heads": lambda path: rewrite(path, lambda a: a.pop("windows.heads")),
    "misshapen: text.rows": lambda path: rewrite(
        path, lambda a: a.update({"text.rows": a["text.rows"][:-1]})
    ),
    "misshapen: text.biases": lambda path: rewrite(
        path, lambda a: a.update({"text.biases": a["text.biases"].astype("<i4")})
    ),
    "weights out of range": lambda path: rewrite(
        path, lambda a: a.update({"text.heads": np.full_like(a["text.heads"], -128)})
    ),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_model_file_is_refused_by_name(cause, tmp_path, corpus, out, ew, monkeypatch):
    folder = shutil.copytree(bundled.MODELS["fast-v1"], tmp_path / "model")
    DAMAGE[cause](folder / "model.safetensors")
    monkeypatch.setattr(kernels, "score", None)
    for command in ("split", "run", "launch"):
        flags = "--input_file", corpus, "--output_dir", out, "--entropy_model_path", folder
        said = ew.refuses(command, *flags)
        assert cause in said and str(folder / "model.safetensors") in said


def test_a_later_config_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format": "entropy-window-model", "version": 4}')
    with pytest.raises(CompressorError, match=r"config.json has format version 4"):
        Splitter.load(tmp_path)


class FakeGpu:
    """Answers from the CPU. Each of its calls takes `seconds` on a clock that the test owns."""

    def __init__(self, arrays, monkeypatch, seconds, error=0.0):
        self.calls, self.now, self._seconds, self._error = 0, 0.0, seconds, error
        self._scorer = HashedScorer(arrays, "cpu", 1)
        monkeypatch.setattr(hashed_scorer, "has_gpu_driver", lambda: True)
        monkeypatch.setattr(hashed_scorer, "LEAST_GPU_BYTES", 1000)
        monkeypatch.setattr(HashedScorer, "_load_twin", lambda *_: (self, "cuda:0"))
        monkeypatch.setattr(time, "perf_counter", self.tick)

    def tick(self):
        self.now += 1
        return self.now

    def score(self, texts, by_entropy):
        self.calls, self.now = self.calls + 1, self.now + self._seconds
        return self._scorer.score(texts, "surprisal", 1) + self._error


@pytest.mark.parametrize(
    ("seconds", "error", "device"), [(-0.5, 0, "cuda:0"), (0.5, 0, "cpu"), (-0.5, 1, "cpu")]
)
def test_auto_takes_a_gpu_only_if_it_is_right_and_faster(
    arrays, monkeypatch, seconds, error, device
):
    gpu, scorer = FakeGpu(arrays, monkeypatch, seconds, error), HashedScorer(arrays, "auto", 1)
    small, large = Ragged.of_texts([b"short"]), Ragged.of_texts(REAL)
    scorer.score(small, "surprisal", 1)
    assert gpu.calls == 0
    expected = HashedScorer(arrays, "cpu", 1).score(large, "surprisal", 1)
    np.testing.assert_array_equal(scorer.score(large, "surprisal", 1), expected)
    calls = gpu.calls
    scorer.score(small, "surprisal", 1), scorer.score(large, "surprisal", 1)
    assert (scorer.device, gpu.calls - calls) == (device, device != "cpu")
    gpu.score = Mock(side_effect=torch.OutOfMemoryError)
    np.testing.assert_array_equal(scorer.score(large, "surprisal", 1), expected)


def test_the_default_job_loads_no_torch(corpus, out):
    python(
        "import sys; from compressor.cli import main\n"
        "assert main.invoke(main.program, '', sys.argv[1:]) == 0 and 'torch' not in sys.modules",
        "run", "--input_file", corpus, "--output_dir", out, "--output_window_size", 32,
    )  # fmt: skip
