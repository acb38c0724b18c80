"""How a launch is run."""

from dataclasses import dataclass

from compressor.errors import require
from compressor.settings import check_at_least, check_choice

STAGES = ("run", "split", "compress")
EXECUTORS = ("local", "slurm", "ray")


@dataclass(frozen=True, kw_only=True)
class LaunchSettings:
    stage: str = "run"
    executor: str = "local"
    retries: int = 2
    dry_run: bool = False
    skip_disk_check: bool = False
    jobs: int | None = None
    jobs_per_gpu: int = 1
    node_id: int = 0
    num_nodes: int = 1
    node_offset: int = 0
    ray_address: str | None = None

    def __post_init__(self) -> None:
        check_choice("stage", self.stage, STAGES)
        check_choice("executor", self.executor, EXECUTORS)
        check_at_least(0, retries=self.retries)
        check_at_least(1, jobs=self.jobs, jobs_per_gpu=self.jobs_per_gpu, num_nodes=self.num_nodes)
        require(
            0 <= self.node < self.num_nodes,
            f"--node_id plus --node_offset must be from 0 to {self.num_nodes - 1}, not {self.node}",
        )
        require(
            self.num_nodes == 1 or self.executor == "local", "--num_nodes needs --executor local"
        )
        require(
            self.executor != "ray" or self.ray_address not in (None, "", "local"),
            "--executor ray needs the --ray_address of a running cluster; it never starts one",
        )

    @property
    def node(self) -> int:
        return self.node_id + self.node_offset


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    run: bool = False
    partition: str | None = None
    merge_partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time: str | None = None
    gpus: int | None = None
    cpus_per_task: int | None = None
    mem: str | None = None
    job_name: str = "entropy-window"
    mail_user: str | None = None
    mail_type: str | None = None
    max_array_size: int | None = None

    def __post_init__(self) -> None:
        check_at_least(0, gpus=self.gpus)
        check_at_least(1, cpus_per_task=self.cpus_per_task, max_array_size=self.max_array_size)
