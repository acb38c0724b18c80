"""A queue over this machine's GPUs or cores."""

import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from compressor.cluster.plan import Work
from compressor.cluster.settings import LaunchSettings
from compressor.cluster.steps import Step
from compressor.cluster.worker import Worker
from compressor.threads import default_threads, visible_gpus_variable

Slot = dict[str, str]  # the environment of one job at a time


def slots(settings: LaunchSettings, gpus: int, tasks: int) -> list[Slot]:
    """`gpus` is how many the jobs should use, of those that this process can see."""
    variable = visible_gpus_variable()
    visible = os.environ.get(variable)
    names = [name.strip() for name in visible.split(",")] if visible else map(str, range(gpus))
    places = [{variable: name} for name in names][:gpus] * settings.jobs_per_gpu
    if not places:
        places = [{}] * (settings.jobs or default_threads())
    places = places[: settings.jobs][: max(1, tasks)]
    threads = str(max(1, default_threads() // len(places)))
    return [{**place, "OMP_NUM_THREADS": threads} for place in places]


def execute(work: Work, steps: Sequence[Step], places: list[Slot]) -> Iterator[tuple[Step, bool]]:
    workers = [Worker(work, place) for place in places]
    free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        free.put(worker)

    def run(step: Step) -> tuple[Step, bool]:
        worker = free.get()
        try:
            return step, worker.run(step)
        finally:
            free.put(worker)

    pool = ThreadPoolExecutor(len(places))
    try:
        for future in as_completed([pool.submit(run, step) for step in steps]):
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(len(workers)) as stopping:
            list(stopping.map(Worker.stop, workers))
        pool.shutdown()
