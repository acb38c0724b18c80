import copy
import gzip
import json
import pickle
import re
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from compressor import Codec, CompressorError, Splitter, bundled
from compressor.cli import main
from compressor.data import CompressedDataset, Schedule, mix
from compressor.data.batches import KEYS
from compressor.data.ranks import Place, Surroundings
from tests.helpers import DATA, NO_MODEL, ROOT, TEXTS, python, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # more workers than cores
DOCUMENTS = [f"{i}: {TEXTS[i % 40][: i * 53 % 300]}" for i in range(240)]
LINES = Splitter.load(segmentation="lines")


def compress(paths, out, *flags):
    for path in paths:
        arguments = ["run", "--input_file", path, "--output_dir", out, *NO_MODEL, *flags]
        assert main.invoke(main.program, "", list(map(str, arguments))) == 0
    return out


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Three files of unlike sizes and formats."""
    folder, rows = tmp_path_factory.mktemp("plain"), [{"text": text} for text in DOCUMENTS]
    write_jsonl(folder / "a.jsonl", rows[:150])
    (folder / "b.jsonl.gz").write_bytes(
        gzip.compress("\n".join(map(json.dumps, rows[150:235])).encode())
    )
    pq.write_table(pa.Table.from_pylist(rows[235:]), folder / "c.parquet")
    return [folder / name for name in ("a.jsonl", "b.jsonl.gz", "c.parquet")]


@pytest.fixture(scope="module")
def coded(plain, tmp_path_factory):
    return compress(plain, tmp_path_factory.mktemp("coded"))


def ids(samples):
    return [sample["input_ids"].tolist() for sample in samples]


def texts(dataset, workers=0):
    loader = DataLoader(dataset, batch_size=None, num_workers=workers)
    return [text for sample in ids(loader) for text in dataset.decode(sample)]


def test_ids_match_the_trainers(codec):
    vectors = json.loads((DATA / "trainer-vectors.json").read_text())
    forms = (
        lambda: np.frombuffer(b"hi", np.uint8),
        lambda: codec.from_field(vectors["mixing"]["field"]),
    )
    for mode, expected in vectors["mixing"]["ids"].items():
        rate, mode = (0, "sentinel") if mode == "sentinel_raw" else (0.5, mode)
        assert np.concatenate(mix.samples(*forms, rate, mode, [0.3, 0.3])).tolist() == expected
    for vector in vectors["fields"][:8]:
        symbols = codec.from_field(vector["field"])
        (sample,) = mix.samples(None, symbols.copy, 1, "sentinel", [0.3, 0.3])
        assert sample.tolist() == vector["sentinel_ids"]


@pytest.mark.parametrize(
    ("mode", "rate", "expected"),
    [
        ("sentinel", 0.9, {(14,): 0.9, (12,): 0.1}),
        ("translation_random", 0.8, {(14,): 0.75, (12, 14): 0.125, (14, 12): 0.125}),
        ("parallel_compressed_raw", 0.2, {(12,): 0.75, (14, 12): 0.25}),
        ("translation_raw_compressed", 1.0, {(14,): 1}),
    ],
)
def test_the_mix(mode, rate, expected):
    form, seen = np.zeros(1, np.int64).copy, Counter()
    for draws in np.random.default_rng(0).random((5000, 2)):
        joined = np.concatenate(mix.samples(form, form, rate, mode, draws)).tolist()
        seen[tuple(i for i in joined if i in (12, 14))] += 1 / 5000
    assert seen == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("ranks", "workers"), [(1, 0), (2, 3), (7, 0)])
@pytest.mark.parametrize("source", ["plain", "coded"])
def test_each_document_is_read_once(source, ranks, workers, request):
    path, seen = request.getfixturevalue(source), []
    for rank in range(ranks):
        dataset = CompressedDataset(path, None, rank=rank, world_size=ranks, splitter=LINES)
        seen += (own := texts(dataset, workers))
        assert own
    assert sorted(seen) == sorted(DOCUMENTS)


def test_encoding_on_the_fly_equals_reading(plain, coded):
    options = {"shuffle": False, "compression_rate": 1}
    assert ids(CompressedDataset(plain, splitter=LINES, **options)) == ids(
        CompressedDataset(coded, **options)
    )


def test_packing(coded):
    whole, packed = ids(CompressedDataset(coded, None)), list(CompressedDataset(coded, 100))
    joined = {key: torch.cat([sample[key] for sample in packed]) for key in KEYS}
    real = joined["document_ids"] >= 0
    assert joined["input_ids"][real].tolist() == [i for sample in whole for i in sample]
    assert all(sample[0] == 1 and sample[-1] == 2 for sample in whole)
    assert torch.equal(joined["labels"], torch.where(real, joined["input_ids"], -100))
    assert real[:-100].all() and not joined["input_ids"][~real].any()
    for sample in packed[:-1]:
        opens = sample["input_ids"] == 1
        opens[0] = True
        assert torch.equal(sample["position_ids"] == 0, opens)
        assert torch.equal(sample["document_ids"], opens.cumsum(0) - 1)


@pytest.mark.parametrize(
    "twin", [lambda same: same, copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_seeds_and_epochs_reach_persistent_workers(twin, coded):
    original = CompressedDataset(coded, 64)
    dataset = twin(original)
    loader = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    first = ids(loader)
    assert ids(loader) == first
    dataset.set_epoch(1)
    assert ids(loader) != first
    assert original.state_dict()["epoch"] == (dataset is original)
    assert ids(CompressedDataset(coded, 64, seed=1)) != ids(CompressedDataset(coded, 64))


@pytest.mark.parametrize("source", ["plain", "coded"])
@pytest.mark.parametrize("seq_len", [64, None])
def test_equal_length(source, seq_len, request):
    def lengths(equal):
        options = {
            "world_size": 3,
            "equal_length": equal,
            "splitter": LINES,
            "mode": "parallel_random",
        }
        sets = (
            CompressedDataset(request.getfixturevalue(source), seq_len, rank=r, **options)
            for r in range(3)
        )
        return [tuple(DataLoader(d, 4, num_workers=2, collate_fn=len)) for d in sets]  # batch sizes

    free, held = lengths(False), lengths(True)
    assert len(set(free)) > 1 and len(set(held)) == 1
    assert sum(map(sum, held)) == pytest.approx(sum(map(sum, free)), rel=0.25)
    assert lengths(800) == [(4,) * 200] * 3


def test_the_papers_schedule(coded):
    schedule = Schedule.paper(samples_per_step=2, warmup_steps=50)
    assert schedule.at(25) == (pytest.approx(0.65), "translation_random")
    assert schedule.at(50) == schedule.at(999) == (0.9, "sentinel")
    dataset = CompressedDataset(coded, None, schedule=schedule)
    paired = [12 in sample and 14 in sample for sample in ids(dataset)]
    assert sum(paired[:100]) > 30 and not any(paired[100:])
    dataset.set_epoch(1, step=120)
    assert not any(12 in sample and 14 in sample for sample in ids(dataset))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("source", "seq_len", "equal"), [("coded", 48, False), ("plain", None, 400)]
)
def test_resuming_is_exact(source, seq_len, equal, workers, request):
    def loader():
        schedule = Schedule([(0, 0.3, "parallel_random"), (30, 0.9, "translation_random")], 3)
        dataset = CompressedDataset(
            request.getfixturevalue(source), seq_len, schedule=schedule, shuffle_bytes=20_000,
            splitter=LINES, equal_length=equal,
        )  # fmt: skip
        dataset.set_epoch(2, step=5)
        return StatefulDataLoader(dataset, batch_size=3, num_workers=workers, collate_fn=ids)

    expected = list(loader())
    for stop in (0, 1, 7, len(expected) // 2, len(expected) - 9, len(expected) - 1, len(expected)):
        before, after = loader(), loader()
        assert list(islice(iter(before), stop)) == expected[:stop]
        after.load_state_dict(before.state_dict())
        assert list(after) == expected[stop:]
    assert list(after) == expected


@pytest.mark.parametrize(("workers", "batch_size"), [(0, 4), (2, 7), (0, 7)])
def test_a_new_epoch_follows_a_state_saved_at_the_last_batch(workers, batch_size, coded):
    def loader(epoch):
        dataset = CompressedDataset(coded, None)
        dataset.set_epoch(epoch)
        return StatefulDataLoader(dataset, batch_size, num_workers=workers, collate_fn=ids)

    before, after = loader(0), loader(1)
    for _ in before:
        state = before.state_dict()
    after.load_state_dict(state)
    if (workers, batch_size) == (0, 7):  # torchdata restores its own "ended" after a short batch
        assert list(after) == []
    assert sorted(after) == sorted(loader(1))  # torchdata goes on with the next worker in turn


def test_a_state_of_other_settings_is_refused(coded):
    with pytest.raises(CompressorError, match="other data or settings"):
        CompressedDataset(coded, 8).load_state_dict(CompressedDataset(coded, 9).state_dict())


def test_dropped_text_pack_bits_and_mixed_codebooks(plain, coded, out):
    compress(plain, out, "--drop_text", "--output_window_size", 12)
    dataset = CompressedDataset(out, None, compression_rate=0.5, pack_bits=6)
    assert sorted(texts(dataset)) == sorted(DOCUMENTS)
    assert max(map(max, ids(dataset))) < dataset.vocab_size == 64 + 256 + 64
    for paths, codec in (([coded, out], None), (out, Codec.load("fast-v2"))):
        with pytest.raises(CompressorError, match="another codebook"):
            CompressedDataset(paths, codec=codec)


def test_a_bad_record_is_named(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "a"}] * 50 + [{"text": 5}])
    with pytest.raises(CompressorError, match=r"a\.jsonl, line 51"):
        list(CompressedDataset(path))
    assert len(list(CompressedDataset(path, None, on_bad_record="skip"))) == 50


@pytest.mark.slow
def test_the_example_trains_and_decodes(coded):
    log = python((ROOT / "docs" / "train_tiny_lm.py").read_text(), coded, bundled.SAMPLE_TEXT)
    losses = [float(line.split()[-1]) for line in log.splitlines() if line.startswith("step")]
    assert losses[-1] < losses[0] - 1 and "A training sample:" in log
    assert 2 < float(re.search(r"([\d.]+) bits per byte", log)[1]) < 8


def test_a_portable_recipe_is_unmixed_unless_asked(corpus):
    def raw_share(recipe, **options):
        samples = list(CompressedDataset(corpus, None, recipe=recipe, **options))
        return sum(12 in sample["input_ids"] for sample in samples) / len(samples)

    assert raw_share("general-v2") == 0 < raw_share("general-v2", compression_rate=0.9)
    assert raw_share("fast-v2") > 0 and raw_share("general-v2", mode="translation_random") > 0
    state = CompressedDataset(corpus, recipe="general-v2", compression_rate=0.9).state_dict()
    with pytest.raises(CompressorError, match="other data or settings"):
        CompressedDataset(corpus, recipe="general-v2").load_state_dict(state)


def test_subgroups_of_ranks_leave_it_unknown_who_divides():
    job = Surroundings(1, 4, has_group=True, has_subgroups=True)
    assert "tensor parallelism" in job.place(None, None).fault
    assert job.place(0, 2) == Place(0, 2)
