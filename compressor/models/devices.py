"""Which device, number format and batch size the model runs with."""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.threads import in_worker_process, visible_gpus_variable

log = logging.getLogger(__name__)
T = TypeVar("T")
USUAL_BATCH = 256  # chunks
GPU_MEMORY_FOR_A_ROW = 160_000  # bytes, so a card of 80 GB gets nearly the most
MOST_GPU_ROWS = 1 << 19


def choose_device(name: str, float64: bool = False) -> torch.device:
    """The device that a setting such as "auto" stands for."""
    if name.startswith("cuda") or (name == "auto" and torch.cuda.device_count()):
        require(
            not torch.cuda._is_in_bad_fork(),
            "CUDA cannot be used in a forked worker once the parent has used it. Pass "
            "multiprocessing_context='spawn' or num_workers=0 to the DataLoader, or load with "
            "device='cpu'",
        )
    is_auto = name == "auto"
    if is_auto:
        mps = torch.backends.mps.is_available() and not float64 and not in_worker_process()
        name = "mps" if mps else "cpu"
        if torch.cuda.is_available():
            local = os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or ""
            name = f"cuda:{int(local) % torch.cuda.device_count()}" if local.isdigit() else "cuda"
    device = torch.device(name)
    if device.type == "cuda":
        count = torch.cuda.device_count()
        variable = visible_gpus_variable()
        hint = f" ({variable}={os.environ[variable]})" if variable in os.environ else ""
        require(
            (device.index or 0) < count, f"{option('device', name)}: torch sees {count} GPUs{hint}"
        )
        device = torch.device(
            "cuda", torch.cuda.current_device() if name == "cuda" else device.index
        )
        if fault := _why_unusable(device):
            require(is_auto, f"{option('device', name)}: {fault}")
            log.warning("Warning: running on the CPU, since %s", fault)
            return torch.device("cpu")
    if device.type == "mps":
        require(
            torch.backends.mps.is_available(), f"{option('device', 'mps')} is not available here"
        )
        require(
            not float64,
            f"exact inference needs float64, which mps lacks; use {option('device', 'cpu')}",
        )
    return device


def _why_unusable(device: torch.device) -> str | None:
    """A build of torch has code for some generations of card. Code runs on later cards of its own
    generation, and PTX ("compute_") on any later one. ROCm's builds list neither."""
    major, minor = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, its_major, its_minor in built:
        is_earlier = (int(its_major), int(its_minor)) <= (major, minor)
        if is_earlier and (kind == "compute" or int(its_major) == major):
            return None
    if not built:
        return None
    card = torch.cuda.get_device_name(device)
    return f"torch {torch.__version__} was not built for the {card} (sm_{major}{minor})"


def usual_batch(device: torch.device, chunk_size: int) -> int:
    """Chunks in a batch. A large GPU needs many rows at once to be kept busy."""
    if device.type != "cuda":
        return USUAL_BATCH
    rows = torch.cuda.get_device_properties(device).total_memory // GPU_MEMORY_FOR_A_ROW
    return max(USUAL_BATCH, min(rows, MOST_GPU_ROWS) // chunk_size)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 products run in hardware; emulated ones are slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu":
        return False
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(probe and probe())


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def one_thread_in_workers() -> Iterator[None]:
    """Limit torch to one thread for a while, if this is a worker process.

    More would compete with the other workers, and OpenMP's threads hang after a fork.
    """
    with limit_threads(1) if in_worker_process() else nullcontext():
        yield


def trainable_attention() -> AbstractContextManager[None]:
    """Turn off cuDNN's attention, whose versions before 9.15.1 go wrong at the lengths we train
    on."""
    ours = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(ours)


class BatchSize:
    """A batch size that halves, for good, each time the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(self, work: Callable[[int], T]) -> T:
        while True:
            try:
                return work(self.size)
            except RuntimeError as problem:
                if "out of memory" not in str(problem).lower():
                    raise
            # Outside the handler, so that the traceback no longer holds the batch's tensors.
            if self.size == 1:
                raise CompressorError("the device is out of memory even with a batch of one")
            self.size //= 2
            log.warning("The device ran out of memory; going on with batches of %d", self.size)
            torch.cuda.empty_cache()
