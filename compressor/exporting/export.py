"""Run one process of an export: skip it, resume it or start it."""

import dataclasses
import logging
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from compressor import file_systems, permissions, storage
from compressor.coding import stored_symbols
from compressor.corpus import inputs
from compressor.corpus.documents import documents_for, stored_recipe
from compressor.data.order import START
from compressor.errors import CompressorError, require
from compressor.exporting import blt, export_check, nanochat, writers
from compressor.exporting.export_folder import ExportFolder, Place, Shard, Work
from compressor.exporting.samples import Coded, Ids, Samples
from compressor.exporting.settings import ExportSettings
from compressor.jobs.settings import USUAL_WORKERS, ShardSettings
from compressor.kernels.arrays import Array
from compressor.outputs import old_formats
from compressor.outputs.layout import NANOGPT_SIZE, SPLITS
from compressor.outputs.manifest import Job
from compressor.outputs.sources import manifests_of
from compressor.progress import Progress
from compressor.recipes.recipe_folder import holds_recipe, refuse_added_tokens
from compressor.records import reading
from compressor.records.source import ReadSettings, Source
from compressor.settings import Flags, Options, default_pack_bits
from compressor.threads import map_files
from compressor.tokenizing.recipe_names import bundled_recipe_name, find
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.tokenizer import Tokenizer

log = logging.getLogger(__name__)


class Exported(NamedTuple):
    work: Work  # this process's
    whole: Work | None  # that of all, if they are done
    was_done: bool


def export(
    shard: ShardSettings, settings: ExportSettings, how: ReadSettings, flags: Options
) -> Exported:
    """`flags` choose the recipe and the device."""
    try:
        return _export(shard, settings, how, flags)
    except FileNotFoundError:  # another run of this process has finished, and cleared its work away
        return _export(shard, settings, how, flags)


def _export(
    shard: ShardSettings, settings: ExportSettings, how: ReadSettings, flags: Options
) -> Exported:
    folder, index = ExportFolder(shard.output_dir), shard.process_id
    require(
        folder.is_export() or storage.path_of(shard.input_file).resolve() != folder.path.resolve(),
        "--output_dir is the input's own folder; give the export another",
    )
    sources = inputs.find(shard.input_file, how, folder.path if folder.is_local else None)
    if settings.format == "nanochat" and not settings.validation_share:
        settings = dataclasses.replace(
            settings, validation_share=nanochat.validation_share(sources)
        )
    about, tokenizer, samples, writer = _parts_of_format(settings, sources, folder, flags)
    about, versions = dataclasses.asdict(settings) | about | how.recorded(), _versions(sources)
    if about["num_chunks"] in (None, 1):
        del about["num_chunks"]  # as in the jobs of formats 2 to 4
    if shard.num_processes > 1 and not settings.shuffle:
        about["in_order"] = True  # in formats 2 and 3 the processes took turns
    job = Job("export", storage.digest(versions), shard.num_processes, about)
    if folder.holds(earlier := replace(job, input=old_formats.export_input(versions))):
        job = earlier

    readers = permissions.common(source.readers() for source in sources)
    finish = partial(_finish, folder, job, index, tokenizer, readers)
    work = folder.claim(Work(job, [], 0, Place(0, START, 0)), index)
    folder.check(work, thorough=False)
    if work.next is None:
        if index == 0:
            export_check.check_tokenizer(folder, work)
        return Exported(work, finish(), True)
    if work.shards:
        log.info("Resuming after %d shard(s)", len(work.shards))
    workers = USUAL_WORKERS if shard.num_workers is None else shard.num_workers
    size = sum(source.size() for source in sources) // job.num_processes
    is_known = not work.shards and all(s.seeks and s.unit == "B" for s in sources)
    label, total = f"export [{index}/{job.num_processes}]", size if is_known else None
    with folder.staging(index) as temporary, Progress(label, total or None) as progress:
        staging = Path(temporary)
        coded = samples.read(sources, index, job.num_processes, work.next, workers, progress)
        by_shard, unsaved = _by_shard(coded, settings.shard_size), list[Shard]()
        skipped, place = work.skipped, cast(Place | None, work.next)
        while place is not None:
            name = f"{index:05}-{len(work.shards) + len(unsaved):05}"
            splits = [_Split(staging / split / name, writer, folder, readers) for split in SPLITS]
            try:
                more_skipped, place = _fill(splits, by_shard)
                if is_due := place is None or _is_due(work, unsaved, splits, len(sources)):
                    file_systems.forget_listings()
                    changed = f"{shard.input_file} changed while it was read"
                    require(_versions(sources) == versions, changed)
            except CompressorError:
                if not work.shards:
                    folder.withdraw(job, index)
                raise
            if tokenizer and index == 0 and not work.shards:
                _save_tokenizer(tokenizer, folder, staging / "tokenizer", settings.format)
            unsaved += [split.publish() for split in splits if split.writer]
            skipped += more_skipped
            if is_due:
                work, unsaved = Work(job, work.shards + unsaved, skipped, place), []
                folder.save(work, index)
    return Exported(work, finish(), False)


