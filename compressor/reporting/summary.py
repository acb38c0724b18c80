"""The state of every shard of a folder, and the totals."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.outputs import completeness
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Counts, Job
from compressor.outputs.output_folder import OutputFolder
from compressor.outputs.recorder import TRAINING
from compressor.reporting.runs import Run
from compressor.settings import default_pack_bits
from compressor.storage import JsonObject

STATES = ("done", "running", "failed", "missing")
STRAGGLER_BELOW = 0.6  # of the other shards' median rate
WARM_UP_SECONDS = 10  # a worker's first shard also fills its caches
INNER_SPANS = ("device", "compiling")  # they lie within others
# Span names, grouped as the report shows them.
ACTIVITIES = {
    "start_up": "starting",
    "distributed_init": "starting",
    "model_load": "starting",
    "data_load": "reading",
    "parsing": "reading",
    "scoring": "model",
    "training": "model",
    "coding": "coding",
    "writing": "writing",
    "checkpoint_save": "writing",
    "checkpoint_load": "starting",
    "validation": "validation",
    "waiting": "waiting",
}


def activity_of(span_name: str) -> str:
    return ACTIVITIES.get(span_name, span_name)


@dataclass
class Shard:
    output: str
    index: int
    state: str = "missing"
    fraction: float = 0.0
    counts: Counts = field(default_factory=Counts)
    problem: str | None = None
    host: str | None = None
    attempts: int = 0
    seconds: float = 0.0  # of work: without start-up, compiling, or waiting for other ranks
    compiling_seconds: float = 0.0
    bytes_per_second: float | None = None
    peak_memory: int = 0

    @property
    def name(self) -> str:
        return f"{self.output} shard {self.index}"


@dataclass
class Summary:
    folder: str
    training: bool
    states: dict[str, int]
    counts: Counts
    bytes_per_symbol: float | None
    bits_per_byte: float | None  # of the symbols at full width; for training, held out
    bytes_per_second: float | None  # the median shard's
    seconds_left: float | None
    imbalance: float | None  # the longest finished shard's time over the mean
    stragglers: list[str]
    seconds_by_activity: dict[str, float]
    bytes_per_second_by_host: dict[str, float]
    devices: list[str]
    device_busy: float | None  # the share of the shards' time in which their GPU had work
    settings: dict[str, JsonObject]
    shards: list[Shard]
    advice: list[str] = field(default_factory=list)


def summarise(folder: Path, runs: list[Run]) -> tuple[Summary, list[Run]]:
    """The summary, and those of the runs that belong to the folder's present jobs."""
    jobs, shards = {}, []
    for output, (_, _, entry) in completeness.of_folder(OutputFolder(folder)).items():
        name = OutputFolder(folder).name_of(output)
        job, group = _shards_of(output, name)
        if entry is not None and not group:  # no shard has come to it yet
            fault = entry.origin.fault or None
            shard_numbers = range(1 if fault else entry.num_processes)
            group = [
                Shard(name, i, "failed" if fault else "missing", problem=fault)
                for i in shard_numbers
            ]
        shards += group
        if job is not None:
            jobs[name] = job
    ids = {name: job.id for name, job in jobs.items()}
    if last := next((run for run in reversed(runs) if run.output == TRAINING), None):
        ids[TRAINING] = last.job
        shards += [Shard(TRAINING, rank) for rank in range(last.shards)]
    require(shards, f"{folder} holds no job to report on")
    runs = [run for run in runs if ids.get(run.output) == run.job]
    by_shard = defaultdict(list)
    activities: dict[str, float] = defaultdict(float)
    for run in runs:
        by_shard[run.output, run.shard].append(run)
        for span in run.spans:
            if span["name"] not in INNER_SPANS:
                activities[activity_of(span["name"])] += span["seconds"]
    for shard in shards:
        _add_runs(shard, by_shard[shard.output, shard.index])
    counts = sum((shard.counts for shard in shards), Counts())
    timed = [shard for shard in shards if shard.bytes_per_second]
    by_host = defaultdict(list)
    for shard in timed:
        by_host[shard.host or ""].append(shard.bytes_per_second or 0.0)
    rates = [rate for rates in by_host.values() for rate in rates]
    times = [shard.seconds for shard in timed if shard.state == "done"]
    states = Counter(shard.state for shard in shards)
    summary = Summary(
        folder=str(folder),
        training=last is not None,
        states={state: states[state] for state in STATES},
        counts=counts,
        bytes_per_symbol=counts.text_bytes / counts.symbols if counts.symbols else None,
        bits_per_byte=_bits_per_byte(shards, jobs, runs),
        bytes_per_second=statistics.median(rates) if rates else None,
        seconds_left=_seconds_left(shards),
        imbalance=max(times) / statistics.mean(times) if times[1:] else None,
        stragglers=_stragglers(timed),
        seconds_by_activity=dict(sorted(activities.items(), key=lambda item: -item[1])),
        bytes_per_second_by_host={
            host: statistics.median(group) for host, group in by_host.items()
        },
        devices=sorted({span["device"] for run in runs for span in run.spans}),
        device_busy=None if last else _device_busy(jobs, runs),
        settings={name: {"stage": job.stage, **job.settings} for name, job in jobs.items()},
        shards=shards,
    )
    return summary, runs


