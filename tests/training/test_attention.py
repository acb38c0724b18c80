import numpy as np
import pytest
import torch

from compressor.evaluation.settings import PRESETS
from compressor.evaluation.transformer import Judge


@pytest.fixture
def cudnn_allowed(monkeypatch):
    """Whether it was, at each call of attention that gradients pass through."""
    seen, attend = set(), torch.nn.functional.scaled_dot_product_attention

    def watched(query, *others, **options):
        if query.requires_grad:
            seen.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(query, *others, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    yield seen
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_training_keeps_cudnn_attention_out(ew, corpus, out, cudnn_allowed):
    flags = ["--preset", "tiny", "--steps", 1, "--output_window_size", 8, "--batch_bytes", 256]
    ew("train", "--input_file", corpus, "--output_dir", out, *flags)
    assert cudnn_allowed == {False}


def test_so_does_the_judge(cudnn_allowed):
    judge = Judge(PRESETS["small"], np.arange(5000) % 50, 50, 0, torch.device("cpu"))
    judge._backward(next(judge._batches()))
    assert cudnn_allowed == {False}
