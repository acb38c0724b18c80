"""entropy-compress from file to file, and windows of each width."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks import baselines, common, running
from benchmarks.common import Table, rate
from compressor import Codec
from compressor.settings import default_pack_bits

COPIES = 30


def paper_rate(texts, starts, bits: int) -> float:
    return common.size(texts) / common.seconds(
        lambda: baselines.model_per_window(texts, starts, bits)
    )


def measure() -> Table:
    size = common.size(common.texts()) * COPIES
    with tempfile.TemporaryDirectory() as name:
        folder, quantiles = Path(name), [f"--{k}={v}" for k, v in common.AT_95.items()]
        common.run("split", "--input_file", common.repeated(1), "--output_dir", folder,
                   *common.CODE_V1, *quantiles)  # fmt: skip
        splits = folder / "splits.jsonl"
        splits.write_bytes((folder / common.repeated(1).name).read_bytes() * COPIES)
        rounds = [
            (
                common.stage("compress", splits, *common.CODE_V1).seconds,
                running.rewrite(splits).seconds,
            )
            for _ in range(5)
        ]
    ours, rewrite = (size / median(column) for column in zip(*rounds, strict=True))
    paper = paper_rate(common.texts()[::8], common.starts()[::8], 16)
    rates = {
        "`entropy-compress`": ours,
        running.REWRITING: rewrite,
        "The model for each window": paper,
    }
    return Table(("Way", "Rate"), [(name, rate(own)) for name, own in rates.items()])


def _one_width(bits: int, texts, starts) -> tuple[float, ...]:
    """Bytes per window and per symbol, and the rates of encoding, decoding and the baseline."""
    size, coded, back = common.size(texts), [], []
    # Each has its own codec, so that no call finds the tree filled by another.
    warm, encoder, decoder = (
        Codec.load(compression_model_path="code-v1", output_window_size=bits, device="cpu")
        for _ in range(3)
    )
    warm.decode_batch(warm.encode_batch(["compile the kernels"], [[0]]))
    encoding = common.seconds(lambda: coded.extend(encoder.encode_batch(texts, starts)))
    paper = paper_rate(texts, starts, bits) if bits > 20 else 0
    decoding = common.seconds(lambda: back.extend(decoder.decode_batch(coded)))
    assert back == texts
    windows = sum((s < 256).sum() + (s >= 256).sum() * warm.pack_bits // bits for s in coded)
    return size / windows, size / sum(map(len, coded)), size / encoding, size / decoding, paper


def widths() -> Table:
    texts, starts, rows = common.texts()[::12], common.starts()[::12], []
    for bits in (8, 12, 16, 20, 24, 32, 64):
        runs = [_one_width(bits, texts, starts) for _ in range(1 if bits in (24, 64) else 3)]
        per_window, per_symbol, *rates = map(median, zip(*runs, strict=True))
        sizes = f"{bits}", f"{default_pack_bits(bits)}", f"{per_window:.2f}", f"{per_symbol:.2f}"
        rows.append((*sizes, *(rate(one) if one else "" for one in rates)))
    header = (
        "Window bits",
        "Symbol bits",
        "Bytes per window",
        "Bytes per symbol",
        "Encode",
        "Decode",
        "The model for each window",
    )
    return Table(header, rows)
