"""Triton compiles for a named card without one, so CI can tell that the kernels still build."""

from unittest.mock import Mock

import pytest
import torch

from compressor.models.transformer import ByteModel
from compressor.training.settings import PRESETS

pytestmark = pytest.mark.slow


def launches(preset, dtype, monkeypatch):
    """Each kernel, and the arguments and options with which the model launches it."""
    from triton import JITFunction

    from compressor.kernels import cuda
    from compressor.models.cuda_model import CudaModel

    public = {n: k for n, k in vars(cuda).items() if isinstance(k, JITFunction) and n[0] != "_"}
    calls = {name: Mock() for name in public}
    with monkeypatch.context() as patched:
        patched.setattr(JITFunction, "__getitem__", lambda kernel, grid: calls[kernel.__name__])
        ids = torch.zeros(1, 256, dtype=torch.int32)
        CudaModel(ByteModel(PRESETS[preset]).requires_grad_(False), dtype)(ids, ids)
    assert len(public) >= 4 and all(call.called for call in calls.values())
    return [(public[name], *call.call_args) for name, call in calls.items()]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("preset", "dtype"), [("paper", torch.bfloat16), ("small", torch.float32)])
def test_every_kernel_compiles(capability, preset, dtype, monkeypatch, tmp_path):
    triton = pytest.importorskip("triton", reason="Triton is built only for Linux")
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import mangle_type

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for kernel, arguments, options in launches(preset, dtype, monkeypatch):
        given = list(zip(kernel.params, arguments, strict=True))
        constants = {p.name: value for p, value in given if p.is_constexpr}
        types = {
            p.name: "constexpr" if p.is_constexpr else mangle_type(value) for p, value in given
        }
        source, target = ASTSource(kernel, types, constants), GPUTarget("cuda", capability, 32)
        compiled = triton.compile(source, target, options)
        assert compiled.asm["cubin"] and f".target sm_{capability}" in compiled.asm["ptx"]
