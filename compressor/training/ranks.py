"""This process's place among those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist

from compressor import telemetry
from compressor.models.devices import choose_device


@dataclass(frozen=True)
class Ranks:
    rank: int
    count: int
    device: torch.device

    @classmethod
    def from_environment(cls, device_name: str) -> "Ranks":
        count = int(os.environ.get("WORLD_SIZE", 1))
        device = choose_device(device_name)
        if device.type == "cuda" and count > 1:
            device = choose_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.cuda.set_device(device)
        return cls(int(os.environ.get("RANK", 0)), count, device)

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.count > 1:
            with telemetry.span("distributed_init"):
                dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        try:
            yield
        finally:
            if self.count > 1:
                dist.destroy_process_group()

    def wait(self) -> None:
        if self.count > 1:
            with telemetry.span("waiting"):
                dist.barrier()

    def first(self, values: tuple[float, ...]) -> tuple[float, ...]:
        """Rank 0's values, which are the ones a checkpoint holds."""
        if self.count == 1:
            return values
        self.wait()
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.broadcast(tensor, 0)
        return tuple(tensor.tolist())
