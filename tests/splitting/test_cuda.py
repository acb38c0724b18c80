"""What only CUDA shows: the fused kernels, and living beside other users of the GPU."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from compressor import Splitter
from compressor.models import checked, tuned
from tests.helpers import python
from tests.splitting.test_scores import ODD, SHORT

pytestmark = pytest.mark.gpu


def scores(splitter):
    return np.concatenate(splitter.scores_batch(ODD + SHORT))


@pytest.mark.parametrize(
    "shape",
    [
        {"dim": 200, "n_heads": 3, "n_kv_heads": 1, "head_dim": 40, "ffn_dim": 530},
        {"dim": 256, "n_heads": 2, "n_kv_heads": 2, "head_dim": 128, "ffn_dim": 704},
        {"sliding_window": 20},
    ],
    ids=["odd sizes", "wide heads", "a window"],
)
@pytest.mark.parametrize("tree_from", [0, 10**9], ids=["tree", "packed"])
def test_the_kernels_follow_the_model(shape, tree_from, make_model, monkeypatch, caplog):
    def sharpen(model):  # so that it matters which rows are attended to
        for layer in model.layers:
            layer.attention.wq.weight *= 8

    # In fp32, so that rounding cannot hide a fault.
    monkeypatch.setattr(tuned, "has_bf16", lambda device: False)
    monkeypatch.setattr(checked, "_ways", lambda fused, ways=checked._ways: ways(True))
    monkeypatch.setattr(tuned, "TREE_FROM_PARAMETERS", tree_from)
    folder = make_model(sharpen, **shape)
    expected = scores(Splitter.load(folder, device="cpu", precision="fp32"))
    np.testing.assert_allclose(scores(Splitter.load(folder, device="cuda")), expected, atol=2e-3)
    assert "Warning" not in caplog.text


def test_a_kept_splitter_outlives_more_splitters_than_there_are_streams(caplog):
    kept = Splitter.load(entropy_model_path="code-v1", device="cuda")
    expected = scores(kept)
    for _ in range(40):
        Splitter.load(entropy_model_path="code-v1", device="cuda").split(SHORT[0])
        gc.collect()
        torch.cuda.empty_cache()
        np.testing.assert_array_equal(scores(kept), expected)
    assert "Warning" not in caplog.text


def test_the_callers_graph_outlives_our_splitters():
    left, right = (torch.randn(n, 32768, device="cuda", dtype=torch.bfloat16) for n in (64, 640))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        expected = left @ right.T  # a long sum, for which cuBLAS uses its workspace
    with torch.cuda.graph(graph, stream=stream):
        product = left @ right.T
    for _ in range(40):
        Splitter.load(entropy_model_path="code-v1", device="cuda").split(SHORT[0])
        gc.collect()
        torch.cuda.empty_cache()
        graph.replay()
        assert torch.equal(product, expected)


def test_splitters_load_and_score_on_many_threads_at_once(caplog):
    expected = scores(Splitter.load(entropy_model_path="code-v1", device="cuda"))
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(
            lambda _: scores(Splitter.load(entropy_model_path="code-v1", device="cuda")), range(16)
        ):
            np.testing.assert_array_equal(found, expected)
    assert "Warning" not in caplog.text


def test_scoring_leaves_the_threads_device_and_stream_alone(monkeypatch):
    """Either call makes a context on the device that it returns to, which is GPU 0 at first."""
    calls = []
    for name in ("_cuda_setStream", "_cuda_setDevice"):
        monkeypatch.setattr(torch._C, name, lambda *_, name=name, **__: calls.append(name))
    scores(Splitter.load(entropy_model_path="code-v1", device="cuda:0"))
    assert not calls


def test_only_the_chosen_gpu_gets_a_context(corpus, out):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    python(
        "import sys, torch; from compressor.cli import main\n"
        "assert main.invoke(main.program, '', sys.argv[1:]) == 0\n"
        "assert [torch._C._cuda_hasPrimaryContext(i) for i in (0, 1)] == [False, True]",
        "split", "--input_file", corpus, "--output_dir", out, "--device", "cuda:1",
    )  # fmt: skip
