"""Folders and files of formats 1 to 4, in today's terms. No other code asks about formats.

Those folders have no declaration, and before format 4 no input log. Readers take them as they are.
The first command that writes to one stores what this module derives.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from compressor import arrayfile, storage
from compressor.arrayfile import ArrayFile
from compressor.outputs import checksums, folder_codebook
from compressor.outputs.contents import Contents
from compressor.outputs.manifest import Content, Job, Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.permissions import EVERYONE
from compressor.records.source import LOGGED_FLAGS
from compressor.settings import Flags
from compressor.storage import JsonObject

log = logging.getLogger(__name__)
_CODEBOOK_SOURCE = {"compression_model": "model", "compression_prior": "prior", "fuzzy": "fuzzy"}
_UNREAD = "unread.txt"  # in formats 2 and 3: the path of an input that could not be opened, and why


def settings_of(job: Job, folder: Path, codebook: str | None = None) -> Flags:
    """A job could name its codebook by the model and prior that it was built from, and a job of
    entropy-compress repeated the --input_format of its splits."""
    settings = dict(job.settings)
    if job.stage == "compress":
        settings.pop("input_format", None)
    source = {new: settings.pop(old) for old, new in _CODEBOOK_SOURCE.items() if old in settings}
    if source:
        held = folder_codebook.held(folder, settings["output_window_size"])
        built = (found.fingerprint for found in held if found.about["source"] == source)
        settings["codebook"] = codebook or next(built, "missing")
    return settings


def latest_jobs(folder: OutputFolder) -> list[Job]:
    """Each output's latest job, to derive a declaration from. Unfinished ones come first."""
    looks = [Contents(output) for output in folder.outputs()]
    looks.sort(key=lambda now: now.current() in now.with_work()[:1])
    return [claim.job for now in looks for claim in now.with_work()[:1]]


def unlogged_inputs(folder: OutputFolder) -> Iterator[tuple[str, str, str]]:
    """Each output's name, with its input's name and hash as its manifest has them. An input that
    could not be opened has no hash."""
    for output in folder.outputs():
        now = Contents(output)
        if not now.damage and (manifest := now.any_manifest()):
            yield folder.name_of(output), manifest.input_name, manifest.job.input
        elif note := _unread_note(now):
            yield folder.name_of(output), note[0], ""


def logged_change(stored: JsonObject) -> JsonObject:
    """A file of format 4's log had a command's words in place of its reading flags."""
    if "selection" not in stored:
        return stored
    given = [word.removeprefix("--").split("=", 1) for word in stored["command"] if "=" in word]
    flags: Flags = {}
    for name, value in given:
        if name in ("include", "exclude"):
            flags[name] = [*flags.get(name, ()), value]
        elif name in LOGGED_FLAGS:
            flags[name] = int(value) if name == "max_record_bytes" else value
    count = next((int(value) for name, value in given if name == "num_processes"), 1)
    stage = next(iter(stored["command"]), "")
    return stored | stored["selection"] | {"flags": flags, "num_processes": count, "stage": stage}


def faults(outputs: Sequence[tuple[Contents, Manifest | None]]) -> Iterator[str]:
    """What keeps a folder with no declaration from being whole, given each output's manifest.

    Its outputs may differ in their settings. It is a fault only if an --overwrite was stopped half
    way, or if one field of the records has two meanings.
    """
    finished = [(now, manifest) for now, manifest in outputs if manifest is not None]
    for now, manifest in outputs:
        if manifest is None and (note := _unread_note(now)):
            yield f"{now.output.path} is missing: {note[1]}"
    newest = max(finished, key=lambda pair: pair[1].turn, default=None)
    by_width: dict[int | None, tuple[Contents, Manifest]] = {}
    by_input: dict[str, Manifest] = {}
    for now, manifest in finished:
        first = by_width.setdefault(manifest.bits, (now, manifest))
        if newest is not None and newest[1].turn:
            is_due = any(claim.job.settings == newest[1].job.settings for claim in now.unmerged)
            is_due = is_due and manifest.job.settings != newest[1].job.settings
            if is_due or manifest.recipe_fingerprint != newest[1].recipe_fingerprint:
                yield f"{now.output.path} is still to be overwritten, as {newest[0].output.path} is"
        elif manifest.codebook != first[1].codebook:
            yield f"{first[0].output.path} and {now.output.path} have different recipes"
        twin = by_input.setdefault(manifest.job.input, manifest)
        names = (twin.input_name, manifest.input_name)
        if manifest.counts.records and sum(map(os.path.exists, names)) == 1:
            yield f"{' and '.join(names)} are one input that was renamed; withdraw one's output"


def with_block_checksums(path: Path, content: Content) -> Content:
    """Manifests had only a checksum of the whole file. So the file is checked whole, once, and the
    checksums of its blocks go to the cache folder. `merge` adds them to the manifest."""
    return content if content.blocks or not content.size else _with_computed_blocks(path, content)


@cache
def _with_computed_blocks(path: Path, content: Content) -> Content:
    def compute() -> ArrayFile:
        log.info("Checking all of %s, since its manifest has no checksums of blocks", path)
        blocks = checksums.BlockChecksums()
        for chunk in checksums.read_checked(path, content):
            blocks.update(chunk)
        return ArrayFile.of({}, {"blocks": np.frombuffer(blocks.digest(), np.uint8)})

    found = arrayfile.cached("checksums", {"sha256": content.sha256}, compute, EVERYONE)
    return replace(content, blocks=found.arrays["blocks"].tobytes())


def export_input(versions: list[list[str]]) -> str:
    """The hash of an export's input, where S3's dates were spelled as a listing has them on a
    machine that is set to UTC."""
    return storage.digest([[part.replace("tzutc()", "tzlocal()") for part in v] for v in versions])


def _unread_note(now: Contents) -> list[str]:
    note = storage.read_if_there(now.output.parts_folder / _UNREAD)
    return note.decode(errors="replace").split("\n", 1) if note else []
