"""Source weights, lengths, and steps that are not given."""

import json
from collections import Counter
from itertools import islice

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from xopen import xopen

from compressor import CompressorError
from compressor.data import CompressedDataset, Schedule
from tests.helpers import DATA, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # more workers than cores


@pytest.fixture
def make(tmp_path):
    """Of 44,000 bytes, 40,000 are in long documents of a, and 4,000 in short ones of b."""
    write_jsonl(tmp_path / "a.jsonl", [{"text": f"a{i:03} " * 40} for i in range(200)])
    write_jsonl(
        tmp_path / "b.jsonl", [{"text": f"b{i:03} " * 8, "x": "x" * 500} for i in range(100)]
    )
    paths = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    return lambda seq_len=None, **given: CompressedDataset(
        paths, seq_len, recipe="general-v1", shuffle_bytes=9000, **given
    )


def texts(dataset):
    return [text for sample in dataset for text in dataset.decode(sample["input_ids"])]


def first_step(dataset):
    iter(dataset)
    return dataset.state_dict()["first_step"]


def test_weights_are_shares_of_the_text(make):
    found = [text for r in range(2) for text in texts(make(weights=[3, 1], rank=r, world_size=2))]
    sizes = [sum(len(text) for text in found if text[0] == letter) for letter in "ab"]
    assert sizes == pytest.approx([33_000, 11_000], rel=0.02)
    counts = Counter(found)
    assert {counts[f"b{i:03} " * 8] for i in range(100)} == {2, 3}
    assert sum(count > 1 for text, count in counts.items() if text[0] == "a") == 0
    early = found[:60]
    assert 0.65 < sum(len(text) for text in early if text[0] == "a") / len("".join(early)) < 0.85
    dataset = make(weights=[1, 9])
    first = {text for text in texts(dataset) if text[0] == "a"}
    dataset.set_epoch(1)
    assert first != {text for text in texts(dataset) if text[0] == "a"}


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz"])
@pytest.mark.parametrize(
    ("weights", "ranks", "epochs", "times"),
    [([1, 1], 4, 1, (1, 1)), ([3, 1], 1, 2, (3, 1)), ([1, 7], 3, 4, (1, 7))],
)
def test_no_document_repeats_before_all_are_shown(weights, ranks, epochs, times, suffix, tmp_path):
    """The sources have as much text, in documents of unlike sizes."""
    sources = [[f"{name}{i:03} {'x' * (i * i % 300)}" for i in range(200)] for name in "ab"]
    paths, seen = [tmp_path / f"{name}{suffix}" for name in "ab"], Counter()
    for path, source in zip(paths, sources, strict=True):
        with xopen(path, "w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in source)
    for rank in range(ranks):
        dataset = CompressedDataset(paths, None, weights=weights, rank=rank, world_size=ranks)
        for epoch in range(epochs):
            dataset.set_epoch(epoch)
            seen.update(texts(dataset))
    assert seen == {text: n for source, n in zip(sources, times, strict=True) for text in source}


def test_a_stored_weighted_state_of_format_4_goes_on():
    case = json.loads((DATA / "format-4" / "weighted-state.json").read_text())
    dataset = CompressedDataset(case["texts"], **case["options"])
    dataset.load_state_dict(case["state"])
    assert [sample["input_ids"].tolist() for sample in dataset] == case["rest"]


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, float("nan")]])
def test_wrong_weights_are_refused(make, weights):
    with pytest.raises(CompressorError, match="weight"):
        make(weights=weights)


@pytest.mark.parametrize("equal", [False, 90])
def test_a_weighted_mix_resumes_exactly(make, equal):
    def loader(weights=(1, 1)):
        dataset = make(200, weights=weights, equal_length=equal)
        return StatefulDataLoader(dataset, None, collate_fn=lambda s: s["input_ids"].tolist())

    expected = list(loader())
    for stop in (1, 33, len(expected) - 1):
        before, after, other = loader(), loader(), loader((1, 2))
        list(islice(iter(before), stop))
        after.load_state_dict(before.state_dict())
        assert list(after) == expected[stop:]
    other.load_state_dict(before.state_dict())
    with pytest.raises(CompressorError, match="other data"):
        list(other)


@pytest.mark.parametrize(("equal", "weights"), [(True, None), (True, [1, 4]), (7, None)])
def test_len_is_exact_for_any_number_of_workers(make, equal, weights):
    for rank, workers in enumerate((0, 3)):
        dataset = make(256, equal_length=equal, weights=weights, rank=rank, world_size=2)
        assert sum(1 for _ in DataLoader(dataset, None, num_workers=workers)) == len(dataset)
    unequal = make(256, weights=weights)
    assert len(dataset) == (7 if equal == 7 else pytest.approx(len(list(unequal)) / 2, rel=0.2))
    assert unequal
    with pytest.raises(TypeError, match="equal_length"):
        len(unequal)


@pytest.mark.parametrize("equal", [False, True])
def test_an_epoch_without_a_step_goes_on_where_the_last_ended(make, equal):
    schedule = Schedule([(0, 0.0, "sentinel"), (300, 1.0, "sentinel")], 2)
    dataset, steps = make(256, schedule=schedule, equal_length=equal), 0
    for epoch in range(3):
        dataset.set_epoch(epoch)
        first = first_step(dataset)
        assert first == (steps if equal else pytest.approx(steps, rel=0.05))
        steps += sum(1 for _ in DataLoader(dataset, 2))
    dataset.set_epoch(3, step=1000)
    dataset.set_epoch(3)  # as Accelerate does, at the start of each pass
    assert first_step(dataset) == 1000
    dataset.set_epoch(4)
    assert first_step(dataset) > 1000
