"""An export's folder, local or by URL: its manifests, and files that appear only when whole.

Nothing is ever deleted or replaced in it but a process's own unfinished work.
"""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import msgspec

from compressor import storage
from compressor.coding import codebooks
from compressor.errors import CompressorError, first_line, require
from compressor.outputs import kinds, manifest
from compressor.outputs.kinds import FolderKind
from compressor.outputs.layout import EXPORT_MANIFEST as MANIFEST
from compressor.outputs.layout import NANOCHAT_DATA, NANOGPT_SIZE, PROGRESS, SPLITS, STAGING
from compressor.outputs.manifest import Content, Job
from compressor.recipes import recipe_folder

_OUR_NAMES = {
    MANIFEST,
    *SPLITS,
    recipe_folder.FILE_NAME,
    codebooks.FILE_NAME,
    recipe_folder.CONFIG,
    recipe_folder.STOCK,
    NANOGPT_SIZE,
    NANOCHAT_DATA,
}


class Shard(msgspec.Struct, frozen=True):
    split: str
    ids: int
    samples: int
    documents: int
    files: dict[str, Content]  # by their paths in the folder
    text_bytes: int | None = None  # of its documents. Formats 2 to 4 did not count them


class Place(msgspec.Struct, frozen=True):
    """The next document: a buffer's number, the cursor where it begins, and a place within it."""

    buffer: int
    cursor: tuple[int, ...]
    document: int


class Work(msgspec.Struct, frozen=True):
    """What one process has written, up to its last shard. The folder's manifest has one for all."""

    job: Job
    shards: list[Shard]
    skipped: int  # bad records
    next: Place | None  # None at the end


class ExportFolder:
    def __init__(self, name: str) -> None:
        self.path = storage.path_of(name)
        self.is_local = storage.is_local(self.path)

    def is_export(self) -> bool:
        return storage.is_folder(self.path) and kinds.kind_of(self.path) is FolderKind.EXPORT

    def holds(self, job: Job) -> bool:
        return any(name.endswith(f".{job.id}.json") for name in self._claims())

    def claimed_recipe(self) -> str | None:
        """The fingerprint of the recipe of an export that has begun here."""
        for name in self._claims():
            return manifest.read(self.path / PROGRESS / name, Work).job.settings.get("recipe")
        return None

    def claim(self, first: Work, index: int) -> Work:
        """This process's work so far. A folder that holds anything else of ours is refused.

        Others' claims are read again after this one is written, so of two different jobs that
        start together, at least one sees the other.
        """
        kinds.require_room(self.path, FolderKind.EXPORT)
        taken = _OUR_NAMES.intersection(storage.names_in(self.path))
        require(
            not taken or self._claims(),
            f"{self.path} already holds {min(taken, default='')}; use another --output_dir",
        )
        self._refuse_others(first.job)
        if (progress := self._progress(first.job, index)).exists():
            return manifest.read(progress, Work)
        self.save(first, index)
        try:
            self._refuse_others(first.job)
        except CompressorError:
            self.withdraw(first.job, index)
            raise
        return first

    def withdraw(self, job: Job, index: int) -> None:
        """Drop the claim of a process that published nothing, so that a corrected command can
        run."""
        self._progress(job, index).unlink(missing_ok=True)

    def save(self, work: Work, index: int) -> None:
        self._write(self._progress(work.job, index), manifest.dump(work))

    def whole_work(self, job: Job) -> Work | None:
        """That of all processes, if they are done."""
        if len(self._claims()) < job.num_processes:
            return None
        works = []
        for index in reversed(range(job.num_processes)):
            works.append(manifest.read(self._progress(job, index), Work))
            if works[-1].next is not None:
                return None
        shards = [shard for work in reversed(works) for shard in work.shards]
        return Work(job, shards, sum(work.skipped for work in works), None)

    def finish(self, whole: Work) -> None:
        self._write(self.path / MANIFEST, manifest.dump(whole))

    def whole(self) -> Work:
        require(
            (self.path / MANIFEST).exists(),
            f"the export {self.path} has no {MANIFEST}; run each of its processes to the end",
        )
        return manifest.read(self.path / MANIFEST, Work)

    def check(self, work: Work, thorough: bool) -> None:
        """Refuse shards whose sizes, or if thorough checksums, are not those recorded."""
        files = {name: content for shard in work.shards for name, content in shard.files.items()}
        faults = [f for name in files if (f := files[name].fault(self.path / name, thorough))]
        require(not faults, "; ".join(faults[:20]))

    def staging(self, index: int) -> tempfile.TemporaryDirectory[str]:
        """A local folder for files that are being written."""
        root = self.path if self.is_local else None
        return tempfile.TemporaryDirectory("", f"{STAGING}{index:05}-", root, True)

    def clear_staging(self, index: int) -> None:
        """Delete what killed runs of a process left. Another run of it may be alive, so this waits
        until the process's work is done."""
        for old in self.path.glob(f"{STAGING}{index:05}-*") if self.is_local else ():
            shutil.rmtree(old, ignore_errors=True)

    def publish_all(self, paths: list[Path], root: Path) -> dict[str, Content]:
        """Move files, in this order, to the places that they have below `root`."""
        names = {path.relative_to(root).as_posix(): path for path in paths}
        return {name: self._publish(path, name) for name, path in names.items()}

    def _publish(self, staged: Path, name: str) -> Content:
        with staged.open("rb") as file, ThreadPoolExecutor(1) as pool:
            digest = pool.submit(storage.file_digest, staged)  # while we wait for the disk
            storage.sync(file)
        content = Content(staged.stat().st_size, digest.result())
        target = self.path / name
        self._make_folder(target.parent)
        if self.is_local:
            staged.replace(target)
        else:
            remote = cast(Any, target)
            remote.fs.put_file(str(staged), remote.path)
            staged.unlink()
        return content

    def _refuse_others(self, job: Job) -> None:
        for name in self._claims():
            if not name.endswith(f".{job.id}.json"):
                other = manifest.read(self.path / PROGRESS / name, Work).job
                changes = job.changes_since(other, "the input, or only its time stamp, changed")
                raise CompressorError(
                    f"{self.path} holds another export: {'; '.join(changes)}; use another "
                    "--output_dir"
                )

    def _claims(self) -> list[str]:
        if not self.is_local:
            cast(Any, self.path).fs.invalidate_cache()
        return kinds.export_claims(self.path)

    def _progress(self, job: Job, index: int) -> Path:
        return self.path / PROGRESS / f"{index:05}.{job.id}.json"

    def _write(self, path: Path, content: bytes) -> None:
        try:
            self._make_folder(path.parent)
            if self.is_local:
                storage.write_bytes(path, content)
            else:
                path.write_bytes(content)  # an object store shows an object only when it is whole
        except (NotImplementedError, FileNotFoundError, PermissionError) as problem:
            raise CompressorError(
                f"{self.path} cannot be written to: {first_line(problem)}"
            ) from None

    def _make_folder(self, path: Path) -> None:
        """Make the folder, unless it lies in a bucket: there it would create a mistyped bucket."""
        if self.is_local or cast(Any, path).path.startswith("/"):
            path.mkdir(parents=True, exist_ok=True)
