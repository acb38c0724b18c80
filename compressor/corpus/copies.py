"""Of the files that a folder or glob gives, those that would bring the same records twice."""

import logging
import os
import re
from collections import defaultdict
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from compressor import storage
from compressor.errors import CompressorError
from compressor.option_names import option
from compressor.outputs import layout, manifest, sources
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Entry
from compressor.outputs.output_folder import OutputFolder
from compressor.records import files, reading, record
from compressor.records.source import ReadSettings
from compressor.records.streams import BUFFER_BYTES, TextStream
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
_CHUNK = re.compile(r"data\.chunk\.\d+\.jsonl")
MOST_COMPARED_BYTES = 256 << 20


class Input(NamedTuple):
    label: str  # an output that exists only as parts goes by its merged name
    subfolder: str = ""  # below the folder or glob that named it; empty, or ending in a slash
    is_mirrored: bool = False  # whether its output needs that subfolder too
    may_be_output: bool = True
    entry: Entry | None = None  # for an output, what the log of its folder says

    @property
    def path(self) -> str:
        """Below the folder or glob."""
        return self.subfolder + storage.path_of(self.label).name

    def origin(self) -> str | None:
        """The real path of the input that it was made from, if it is a local output."""
        if not self.may_be_output or storage.is_url(self.label):
            return None
        name = Contents(layout.Output(Path(self.label))).any_input()
        return name and os.path.realpath(name)


def without_copies(chosen: list[Input], name: str) -> list[Input]:
    """The inputs less those that repeat another. Each that is left out is logged."""
    return _without_chunks(_without_packed(_without_links(chosen, name), name), name)


def without_earlier_outputs(chosen: list[Input], output_dir: Path) -> list[Input]:
    """An earlier run may have put its outputs among its inputs."""
    if not any(found.may_be_output for found in chosen):
        return chosen
    places = {os.path.realpath(found.label) for found in chosen if not found.may_be_output}
    kept = []
    for found in chosen:
        origin, here = found.origin() or "", os.path.realpath(Path(found.label).parent)
        is_beside = here == os.path.dirname(origin) and here != os.path.realpath(output_dir)
        if origin not in places or is_beside:
            kept.append(found)
    return kept


def _say_twice(name: str, copy: object, original: object) -> None:
    said = f"Left out of {name}: {copy}, since {original} has the same records"
    log.warning("%s", without_secrets(said))


def _without_links(chosen: list[Input], name: str) -> list[Input]:
    """Keep one path to each file: the one without a link, if there is one."""
    if storage.is_url(chosen[0].label):
        return chosen
    real = {found: os.path.realpath(found.label) for found in chosen}
    first: dict[str, Input] = {}
    for found in sorted(chosen, key=lambda found: not real[found].endswith(f"/{found.path}")):
        if first.setdefault(real[found], found) != found:
            _say_twice(name, found.path, first[real[found]].path)
    return [found for found in chosen if first[real[found]] == found]


def _without_packed(chosen: list[Input], name: str) -> list[Input]:
    """Of files that differ only in their suffixes, one is kept if the others unpack to its bytes.

    Every shard would have to compare them, so past a limit they are refused at once.
    """
    by_stem = defaultdict(list)
    for found in chosen:
        by_stem[found.subfolder, files.split_name(found.label)[0]].append(found)
    pairs = []
    for group in by_stem.values():
        first, *others = sorted(group, key=lambda found: files.split_name(found.label)[2])
        pairs += [(first, other) for other in others]
    size = sum(files.named(first.label).size() for first, _ in pairs if not first.may_be_output)
    for first, other in pairs:
        is_packed = bool(files.split_name(other.label)[2])
        if not is_packed or size > MOST_COMPARED_BYTES or not _are_equal(first.label, other.label):
            raise _may_repeat(name, first, other)
        _say_twice(name, other.path, first.path)
    copies = {other for _, other in pairs}
    return [found for found in chosen if found not in copies]


def _are_equal(first: str, second: str) -> bool:
    try:
        with _decoded(first) as one, _decoded(second) as other:
            while (chunk := one.read(BUFFER_BYTES)) == other.read(BUFFER_BYTES):
                if not chunk:
                    return True
    except (CompressorError, OSError):  # a damaged one is no copy
        pass
    return False


def _decoded(label: str) -> AbstractContextManager[IO[bytes]]:
    return TextStream(files.named(label), None).open()


def decoded_head(label: str, size: int = 1 << 16) -> bytes | None:
    """None if it cannot be read, of which its reader will tell."""
    try:
        with _decoded(label) as stream:
            return stream.read(size)
    except (CompressorError, OSError):
        return None


