"""A block of records: parsed, given to the stage, and turned into output lines and rejects."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

from compressor import telemetry
from compressor.errors import CompressorError
from compressor.jobs.stage import Outcome, Stage
from compressor.outputs.manifest import Counts
from compressor.records import reading, record
from compressor.records.source import RawRecord, Source
from compressor.records.streams import BUFFER_BYTES
from compressor.urls import without_secrets


@dataclass(frozen=True)
class Done:
    raw: list[RawRecord]
    lines: bytes
    bad: list[tuple[RawRecord, CompressorError]]
    counts: Counts
    size: int  # of the input, in bytes
    seconds: float


def process(source: Source, stage: Stage, block: list[RawRecord]) -> Done:
    outcomes: list[Outcome] = []
    began, size = time.perf_counter(), sum(len(raw.data) for raw in block)
    with telemetry.span("parsing", size):
        for raw in block:
            try:
                outcomes.append(reading.parse(source, raw))
            except CompressorError as problem:
                outcomes.append(problem)
                if source.stops_at(raw):
                    break
    results, counts = stage.process([fields for fields in outcomes if isinstance(fields, dict)])
    result = iter(results)
    outcomes = [next(result) if isinstance(outcome, dict) else outcome for outcome in outcomes]
    pairs = zip(block, outcomes, strict=False)
    bad = [(raw, outcome) for raw, outcome in pairs if isinstance(outcome, CompressorError)]
    for raw, fault in bad:
        if source.stops_at(raw):
            raise source.fault(raw, fault)
    lines = record.render([fields for fields in outcomes if isinstance(fields, dict)])
    counts += Counts(rejected=len(bad))
    return Done(block, lines, bad, counts, size, time.perf_counter() - began)


def reject_line(source: Source, raw: RawRecord, problem: CompressorError) -> Iterator[bytes]:
    """One JSON line. `record.encode("utf-8", "surrogateescape")` gives the original bytes."""
    label = without_secrets(source.file_of(raw))
    about = {"file": label, "line": source.line_number(raw), "cause": str(problem)}
    yield json.dumps({**about, "record": ""})[:-2].encode()
    yield _escaped(raw.data)
    if raw.oversized is not None:
        with raw.oversized as stored:
            stored.seek(0)
            yield from map(_escaped, iter(lambda: stored.read(BUFFER_BYTES), b""))
    yield b'"}\n'


def _escaped(data: bytes) -> bytes:
    return json.dumps(data.decode("utf-8", "surrogateescape"))[1:-1].encode()
