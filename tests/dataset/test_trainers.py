"""The dataset under Accelerate and `Trainer`, in one process."""

import logging

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from compressor import CompressorError
from compressor.data import CompressedDataset, Schedule
from tests.helpers import TEXTS

SOME = [[f"{number}: {TEXTS[number][: 30 + number * 7]}" for number in range(20)]]
SCHEDULE = Schedule([(0, 0.0, "sentinel"), (6000, 1.0, "sentinel")], 2)


def ids(batches):
    return [batch["input_ids"].tolist() for batch in batches]


def epoch(*when):
    dataset = CompressedDataset(SOME, 32, schedule=SCHEDULE)
    dataset.set_epoch(*when)
    return ids(DataLoader(dataset, 2))


@pytest.mark.parametrize("is_dispatched", [True, False])
def test_a_prepared_loader_counts_on_from_the_epoch_that_was_set(is_dispatched):
    settings = DataLoaderConfiguration(dispatch_batches=is_dispatched)
    dataset = CompressedDataset(SOME, 32, schedule=SCHEDULE)
    loader = Accelerator(cpu=True, dataloader_config=settings).prepare(DataLoader(dataset, 2))
    dataset.set_epoch(3, 5000)
    assert ids(loader) == epoch(3, 5000) != epoch(0)
    second, state = ids(loader), dataset.state_dict()
    assert state["epoch"] == 4 and state["first_step"] > 5000
    assert second == epoch(4, state["first_step"])
    for when in ((7, 9000), (0, 0)):
        dataset.set_epoch(*when)
        assert ids(loader) == epoch(*when)


def test_a_prepared_loader_counts_on_from_a_loaded_state():
    earlier, dataset = (CompressedDataset(SOME, 32, schedule=SCHEDULE) for _ in range(2))
    earlier.set_epoch(3, 5000)
    dataset.load_state_dict(earlier.state_dict())
    loader = Accelerator(cpu=True).prepare(DataLoader(dataset, 2))
    assert ids(loader) == epoch(3, 5000)
    list(loader)
    assert dataset.state_dict()["epoch"] == 4


class Recorder(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, input_ids, labels):
        self.seen += [input_ids.tolist()] if self.training else []
        return {"loss": self.weight.sum()}


@pytest.mark.parametrize(
    ("options", "workers", "accumulation"),
    [
        ({}, 0, 1),
        ({"schedule": Schedule([(0, 0.0, "sentinel"), (30, 1.0, "sentinel")], 6)}, 2, 3),
        ({"schedule": Schedule([(0, 0.0, "sentinel"), (30, 1.0, "sentinel")], 4)}, 0, 2),
        (
            {
                "schedule": Schedule([(0, 0, "sentinel"), (9, 1, "sentinel")], 2),
                "equal_length": True,
            },
            0,
            1,
        ),
    ],
)
def test_trainer_resumes_past_the_first_epoch(options, workers, accumulation, tmp_path):
    def train(checkpoint=None):
        dataset, model = CompressedDataset(SOME, 64, **options), Recorder()
        arguments = TrainingArguments(
            tmp_path, max_steps=60, save_steps=45, per_device_train_batch_size=2, use_cpu=True,
            dataloader_num_workers=workers, gradient_accumulation_steps=accumulation,
            eval_strategy="steps", eval_steps=50, disable_tqdm=True,
        )  # fmt: skip
        Trainer(model, arguments, train_dataset=dataset, eval_dataset=dataset).train(checkpoint)
        return model.seen

    whole, rest = train(), train(str(tmp_path / "checkpoint-45"))
    assert sum(row.count(1) for batch in whole[: -len(rest)] for row in batch) > 2 * len(SOME[0])
    assert rest == whole[45 * accumulation :] and len(rest) == 15 * accumulation


def test_trainer_is_told_that_it_would_never_save(tmp_path):
    arguments = TrainingArguments(tmp_path, max_steps=60, save_strategy="epoch", use_cpu=True)
    with pytest.raises(CompressorError, match="would never save"):
        Trainer(Recorder(), arguments, train_dataset=CompressedDataset(SOME, 64)).train()


def test_only_repeats_are_marked():
    samples = list(CompressedDataset(SOME, None, compression_rate=1, equal_length=25))
    assert [bool(sample["is_repeat"]) for sample in samples] == [False] * 20 + [True] * 5


def test_an_unasked_mix_and_a_blind_division_are_each_said_once(caplog):
    with caplog.at_level(logging.WARNING, "compressor"):
        list(CompressedDataset(SOME, compression_rate=0.9))
        assert not caplog.messages
        dataset = CompressedDataset(SOME, rank=1, world_size=2)
        list(dataset), list(dataset)
    mix, division = caplog.messages
    assert "0.9" in mix and "raw bytes" in mix and "world_size=1" in division
