"""A model as integers only: weights, and tables for every non-linear step.

Names ending in _BITS count fractional bits. They are part of the stored format.
"""

import math

import numpy as np
from torch import Tensor

from compressor.errors import require
from compressor.kernels.arrays import Array
from compressor.models.transformer import ByteModel, rotary_angles

RESIDUAL_BITS, VALUE_BITS, TABLE_BITS = 16, 12, 14
STEP_BITS = 8  # the exp2 and sigmoid tables have 256 entries for each unit of their input
LOG_BITS = 10
TOP_FREQUENCY_BITS = 20
SIGMOID_REACH = 16 << STEP_BITS


def quantise(model: ByteModel, positions: int) -> dict[str, Array]:
    config = model.config
    require(
        max(config.dim, config.n_heads * config.head_dim) <= 4096
        and config.head_dim <= 1024
        and max(config.ffn_dim, positions) <= 8192,
        "exact inference allows widths up to 4096, and feed-forward widths and chunks up to 8192",
    )
    angles = rotary_angles(config)[:positions].numpy()
    gaps = np.arange((TOP_FREQUENCY_BITS + 2) << STEP_BITS) / 2**STEP_BITS
    inputs = (np.arange(-SIGMOID_REACH, SIGMOID_REACH) + 0.5) / 2**STEP_BITS
    logs = (np.arange(8 << LOG_BITS) + 0.5) / 2**LOG_BITS
    arrays = {
        "embeddings": _fixed(_array(model.tok_embeddings.weight), RESIDUAL_BITS),
        "norm": np.array(
            [
                _fixed(np.sqrt(config.norm_eps * config.dim), RESIDUAL_BITS) + 1,
                _fixed(np.sqrt(config.dim), VALUE_BITS),
            ]
        ),
        "cos": _fixed(np.cos(angles), TABLE_BITS),
        "sin": _fixed(np.sin(angles), TABLE_BITS),
        "exp2": _fixed(np.exp2(-gaps), TOP_FREQUENCY_BITS),
        "sigmoid": _fixed(1 / (1 + np.exp(-inputs)), TABLE_BITS),
        "log2_steps": _fixed(np.exp2(logs), TOP_FREQUENCY_BITS),
    }
    to_bits = 1 / math.log(2)  # folded into queries and logits, so that softmax needs only exp2
    w = {name.removesuffix(".weight"): _array(p) for name, p in model.named_parameters()}
    matrices = {"output": w["output"] * w["norm"] * to_bits}
    for n in range(config.n_layers):
        q, k, v, o = (w[f"layers.{n}.attention.w{part}"] for part in "qkvo")
        gate, down, up = (w[f"layers.{n}.feed_forward.w{part}"] for part in "123")
        q = q * (to_bits / math.sqrt(config.head_dim))
        matrices[f"{n}.qkv"] = np.concatenate((q, k, v)) * w[f"layers.{n}.attention_norm"]
        matrices[f"{n}.gate_up"] = np.concatenate((gate, up)) * w[f"layers.{n}.ffn_norm"]
        matrices[f"{n}.mix"], matrices[f"{n}.down"] = o, down
    for name, matrix in matrices.items():
        # Each output has its own power of two, which brings its largest weight near 2^15.
        shifts = np.minimum(15 - np.frexp(np.abs(matrix).max(1))[1], 40)
        require(shifts.min() >= 4, f"the weights of {name} are too large for exact inference")
        integers = np.clip(np.round(np.ldexp(matrix, shifts[:, None])), -32767, 32767)
        arrays[name], arrays[f"{name}.shifts"] = integers.T.astype("<i2"), shifts.astype("<i4")
    return arrays


def _array(parameter: Tensor) -> Array:
    return parameter.detach().cpu().double().numpy()


def _fixed(values: Array, bits: int) -> Array:
    integers: Array = np.round(values * 2.0**bits).astype("<i8")
    return integers
