"""A queue over this machine's GPUs or cores."""

import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from compressor.cluster import task
from compressor.cluster.plan import Task, Work
from compressor.cluster.settings import LaunchSettings
from compressor.threads import default_threads

Slot = dict[str, str]  # the environment of one job at a time


def slots(settings: LaunchSettings, gpus: int, tasks: int) -> list[Slot]:
    """`gpus` is how many the jobs should use, of those that this process can see."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [name.strip() for name in visible.split(",")] if visible else map(str, range(gpus))
    places = [{"CUDA_VISIBLE_DEVICES": name} for name in names][:gpus] * settings.jobs_per_gpu
    places = (places or [{}] * (settings.jobs or default_threads()))[: settings.jobs][: tasks or 1]
    threads = str(max(1, default_threads() // len(places)))
    return [{**place, "OMP_NUM_THREADS": threads} for place in places]


def execute(work: Work, places: list[Slot]) -> Iterator[tuple[Task, bool]]:
    free: queue.SimpleQueue[Slot] = queue.SimpleQueue()
    for place in places:
        free.put(place)
    stop = threading.Event()

    def run(one: Task) -> tuple[Task, bool]:
        place = free.get()
        try:
            return one, task.run(work, one, place, stop)
        finally:
            free.put(place)

    pool = ThreadPoolExecutor(len(places))
    try:
        for future in as_completed([pool.submit(run, one) for one in work.tasks]):
            yield future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
