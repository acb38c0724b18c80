"""The path that a GPU takes. On the CPU it lacks only graphs, streams and pinned memory."""

import re

import numpy as np
import pytest
import torch

from compressor import CompressorError, Splitter
from compressor.kernels import chunks
from compressor.models import checked, device_tiles, scorers, tuned, weights
from compressor.models.checkpoint import locate
from compressor.models.device_tiles import DeviceTiles
from tests.helpers import ALARM_WORDS, TEXTS
from tests.splitting.test_scores import ODD, SHORT, f1

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FEW = ODD + SHORT[:4]
FORWARD = DeviceTiles._forward


@pytest.fixture(autouse=True)
def accelerated(monkeypatch):
    monkeypatch.setattr(tuned, "is_accelerator", lambda device: True)
    monkeypatch.setattr(tuned, "has_bf16", lambda device: False)


@pytest.fixture(params=["packed", "tree"])
def layout(request, monkeypatch):
    if request.param == "tree":
        monkeypatch.setattr(tuned, "TREE_FROM_PARAMETERS", 0)


def load(folder=None, device="cpu", **options):
    return Splitter.load(folder, device=device, **{"max_entropy_batch_size": 6} | options)


def assert_plain_scores(splitter, folder=None, **options):
    plain = Splitter.load(folder, device="cpu", precision="fp32", **options)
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
    assert "plain" not in caplog.text


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_passes_the_probe(layout, device, caplog):
    found = load(None, device, precision="bf16").split_batch(SHORT[:6])
    assert f1(found, load(precision="fp32").split_batch(SHORT[:6])) >= 0.97 and not caplog.text


def test_only_a_small_model_goes_without_the_tree(make_model):
    large = make_model(dim=256, ffn_dim=1408)
    small, large = (load(m, max_entropy_batch_size=1)._engine().scorer for m in (None, large))
    assert (type(small._tuned), type(large._tuned)) == (scorers.PackedScorer, scorers.TreeScorer)


def ignoring_the_mask(self, batch, kind):
    with pytest.MonkeyPatch.context() as patch:
        everything = lambda depths, _: torch.ones(*depths.shape, depths.shape[1]).bool().tril()  # noqa: E731
        patch.setattr(device_tiles, "ancestors", everything)
        return FORWARD(self, batch, kind)


def replaying_the_first_batch(self, batch, kind):
    return FORWARD(self, vars(self).setdefault(str(batch.shape), batch.clone()), kind)


def giving_nan(self, batch, kind):
    return FORWARD(self, batch, kind) * torch.nan


def failing_to_capture(self, batch, kind):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing")


@pytest.mark.parametrize(
    "fault", [ignoring_the_mask, replaying_the_first_batch, giving_nan, failing_to_capture]
)
def test_a_wrong_back_end_gives_way_to_plain_batches(layout, fault, monkeypatch, caplog):
    monkeypatch.setattr(DeviceTiles, "_forward", fault)
    assert_plain_scores(load())
    (said,) = caplog.messages
    assert "plain fp32 batches" in said and not re.search(ALARM_WORDS, said)


def test_a_later_failure_does_so_too(monkeypatch, caplog):
    splitter = load()
    monkeypatch.setattr(DeviceTiles, "_forward", failing_to_capture)
    splitter.scores("a new shape")
    assert_plain_scores(splitter)
    assert len(caplog.messages) == 1


@pytest.mark.parametrize("forward", [FORWARD, giving_nan])
def test_codebooks_are_built_on_checked_scores(forward, monkeypatch):
    model, cpu = weights.load(locate(None)), torch.device("cpu")
    strings = np.frombuffer(b"import osimport redef f(x):", np.uint8).reshape(3, 9)
    lengths = np.array([9, 4, 1])
    monkeypatch.setattr(DeviceTiles, "_forward", forward)
    found = tuned.scorer(model, cpu, "fp32", 2, 9).next_byte(strings, lengths)
    with torch.no_grad():
        log_p = model(torch.tensor(strings).long()).log_softmax(-1)[range(3), lengths - 1]
    np.testing.assert_allclose(found, -log_p / np.log(2), atol=2e-3)


def test_graphs_are_captured_outside_inference_mode(monkeypatch):
    modes = set()

    def watched(self, batch, kind):
        modes.add((torch.is_inference_mode_enabled(), torch.is_grad_enabled()))
        return FORWARD(self, batch, kind)

    monkeypatch.setattr(DeviceTiles, "_forward", watched)
    with torch.inference_mode():
        load().scores("some text")
    assert modes == {(False, False)}


def test_out_of_memory_halves_the_batch(monkeypatch, caplog):
    most = 2

    def cramped(self, batch, kind):
        if batch.shape[1] > most:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return FORWARD(self, batch, kind)

    monkeypatch.setattr(DeviceTiles, "_forward", cramped)
    splitter = load(max_entropy_batch_size=16)
    assert_plain_scores(splitter)
    assert "out of memory" in caplog.text and "plain" not in caplog.text
    most = 0
    with pytest.raises(CompressorError, match="even with a batch of one"):
        splitter.split("abc")


def test_what_repays_compiling():
    config, cuda = weights.load(locate(None)).config, torch.device("cuda")
    assert checked._repays_compiling(config, cuda, 10**10)
    assert not checked._repays_compiling(config, cuda, 10**8)
    assert not checked._repays_compiling(config, torch.device("mps"), 10**10)


def test_a_model_that_cannot_be_compiled_runs_as_it_is(ew, corpus, out, monkeypatch):
    def refuse(model):
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(device_tiles, "_compile_layers", refuse)
    monkeypatch.setattr(checked, "_repays_compiling", lambda config, device, size: size > 1000)
    corpus.with_name("chunk.2.jsonl").write_bytes(corpus.read_bytes())
    flags = ["--device", "cpu", "--max_entropy_batch_size", 6]
    said = ew("split", "--input_file", corpus.parent, "--output_dir", out, *flags)
    assert said.count("without compiling the model: no C compiler") == 1 and "plain" not in said
    assert "GPU:           had work" in ew("report", out)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_the_compiled_model(make_model, device, monkeypatch, caplog):
    monkeypatch.setattr(checked, "_repays_compiling", lambda config, device, size: size > 1000)
    if device == "cpu":  # traces the layers as for a GPU, and needs no C++ compiler
        usual = torch.nn.Module.compile

        def traced(module, options, **rest):
            usual(module, backend="aot_eager", **rest)

        monkeypatch.setattr(torch.nn.Module, "compile", traced)
    folder = make_model(n_layers=12)
    splitter = load(folder, device)
    scorer = splitter._engine().scorer
    splitter._expect(2000)
    assert scorer._current() is scorer._compiled is not None
    assert_plain_scores(splitter, folder)
    splitter._expect(10)
    assert scorer._current() is scorer._tuned is not None and "Warning" not in caplog.text


def test_siblings_stay_newest_first():
    data = np.frombuffer("".join(TEXTS[:5]).encode(), np.uint8)
    spans = chunks.chunk_spans(data, np.array([0, len(data)]), 128, True)
    _, child, sibling, _ = chunks.prefix_tree(data, *spans)
    assert (sibling < np.maximum(1, np.arange(len(sibling)))).all()
    assert sorted({*child, *sibling}) == list(range(len(child)))
