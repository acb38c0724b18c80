"""A shard's work so far: fragments of output, and a checkpoint that lists them.

On a folder with hard links, one fragment grows through all of a run's checkpoints, each of which
describes its start, and it is published by a link. Mounts without them, such as those of object
stores, may keep a file only once it is closed. There each checkpoint closes a fragment, and the
fragments are copied into one file at the end, as those of a resumed shard always are.
"""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from compressor import storage, telemetry
from compressor.errors import CompressorError
from compressor.outputs import manifest
from compressor.outputs.checksums import Sink, read_checked, write
from compressor.outputs.input_log import full_name
from compressor.outputs.layout import Stored
from compressor.outputs.manifest import Content, Job, Manifest, Share
from compressor.outputs.output_folder import OutputFolder
from compressor.permissions import Readers
from compressor.records.source import Source

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 8.0
_FILE = "checkpoint.json"


class Checkpoint(msgspec.Struct, frozen=True):
    codebook: str | None
    block_bytes: int
    position: int  # where reading goes on
    share: Share  # with the checksum and counts of the records before `position`
    # Names are unique, so a second process on the same shard never touches these files.
    data: dict[str, Content] = {}
    rejects: dict[str, Content] = {}


def load(work: Path) -> Checkpoint | None:
    if not (work / _FILE).exists():
        return None
    with telemetry.span("checkpoint_load"):
        try:
            saved = manifest.read(work / _FILE, Checkpoint)
            for name, content in (saved.data | saved.rejects).items():
                for _ in read_checked(work / name, content):
                    pass
        except (CompressorError, FileNotFoundError) as problem:
            log.warning("Starting this shard again, because %s", problem)
            return None
    return saved


class Journal:
    def __init__(
        self, folder: OutputFolder, work: Path, state: Checkpoint, readers: Readers
    ) -> None:
        self.state, self._folder, self._work, self._readers = state, folder, work, readers
        self._open: dict[str, Sink] = {}
        self._at_block_end = True
        self._has_links: bool | None = None
        self._saved_at = time.monotonic()

    def add(self, lines: bytes, rejects: Iterable[bytes], position: int, share: Share) -> None:
        self._at_block_end = False
        with telemetry.span("writing", len(lines)):
            self._sink("data").write(lines)
            for chunk in rejects:
                self._sink("rejects").write(chunk)
        self.state = replace(self.state, position=position, share=share)
        self._at_block_end = True
        if time.monotonic() - self._saved_at >= CHECKPOINT_SECONDS:
            self._save()

    def rescue(self) -> None:
        """After a failure: keep the finished blocks, unless one is half written."""
        try:
            if self._at_block_end:
                self._save()
        except OSError:
            log.info("The latest blocks could not be kept, and will be redone")
        for sink in self._open.values():
            sink.abandon()
            if sink.path.name not in self.state.data | self.state.rejects:
                with suppress(OSError):
                    self._folder.drop_work(sink.path)
        self._folder.drop_if_empty(self._work)

    def publish(self, target: Stored, job: Job, source: Source, turn: int) -> None:
        if self.state.data:  # else it was never saved, and the open fragments can simply be renamed
            self._save()
        with telemetry.span("writing"), self._folder.publishing(self._work, target) as staged:
            self._at_block_end = False
            contents: dict[str, Content | None] = {"rejects": None}
            for kind, path in (("data", staged.path), ("rejects", staged.rejects_path)):
                fragments, sink = getattr(self.state, kind), self._open.get(kind)
                last = None if sink is None else sink.finish()
                if sink is not None and len(fragments) <= 1:
                    # A link leaves the checkpoint whole, should this process be killed now.
                    (os.link if fragments else os.rename)(sink.path, path)
                    contents[kind] = last
                elif fragments or kind == "data":
                    listed = (
                        read_checked(self._work / name, fragments[name]) for name in fragments
                    )
                    contents[kind] = write(chain.from_iterable(listed), path, self._readers)
            share, data = self.state.share, contents["data"]
            assert data is not None
            finished = Manifest(
                job,
                full_name(source.label),
                self.state.codebook,
                [share],
                share.counts,
                data,
                contents["rejects"],
                turn,
                source.settings.changed(),
            )
            manifest.write(staged.manifest_path, finished)

    def _sink(self, kind: str) -> Sink:
        if kind not in self._open:
            self._open[kind] = Sink(self._work / storage.unique_name(kind)[1:], self._readers)
        return self._open[kind]

    def _try_a_link(self, path: Path) -> bool:
        link = self._work / storage.unique_name("tmp")
        try:
            os.link(path, link)
        except OSError:
            return False
        self._folder.drop_work(link)
        return True

    def _save(self) -> None:
        if not self._open:
            return
        self._at_block_end = False
        with telemetry.span("checkpoint_save"):
            if self._has_links is None:
                self._has_links = self._try_a_link(next(iter(self._open.values())).path)
            describe = Sink.sync if self._has_links else Sink.finish
            longer = {
                kind: {**getattr(self.state, kind), sink.path.name: describe(sink)}
                for kind, sink in self._open.items()
            }
            self.state = replace(self.state, **longer)
            self._open = self._open if self._has_links else {}
            manifest.write(self._work / _FILE, self.state)
        self._at_block_end, self._saved_at = True, time.monotonic()