def _parts_of_format(
    settings: ExportSettings, sources: Sequence[Source], folder: ExportFolder, flags: Options
) -> tuple[Flags, Tokenizer | None, Samples, Callable[[Path], writers.Writer]]:
    """What the job records of the format, the tokenizer, what codes, and what opens a shard."""
    if settings.format == "blt":
        about, chunks = blt.described(sources), settings.num_chunks or 1
        arrow = partial(blt.Arrow, dtype=blt.ENTRY, chunks=chunks)
        return about, None, blt.Entropies(settings, about), arrow
    tokenizer = _tokenizer_for(sources, folder, flags)
    documents = documents_for(sources, tokenizer)
    documents.refuse_unreadable(sources)
    about = {"vocab_size": tokenizer.vocab_size, "recipe": tokenizer.fingerprint}
    if (codec := tokenizer.codec).pack_bits != default_pack_bits(codec.bits):
        about["pack_bits"] = codec.pack_bits
    if settings.format == "nanochat":
        table = partial(nanochat.TextTable, dtype=np.dtype(np.uint8))
        texts = nanochat.Texts(documents, settings)
        return about, nanochat.with_chat_tokens(tokenizer), texts, table
    dtype = _integer_type(settings, tokenizer.vocab_size)
    writer = partial(writers.WRITERS[settings.format], dtype=dtype)
    return about | {"dtype": dtype.name}, tokenizer, Ids(documents, settings, dtype), writer


def _finish(
    folder: ExportFolder,
    job: Job,
    index: int,
    tokenizer: Tokenizer | None,
    readers: permissions.Readers,
) -> Work | None:
    """Write the folder's last files and its manifest, if every process is done."""
    folder.clear_staging(index)
    if (whole := folder.whole_work(job)) is None:
        return None
    blt.require_every_chunk(whole, job.settings.get("num_chunks", 1))
    if tokenizer and job.settings["format"] == "nanochat":
        with folder.staging(index) as staging:
            paths = nanochat.last_files(tokenizer, folder, whole, Path(staging))
            permissions.restrict(paths[0], readers)
            whole.shards[-1].files.update(folder.publish_all(paths, Path(staging)))
    folder.finish(whole)
    return whole


def _integer_type(settings: ExportSettings, vocab_size: int) -> np.dtype[np.generic]:
    """Flat files do not say what type they have, so a reader cannot notice another."""
    dtype = writers.integer_type(writers.WRITERS[settings.format], vocab_size)
    if settings.dtype is not None:
        return np.dtype(settings.dtype).newbyteorder("<")
    require(
        settings.format != "llmc" or dtype.name == "uint16",
        f"this recipe has {vocab_size:,} ids, and llm.c's files hold 65,536 at most",
    )
    require(
        settings.format != "bin" or dtype.name == "uint16",
        f"this recipe has {vocab_size:,} ids, which need uint32, and nanoGPT would read them as "
        "uint16 without an error. Change its dtype, and then pass --dtype uint32",
    )
    return dtype


def _is_due(work: Work, unsaved: list[Shard], splits: list["_Split"], inputs: int) -> bool:
    """Whether to check the inputs and save the progress. That costs time for every input and every
    earlier shard, so among many of those, small shards wait for more. A resumed run redoes them."""
    listed = inputs + len(work.shards)
    ids = sum(split.writer.ids for split in splits if split.writer) * (len(unsaved) + 1)
    return not work.shards or 16 * (len(unsaved) + 1) >= listed or ids >= 10_000 * listed


