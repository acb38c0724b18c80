import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from compressor import Splitter, bundled
from compressor.reporting import runs
from tests.helpers import TEXTS, finish, read_jsonl, records, succeed, wait_until, without_codes
from tests.training.test_train import FILES, QUICK, held_out

pytestmark = pytest.mark.cluster
TORCHRUN = [
    sys.executable, "-m", "torch.distributed.run", "--nnodes", 1, "--nproc_per_node", 2,
    "--master_addr", "127.0.0.1", "--master_port", 29517,
]  # fmt: skip


def test_two_ranks_train_and_resume_exactly(namespace, ew, tmp_path):
    train = [*TORCHRUN, "-m", "compressor.cli", "train", "--input_file", bundled.SAMPLE_TEXT]
    train += [*QUICK, "--steps", 80, "--device", "cpu", "--output_dir"]
    calm, cut = tmp_path / "calm", tmp_path / "cut"
    succeed(namespace.start(*train, calm))
    assert held_out(calm)[-1] < held_out(calm)[0] - 0.5
    process = namespace.start(*train, cut)
    wait_until((cut / "training-state.pt").exists)
    os.kill(runs.read(cut)[0].pid, signal.SIGKILL)
    assert finish(process)[0] != 0
    assert "Resuming at step" in succeed(namespace.start(*train, cut))
    assert all((cut / name).read_bytes() == (calm / name).read_bytes() for name in FILES)
    ew.call("report", calm, "--json")
    report = json.loads(ew.stdout)
    assert report["states"]["done"] == 2 and report["seconds_by_activity"]["waiting"] > 0


def test_a_checkpoint_of_two_sharded_ranks_goes_through_both_commands(
    namespace, make_model, ew, corpus, out
):
    original, saved = make_model(), out / "checkpoints" / "0000200000"
    succeed(
        namespace.start(
            *TORCHRUN, Path(__file__).with_name("sharded_checkpoint.py"), original, saved
        )
    )
    assert len(list(saved.glob("*.distcp"))) == 2
    assert np.array_equal(
        Splitter.load(saved).scores(TEXTS[0]), Splitter.load(original).scores(TEXTS[0])
    )
    ew("prior", "--input_file", corpus, "--output_file", out / "unigram.json")
    models = ["--entropy_model_path", saved, "--compression_model_path", saved]
    split = [
        "-m", "compressor.cli", "split", "--input_file", corpus, "--output_dir", out / "s", *models,
        "--data_batch_size", 256, "--max_entropy_batch_size", 256, "--num_workers", 1,
        "--process_id", "auto", "--base_global_quantile", 0.9, "--base_monotonic_quantile", 0.9,
        "--chunk_size", 128, "--apply_line_split",
    ]  # fmt: skip
    succeed(namespace.start(*TORCHRUN, *split))
    for index in range(3):
        ew(
            "compress", "--input_file", out / "s" / corpus.name, "--output_dir", out / "c", *models,
            "--firstbyte_prob_path", out / "unigram.json", "--data_batch_size", 512,
            "--max_compression_batch_size", 256, "--output_window_size", 16, "--iterative_compress",
            "--force_padding_to_threshold", "--num_workers", 3, "--process_id", index,
            "--num_processes", 3,
        )  # fmt: skip
    ew("merge", "--output_dir", out / "c")
    ew("verify", "--input_file", out / "c")
    assert without_codes(read_jsonl(out / "c" / corpus.name)) == records()
    (saved / "__1_0.distcp").unlink()
    assert "__1_0.distcp is missing" in ew.refuses(
        "run", "--input_file", corpus, "--output_dir", out, *models
    )
