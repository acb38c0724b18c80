"""Whether some outputs are a whole corpus, as the latest commands asked for it.

Only the output folder is consulted: the inputs may be on another machine, or deleted.
"""

import logging
import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from compressor import file_systems, storage
from compressor.errors import CompressorError, require
from compressor.outputs import folder_recipe, input_log, layout
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Entry
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Job, Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.threads import ordered_map

log = logging.getLogger(__name__)
Outputs = Mapping[Output, Entry | None]  # with what the folder's log says of each
_MOST_CAUSES, _MOST_REMEDIES = 5, 10
_WITHDRAW = "entropy-window withdraw"


class Fault(NamedTuple):
    output: Output | None  # None if it lies between outputs, each of which is sound
    cause: str
    remedy: str = ""


class _Seen(NamedTuple):
    """What is kept of one look at an output."""

    output: Output
    entry: Entry | None
    fault: Fault | None
    manifest: Manifest | None
    announced: Job | None  # an --overwrite that has not come to it yet


def of_folder(folder: OutputFolder) -> dict[Output, Entry | None]:
    """The outputs that it has, and those that it should have."""
    found: dict[Output, Entry | None] = dict.fromkeys(folder.outputs())
    found |= {folder.output(name): entry for name, entry in folder.expected().items()}
    order = sorted(found, key=lambda output: layout.natural_order(str(output.path)))
    return {output: found[output] for output in order}


def faults(outputs: Outputs) -> list[Fault]:
    """Damage within a finished file is not among them: whoever reads that file tells of it."""
    is_remote = any(not storage.is_local(output.path) for output in outputs)
    threads = file_systems.THREADS if is_remote and len(outputs) > 1 else 0
    found, by_folder, roots = [], defaultdict(list), dict[Path, Path]()
    for seen in ordered_map(lambda output: _look(output, outputs[output]), outputs, threads):
        if seen.fault is not None:
            found.append(seen.fault)
        elif seen.manifest is not None:
            if (parent := seen.output.path.parent) not in roots:
                roots[parent] = OutputFolder(parent).lineage()[-1].path
            by_folder[roots[parent]].append((seen, seen.manifest))
    for root, group in by_folder.items():
        if chunks := [manifest for _, manifest in group if manifest.job.stage == "chunks"]:
            found += _of_chunks(root, chunks[0].job)
        else:
            found += list(_not_yet_overwritten(group)) or _mixed_recipes(root, group)
            found += _renamed(group)
    return found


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


def warn_of_old_chunks(folder: OutputFolder) -> None:
    """Warn of chunks that are older than the folder's outputs. Reading them is refused."""
    for name in filter(layout.CHUNKS.fullmatch, sorted(storage.names_in(folder.path))):
        for fault in faults(dict.fromkeys(OutputFolder(folder.path / name).outputs()[:1])):
            log.warning("Warning: %s. %s", fault.cause, fault.remedy)


def _look(output: Output, entry: Entry | None) -> _Seen:
    now = Contents(output)
    fault, manifest = fault_of(now, entry), None
    if fault is None and now.current() is not None:
        with suppress(CompressorError):
            manifest = now.any_manifest()
    return _Seen(output, entry, fault, manifest, now.announced())


def fault_of(now: Contents, entry: Entry | None) -> Fault | None:
    """What keeps one output from being whole and current, if anything does."""
    output, path = now.output, now.output.path
    if entry is not None and entry.is_leaving:
        remedy = f"Finish that: {_WITHDRAW} {shlex.quote(str(path))}"
        return Fault(output, f"{path} was being withdrawn when a command stopped", remedy)
    if unfinished := now.unfinished_replacement():
        return Fault(output, unfinished, _finish(entry) if entry else "")
    if entry is None or now.current() is not None or now.damage:
        return None
    try:
        now.data_files()
    except CompressorError as problem:
        cause = str(problem)
    else:
        cause = f"{path} is missing"
        if now.has_unknown_file():
            return Fault(
                output,
                f"{path} has no manifest, so we cannot tell whether records are missing",
                f"If you edited it, give it another name, and then run {_WITHDRAW} on the old one. "
                f"Else make it again with --overwrite: {_command(entry)}",
            )
    if entry.origin.fault:
        cause = f"{path} is missing: {entry.origin.fault}"
    remedy = f"{_finish(entry)}. To give an input up, use --exclude, or {_WITHDRAW} OUTPUT"
    return Fault(output, cause, remedy)