def _shards_of(output: Output, name: str) -> tuple[Job | None, list[Shard]]:
    """An output's latest job, and the state of each of its shards."""
    now = Contents(output)
    latest = [claim.job for claim in now.begun or now.unmerged]
    if not latest and now.merged is None:
        return None, [Shard(name, 0, "failed", problem=now.damage)] if now.damage else []
    if not latest and now.merged is not None:
        manifest = now.merged.manifest
        if fault := now.merged.fault():
            return None, [Shard(name, 0, "failed", problem=fault)]
        done = [(share.index, share.counts) for share in manifest.shares] or [(0, manifest.counts)]
        return manifest.job, [Shard(name, index, "done", 1.0, counts) for index, counts in done]
    shards = [Shard(name, index) for index in range(latest[0].num_processes)]
    for shard in shards:
        try:
            if (found := now.finished(latest[0], shard.index)) is not None:
                found[0].checked()
                shard.state, shard.fraction, shard.counts = "done", 1.0, found[1].counts
        except CompressorError as problem:
            shard.state, shard.problem = "failed", str(problem)
    return latest[0], shards


def _add_runs(shard: Shard, runs: list[Run]) -> None:
    if not runs:
        return
    last, spans = runs[-1], [span for run in runs for span in run.spans]
    shard.host, shard.attempts = last.host, len(runs)
    shard.seconds = sum(run.heard - run.began for run in runs)
    shard.seconds -= sum(span["seconds"] for span in spans if span["name"] == "waiting")
    shard.compiling_seconds = sum(
        min(span["seconds"], span["end"] - run.began)
        for run in runs
        for span in run.spans
        if span["name"] == "compiling" and span["end"] > run.began
    )
    shard.seconds = max(0.0, shard.seconds - shard.compiling_seconds)
    shard.peak_memory = max((span["peak_memory"] for span in spans), default=0)
    if shard.seconds > 0 and (size := sum(run.text_bytes() for run in runs)):
        shard.bytes_per_second = size / shard.seconds
    if shard.state != "missing":
        return
    shard.fraction = last.progress.get("fraction") or 0.0
    shard.counts = msgspec.convert(last.progress.get("counts", {}), Counts)
    if last.alive:
        shard.state = "running"
    elif not last.ended or last.problem:
        shard.state, shard.problem = "failed", last.problem or "the process died or went silent"
    elif shard.output == TRAINING:
        shard.state, shard.fraction = "done", 1.0
    else:  # it finished, and its part has since been removed
        shard.fraction, shard.counts = 0.0, Counts()


def _bits_per_byte(shards: list[Shard], jobs: dict[str, Job], runs: list[Run]) -> float | None:
    held_out = next((run.validation["held_out"] for run in reversed(runs) if run.validation), None)
    if held_out:
        return float(statistics.mean(held_out.values()))
    coded = [shard for shard in shards if shard.counts.symbols]
    bits = sum(
        shard.counts.symbols * default_pack_bits(jobs[shard.output].settings["output_window_size"])
        for shard in coded
    )
    return bits / sum(shard.counts.text_bytes for shard in coded) if coded else None


def _device_busy(jobs: dict[str, Job], runs: list[Run]) -> float | None:
    """The share of the time in which the GPU had work. None for wide windows, which do not time
    it."""
    if any(codebooks.runs_model(job.settings) for job in jobs.values()):
        return None
    busy = total = 0.0
    for run in runs:
        spans = [s["seconds"] for s in run.spans if s["name"] == "device" and s["end"] > run.began]
        busy, total = busy + sum(spans), total + (run.heard - run.began if spans else 0)
    return min(1.0, busy / total) if total else None


def _seconds_left(shards: list[Shard]) -> float | None:
    """At the pace so far, with as many shards at a time as run now."""
    running = [shard for shard in shards if shard.state == "running"]
    if all(shard.state == "done" for shard in shards):
        return 0.0
    progress = sum(shard.fraction for shard in shards if shard.seconds)
    if not running or not progress:
        return None
    pace = sum(shard.seconds for shard in shards) / progress
    queue = pace * sum(1 - shard.fraction for shard in shards) / len(running)
    remaining = [s.seconds * (1 - s.fraction) / s.fraction for s in running if s.fraction]
    return max([queue, *remaining])


def _stragglers(timed: list[Shard]) -> list[str]:
    """Slow for their bytes, and also slow to finish: a small shard is not held against itself."""
    if len(timed) < 2:
        return []
    rate = statistics.median_high(shard.bytes_per_second or 0.0 for shard in timed)
    seconds = statistics.median_low(shard.seconds for shard in timed)
    return [
        shard.name
        for shard in timed
        if (shard.bytes_per_second or 0.0) < STRAGGLER_BELOW * rate
        and shard.seconds > max(seconds / STRAGGLER_BELOW, seconds + WARM_UP_SECONDS)
    ]
