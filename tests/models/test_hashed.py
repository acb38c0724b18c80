"""The hashed model: the kernel against its twin, its file, and the choice of device."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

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
from compressor.models import hashed, hashed_twin
from compressor.models.checkpoint import locate
from compressor.models.hashed_scorer import HashedScorer
from compressor.models.hashed_twin import Twin
from compressor.splitting import methods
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
        found = HashedScorer(arrays, "cpu").score(joined, kind, threads)
        np.testing.assert_array_equal(found, twin.score(joined, kind == "entropy"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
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
    scorer = HashedScorer(arrays, "cpu")
    for opening in (b"def __in", b"        ", b"It was the ", "Привет, ".encode(), b"\x01\x02"):
        texts = Ragged.of_texts([opening + bytes([byte]) for byte in range(256)])
        bits = scorer.score(texts, "surprisal", 1)[texts.bounds[1:] - 1]
        assert np.exp2(-bits).sum() == pytest.approx(1, abs=0.01)
        entropy = scorer.score(texts, "entropy", 1)[len(opening)]
        assert entropy == pytest.approx((np.exp2(-bits) * bits).sum(), abs=0.3)


def test_a_line_scores_alike_wherever_it_stands():
    splitter = Splitter.load(score="surprisal")
    line = "    return value.strip()\n"
    one, other = (splitter.scores(f"{before}\n{line}") for before in ("x", "a = f(b"))
    np.testing.assert_array_equal(one[-len(line) :], other[-len(line) :])
    slots = contexts.slots_after(contexts.new_known(), np.frombuffer(b"\xffab\n", np.uint8), 18)
    assert (slots[3] != slots[0]).all()  # after a newline is not at a text's start


def pinned_results(text):
    from compressor import Codec, Splitter

    found = {
        kind: (Splitter.load(entropy_model_path="fast-v1", score=kind).scores(text) * 4096).tolist()
        for kind in ("word", "surprisal", "entropy")
    }
    starts = Splitter.load("fast-v1").split(text)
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
        "from tests.splitting.test_pieces import test_fast_v2_never_changes as check; check()\n"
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
    (folder / "codebook-ow16.safetensors").unlink()  # which would show any change first
    monkeypatch.setattr(kernels, "score", None)
    for command in ("split", "run", "launch"):
        flags = "--input_file", corpus, "--output_dir", out, "--entropy_model_path", folder
        said = ew.refuses(command, *flags)
        assert cause in said and str(folder / "model.safetensors") in said


def test_a_later_config_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"format": "entropy-window-model", "version": 5}')
    with pytest.raises(CompressorError, match=r"config.json has format version 5"):
        Splitter.load(tmp_path)


@pytest.fixture
def pretended_gpu(monkeypatch):
    """--device mps then runs the twin, on the CPU."""
    monkeypatch.setattr("compressor.models.devices.choose_device", lambda name: torch.device("cpu"))
    return "mps"


def test_auto_is_the_cpu_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    splitter = Splitter.load(device="auto")
    assert splitter.device == "cpu" and methods.choose(splitter.settings).device is None
    assert methods.choose(replace(splitter.settings, device="cuda")).device == "cuda"


def test_a_device_that_gives_other_scores_is_refused(arrays, pretended_gpu, monkeypatch):
    texts, scorer = Ragged.of_texts(REAL), HashedScorer(arrays, pretended_gpu)
    expected = HashedScorer(arrays, "cpu").score(texts, "surprisal", 1)
    np.testing.assert_array_equal(scorer.score(texts, "surprisal", 1), expected)
    monkeypatch.setattr(Twin, "score", lambda *_: expected + 1)
    with pytest.raises(CompressorError, match="gives other scores than the CPU"):
        HashedScorer(arrays, pretended_gpu).score(texts, "surprisal", 1)


@pytest.mark.gpu
def test_a_gpu_gives_the_cuts_of_the_cpu():
    on_gpu, on_cpu = (
        Splitter.load(device=name).split_batch(ODD + REAL) for name in ("cuda", "cpu")
    )
    assert [starts.tolist() for starts in on_gpu] == [starts.tolist() for starts in on_cpu]


@pytest.fixture
def bfloat16_by_default():
    torch.set_default_dtype(torch.bfloat16)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("device", DEVICES)
def test_torchs_default_dtype_changes_no_score(arrays, device, bfloat16_by_default):
    assert_twins_agree(arrays, REAL, device)


@pytest.mark.parametrize("precision", ["auto", "fp32", "exact"])
def test_nor_does_it_change_a_transformers(precision, request):
    def scores():
        options = {"entropy_model_path": "code-v1", "precision": precision, "device": "cpu"}
        return Splitter.load(**options).scores(REAL[0][:500])

    expected = scores()
    request.getfixturevalue("bfloat16_by_default")
    np.testing.assert_array_equal(scores(), expected)


def test_the_device_holds_one_batch_however_long_the_text_or_many_the_threads(arrays, monkeypatch):
    twin, units, held, sizes = Twin(arrays, torch.device("cpu")), Twin._units, [], []

    def within_memory(self, slots, *others):
        if len(slots) > 5000:
            raise torch.OutOfMemoryError("out of memory")
        held.append(len(slots))
        found = units(self, slots, *others)
        sizes.append(sum(held))
        held.pop()
        return found

    monkeypatch.setattr(Twin, "_units", within_memory)
    texts = Ragged.of_texts([b"".join(REAL)])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: twin.score(texts, False), range(4)))
    assert max(sizes) == 4096
    np.testing.assert_array_equal(
        found, [HashedScorer(arrays, "cpu").score(texts, "surprisal", 1)] * 4
    )


def test_the_default_job_loads_no_torch(corpus, out):
    python(
        "import sys; from compressor.cli import main\n"
        "assert main.invoke(main.program, '', sys.argv[1:]) == 0 and 'torch' not in sys.modules",
        "run", "--input_file", corpus, "--output_dir", out, "--output_window_size", 32,
    )  # fmt: skip
