"""entropy-compress from file to file, beside the paper's procedure."""

import tempfile
from pathlib import Path
from statistics import median

from benchmarks import baselines, common, running
from benchmarks.common import Table, rate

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
    return Table(("Way", "Rate"), [(name, rate(speed)) for name, speed in rates.items()])
