"""Whether outputs are whole. Every reader asks `faults`.

A folder is whole if every logged input has a finished output of that input's logged hash and
reading flags, under the current declaration.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.outputs import declaration, input_log, layout, old_formats, same_input
from compressor.outputs.contents import Contents
from compressor.outputs.declaration import Declaration
from compressor.outputs.input_log import Entry
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job, Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.settings import differences
from compressor.threads import map_files

_MOST_CAUSES, _MOST_REMEDIES = 5, 10


class Fault(NamedTuple):
    output: Output | None  # None if it lies between outputs, each of which is sound
    cause: str
    remedy: str = ""


class Expected(NamedTuple):
    """What a folder asks of one of its outputs."""

    home: Path
    declared: Declaration | None
    entry: Entry | None

    def unmet_by(self, job: Job, codebook: str | None = None) -> list[str]:
        """What has changed since a stored job was begun."""
        changes = []
        if self.declared is not None:
            changes = self.declared.changes_since(Declaration.of_job(job, self.home, codebook))
        if self.entry is not None and (origin := self.entry.origin).identity:
            if origin.identity != job.input or origin.revision > job.revision:
                changes.append("the input's content changed")
            was = old_formats.settings_of(job, self.home, codebook)
            changes += differences({key: was.get(key) for key in origin.reading}, origin.reading)
        return changes

    def remedy(self) -> str:
        if self.entry is None:
            return "Run the command that made it again, or withdraw it"
        words = ["entropy-window", self.declared.stage if self.declared else self.entry.stage]
        words += ["--input_file", self.entry.input_file, "--output_dir", str(self.home)]
        each = ""
        if (count := self.entry.num_processes) > 1:
            words, each = [*words, "--num_processes", str(count)], " for each --process_id"
        return (
            f"To finish the job, run this{each}: {shlex.join(words)}. To give an input up, use "
            "--exclude, or entropy-window withdraw OUTPUT"
        )


def of_folder(folder: OutputFolder) -> dict[Output, Expected]:
    """The outputs that it has, and those that it should have."""
    home, entries = folder.lineage()[-1], input_log.entries_of(folder)
    declared = declaration.read(home, declaration.latest_number(home))
    names = sorted({*map(folder.name_of, folder.outputs()), *entries}, key=layout.natural_order)
    return {folder.output(name): Expected(home.path, declared, entries.get(name)) for name in names}


def faults(outputs: Mapping[Output, Expected | None]) -> list[Fault]:
    """An output that was named by itself has None. Damage within a finished file is not looked for:
    whoever reads that file finds it."""
    example = next((output.path for output in outputs), "")
    looks = map_files(lambda one: _look(one, outputs[one]), list(outputs), example)
    found = [fault for _, _, fault in looks if fault is not None]
    undeclared, chunks = defaultdict(list), {}
    for now, manifest, _ in looks:
        if manifest is not None and manifest.job.stage == "chunks":
            chunks[now.output.path.parent] = manifest.job
        elif (expected := outputs[now.output]) and expected.declared is None:
            undeclared[expected.home].append((now, manifest))
    for group in undeclared.values():
        remedy = "Run the commands that wrote the folder again, with one --recipe and --overwrite"
        found += [Fault(None, cause, remedy) for cause in old_formats.faults(group)]
    return found + [fault for folder, job in chunks.items() for fault in _of_chunks(folder, job)]


def refuse(found: Iterable[Fault]) -> None:
    """Raise one error for all the faults, grouped by the command that mends them."""
    by_remedy = defaultdict(list)
    for fault in found:
        by_remedy[fault.remedy].append(fault.cause)
    said = []
    for remedy, causes in list(by_remedy.items())[:_MOST_REMEDIES]:
        if remedy and causes[_MOST_CAUSES:]:
            causes[_MOST_CAUSES:] = [f"and {len(causes) - _MOST_CAUSES:,} more"]
        said.append(f"{'; '.join(causes)}. {remedy}" if remedy else " | ".join(causes))
    if len(by_remedy) > _MOST_REMEDIES:
        said.append(f"and those of {len(by_remedy) - _MOST_REMEDIES:,} more commands")
    require(not said, " | ".join(said))


def hash_of(manifests: Iterable[Manifest]) -> str:
    """A hash of merged outputs, by which their chunks know them."""
    return storage.digest([manifest.content.sha256 for manifest in manifests])


def chunk_faults(folder: OutputFolder) -> list[Fault]:
    """Those of the chunks beside a folder's outputs, which a trainer would read."""
    return faults({first: None for one in folder.chunks() for first in one.outputs()[:1]})


def _look(
    output: Output, expected: Expected | None
) -> tuple[Contents, Manifest | None, Fault | None]:
    """The manifest is that of a finished output with no fault."""
    now, entry = Contents(output), expected.entry if expected else None
    remedy = expected.remedy() if expected else ""
    try:
        manifests = [file.manifest for file in now.data_files()]
        if entry is not None and not manifests:
            raise CompressorError(_why_missing(now, entry))
    except CompressorError as problem:
        return now, None, Fault(output, str(problem), "" if now.current() else remedy)
    if not manifests:
        return now, None, None
    if expected and (changes := expected.unmet_by(manifests[0].job, manifests[0].codebook)):
        cause = f"{output.path} is out of date ({', '.join(changes)})"
        return now, None, Fault(output, cause, remedy)
    mixed = same_input.mixed_versions(output.path, manifests) if manifests[1:] else None
    return now, None if mixed else manifests[0], Fault(output, mixed) if mixed else None


def _why_missing(now: Contents, entry: Entry) -> str:
    if now.has_unknown_file():
        return (
            f"{now.output.path} has no manifest, so we cannot tell whether records are missing (if "
            "you edited it, give it another name; else add --overwrite)"
        )
    return ": ".join(filter(None, (f"{now.output.path} is missing", entry.origin.fault)))


def _of_chunks(chunks: Path, job: Job) -> Iterator[Fault]:
    """Find missing or stale chunks. Those whose outputs are not beside them cannot be stale."""
    count, present = job.num_processes, len(OutputFolder(chunks).outputs())
    place = OutputFolder(chunks).real_path()
    home = OutputFolder(place.parent)
    words = ["entropy-window", "merge", "--output_dir", str(home.path), f"--num_chunks={count}"]
    remedy = f"Make them again: {shlex.join(words)} --overwrite"
    has_outputs = home.outputs() or (home.path / layout.WITHDRAWN).exists()
    if present < count:
        yield Fault(None, f"{chunks} has only {present} of its {count} chunks", remedy)
    elif layout.CHUNKS.fullmatch(place.name) and has_outputs:
        manifests = [_look(output, expected)[1] for output, expected in of_folder(home).items()]
        if None in manifests or hash_of(filter(None, manifests)) != job.input:
            yield Fault(None, f"{chunks} is stale: the outputs have changed since", remedy)
