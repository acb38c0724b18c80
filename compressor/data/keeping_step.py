"""Ranks must yield equally many samples, or DDP hangs. One that runs out asks if another goes on.

A DataLoader's workers cannot use collectives, so they ask through the process group's store. What
is written there depends only on the data and the epoch, so reading an epoch again does no harm.
"""

import time
from datetime import timedelta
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


class Peers:
    """The workers that have this one's number on the other ranks. `topic` is the same for all."""

    def __init__(self, address: StoreAddress, topic: str, rank: int, world_size: int) -> None:
        self._store = dist.PrefixStore(f"entropy-window/{topic}", address.connect())
        self._rank, self._timeout = rank, address.timeout.total_seconds()
        self._unfinished = [other for other in range(world_size) if other != rank]
        self._most = 0  # samples that some peer is known to have

    def tell(self, samples: int, is_total: bool = False) -> None:
        """Publish this worker's count. Call it before yielding the last counted sample, since a
        peer may be waiting for the count."""
        self._store.set(f"{self._rank}/{'total' if is_total else 'so far'}", str(samples))

    def have_more_than(self, samples: int) -> bool:
        """Waits for the slowest to pass that count or end, which the next step must in any case."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_WAIT
        while self._most <= samples and self._unfinished:
            other = self._unfinished[-1]
            if (total := self._count(f"{other}/total")) is not None:
                self._most = max(self._most, total)
                self._unfinished.pop()
            elif (so_far := self._count(f"{other}/so far") or 0) > samples:
                self._most = so_far
            else:
                require(
                    time.monotonic() < deadline,
                    f"rank {other} does not read this epoch. Every rank must iterate with the same "
                    "data, settings, seed, epoch and num_workers; to read it all on one, pass "
                    "world_size=1",
                )
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_WAIT)
        return self._most > samples

    def _count(self, key: str) -> int | None:
        return int(self._store.get(key)) if self._store.check([key]) else None
