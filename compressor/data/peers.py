"""What the ranks of a job ask each other: who has the same data, and whether any goes on.

A DataLoader's workers cannot use collectives, so they ask through the process group's store. What
is written there depends only on the data and the epoch, so reading an epoch again does no harm.
"""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import torch.distributed

from compressor.errors import require

dist: Any = torch.distributed  # its stores are not typed
_FIRST_WAIT, _LONGEST_WAIT = 0.001, 0.05  # in seconds


class StoreAddress(NamedTuple):
    host_or_path: str
    port: int | None  # None for a file
    timeout: timedelta

    @classmethod
    def of_group(cls) -> "StoreAddress | None":
        """None for a store that another process cannot open, as under MPI."""
        store = dist.group.WORLD.get_group_store()
        while isinstance(store, dist.PrefixStore):
            store = store.underlying_store
        if isinstance(store, dist.TCPStore):
            return cls(store.host, store.port, store.timeout)
        return cls(store.path, None, store.timeout) if isinstance(store, dist.FileStore) else None

    def connect(self) -> object:
        if self.port is None:
            return dist.FileStore(self.host_or_path)
        return dist.TCPStore(self.host_or_path, self.port, timeout=self.timeout)


class Mark(NamedTuple):
    """What the ranks know a dataset by."""

    number: int  # how many datasets its process had made before it
    data: str  # a hash of its inputs, in any order
    key: str  # a hash of all that decides its samples


class Peers:
    """The other ranks, as one worker sees them."""

    def __init__(self, address: StoreAddress, rank: int, world_size: int) -> None:
        self._store = dist.PrefixStore(f"entropy-window/{world_size}", address.connect())
        self.rank, self._ranks = rank, range(world_size)
        self._timeout = address.timeout.total_seconds()
        self._unfinished = [other for other in self._ranks if other != rank]
        self._most = 0  # samples that some peer is known to have
        self.topic = ""  # what the counts are of: the same for the workers that keep in step

    def announce(self, keys: Iterable[str]) -> None:
        """Say which datasets this rank has."""
        for key in keys:
            self._store.set(f"has/{key}/{self.rank}", "")

    def keys(self, mark: Mark) -> list[str]:
        """The key of the dataset that each rank reads while this one reads `mark`. A rank that has
        announced the same one is not waited for, so one rank alone can look at a sample."""
        self._store.set(f"reads/{mark.number}/{self.rank}", f"{mark.data} {mark.key}")
        if self._store.check([f"has/{mark.key}/{rank}" for rank in self._ranks]):
            return [mark.key for _ in self._ranks]
        return [self._wait_for(rank, partial(self._key_of, rank, mark)) for rank in self._ranks]

    def tell(self, samples: int, is_total: bool = False) -> None:
        """Publish this worker's count. Call it before yielding the last counted sample, since a
        peer may be waiting for the count."""
        count = f"{samples} {'in all' if is_total else 'so far'}"
        self._store.set(f"{self.topic}/{self.rank}/{'total' if is_total else 'count'}", count)

    def have_more_than(self, samples: int) -> bool:
        """Waits for the slowest to pass that count or end, which the next step must in any case."""
        while self._most <= samples and self._unfinished:
            other = self._unfinished[-1]
            count = self._wait_for(other, partial(self._decisive_count, other, samples))
            self._most = max(self._most, int(count.split()[0]))
            if count.endswith("in all"):
                self._unfinished.pop()
        return self._most > samples

    def _key_of(self, rank: int, mark: Mark) -> str:
        data, _, key = self._get(f"reads/{mark.number}/{rank}").partition(" ")
        if self._store.check([f"has/{mark.key}/{rank}"]):
            return mark.key
        require(
            data != mark.data,
            f"ranks {self.rank} and {rank} have the same data with another seed, order or "
            "settings, so they cannot divide it; give every rank the same arguments",
        )
        return key

    def _decisive_count(self, rank: int, samples: int) -> str:
        """A rank's total, or its count so far if that is above `samples`."""
        total, count = (self._get(f"{self.topic}/{rank}/{name}") for name in ("total", "count"))
        return total or (count if count and int(count.split()[0]) > samples else "")

    def _wait_for(self, rank: int, answer: Callable[[], str]) -> str:
        deadline, pause = time.monotonic() + self._timeout, _FIRST_WAIT
        while not (found := answer()):
            require(
                time.monotonic() < deadline,
                f"rank {rank} does not read this epoch. Every rank must iterate, with the same "
                "epoch and num_workers; to read it all on one, pass world_size=1",
            )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_WAIT)
        return found

    def _get(self, key: str) -> str:
        return str(self._store.get(key), "ascii") if self._store.check([key]) else ""
