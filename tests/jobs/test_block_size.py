from types import SimpleNamespace

import pytest

from compressor import Splitter
from compressor.jobs import block_size, runner
from compressor.jobs.block_size import LARGEST, SMALLEST, Pace, pace_of
from compressor.records import reading
from tests.helpers import NO_MODEL, records, write_jsonl


def test_timed_blocks_grow_by_steps_and_shrink_at_once():
    timed = Pace(SMALLEST, is_timed=True)
    assert timed.after(100_000, 100_000, 0.01) == 400_000
    assert timed.after(LARGEST, LARGEST, 1) == LARGEST
    assert timed.after(1_000_000, 2_000_000, 300) == 100_000
    assert timed.after(SMALLEST, SMALLEST, 1000) == SMALLEST
    assert Pace(5000).after(5000, 5000, 0.01) == 5000


@pytest.mark.parametrize(("cores", "workers"), [(1, 2), (3, 3), (64, 4)])
def test_a_gpu_gets_the_cores_there_are(monkeypatch, cores, workers):
    monkeypatch.setattr(block_size, "default_threads", lambda: cores)
    splitter, codebook = Splitter.load("code-v1"), SimpleNamespace(about={"kind": "exact-model"})
    wide = SimpleNamespace(num_parameters=splitter.num_parameters, device="cpu", codebook=codebook)
    assert pace_of(None, wide).is_timed and not pace_of(splitter, wide).is_timed
    monkeypatch.setattr(Splitter, "device", "cuda:0")
    assert pace_of(splitter, None) == Pace(LARGEST, workers)
    wide.device = "cuda:0"
    assert pace_of(splitter, wide).is_timed and pace_of(splitter, wide).block_bytes < LARGEST / 4


def test_a_shard_follows_its_timing(ew, tmp_path, out, monkeypatch):
    sizes, checksum = [], reading.checksum

    def counted(block, crc32):
        sizes.append(len(block))
        return checksum(block, crc32)

    monkeypatch.setattr(runner.reading, "checksum", counted)
    monkeypatch.setattr(block_size, "TIMED_SECONDS", 1e9)
    monkeypatch.setattr("compressor.jobs.encode.pace_of", lambda *_: Pace(SMALLEST, 0, False, True))
    corpus = write_jsonl(tmp_path / "a.jsonl", records(400))
    ew("run", "--input_file", corpus, "--output_dir", out, *NO_MODEL)
    assert sum(sizes) == 400 and sizes[1] > 2 * sizes[0]


@pytest.mark.parametrize(("cores", "workers"), [(1, 1), (2, 2), (64, 16)])
def test_the_hashed_model_gets_a_block_for_each_core(splitter, monkeypatch, cores, workers):
    monkeypatch.setattr(block_size, "default_threads", lambda: cores)
    pace = pace_of(splitter, None)
    assert (pace.workers, pace.block_threads) == (workers, 1)
