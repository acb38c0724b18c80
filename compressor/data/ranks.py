"""Which share of the data a process reads. It is found when iteration starts, since the process
group may be made after the dataset, and since Accelerate and `Trainer` divide batches themselves.
"""

import inspect
import os
from typing import NamedTuple

import torch.distributed as dist

from compressor.data.peers import StoreAddress

_REMEDY = "pass the rank and world_size among the processes that must get different data"


class Place(NamedTuple):
    rank: int = 0
    world_size: int = 1
    fed_ranks: int = 1  # above 1 if a loader deals this one stream out to that many
    round_size: int = 1  # the samples that such a loader deals out at a time
    peers: tuple[StoreAddress, int, int] | None = None  # the arguments of `Peers`, if it has any
    fault: str = ""  # why reading must be refused


class Callers(NamedTuple):
    """Accelerate and `Trainer` leave no mark on a dataset, so the call stack is looked at. A forked
    worker has that of its parent."""

    batch_size: int | None = None  # of one rank, if one of Accelerate's loaders is calling
    is_trainer: bool = False  # whether `Trainer` is training on the dataset, through that loader
    saves_by_epoch: bool = False  # whether it also waits for an epoch's end to save or evaluate

    @classmethod
    def of(cls, dataset: object) -> "Callers":
        batch_size, frame = None, inspect.currentframe()
        while frame is not None:
            module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
            if module == "accelerate.data_loader":  # the outermost loader has a rank's batch size
                own = getattr(frame.f_locals.get("self"), "batch_size", None)
                batch_size = own or batch_size or 1
            if module == "transformers.trainer" and function in ("train", "evaluation_loop"):
                trainer = frame.f_locals["self"]
                trains = (
                    bool(batch_size) and function == "train" and trainer.train_dataset is dataset
                )
                strategies = trainer.args.save_strategy, trainer.args.eval_strategy
                return cls(batch_size, trains, "epoch" in strategies)
            frame = frame.f_back
        return cls(batch_size)


class Surroundings(NamedTuple):
    """What a process can see of the training job. A spawned worker is given its parent's."""

    rank: int
    world_size: int
    callers: Callers = Callers()
    has_group: bool = False
    has_subgroups: bool = False
    store: StoreAddress | None = None

    @classmethod
    def of(cls, dataset: object) -> "Surroundings":
        callers = Callers.of(dataset)
        if not (dist.is_available() and dist.is_initialized()):
            launched = int(os.environ.get("WORLD_SIZE") or 1) if "RANK" in os.environ else 1
            return cls(0, launched, callers)
        size = dist.get_world_size()
        groups = dist.distributed_c10d._world.pg_group_ranks.values()  # it has no public list
        has_subgroups = any(1 < len(ranks) < size for ranks in groups)
        return cls(dist.get_rank(), size, callers, True, has_subgroups, StoreAddress.of_group())

    def place(self, rank: int | None, world_size: int | None) -> Place:
        """Given the dataset's arguments."""
        if self.callers.batch_size is not None and self.world_size > 1:
            return self._under_accelerate(self.callers.batch_size, rank, world_size)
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
        peers = (self.store, rank, size) if self.store and 1 < size <= self.world_size else None
        return Place(rank, size, peers=peers, fault=fault)

    def _under_accelerate(self, batch_size: int, rank: int | None, world_size: int | None) -> Place:
        if rank or world_size not in (None, 1):
            return Place(
                fault="Accelerate and Trainer divide the batches among the ranks themselves, so "
                "most of the data would be left out; leave out rank and world_size"
            )
        place = Place(round_size=batch_size * self.world_size)
        if world_size == 1:
            return place
        peers = (self.store, self.rank, self.world_size) if self.store else None
        return place._replace(fed_ranks=self.world_size, peers=peers)
