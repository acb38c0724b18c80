"""Which shard a process runs."""

import os
from dataclasses import dataclass

from compressor.errors import CompressorError, require
from compressor.settings import check_at_least


@dataclass(frozen=True, kw_only=True)
class ShardSettings:
    input_file: str
    output_dir: str
    process_id: int = 0
    num_processes: int = 1
    data_batch_size: int = 4096
    num_workers: int = 2
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_at_least(1, num_processes=self.num_processes, data_batch_size=self.data_batch_size)
        check_at_least(0, num_workers=self.num_workers)
        require(
            0 <= self.process_id < self.num_processes,
            f"--process_id must be from 0 to {self.num_processes - 1} with --num_processes "
            f"{self.num_processes}, not {self.process_id}",
        )


def place_from_environment() -> tuple[int, int]:
    """For --process_id auto: this process's id, and the number of processes."""

    def number(name: str, default: int) -> int:
        value = os.environ.get(name, str(default))
        require(value.isdigit(), f"{name} must be a whole number, not {value!r}")
        return int(value)

    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return number("RANK", 0), number("WORLD_SIZE", 1)
    if not {"SLURM_ARRAY_TASK_ID", "SLURM_PROCID"} & os.environ.keys():
        raise CompressorError("--process_id auto found no variables of torchrun or Slurm")
    tasks = number("SLURM_NTASKS", 1)
    element, elements = number("SLURM_ARRAY_TASK_ID", 0), number("SLURM_ARRAY_TASK_COUNT", 1)
    if number("SLURM_ARRAY_TASK_MIN", 0) == 1 and number("SLURM_ARRAY_TASK_MAX", 0) == elements:
        element -= 1  # --array=1-N
    index = element * tasks + number("SLURM_PROCID", 0)
    return index, elements * tasks
