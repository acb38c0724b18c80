"""Read the telemetry of an output folder."""

import json
import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from compressor import telemetry
from compressor.outputs.layout import TELEMETRY
from compressor.outputs.recorder import LONGEST_SILENCE, SUFFIX
from compressor.storage import JsonObject
from compressor.urls import without_secrets


@dataclass
class Run:
    """One process's attempt at one shard."""

    output: str
    job: str
    shard: int
    shards: int
    host: str
    pid: int
    began: float  # when its work began, after start-up
    heard: float  # its last sign of life
    ended: bool = False
    problem: str | None = None
    progress: JsonObject = field(default_factory=dict)
    validation: JsonObject = field(default_factory=dict)
    spans: list[JsonObject] = field(default_factory=list)

    @property
    def alive(self) -> bool:
        if self.ended or time.time() - self.heard > 3 * LONGEST_SILENCE:
            return False
        if self.host != telemetry.host() or sys.platform == "win32":
            return True
        try:
            os.kill(self.pid, 0)  # signal 0 only asks whether the process exists
        except (OSError, OverflowError) as problem:
            return isinstance(problem, PermissionError)
        return True

    def text_bytes(self) -> int:
        """What this run itself got through; a resumed one is not credited with earlier work."""
        names = {span["name"] for span in self.spans}
        name = next((n for n in ("training", "coding", "scoring") if n in names), "parsing")
        return sum(span["bytes"] for span in self.spans if span["name"] == name)


def read(folder: Path) -> list[Run]:
    """Oldest first. A line that is cut off or damaged is passed over: a process may be writing."""
    runs = []
    for path in (folder / TELEMETRY).glob(f"*{SUFFIX}"):
        run = None
        for line in path.read_bytes().splitlines():
            try:
                run = _with_line(run, json.loads(line))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                continue
        if run is not None:
            runs.append(run)
    return sorted(runs, key=lambda run: run.began)


def _with_line(run: Run | None, line: JsonObject) -> Run | None:
    event = line.get("event")
    if event == "start":
        names = ("output", "job", "shard", "shards", "host", "pid", "time", "time")
        return Run(*(line[name] for name in names))
    if run is None:
        return None
    if event is None:
        if line.keys() >= {"name", "start", "end", "seconds", "bytes", "device", "peak_memory"}:
            run.spans.append(line)
        return run
    run.heard = max(run.heard, line["time"])
    if event == "end":
        run.ended, run.problem = True, line["problem"] and without_secrets(line["problem"])
    elif event == "progress":
        run.progress = line
    elif event == "validation":
        run.validation = line
    return run
