"""entropy-split on the CPU, and how closely each faster scorer follows the plain one."""

from statistics import median

import numpy as np
import torch

from benchmarks import baselines, common, corpora
from benchmarks.common import Table, rate
from compressor import Codec, Splitter
from compressor.models.devices import has_bf16


def best_matmul_rate() -> float:
    """FLOP/s: the best run over several sizes, in torch and NumPy, in bf16 too where it exists."""
    best = 0.0
    for n in (512, 1024, 2048, 3072):
        square = torch.randn(n, n)
        for a in [square, square.numpy(), *[square.bfloat16()] * has_bf16(torch.device("cpu"))]:
            b = a * 1
            fastest = min(common.seconds(lambda a=a, b=b: a @ b) for _ in range(5))
            best = max(best, 2 * n**3 / fastest)
    return best


def measure() -> Table:
    sample, size = common.texts()[::24], common.size(common.texts())
    rounds = []
    for _ in range(3):
        flags = [corpora.fetch("benchmark"), *common.CODE_V1, "--device", "cpu"]
        ours, plain = (common.stage("split", *flags, "--precision", p) for p in ("auto", "fp32"))
        padded = common.seconds(lambda: baselines.padded_scoring(sample))
        rounds.append((size / ours.seconds, size / plain.seconds, common.size(sample) / padded))
    ours, plain, padded = (median(column) for column in zip(*rounds, strict=True))
    flops = best_matmul_rate()
    limit = flops / (2 * Splitter.load(entropy_model_path="code-v1", device="cpu").num_parameters)
    rates = {
        f"`entropy-split`, in {'bf16' if has_bf16(torch.device('cpu')) else 'fp32'}": ours,
        "Length-sorted fp32 batches (`--precision fp32`)": plain,
        "Padded fp32 batches": padded,
        f"Every byte at the best matmul rate, {flops / 1e9:.0f} GFLOP/s": limit,
    }
    return Table(("Way", "Rate"), [(name, rate(speed)) for name, speed in rates.items()])


def agreement() -> Table:
    texts, codec = common.texts()[::12], Codec.load("code-v1")
    size, rows, reference = common.size(texts), [], {}
    ways = [("precision", p) for p in ("fp32", "auto", "bf16", "exact")]
    for flag, value in ways:
        splitter = Splitter.load(entropy_model_path="code-v1", device="cpu", **{flag: value})
        splitter.scores("compile the kernels")
        scores = []
        took = common.seconds(lambda s=splitter, into=scores: into.extend(s.scores_batch(texts)))
        cells = []
        for quantile in (0.90, 0.95):
            starts = [splitter.cut(text_scores, quantile) for text_scores in scores]
            expected = reference.setdefault(quantile, starts)
            both = sum(len(np.intersect1d(a, b)) - 1 for a, b in zip(starts, expected, strict=True))
            cells.append(f"{2 * both / sum(len(s) - 1 for s in starts + expected):.4f}")
        ratio = size / sum(map(len, codec.encode_batch(texts, starts)))
        bits = np.concatenate(scores).mean(dtype=float)
        rows.append(
            (f"`--{flag} {value}`", rate(size / took), f"{bits:.4f}", *cells, f"{ratio:.2f}")
        )
    header = (
        "Scorer",
        "Rate",
        "Bits per byte",
        "F1 at 0.90",
        "F1 at 0.95",
        "Bytes per symbol at 0.95",
    )
    return Table(header, rows)
