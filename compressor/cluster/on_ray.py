"""Workers as actors on a Ray cluster that is already running."""

import logging
import signal
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from compressor.cluster.plan import Work
from compressor.cluster.settings import LaunchSettings
from compressor.cluster.steps import Step
from compressor.cluster.worker import GRACE_SECONDS, Worker
from compressor.errors import CompressorError, first_line, require
from compressor.jobs.settings import CORES_FOR_A_GPU

log = logging.getLogger(__name__)
# Actors that wait for a place, which is the demand that an autoscaler sees. It grows with the pool.
LEAST_ASKED_AHEAD = 16


@contextmanager
def joined(settings: LaunchSettings) -> Iterator[None]:
    try:
        import ray
    except ImportError:
        raise CompressorError("--executor ray needs Ray: install the 'ray' extra") from None
    ours = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=settings.ray_address, logging_level=logging.WARNING, log_to_driver=False)
    except Exception as problem:
        reason = first_line(problem)
        raise CompressorError(f"cannot join Ray at {settings.ray_address}: {reason}") from None
    signal.signal(signal.SIGTERM, ours)  # Ray's would leave without the line that says why
    try:
        yield
    finally:
        ray.shutdown()


def resources(
    nodes: list[dict[str, float]], device: str | None, jobs_per_gpu: int, cpus: int | None
) -> tuple[int, float]:
    """The CPUs and GPUs for each worker, given those of the nodes that are up."""
    spare = [node.get("CPU", 0) / node["GPU"] for node in nodes if node.get("GPU")]
    if device != "cuda" and not (device == "auto" and spare):
        return cpus or 1, 0
    if not spare:
        log.info("No GPU is up yet; waiting for Ray to supply one")
    return cpus or max(1, int(min([CORES_FOR_A_GPU, *spare]) / jobs_per_gpu)), 1 / jobs_per_gpu


def execute(
    work: Work,
    steps: Sequence[Step],
    device: str | None,
    most: int | None,
    *,
    jobs_per_gpu: int,
    cpus_per_task: int | None,
) -> Iterator[tuple[Step, bool]]:
    """A worker retries a child that dies, and this retries an actor or node that does."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cpus, gpus = resources(nodes, device, jobs_per_gpu, cpus_per_task)
    log.info("Each Ray worker takes %d CPU and %g GPU", cpus, gpus)
    actors: Any = ray.remote(num_cpus=cpus, num_gpus=gpus, max_concurrency=2)(Worker)
    shared, waiting = replace(work, tasks=[], outputs=[]), deque(steps)
    calls: dict[Any, tuple[Any, Step | None]] = {}  # with no step, the actor is starting
    losses: Counter[str] = Counter()
    try:
        while (busy := sum(step is not None for _, step in calls.values())) or waiting:
            ahead = min(len(waiting), max(LEAST_ASKED_AHEAD, busy))
            for _ in range(min(most or len(steps), busy + ahead) - len(calls)):
                actor = actors.remote(shared)
                calls[actor.__ray_ready__.remote()] = actor, None
            for call in ray.wait(list(calls), timeout=1)[0]:
                actor, step = calls.pop(call)
                try:
                    done = ray.get(call)
                except ray.exceptions.RayError as problem:
                    ray.kill(actor)
                    losses[str(step)] += 1
                    reason = first_line(problem)
                    if step is None:
                        may_go_on = busy or losses[str(step)] <= work.retries
                        require(may_go_on, f"Ray cannot start a worker: {reason}")
                        continue
                    log.warning("Ray lost %s: %s", step, reason)
                    if losses[str(step)] <= work.retries:
                        waiting.appendleft(step)
                    else:
                        yield step, False
                    continue
                if waiting:
                    following = waiting.popleft()
                    calls[actor.run.remote(following)] = actor, following
                else:
                    ray.kill(actor)
                if step is not None:
                    yield step, done
    finally:
        if stops := [actor.stop.remote() for actor, step in calls.values() if step is not None]:
            ray.wait(stops, num_returns=len(stops), timeout=GRACE_SECONDS)
        for actor, _ in calls.values():
            ray.kill(actor)
