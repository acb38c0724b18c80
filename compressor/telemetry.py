"""Timed spans. Jobs record them to files; programs can listen with `add_callback`."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

__all__ = ["Span", "add_callback", "span"]

log = logging.getLogger(__name__)
_callbacks: tuple[Callable[["Span"], object], ...] = ()
_warned: set[int] = set()


@dataclass
class Span:
    """A timed block called `name`, which began at `start`, took `seconds` and handled `bytes`.

    It ran on `device`, in a `thread` of the process `pid` on `host`. `peak_memory` and
    `peak_device_memory` are that process's highest so far, in bytes.
    """

    name: str
    start: float  # seconds since the epoch
    seconds: float = 0.0
    bytes: int = 0
    device: str = "cpu"
    host: str = ""
    pid: int = 0
    thread: int = 0
    peak_memory: int = 0  # bytes: the process's largest resident size so far
    peak_device_memory: int = 0


def add_callback(callback: Callable[[Span], object]) -> Callable[[], None]:
    """Call `callback` with each finished span, on the thread that ran it.

    Returns a function that removes it again. If it raises, that is logged once and stops nothing.
    """
    global _callbacks
    _callbacks += (callback,)

    def remove() -> None:
        global _callbacks
        _callbacks = tuple(other for other in _callbacks if other is not callback)
        _warned.discard(id(callback))

    return remove


@contextmanager
def span(name: str, bytes: int = 0, device: str = "cpu") -> Iterator[Span]:
    """Time a block under `name`. The span's `bytes` and `device` can still be set inside it."""
    timed, began = Span(name, time.time(), 0.0, bytes, device), time.perf_counter()
    try:
        yield timed
    finally:
        timed.seconds = time.perf_counter() - began
        emit(timed)


def emit(timed: Span) -> None:
    if not _callbacks:
        return
    timed.host, timed.pid, timed.thread = host(), os.getpid(), threading.get_native_id()
    timed.peak_memory = peak_memory()
    if timed.device.startswith("cuda"):
        timed.peak_device_memory = sys.modules["torch"].cuda.max_memory_allocated(timed.device)
    for callback in _callbacks:
        try:
            callback(timed)
        except Exception as problem:
            if id(callback) not in _warned:
                _warned.add(id(callback))
                log.warning("A telemetry callback raised an exception (%s); going on", problem)


@cache
def host() -> str:
    return socket.gethostname()


def peak_memory() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
