"""Train on a CompressedDataset with default arguments, and write the ids that each rank trained on.

torchrun ... train_on_two_ranks.py DATA RESULTS
"""

import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

from compressor import CompressorError
from compressor.data import CompressedDataset

DATA, RESULTS = sys.argv[1], Path(sys.argv[2])
RECIPE = RESULTS / "recipe"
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
        model(input_ids=batch["input_ids"], labels=batch["labels"]).loss.backward()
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
    found["both divide"] = refusal(accelerator.prepare(DataLoader(divided)))

    steps = len(found["accelerate True main"])
    arguments = TrainingArguments(
        RESULTS / "trainer", max_steps=steps, per_device_train_batch_size=3, use_cpu=True
    )
    model = new_model(dataset, found.setdefault("trainer", []))
    Trainer(model, arguments, train_dataset=dataset).train()
    (RESULTS / f"{os.environ['RANK']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
