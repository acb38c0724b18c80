"""The path that a GPU takes. On the CPU it lacks only the fused kernels and pinned memory."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from compressor import CompressorError, Splitter
from compressor.kernels import chunks
from compressor.models import checked, device_tiles, devices, scorers, tuned, weights
from compressor.models.checkpoint import locate
from compressor.models.device_tiles import MaskedModel
from tests.helpers import ALARM_WORDS, TEXTS
from tests.splitting.test_scores import ODD, SHORT, f1

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FEW = ODD + SHORT[:4]
FORWARD = MaskedModel.__call__


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    monkeypatch.setattr(tuned, "is_accelerator", lambda device: True)
    monkeypatch.setattr(tuned, "has_bf16", lambda device: False)


@pytest.fixture(params=["packed", "tree"])
def layout(request, monkeypatch):
    if request.param == "tree":
        monkeypatch.setattr(tuned, "TREE_FROM_PARAMETERS", 0)


def load(folder=None, device="cpu", **options):
    options = {"max_entropy_batch_size": 6, "entropy_model_path": folder or "code-v1"} | options
    return Splitter.load(device=device, **options)


def assert_plain_scores(splitter, folder=None, **options):
    plain = load(folder, precision="fp32", **options)
    found, expected = (np.concatenate(one.scores_batch(FEW)) for one in (splitter, plain))
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [{}, {"score": "entropy", "apply_line_split": False}, {"chunk_size": 1}, {"chunk_size": 300}],
)
def test_tiles_score_as_plain_batches_do(make_model, layout, device, options, caplog):
    folder = make_model(sliding_window=20, max_seqlen=512)
    assert_plain_scores(load(folder, device, **options), folder, **options)
    assert "Warning" not in caplog.text


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_passes_the_probe(layout, device, caplog):
    found = load(None, device, precision="bf16").split_batch(SHORT[:6])
    assert f1(found, load(precision="fp32").split_batch(SHORT[:6])) >= 0.97 and not caplog.text


def test_only_a_small_model_goes_without_the_tree(make_model):
    large = make_model(dim=256, ffn_dim=1408)
    small, large = (
        load(m, max_entropy_batch_size=1)._engine().scorer._scorer for m in (None, large)
    )
    assert (type(small._tuned), type(large._tuned)) == (scorers.PackedScorer, scorers.TreeScorer)


def ignoring_the_mask(self, ids, depths):
    with pytest.MonkeyPatch.context() as patch:
        everything = lambda depths, _: torch.ones(*depths.shape, depths.shape[1]).bool().tril()  # noqa: E731
        patch.setattr(device_tiles, "ancestors", everything)
        return FORWARD(self, ids, depths)


def repeating_the_first_batch(self, ids, depths):
    first = vars(self).setdefault("first", (ids, depths))
    return FORWARD(self, *(column[: len(ids)] for column in first))


def giving_nan(self, ids, depths):
    return FORWARD(self, ids, depths) * torch.nan


def failing_to_launch(self, ids, depths):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device")


@pytest.mark.parametrize(
    "fault", [ignoring_the_mask, repeating_the_first_batch, giving_nan, failing_to_launch]
)
def test_a_wrong_back_end_gives_way_to_plain_batches(layout, fault, monkeypatch, caplog):
    monkeypatch.setattr(MaskedModel, "__call__", fault)
    assert_plain_scores(load())
    (said,) = caplog.messages
    assert "plain fp32 batches" in said and not re.search(ALARM_WORDS, said)


def test_a_later_failure_does_so_too(monkeypatch, caplog):
    splitter = load()
    monkeypatch.setattr(MaskedModel, "__call__", failing_to_launch)
    splitter.scores("a new shape")
    assert_plain_scores(splitter)
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("forward", [FORWARD, giving_nan])
def test_codebooks_are_built_on_checked_scores(forward, monkeypatch):
    model, cpu = weights.load(locate("code-v1")), torch.device("cpu")
    strings = np.frombuffer(b"import osimport redef f(x):", np.uint8).reshape(3, 9)
    lengths = np.array([9, 4, 1])
    monkeypatch.setattr(MaskedModel, "__call__", forward)
    found = tuned.scorer(model, cpu, "fp32", 2, 9).next_byte(strings, lengths)
    with torch.no_grad():
        log_p = model(torch.tensor(strings).long()).log_softmax(-1)[range(3), lengths - 1]
    np.testing.assert_allclose(found, -log_p / np.log(2), atol=2e-3)


def test_out_of_memory_halves_the_batch(monkeypatch, caplog):
    most = 2

    def cramped(self, ids, depths):
        if len(ids) > most:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return FORWARD(self, ids, depths)

    monkeypatch.setattr(MaskedModel, "__call__", cramped)
    splitter = load(max_entropy_batch_size=16)
    assert_plain_scores(splitter)
    assert "out of memory" in caplog.text and "plain" not in caplog.text
    most = 0
    with pytest.raises(CompressorError, match="even with a batch of one"):
        splitter.split("abc")


@pytest.mark.parametrize("device", DEVICES)
def test_without_triton_torch_runs_the_tiles(device, ew, corpus, out, monkeypatch):
    monkeypatch.setattr(checked, "_ways", lambda fused, ways=checked._ways: ways(True))
    monkeypatch.setitem(sys.modules, "compressor.models.cuda_model", None)
    corpus.with_name("chunk.2.jsonl").write_bytes(corpus.read_bytes())
    flags = ["--recipe", "code-v1", "--device", device, "--max_entropy_batch_size", 6]
    said = ew("split", "--input_file", corpus.parent, "--output_dir", out, *flags)
    assert said.count("scoring with torch's own kernels") == 1 and "plain" not in said
    assert "GPU:           had work" in ew("report", out)


def test_siblings_stay_newest_first():
    data = np.frombuffer("".join(TEXTS[:5]).encode(), np.uint8)
    spans = chunks.chunk_spans(data, np.array([0, len(data)]), 128, True)
    _, child, sibling, _ = chunks.prefix_tree(data, *spans)
    assert (sibling < np.maximum(1, np.arange(len(sibling)))).all()
    assert sorted({*child, *sibling}) == list(range(len(child)))


def test_the_probe_compares_a_chunk_of_the_full_length(make_model, monkeypatch, caplog):
    def wrong_when_deep(self, ids, depths):
        logits = FORWARD(self, ids, depths)
        return torch.where(depths.reshape(-1, 1) > 400, logits.roll(1, 1), logits)

    monkeypatch.setattr(MaskedModel, "__call__", wrong_when_deep)
    load(make_model(max_seqlen=512), chunk_size=512)
    assert "its scores are off" in caplog.text


@pytest.fixture
def card(monkeypatch):
    """Makes torch report one GPU of this generation and memory."""

    def fake(capability, built, gigabytes=16):
        for name, value in {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_device_capability": capability,
            "get_arch_list": built.split(),
            "get_device_name": "Card",
            "get_device_properties": SimpleNamespace(total_memory=gigabytes * 2**30),
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)

    return fake


def test_a_card_that_torch_was_not_built_for_gives_way_to_the_cpu(card, caplog):
    built = "sm_75 sm_80 sm_90a sm_100 compute_100"
    for capability, listed in (
        ((8, 9), built),
        ((9, 0), built),
        ((12, 0), built),
        ((9, 4), "gfx942"),
    ):
        card(capability, listed)
        assert devices.choose_device("auto").type == "cuda"
    card((7, 0), built)
    assert devices.choose_device("auto").type == "cpu" and "Card (sm_70)" in caplog.text
    with pytest.raises(CompressorError, match="was not built for"):
        devices.choose_device("cuda")


def test_the_usual_batch_grows_with_the_card(card):
    def batch(gigabytes, chunk_size=128):
        card((9, 0), "sm_90", gigabytes)
        return devices.usual_batch(torch.device("cuda", 0), chunk_size)

    assert (batch(4), batch(80), batch(141), batch(80, 8192)) == (256, 4096, 4096, 256)
