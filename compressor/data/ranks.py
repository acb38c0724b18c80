"""Which share of the data a process reads. It is found when iteration starts, since the process
group may be made after the dataset, and since Accelerate and `Trainer` divide batches themselves.
"""

import inspect
import os
from typing import NamedTuple

import torch.distributed as dist

from compressor.data.keeping_step import StoreAddress

_DIVIDING_MODULE = "accelerate.data_loader"
_REMEDY = "pass the rank and world_size among the processes that must get different data"


class Place(NamedTuple):
    rank: int = 0
    world_size: int = 1
    fed_ranks: int = 1  # above 1 if a loader deals this one stream out to that many
    round_size: int = 1  # the samples that such a loader deals out at a time
    store: StoreAddress | None = None  # where the other ranks can be asked
    fault: str = ""  # why reading must be refused


class Surroundings(NamedTuple):
    """What a process can see of the training job. A spawned worker is given its parent's."""

    rank: int
    world_size: int
    has_group: bool
    has_subgroups: bool
    store: StoreAddress | None
    dealt_batch_size: int | None  # if one of Accelerate's loaders is calling

    @classmethod
    def here(cls) -> "Surroundings":
        batch_size = _dealt_batch_size()
        if not (dist.is_available() and dist.is_initialized()):
            launched = int(os.environ.get("WORLD_SIZE") or 1) if "RANK" in os.environ else 1
            return cls(0, launched, False, False, None, batch_size)
        size = dist.get_world_size()
        groups = dist.distributed_c10d._world.pg_group_ranks.values()  # it has no public list
        has_subgroups = any(1 < len(ranks) < size for ranks in groups)
        return cls(dist.get_rank(), size, True, has_subgroups, StoreAddress.of_group(), batch_size)

    def place(self, rank: int | None, world_size: int | None) -> Place:
        """Given the dataset's arguments."""
        if self.dealt_batch_size is not None and self.world_size > 1:
            return self._under_accelerate(self.dealt_batch_size, rank, world_size)
        fault = ""
        if world_size is None and self.has_subgroups:
            fault = f"this job has subgroups of ranks, as tensor parallelism does; {_REMEDY}"
        if world_size is None and self.world_size > 1 and not self.has_group:
            fault = (
                f"WORLD_SIZE is {self.world_size}, but there is no process group; call "
                f"init_process_group before iterating, or {_REMEDY}"
            )
        size = self.world_size if world_size is None else world_size
        if rank is None:
            rank = self.rank if size > 1 else 0
        if not 0 <= rank < size:
            fault = f"rank {rank} is not below world_size"
        is_in_group = self.has_group and 1 < size <= self.world_size
        return Place(rank, size, store=self.store if is_in_group else None, fault=fault)

    def _under_accelerate(self, batch_size: int, rank: int | None, world_size: int | None) -> Place:
        if rank or world_size not in (None, 1):
            return Place(
                fault="Accelerate and Trainer divide the batches among the ranks themselves, so "
                "most of the data would be left out; leave out rank and world_size"
            )
        fed_ranks = self.world_size if world_size is None else 1
        return Place(fed_ranks=fed_ranks, round_size=batch_size * self.world_size)


def _dealt_batch_size() -> int | None:
    """Accelerate leaves no mark on a dataset that it divides, so the callers are looked at. A
    forked worker has those of its parent. The outermost loader has the size of a rank's batch."""
    found, frame = None, inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == _DIVIDING_MODULE:
            found = getattr(frame.f_locals.get("self"), "batch_size", None) or found or 1
        frame = frame.f_back
    return found
