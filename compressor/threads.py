"""What this machine has to work with, and work spread over its threads in order."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from compressor.kernels.arrays import Ragged

T = TypeVar("T")
R = TypeVar("R")
_IMPORTED_BY = os.getpid()
_REMOTE_THREADS = 128  # requests in flight
GROUP_BYTES = 1 << 18  # of text in one call of a kernel, which releases the GIL
_ONE_CALL_BYTES = 3 << 20  # one thread takes a job's whole block at once, and joins no results


def in_worker_process() -> bool:
    """Whether this is a forked process, or a worker of a DataLoader, `Dataset.map` or a pool."""
    pools = (sys.modules.get(name) for name in ("multiprocessing", "multiprocess"))
    return os.getpid() != _IMPORTED_BY or any(pool and pool.parent_process() for pool in pools)


def core_count() -> int:
    """Within this process's affinity, and within its container's CPU quota."""
    import loky

    return loky.cpu_count()


def visible_gpus_variable() -> str:
    """The one that decides which GPUs a process sees: ROCm prefers its own to CUDA's."""
    return (
        "HIP_VISIBLE_DEVICES" if os.environ.get("HIP_VISIBLE_DEVICES") else "CUDA_VISIBLE_DEVICES"
    )


def default_threads() -> int:
    """One in a worker process; else OMP_NUM_THREADS, or the cores this process may use."""
    if in_worker_process():
        return 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdigit() and int(asked) else core_count()


def ordered_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on a pool of threads (none: in the caller), at most `threads` items ahead.

    If `items` raises, the results of the items before that are yielded first.
    """
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    source = iter(items)
    try:
        while True:
            try:
                pending.append(pool.submit(function, next(source)))
            except StopIteration:
                break
            except Exception as problem:
                pending.append(Future())
                pending[-1].set_exception(problem)
                break
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_files(function: Callable[[T], R], items: Sequence[T], example: object) -> list[R]:
    """`map`, for work on files such as `example`. Remote ones are mostly waited for, so many go at
    once."""
    is_remote = "://" in str(example)
    return list(ordered_map(function, items, _REMOTE_THREADS if is_remote and items[1:] else 0))


def in_groups(work: Callable[[int, int], R], texts: "Ragged", threads: int) -> list[R]:
    """`work(first, stop)` for ranges of the texts that cover them all; at least one range."""
    if len(texts.values) <= (GROUP_BYTES if threads > 1 else _ONE_CALL_BYTES):
        return [work(0, len(texts.bounds) - 1)]
    groups = texts.groups(GROUP_BYTES)
    if threads == 1:
        return [work(*group) for group in groups]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda group: work(*group), groups))
