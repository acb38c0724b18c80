"""Shards as tasks on a Ray cluster that is already running."""

import logging
from collections.abc import Iterator

from msgspec.structs import replace

from compressor.cluster import task
from compressor.cluster.plan import Task, Work
from compressor.cluster.settings import LaunchSettings
from compressor.errors import CompressorError, first_line

log = logging.getLogger(__name__)


def execute(work: Work, settings: LaunchSettings, wants_gpu: bool) -> Iterator[tuple[Task, bool]]:
    try:
        import ray
    except ImportError:
        raise CompressorError("--executor ray needs Ray: install the 'ray' extra") from None
    try:
        ray.init(address=settings.ray_address, logging_level=logging.WARNING, log_to_driver=False)
    except Exception as problem:
        reason = first_line(problem)
        raise CompressorError(f"cannot join Ray at {settings.ray_address}: {reason}") from None
    gpus = 1 / settings.jobs_per_gpu if wants_gpu and ray.cluster_resources().get("GPU") else 0
    log.info("Each Ray task takes 1 CPU and %g GPU", gpus)
    # task.run retries a child that dies; Ray retries a worker or node that does.
    remote = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=work.retries)(task.run)
    shared, waiting = replace(work, tasks=[]), work.tasks[::-1]
    running: dict[object, Task] = {}
    try:
        while waiting or running:
            while waiting and len(running) < (settings.jobs or len(work.tasks)):
                running[remote.remote(shared, waiting[-1])] = waiting[-1]
                waiting.pop()
            for ready in ray.wait(list(running), timeout=1)[0]:
                one = running.pop(ready)
                try:
                    yield one, ray.get(ready)
                except ray.exceptions.RayError as problem:
                    log.warning("Ray lost %s: %s", one, first_line(problem))
                    yield one, False
    finally:
        for reference in running:
            ray.cancel(reference)
        if running:
            ray.wait(list(running), num_returns=len(running), timeout=task.GRACE_SECONDS)
        ray.shutdown()
