"""Train on a CompressedDataset with default arguments, and write the ids that each rank trained on.

torchrun ... train_on_two_ranks.py DATA RESULTS
"""

import gzip
import json
import os
import sys
from pathlib import Path

import datasets
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from compressor import CompressorError
from compressor.data import CompressedDataset

DATA, RESULTS = sys.argv[1], Path(sys.argv[2])
RECIPE = RESULTS / "recipe"
REPEATS = []  # of every batch that `train` has had
WORKERS = {
    "main": {},
    "fork": {"num_workers": 2, "multiprocessing_context": "fork"},
    "spawn": {"num_workers": 1, "multiprocessing_context": "spawn"},
}


def new_model(dataset, seen):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=dataset.vocab_size, num_hidden_layers=1, **shape)
    )

    def note(_, arguments, named):
        seen.append(named["labels"].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return model


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        loss = model(input_ids=batch["input_ids"], labels=batch["labels"]).loss
        assert loss.isfinite()
        loss.backward()
        REPEATS.append(batch["is_repeat"].tolist())
        optimiser.step()
        optimiser.zero_grad()
    assert all(weight.isfinite().all() for weight in model.parameters())


def refusal(iterable):
    try:
        next(iter(iterable))
    except CompressorError as problem:
        return str(problem)
    return None


def main():
    dataset, found = (
        CompressedDataset(DATA, 64, recipe=RECIPE),
        {},
    )  # before there is a process group
    found["no group"] = refusal(dataset)
    dist.init_process_group("gloo")

    def with_ddp(name, loader):
        model = new_model(dataset, found.setdefault(name, []))
        train(torch.nn.parallel.DistributedDataParallel(model), loader)

    for kind, workers in WORKERS.items():
        with_ddp(f"ddp {kind}", DataLoader(dataset, 3, **workers))
    loader = StatefulDataLoader(dataset, 3, **WORKERS["fork"])
    states = [loader.state_dict() for _ in loader]
    (resumed := StatefulDataLoader(dataset, 3, **WORKERS["fork"])).load_state_dict(states[-4])
    with_ddp("resumed", resumed)

    rank, files = dist.get_rank(), sorted(Path(DATA).iterdir())
    own_files = CompressedDataset([files[:1], files[1:]][rank], 64, recipe=RECIPE)
    with_ddp("own files", DataLoader(own_files, 3, **WORKERS["fork"]))
    with_ddp("own files, spawned", DataLoader(own_files, 3, **WORKERS["spawn"]))
    rows = [
        json.loads(line)
        for path in files
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]
    table = datasets.Dataset.from_list(rows)
    for name, whole in (("table", table), ("stream", table.to_iterable_dataset())):
        half = CompressedDataset(split_dataset_by_node(whole, rank, 2), 64, recipe=RECIPE)
        with_ddp(f"own half of a {name}", DataLoader(half, 3))
    found["other seeds"] = refusal(CompressedDataset(DATA, 64, recipe=RECIPE, seed=rank + 1))
    alike = CompressedDataset(DATA, 32, recipe=RECIPE)
    dist.barrier()
    assert rank or refusal(alike) is None  # one rank alone may look at a sample

    for is_dispatched in (True, False):
        settings = DataLoaderConfiguration(dispatch_batches=is_dispatched)
        accelerator = Accelerator(cpu=True, dataloader_config=settings)
        for kind, workers in WORKERS.items():
            if is_dispatched or kind != "spawn":
                seen = found.setdefault(f"accelerate {is_dispatched} {kind}", [])
                loader = DataLoader(dataset, 3, **workers)
                train(*accelerator.prepare(new_model(dataset, seen), loader))
    with_ddp("accelerate with a loader of its own", DataLoader(dataset, 3))
    divided = CompressedDataset(DATA, 64, recipe=RECIPE, rank=dist.get_rank(), world_size=2)
    found["own files under accelerate"] = refusal(accelerator.prepare(DataLoader(own_files)))
    found["both divide"] = refusal(accelerator.prepare(DataLoader(divided)))

    steps = len(found["accelerate True main"])
    arguments = TrainingArguments(
        RESULTS / "trainer", max_steps=steps, per_device_train_batch_size=3, use_cpu=True
    )
    model = new_model(dataset, found.setdefault("trainer", []))
    Trainer(model, arguments, train_dataset=dataset).train()
    found["repeats"] = REPEATS
    (RESULTS / f"{os.environ['RANK']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
