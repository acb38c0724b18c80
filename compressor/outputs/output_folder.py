"""OutputFolder: the way into an output folder, and the only code that deletes or renames in one.

Nothing is deleted before what replaces it is complete, and only files with our own names are.
"""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from compressor import storage
from compressor.outputs import kinds, layout, manifest
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output, Stored
from compressor.outputs.manifest import Job

log = logging.getLogger(__name__)
_MARK = b"This folder is part of the entropy-window output folder above it. Keep this file.\n"


@dataclass(frozen=True)
class OutputFolder:
    path: Path

    @classmethod
    def open(cls, name: storage.StrPath) -> "OutputFolder":
        """A local folder or a URL, to read."""
        return cls(storage.path_of(name))

    @classmethod
    def to_write(cls, name: storage.StrPath) -> "OutputFolder":
        """A folder that may take outputs. It is not made here, so a refused command leaves
        nothing."""
        kinds.require_room(path := storage.path_of(name), kinds.FolderKind.OUTPUT)
        return cls(path)

    def output(self, name: str) -> Output:
        return Output(self.path / name)

    def name_of(self, output: Output) -> str:
        return "/".join(output.path.parts[len(list(filter(None, self.path.parts))) :])

    def outputs(self) -> list[Output]:
        """The outputs that have a manifest or parts, finished or not."""
        found = {
            folder.path / name.removesuffix(suffix)
            for folder, names in self._with_subfolders()
            for name in names
            for suffix in (layout.MANIFEST, layout.PARTS)
            if name.endswith(layout.DATA + suffix)
        }
        return list(map(Output, sorted(found, key=lambda path: layout.natural_order(str(path)))))

    def chunks(self) -> list["OutputFolder"]:
        """The folders of `merge --num_chunks`."""
        names = filter(layout.CHUNKS.fullmatch, sorted(storage.names_in(self.path)))
        return [one for name in names if not (one := OutputFolder(self.path / name)).is_subfolder()]

    def real_path(self) -> Path:
        return Path(os.path.realpath(self.path)) if storage.is_local(self.path) else self.path

    def is_subfolder(self) -> bool:
        return (self.path / layout.IN_OUTPUT).exists()

    def lineage(self) -> list["OutputFolder"]:
        """This folder, and those above it that it is part of. The last has the codebook."""
        if not self.is_subfolder():
            return [self]
        here = self.real_path()
        return [self, *(OutputFolder(here.parent).lineage() if here.parent != here else [])]

    def make_subfolder(self, output: Output) -> None:
        """Make an output's subfolders. They get a mark, to tell them from other output folders
        inside this one."""
        for path in reversed(output.path.relative_to(self.path).parents[:-1]):
            if not OutputFolder(self.path / path).is_subfolder():
                (self.path / path).mkdir(parents=True, exist_ok=True)
                storage.write_bytes(self.path / path / layout.IN_OUTPUT, _MARK)

    def _with_subfolders(self) -> Iterator[tuple["OutputFolder", set[str]]]:
        names = set(storage.names_in(self.path))
        yield self, names
        ours = tuple(layout.DATA + end for end in (layout.MANIFEST, layout.PARTS, layout.REJECTS))
        for name in names - {layout.WITHDRAWN}:
            is_file = name.endswith(ours) or name + layout.MANIFEST in names
            if not is_file and (inner := OutputFolder(self.path / name)).is_subfolder():
                yield from inner._with_subfolders()

    def new_log(self, name: str, kind: str = layout.LOGS) -> IO[bytes]:
        (self.path / kind / name).parent.mkdir(parents=True, exist_ok=True)
        return (self.path / kind / name).open("xb")

    def write_note(self, name: str, content: bytes) -> Path:
        """A small file among the logs, such as a script."""
        path = self.path / layout.LOGS / name
        path.parent.mkdir(parents=True, exist_ok=True)
        storage.write_bytes(path, content)
        return path

    def set_aside(self, name: str, number: int) -> Path | None:
        """Move an output to where no reader of the folder finds it, and where it still decodes.

        Returns its new place, if it had anything stored. Its manifest goes last, so that a kill
        leaves nothing that looks whole.
        """
        old, new = self.output(name), self.output(f"{layout.WITHDRAWN}/{number}/{name}")
        moves = list(zip(old.merged, new.merged, strict=True))
        moves.insert(-1, (old.parts_folder, new.parts_folder))
        moves = [(path, place) for path, place in moves if path.exists()]
        for path, place in moves:
            self.make_subfolder(new)
            _move_keeping_both(path, place)
        return new.path if moves else None

    def set_chunks_aside(self, only: Path | None = None) -> None:
        """Move chunks out of the trainer's way, since the corpus is about to change."""
        for chunks in self.chunks():
            if only in (None, chunks.path):
                place = self.path / layout.WITHDRAWN / chunks.path.name
                place = place.with_name(place.name + storage.unique_name("old"))
                place.parent.mkdir(exist_ok=True)
                log.info("Moving %s to %s, since it is out of date", chunks.path, place)
                _move_keeping_both(chunks.path, place)

    def settled(self, output: Output, *works: tuple[Path, Stored]) -> Contents:
        """A writer's look at an output, once the moves that a killed process left are finished.

        Those to the merged file always are, and those from the given work folders.
        """
        now = Contents(output, moving=False)
        whole = [(work, output.merged) for work in now.work_on_whole_file()]
        moved = [self._move_elected(*pair) for pair in (*whole, *works)]
        return Contents(output, moving=False) if any(moved) else now

    def begin_work(self, work: Path) -> None:
        work.mkdir(parents=True, exist_ok=True)
        elected = layout.elected(work)
        if elected.path.parent.exists() and not elected.manifest_path.exists():
            _delete(elected.path.parent)  # an earlier run's, whose files were all moved

    @contextmanager
    def publishing(self, work: Path, target: Stored) -> Iterator[Stored]:
        """Files to fill, which then take the place of `target`.

        Two processes may do this at once, with different float rounding. Each fills a folder of its
        own and renames it to the same name, where only the first succeeds. Both then move that
        one's files, so data and manifest always belong together.
        """
        place = layout.elected(work).path
        with storage.first_folder(place.parent) as staged:
            yield Stored.at(staged / place.name)
            (staged / "taken").mkdir()  # stays behind, since an empty folder could be won again
        self._move_elected(work, target)

    def _move_elected(self, work: Path, target: Stored) -> bool:
        elected = layout.elected(work)
        if (found := manifest.find(elected.manifest_path)) is None:
            return False
        if found.rejects is None and target.manifest_path.exists():
            target.rejects_path.unlink(missing_ok=True)
        for new, place in zip(elected, target, strict=True):
            with suppress(FileNotFoundError):
                new.replace(place)
        return True

    def drop_work(self, path: Path) -> None:
        """A work folder whose result is published, or a fragment that no checkpoint lists."""
        _delete(path)

    def drop_if_empty(self, path: Path) -> None:
        with suppress(OSError):
            path.rmdir()

    def drop_idle_claims(self, now: Contents, keep: Job | None = None) -> None:
        for claim in now.claims:
            if claim.job != keep and not now.has_work(claim.job):
                _delete(now.output.claim_path(claim.job))

    def tidy(self, output: Output, keep_parts: bool) -> None:
        """Delete the jobs that a complete one has replaced, and the parts that are merged.

        A merged file is never deleted: only a newer one is renamed over it.
        """
        now = Contents(output, moving=False)
        if (current := now.current()) is None:
            return
        is_merged = current not in now.begun
        spent = [c.job for c in now.claims if c.job != current.job and c.turn < current.turn]
        if is_merged and not keep_parts:
            spent += [c.job for c in now.claims if c.job == current.job and c.turn <= current.turn]
        if spent and _is_sound(now, current.job):
            for job in spent:  # a claim goes last, so that a kill leaves nothing unclaimed
                for name in sorted(now.entries[job.id], key=lambda name: name.startswith("job")):
                    _delete(output.parts_folder / name)
        if is_merged and not keep_parts:
            self.drop_idle_claims(now)
            for name in storage.names_in(output.parts_folder):
                if storage.is_temporary(name) and not now.begun:
                    _delete(output.parts_folder / name)
            self.drop_if_empty(output.parts_folder)

    def put_in_place(self, file: Path, place: Path) -> None:
        place.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another process did it first
            file.replace(place)


def _is_sound(now: Contents, job: Job) -> bool:
    found = (now.finished(job, index) for index in range(job.num_processes))
    data_files = {id(one[0]): one[0] for one in found if one is not None}
    return bool(data_files) and not any(data_file.fault() for data_file in data_files.values())


def _move_keeping_both(path: Path, place: Path) -> None:
    with suppress(FileNotFoundError):  # another process has moved it
        if place.exists() and path.exists():
            place = place.with_name(place.name + storage.unique_name("again"))
        path.rename(place)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
