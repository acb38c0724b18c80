"""How much input makes a block, and how many are worked on at once.

A block is the most work that a kill can cost, and the stretch in which shared prefixes are scored
once. Where it decides how floats round, it must fall in the same places in every run, so its size
is estimated from the model. Wide windows are coded exactly, and their blocks are timed.
"""

from typing import TYPE_CHECKING, NamedTuple

from compressor.coding import codebooks
from compressor.jobs.settings import CORES_FOR_A_GPU, USUAL_WORKERS
from compressor.splitting import methods
from compressor.threads import default_threads

if TYPE_CHECKING:
    from compressor.tokenizing.codec import Codec
    from compressor.tokenizing.splitter import Splitter

SMALLEST, LARGEST, QUICK = 4 << 10, 8 << 20, 2 << 20
MOST_WORKERS = 16  # one thread reads and writes for them all
# Bytes times parameters in a block, for each CPU thread: 15 to 20 seconds on an AVX2 core.
THREAD_BUDGET = 1e12
GPU_THREADS = {"cuda": 200, "mps": 4}
WIDE_CODER_COST = 5  # as `methods.Method.cost`
TIMED_SECONDS, MOST_GROWTH = 15, 4


class Pace(NamedTuple):
    block_bytes: int  # the first block's, if they are timed
    workers: int = USUAL_WORKERS  # unless the user asks for another number
    # If so, a second block at once would only delay the first one's checkpoint.
    uses_all_cores: bool = False
    is_timed: bool = False

    @property
    def block_threads(self) -> int | None:
        """The threads that work on one block; None is every core."""
        return None if self.uses_all_cores else 1

    def after(self, size: int, done: int, seconds: float) -> int:
        """The size that follows `size`, once a block of `done` bytes has taken this long."""
        if not self.is_timed:
            return size
        fitting = int(done * TIMED_SECONDS / max(seconds, 1e-6))
        return max(SMALLEST, min(fitting, MOST_GROWTH * size, LARGEST))


def pace_of(splitter: "Splitter | None", codec: "Codec | None") -> Pace:
    models = []  # the transformers, which are slow
    method = splitter and methods.choose(splitter.settings)
    if splitter is not None and method and method.cost:
        cost = splitter.num_parameters * method.cost
        models.append((cost, splitter.device, splitter.settings.num_threads))
    is_timed = False
    if codec is not None and codebooks.kind_of(codec.codebook).runs_torch:
        # On a CPU the estimate holds, and scoring gains most from what a block's documents share.
        is_timed = all(device != "cpu" for _, device, _ in models)
        models.append((codec.num_parameters * WIDE_CODER_COST, codec.device, None))
    if not models:
        threads = (splitter and splitter.settings.num_threads) or default_threads()
        if method or (codec is not None and codec.num_parameters):  # a block for each core
            return Pace(QUICK, min(threads, MOST_WORKERS))
        return Pace(QUICK, 3 if threads > 1 else USUAL_WORKERS)
    speeds = {} if is_timed else GPU_THREADS
    per_byte = sum(
        cost / speeds.get(device.partition(":")[0], threads or default_threads())
        for cost, device, threads in models
    )
    size = min(max(SMALLEST, int(THREAD_BUDGET / per_byte)), LARGEST)
    if is_timed:
        size = max(SMALLEST, size // MOST_GROWTH**2)
    if any(device == "cpu" for _, device, _ in models):
        return Pace(size, 1, True, is_timed)
    feeders = max(USUAL_WORKERS, min(CORES_FOR_A_GPU, default_threads()))
    return Pace(size, feeders, False, is_timed)