def _finish(entry: Entry) -> str:
    is_sharded = any(word.startswith("--num_processes") for word in entry.command)
    each = " for each --process_id" if is_sharded and "launch" not in entry.command[:1] else ""
    return f"To finish the job, run this{each}: {_command(entry)}"


def _command(entry: Entry) -> str:
    return shlex.join(["entropy-window", *entry.command, f"--output_dir={entry.folder}"])


def _not_yet_overwritten(group: list[tuple[_Seen, Manifest]]) -> Iterator[Fault]:
    """An --overwrite that was stopped between two files. One that did nothing is no fault."""
    done = {storage.digest(manifest.job.settings) for _, manifest in group}
    for seen, manifest in group:
        is_other = seen.announced and seen.announced.settings != manifest.job.settings
        if seen.announced and is_other and storage.digest(seen.announced.settings) in done:
            cause = f"{seen.output.path} is still to be overwritten, as others have been"
            remedy = _finish(seen.entry) if seen.entry else "Run that command again"
            yield Fault(seen.output, cause, remedy)


def _mixed_recipes(root: Path, group: list[tuple[_Seen, Manifest]]) -> list[Fault]:
    """A trainer reads one field of all the files, and cannot tell that its meaning differs.

    Other widths have other fields, and other cuts give symbols of the same meaning. So those are
    faults only where an --overwrite has left some outputs behind.
    """
    by_recipe: dict[str, tuple[_Seen, Manifest]] = {}
    for seen, manifest in sorted(group, key=lambda pair: -pair[1].turn):
        if fingerprint := folder_recipe.fingerprint_of(manifest):
            by_recipe.setdefault(fingerprint, (seen, manifest))
    kinds = list(by_recipe.values())
    for place, (seen, manifest) in enumerate(kinds):
        for first, newer in kinds[:place]:
            is_ambiguous = manifest.bits == newer.bits and manifest.codebook != newer.codebook
            if newer.turn or is_ambiguous:
                source = seen.entry.origin.input if seen.entry else manifest.input_name
                words = ["entropy-window", manifest.job.stage, "--input_file", source]
                words += ["--output_dir", str(root), "--recipe", str(first.output.path)]
                cause = f"{first.output.path} and {seen.output.path} have different recipes"
                remedy = f"Give them all the same, as in: {shlex.join(words)} --overwrite"
                return [Fault(None, cause, remedy)]
    return []


def _renamed(group: list[tuple[_Seen, Manifest]]) -> Iterator[Fault]:
    """Find two outputs of one input that was renamed, in a folder that has no log."""
    by_content = defaultdict(list)
    for seen, manifest in group:
        if manifest.counts.records:
            name = seen.entry.origin.input if seen.entry else manifest.input_name
            by_content[manifest.job.input].append((seen, name))
    for same in by_content.values():
        if len(same) == 1 or all(seen.entry for seen, _ in same):
            continue
        current = next((seen for seen, name in same if os.path.exists(name)), None)
        for seen, name in same:
            if current and seen.entry is None and input_log.is_gone(name):
                path = seen.output.path
                cause = f"{path} has the records of {current.output.path}, and its input is gone"
                yield Fault(seen.output, cause, f"Run: {_WITHDRAW} {shlex.quote(str(path))}")


def _of_chunks(chunks: Path, job: Job) -> list[Fault]:
    """Find missing or stale chunks. Those whose outputs are not beside them cannot be stale."""
    count, present = job.num_processes, len(OutputFolder(chunks).outputs())
    place = Path(os.path.abspath(chunks)) if storage.is_local(chunks) else chunks
    home = OutputFolder(place.parent)
    remedy = "Make them again: " + shlex.join(
        ["entropy-window", "merge", "--output_dir", str(home.path), f"--num_chunks={count}"]
    )
    remedy += " --overwrite"
    if present < count:
        return [Fault(None, f"{chunks} has only {present} of its {count} chunks", remedy)]
    has_outputs = home.outputs() or (home.path / layout.WITHDRAWN).exists()
    if not (layout.CHUNKS.fullmatch(place.name) and has_outputs):
        return []
    now = [_look(output, entry) for output, entry in of_folder(home).items()]
    is_current = hash_of(seen.manifest for seen in now if seen.manifest) == job.input
    if is_current and not any(seen.fault for seen in now):
        return []
    return [Fault(None, f"{chunks} is stale: the outputs have changed since it was made", remedy)]
