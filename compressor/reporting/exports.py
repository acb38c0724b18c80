"""A report for other programs: JSON, a trace, an archive, and a check against expected values."""

import glob
import json
import os
import zipfile
from pathlib import Path
from typing import IO

import msgspec

from compressor import storage
from compressor.display import printable
from compressor.errors import CompressorError
from compressor.outputs.layout import INPUT_LOG, LOGS, MANIFEST, PARTS, TELEMETRY
from compressor.outputs.output_folder import OutputFolder
from compressor.reporting import page, text
from compressor.reporting.runs import Run
from compressor.reporting.summary import Summary
from compressor.storage import JsonObject
from compressor.urls import without_secrets

_HIGHER_IS_BETTER = {"bytes_per_symbol": True, "bytes_per_second": True, "bits_per_byte": False}


class Expected(msgspec.Struct, forbid_unknown_fields=True):
    bytes_per_symbol: float | None = None
    bytes_per_second: float | None = None
    bits_per_byte: float | None = None
    tolerance: float = 0.02


def as_json(summary: Summary) -> str:
    return json.dumps(msgspec.to_builtins(summary), indent=1)


def trace(runs: list[Run]) -> bytes:
    """Chrome's trace format, which Perfetto opens: a process for each run, a track per name."""
    events: list[JsonObject] = []
    for pid, run in enumerate(runs, 1):
        name = f"{run.output} shard {run.shard} on {run.host}"
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}})
        tracks: dict[str, tuple[int, int]] = {}  # a track's id, and where its last slice ends
        for span in run.spans:
            tid, free = tracks.get(span["name"], (100 * pid + len(tracks), 0))
            where = {"pid": pid, "tid": tid}
            if not free:
                events.append(
                    {"ph": "M", "name": "thread_name", "args": {"name": span["name"]}, **where}
                )
            start, length = max(free, int(span["start"] * 1e6)), int(span["seconds"] * 1e6)
            details = {key: span.get(key) for key in ("bytes", "count", "device", "peak_memory")}
            events.append(
                {
                    "ph": "X",
                    "name": span["name"],
                    "ts": start,
                    "dur": length,
                    "args": details,
                    **where,
                }
            )
            tracks[span["name"]] = tid, start + length
    return json.dumps({"traceEvents": events}).encode()


def archive(summary: Summary, runs: list[Run], target: Path) -> None:
    """Holds no records and no rejects, though a log may name a field or a file."""
    folder = Path(summary.folder)
    patterns = [f"{LOGS}/**/*", f"{TELEMETRY}/*", f"{INPUT_LOG}/*.json", "training.json"]
    for output in OutputFolder(folder).outputs():
        name = glob.escape(OutputFolder(folder).name_of(output))
        patterns += [name + MANIFEST, f"{name}{PARTS}/*.json"]
    files = sorted(
        {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    )
    with (
        storage.atomic_file(target) as file,
        zipfile.ZipFile(_Sequential(file), "w", zipfile.ZIP_DEFLATED) as bundle,  # type: ignore[call-overload]
    ):
        bundle.writestr("summary.txt", printable(text.render(summary)))
        bundle.writestr("summary.json", as_json(summary))
        bundle.writestr("settings.json", json.dumps(summary.settings, indent=1))
        bundle.writestr("report.html", page.render(summary, runs))
        for path in files:
            # Earlier releases wrote whole URLs to manifests and logs.
            content = without_secrets(os.fsdecode(path.read_bytes()))
            bundle.writestr(printable(path.relative_to(folder).as_posix()), os.fsencode(content))


class _Sequential:
    """A file that cannot seek, so that zipfile never goes back to patch a header."""

    def __init__(self, file: IO[bytes]) -> None:
        self.write, self.flush = file.write, file.flush


def compare(summary: Summary, path: Path) -> tuple[list[str], list[str]]:
    """A line for each expected value, and the names of those that regressed or have no figure."""
    try:
        decode = msgspec.toml.decode if path.suffix == ".toml" else msgspec.json.decode
        expected = decode(path.read_bytes(), type=Expected)
    except (msgspec.DecodeError, UnicodeError) as problem:
        raise CompressorError(f"{path}: {problem}") from None
    lines, worse = [], []
    for name, higher in _HIGHER_IS_BETTER.items():
        wanted, found = getattr(expected, name), getattr(summary, name)
        if wanted is None:
            continue
        slack = abs(wanted) * expected.tolerance
        holds = found is not None and (
            found >= wanted - slack if higher else found <= wanted + slack
        )
        said = "not measured" if found is None else f"{found:,.3f}"
        lines.append(f"{name}: {said}, expected {wanted:,.3f}: {'ok' if holds else 'REGRESSION'}")
        if not holds:
            worse.append(name)
    if not lines:
        raise CompressorError(f"{path} sets none of {', '.join(_HIGHER_IS_BETTER)}")
    return lines, worse
