"""How many threads to use, and work spread over them in order."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_IMPORTED_BY = os.getpid()


def in_worker_process() -> bool:
    """Whether this is a forked process, or a worker of a DataLoader, `Dataset.map` or a pool."""
    pools = (sys.modules.get(name) for name in ("multiprocessing", "multiprocess"))
    return os.getpid() != _IMPORTED_BY or any(pool and pool.parent_process() for pool in pools)


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
