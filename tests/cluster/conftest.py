"""Real Slurm, Ray and torchrun, inside a network namespace that has only loopback."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.helpers import finish, start, wait_until

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/ctld.pid
SlurmdPidFile={folder}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
MaxArraySize=3
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


def need(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("REQUIRE_CLUSTER_TESTS") else pytest.skip)(reason)


class Namespace:
    def __init__(self, folder):
        self.folder, self.env, self._daemons, self.enter = folder, dict(os.environ), [], []
        loopback = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo"
        self.daemon("unshare", "-n", "sh", "-c", f"{loopback} && touch {folder}/up && sleep 3600")
        wait_until((folder / "up").exists)
        self.enter = ["nsenter", "-t", str(self._daemons[0].pid), "-n"]

    def daemon(self, *command):
        with (self.folder / f"daemon-{len(self._daemons)}.log").open("w") as log:
            words = [*self.enter, *map(str, command)]
            self._daemons.append(
                subprocess.Popen(
                    words, env=self.env, stdout=log, stderr=log, start_new_session=True
                )
            )

    def start(self, *command):
        return start(*command, program=self.enter, env=self.env)

    def output(self, *command):
        return finish(self.start(*command))[1]

    def close(self):
        for daemon in reversed(self._daemons):
            daemon.terminate()
            with suppress(subprocess.TimeoutExpired):
                daemon.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()


@pytest.fixture
def namespace():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    allowed = (
        tools and not subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode
    )
    need(allowed, "needs a network namespace: root on Linux, with iproute2")
    with tempfile.TemporaryDirectory(prefix="ew") as folder:  # short, for the paths of sockets
        os.chmod(folder, 0o755)
        space = Namespace(Path(folder))
        space.env["GLOO_SOCKET_IFNAME"] = "lo"
        try:
            yield space
        finally:
            space.close()


@pytest.fixture
def slurm(namespace):
    need(all(map(shutil.which, ("slurmctld", "slurmd", "munged"))), "needs Slurm (slurm-wlm)")
    folder, host = namespace.folder, socket.gethostname().partition(".")[0]
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, host=host))
    namespace.env["SLURM_CONF"] = str(folder / "slurm.conf")
    subprocess.run(["mungekey", "-c", "-k", folder / "munge.key"], check=True)
    files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
    namespace.daemon("munged", "-F", *(f"--{k}={folder}/munge.{v}" for k, v in files.items()))
    wait_until((folder / "munge.sock").exists)
    namespace.daemon("slurmctld", "-D")
    namespace.daemon("slurmd", "-D")
    wait_until(lambda: namespace.output("sinfo", "-h", "-o", "%t").strip() == "idle")
    yield namespace
    namespace.output("scancel", "--partition=debug")
    wait_until(lambda: not namespace.output("squeue", "-h").strip())


@pytest.fixture
def ray(namespace):
    """Without these settings, Ray would ask cloud metadata addresses as it starts."""
    need(importlib.util.find_spec("ray"), "needs Ray (the 'ray' extra)")
    folder = namespace.folder
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    namespace.env |= {
        "HOME": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    program = Path(sys.executable).with_name("ray")
    namespace.output(program, "get-auth-token", "--generate")  # kept in the scratch home folder
    namespace.daemon(
        program, "start", "--head", "--block", "--port=6379",
        "--num-cpus=2", "--include-dashboard=false", "--node-ip-address=127.0.0.1",
        f"--temp-dir={folder}/r", "--object-store-memory=100000000", "--disable-usage-stats",
    )  # fmt: skip
    wait_until(lambda: list(folder.glob("r/session_latest/sockets/raylet")))
    return namespace