def _may_repeat(name: str, first: Input, second: Input) -> CompressorError:
    return CompressorError(
        f"{name} has both {first.path} and {second.path}, which may hold the same records. "
        f"Choose with {option('include')} or {option('exclude')}; if both are wanted, give one "
        "another name"
    )


def refuse_repeats(chosen: list[Input], name: str, settings: ReadSettings) -> None:
    """Refuse an output beside what it was made from, and a file beside its converted copy."""
    if len(chosen) > 1:
        _refuse_derived(chosen, name, settings)
        _refuse_converted(chosen, name, settings)


def _refuse_derived(chosen: list[Input], name: str, settings: ReadSettings) -> None:
    """An output knows its input by a hash, so this holds wherever the two were moved."""
    outputs = [found for found in chosen if found.may_be_output]
    subfolders = {found.subfolder: found for found in outputs}
    homes = {
        subfolder: OutputFolder(storage.path_of(found.label).parent).lineage()[-1].path.resolve()
        for subfolder, found in subfolders.items()
    }
    if not outputs or (len(outputs) == len(chosen) and len(set(homes.values())) == 1):
        return
    origins = {found: origin for found in outputs if (origin := _origin_hash(found))}
    output_of = {origin: found for found, origin in origins.items()}
    for found in chosen:
        sibling = output_of[origins[found]] if found in origins else found
        is_sibling = found in origins and homes[sibling.subfolder] != homes[found.subfolder]
        output = sibling if is_sibling else output_of.get(_identity(found, settings))
        if output is not None and output != found:
            raise CompressorError(
                f"{name} has both {found.path} and the output {output.path}, which has the same "
                f"records. Name one of their folders, or choose with {option('include')} or "
                + option("exclude")
            )


def _origin_hash(output: Input) -> str | None:
    with suppress(CompressorError):  # the reader of a damaged one tells of it
        stored = Contents(layout.Output(storage.path_of(output.label))).any_manifest()
        if stored is not None and stored.counts.records and stored.job.stage != "chunks":
            return stored.job.input
    return None


def _identity(found: Input, settings: ReadSettings) -> str:
    with suppress(CompressorError, OSError):
        return sources.open_source(found.label, settings).identity()
    return ""


def _refuse_converted(chosen: list[Input], name: str, settings: ReadSettings) -> None:
    """Refuse two files with one name and one first text in different formats, such as jsonl/a.jsonl
    and parquet/a.parquet."""
    by_stem = defaultdict(list)
    for found in chosen:
        by_stem[files.split_name(found.label)[0]].append(found)
    for group in by_stem.values():
        if len({files.split_name(found.label)[1:] for found in group}) == 1:
            continue
        by_text: dict[bytes, Input] = {}
        for found in group:
            if text := _first_text(found, settings):
                other = by_text.setdefault(text, found)
                if files.split_name(other.label) != files.split_name(found.label):
                    raise _may_repeat(name, other, found)


def _first_text(found: Input, settings: ReadSettings) -> bytes | None:
    with suppress(CompressorError, OSError, StopIteration):
        source = sources.open_source(found.label, settings)
        first = next(source.read(*source.share(0, 1)))
        return record.text_of(reading.parse(source, first), source.settings.text_key)
    return None


def _without_chunks(chosen: list[Input], name: str) -> list[Input]:
    """`merge --num_chunks` copies a folder's records, so a glob may match them twice or more."""
    if len(chosen) == 1:
        return chosen
    chunk_sets: dict[Path, list[str]] = {}
    kept, has_chunks = {found.label: found for found in chosen}, set()
    for label in kept:
        path = storage.path_of(label) if _CHUNK.fullmatch(label.rpartition("/")[2]) else None
        if path is not None and (path.parent in chunk_sets or _chunk_count(path)):
            chunk_sets.setdefault(path.parent, []).append(label)
    by_path = {storage.path_of(label): label for label in kept} if chunk_sets else {}
    for folder, chunks in chunk_sets.items():
        if not layout.CHUNKS.fullmatch(folder.name):
            continue
        originals = [by_path.get(output.path) for output in OutputFolder(folder.parent).outputs()]
        is_needless = folder.parent in has_chunks or (originals and all(originals))
        left_out = chunks if is_needless else list(filter(None, originals))
        has_chunks.add(folder.parent)
        for label in left_out:
            kept.pop(label, None)
        if left_out:
            said = folder if is_needless else ", ".join(left_out[:5])
            notice = f"Left out of {name}, since its records would be read twice: {said}"
            log.warning("%s", without_secrets(notice))
    return list(kept.values())


def _chunk_count(path: Path) -> int:
    found = manifest.find(layout.Stored.at(path).manifest_path)
    return found.job.num_processes if found is not None and found.job.stage == "chunks" else 0
