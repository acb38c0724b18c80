"""How much input makes a block.

A block is the most work that a kill can cost, and the stretch in which shared prefixes are scored
once. Its size is estimated from the model and never timed: blocks decide how floats round, so they
must fall in the same places in every run.
"""

from typing import NamedTuple

from compressor.coding.codec import Codec
from compressor.splitting import methods
from compressor.splitting.splitter import Splitter
from compressor.threads import default_threads

SMALLEST, LARGEST, WITHOUT_MODEL = 4 << 10, 8 << 20, 1 << 20
# Bytes times parameters in a block, for each CPU thread: 15 to 20 seconds on an AVX2 core.
THREAD_BUDGET = 1e12
GPU_THREADS = {"cuda": 200, "mps": 4}
WIDE_CODER_COST = 5  # as `methods.Method.cost`


class Pace(NamedTuple):
    block_bytes: int
    uses_all_cores: bool  # then a second block at once would only delay the first one's checkpoint


def pace_of(splitter: Splitter | None, codec: Codec | None) -> Pace:
    models = []
    if splitter is not None and (method := methods.choose(splitter.settings)) and method.cost:
        cost = splitter.num_parameters * method.cost
        models.append((cost, splitter.device, splitter.settings.num_threads))
    if codec is not None and codec.num_parameters:
        models.append((codec.num_parameters * WIDE_CODER_COST, codec.device, None))
    if not models:
        return Pace(WITHOUT_MODEL, False)
    per_byte = sum(
        cost / GPU_THREADS.get(device.partition(":")[0], threads or default_threads())
        for cost, device, threads in models
    )
    size = min(max(SMALLEST, int(THREAD_BUDGET / per_byte)), LARGEST)
    return Pace(size, any(device == "cpu" for _, device, _ in models))
