"""Which shard a process runs."""

import os
from dataclasses import dataclass

from compressor.errors import CompressorError, require
from compressor.settings import check_at_least

USUAL_WORKERS = 2
CORES_FOR_A_GPU = 4  # that prepare its blocks, and cut and write what it scores


@dataclass(frozen=True, kw_only=True)
class ShardSettings:
    input_file: str
    output_dir: str
    process_id: int = 0
    num_processes: int = 1
    data_batch_size: int = 4096
    num_workers: int | None = None
    overwrite: bool = False
    keep_missing: bool = False

    def __post_init__(self) -> None:
        check_at_least(1, num_processes=self.num_processes, data_batch_size=self.data_batch_size)
        check_at_least(0, num_workers=self.num_workers)
        require(
            0 <= self.process_id < self.num_processes,
            f"--process_id must be from 0 to {self.num_processes - 1} with --num_processes "
            f"{self.num_processes}, not {self.process_id}",
        )


def place_from_environment(num_processes: int | None) -> tuple[int, int]:
    """For --process_id auto: this process's id, and the number of processes."""
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _number("RANK", 0), num_processes or _number("WORLD_SIZE", 1)
    if not {"SLURM_ARRAY_TASK_ID", "SLURM_PROCID"} & os.environ.keys():
        raise CompressorError("--process_id auto found no variables of torchrun or Slurm")
    tasks, submitted = _number("SLURM_NTASKS", 1), _number("SLURM_ARRAY_TASK_COUNT", 1)
    elements = submitted if num_processes is None else -(-num_processes // max(1, tasks))
    element = _array_element(elements, submitted) if "SLURM_ARRAY_TASK_ID" in os.environ else 0
    return element * tasks + _number("SLURM_PROCID", 0), num_processes or elements * tasks


def _array_element(elements: int, submitted: int) -> int:
    """This task's place in a Slurm array, from 0. A whole array is 0 to N-1 or 1 to N, so one that
    has 0 or N tells which."""
    number = _number("SLURM_ARRAY_TASK_ID", 0)
    low, high = _number("SLURM_ARRAY_TASK_MIN", 0), _number("SLURM_ARRAY_TASK_MAX", number)
    if low == 0 and high < elements:
        return number
    if low > 0 and high == elements:
        return number - 1
    known = "" if elements == submitted else f"of {elements} elements "
    raise CompressorError(
        f"--process_id auto cannot tell which shard is meant: this Slurm array runs from {low} to "
        f"{high}, and the whole array {known}may count from 0 or from 1. Pass --num_processes, and "
        "--process_id $SLURM_ARRAY_TASK_ID, or $((SLURM_ARRAY_TASK_ID - 1)) if it counts from 1"
    )


def _number(name: str, default: int) -> int:
    value = os.environ.get(name, str(default))
    require(value.isdecimal(), f"{name} must be a whole number, not {value!r}")
    return int(value)
