"""Write a job's spans as JSON lines, one file for each run of each process."""

import json
import logging
import os
import threading
import time
from dataclasses import asdict
from typing import IO

import msgspec

from compressor import storage, telemetry
from compressor.errors import first_line
from compressor.outputs.layout import TELEMETRY
from compressor.outputs.output_folder import OutputFolder
from compressor.storage import JsonObject

log = logging.getLogger(__name__)
SUFFIX = ".spans"
TRAINING = "training"  # stands for the name of the output in a run of `train`
LONGEST_SILENCE = 60.0  # a live process writes at least this often
_PROCESS_START = time.time()  # near enough: the commands import this first


class Recorder:
    """Spans of one name are added up between writes, which get rarer as a run goes on, so a run of
    days leaves a small file. A line's `seconds` is the time with at least one such span open."""

    def __init__(self) -> None:
        self._folder: OutputFolder | None = None
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._file: IO[bytes] | None = None
        self._broken = False
        self._lines: list[JsonObject] = []
        self._sums: dict[str, JsonObject] = {}
        self._last_end: dict[str, float] = {}
        self._progress: JsonObject = {}
        self._thread = threading.Thread(target=self._write_now_and_then, daemon=True)

    def __enter__(self) -> "Recorder":
        global _PROCESS_START
        self._remove = telemetry.add_callback(self._add)
        if _PROCESS_START:
            telemetry.emit(telemetry.Span("start_up", _PROCESS_START, time.time() - _PROCESS_START))
            _PROCESS_START = 0.0
        return self

    def open(self, folder: OutputFolder, **about: object) -> None:
        """Begin to write. Spans wait in memory until then, so a refused command leaves no file."""
        self._folder = folder
        self.event("start", host=telemetry.host(), pid=os.getpid(), **about)
        self._write()
        self._thread.start()

    def __exit__(self, kind: object, problem: BaseException | None, trace: object) -> None:
        self._remove()
        if self._thread.ident is None:
            return
        self._closing.set()
        self._thread.join()
        self._write()
        self.event("end", problem=None if problem is None else first_line(problem))
        self._write(last=True)

    def event(self, name: str, **values: object) -> None:
        with self._lock:
            self._lines.append({"event": name, "time": time.time(), **values})

    def progress(self, **values: object) -> None:
        self._progress = values

    def _add(self, span: telemetry.Span) -> None:
        end = span.start + span.seconds
        with self._lock:
            busy = max(0.0, end - max(span.start, self._last_end.get(span.name, 0.0)))
            self._last_end[span.name] = end
            if (total := self._sums.get(span.name)) is None:
                self._sums[span.name] = {**asdict(span), "seconds": busy, "end": end, "count": 1}
                return
            total["seconds"] += busy
            total["bytes"] += span.bytes
            total["count"] += 1
            total["start"], total["end"] = min(total["start"], span.start), end
            total["peak_memory"] = span.peak_memory
            total["peak_device_memory"] = span.peak_device_memory

    def _write_now_and_then(self) -> None:
        began = time.monotonic()
        while not self._closing.wait(min(LONGEST_SILENCE, 1 + (time.monotonic() - began) / 20)):
            self._write()

    def _write(self, last: bool = False) -> None:
        if not last:
            self.event("progress", **self._progress)
        with self._lock:
            lines = [*self._lines, *self._sums.values()]
            self._lines, self._sums = [], {}
        if self._broken or self._folder is None:
            return
        try:
            if self._file is None:
                self._file = self._folder.new_log(storage.unique_name(SUFFIX[1:])[1:], TELEMETRY)
            self._file.write(
                "".join(json.dumps(msgspec.to_builtins(line)) + "\n" for line in lines).encode()
            )
            self._file.flush()
            if last:
                self._file.close()
        except OSError:
            self._broken = True
            log.warning("Telemetry cannot be written to %s; going on without it", self._folder.path)