def _by_shard(blocks: Iterator[Coded], size: int) -> Iterator[tuple[Coded, bool]]:
    """Cut where either split comes to `size` ids, so that a single place resumes both. Also tells
    whether a shard ends there."""
    held = np.zeros((2, 1), np.int64)
    for block in blocks:
        while len(block.samples):
            in_split = np.stack((~block.is_validation, block.is_validation))
            filled = held + np.where(in_split, block.sizes(), 0).cumsum(1)
            count = int(filled.max(0).searchsorted(size)) + 1
            is_full = count <= len(block.samples)
            head, block = block.divided(count)
            yield head, is_full
            held = np.zeros_like(held) if is_full else filled[:, -1:]


def _fill(splits: list["_Split"], blocks: Iterator[tuple[Coded, bool]]) -> tuple[int, Place | None]:
    """Write one shard. Returns the number of bad records, and where the next begins."""
    skipped = 0
    for block, is_full in blocks:
        skipped += int(np.count_nonzero(block.samples == 0))
        for is_validation, split in zip((False, True), splits, strict=True):
            split.add(*block.of_split(is_validation))
        if is_full:
            return skipped, block.next
    return skipped, None


def _tokenizer_for(sources: Sequence[Source], folder: ExportFolder, flags: Options) -> Tokenizer:
    stored = stored_recipe(sources)
    if flags["recipe"] is not None:
        refuse_added_tokens(flags["recipe"])
    elif not (stored and stored.coding):
        first = next(sources[0].read(*sources[0].share(0, 1)), None)
        fields = first and reading.extract(sources[0], first, list)
        require(
            not any(name.startswith(stored_symbols.PREFIX) for name in fields or ()),
            f"{sources[0].label} has symbols but no manifest to say what made them; name that "
            "--recipe",
        )
    begun = (
        folder.path if holds_recipe(folder.path) else bundled_recipe_name(folder.claimed_recipe())
    )
    # The folder's claims refuse another recipe, so `resolve` need not.
    recipe = resolve(flags, folder=find(begun) if begun else None, stored=stored, overwrite=True)
    return Tokenizer.of(recipe, flags["device"])


def _versions(sources: Sequence[Source]) -> list[list[str]]:
    """What tells each source's version. Outputs of ours have checksums. For other inputs, even a
    new time stamp is a change."""

    def version(source: Source) -> list[str]:
        checksums = [manifest.content.sha256 for manifest in manifests_of(source)]
        return checksums or [source.identity(), source.stamp()]

    first = version(sources[0])  # alone, since a store may list the folder for it and keep that
    return [first, *map_files(version, sources[1:], sources[0].label)]


def _save_tokenizer(tokenizer: Tokenizer, folder: ExportFolder, staged: Path, format: str) -> None:
    tokenizer.save(staged)
    if format == "bin":
        (staged / NANOGPT_SIZE).write_bytes(pickle.dumps({"vocab_size": tokenizer.vocab_size}, 4))
    folder.publish_all([path for path in sorted(staged.rglob("*")) if path.is_file()], staged)


class _Split:
    """A shard's writer, which is opened by the first sample: readers refuse empty shards."""

    def __init__(
        self,
        stem: Path,
        open_writer: Callable[[Path], writers.Writer],
        folder: ExportFolder,
        readers: permissions.Readers,
    ) -> None:
        self._readers, self._text_bytes = readers, 0
        self._open_writer, self._folder, self._stem, self._documents = open_writer, folder, stem, 0
        self.writer: writers.Writer | None = None

    def add(self, ids: Array, lengths: Array, documents: int, text_bytes: int) -> None:
        if documents:
            if self.writer is None:
                self._stem.parent.mkdir(exist_ok=True)
                self.writer = self._open_writer(self._stem)
            self.writer.add(ids, lengths)
            self._documents += documents
            self._text_bytes += text_bytes

    def publish(self) -> Shard:
        assert self.writer is not None
        paths, folder = self.writer.finish(), self._stem.parent
        for path in paths:
            permissions.restrict(path, self._readers)
        counts = self.writer.ids, self.writer.samples, self._documents
        files = self._folder.publish_all(paths, folder.parent)
        return Shard(folder.name, *counts, files, self._text_bytes)
