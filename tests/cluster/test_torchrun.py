import gzip
import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from compressor import Splitter, bundled
from compressor.data import CompressedDataset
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


def test_every_document_is_trained_on_once_whoever_divides(namespace, ew, tmp_path):
    """Compressed files of unlike sizes give the ranks unlike amounts."""
    (data := tmp_path / "data").mkdir()
    for name, count in (("a", 130), ("b", 50), ("c", 20)):
        rows = ({"text": f"{name}{i} {TEXTS[i % 9][: i % 60]}"} for i in range(count))
        (data / f"{name}.jsonl.gz").write_bytes(
            gzip.compress("\n".join(map(json.dumps, rows)).encode())
        )
    ew("fit", "--input_file", data, "--output_dir", tmp_path / "recipe", "--vocab_size", 600)
    script = Path(__file__).with_name("train_on_two_ranks.py")
    succeed(namespace.start(*TORCHRUN, script, data, tmp_path))
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert "no process group" in first.pop("no group")
    assert "leave out rank and world_size" in first.pop("both divide")
    assert "same data with another seed" in first.pop("other seeds")
    assert "give every rank all of it" in first.pop("own files under accelerate")
    repeats = [iter(found.pop("repeats")) for found in (first, second)]
    for found in (first, second):
        assert found["resumed"] == found["ddp fork"][-3:]

    whole = CompressedDataset(data, None, recipe=tmp_path / "recipe", shuffle=False)
    expected = Counter(number for sample in whole for number in sample["input_ids"].tolist())
    assert expected[1] == 200 and len(first) == 15
    for name in first:
        assert len(first[name]) == len(second[name]), name
        fresh, repeating_ranks = Counter(), set()
        for rank, found in enumerate((first, second) if name != "trainer" else ()):
            for batch in found[name]:
                for labels, is_repeat in zip(batch, next(repeats[rank]), strict=True):
                    fresh.update(n for n in labels if n >= 0 and not is_repeat)
                    repeating_ranks |= {rank} if is_repeat else set()
        assert name in ("resumed", "trainer") or fresh == expected, name
        assert name not in ("ddp main", "own files, spawned") or len(repeating_ranks) == 1, name
    whole_steps = len(first["trainer"]) - 1  # in the last, it goes on into the next epoch
    assert first["trainer"][:whole_steps] == first["accelerate True main"][:whole_steps]
