"""Inputs that may be outputs of ours: read through their manifests, less their side files."""

import glob
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from compressor import storage
from compressor.errors import require
from compressor.models.checkpoint import holds_own_model
from compressor.outputs import layout, manifest
from compressor.outputs.contents import Contents, Piece
from compressor.outputs.folder import OutputFolder
from compressor.outputs.manifest import Manifest
from compressor.records import files, opening
from compressor.records.source import END, ReadSettings, Source

log = logging.getLogger(__name__)
_SIDE_FILE = re.compile(
    r"""(^|/)(
        \.[^/]* | [^/]*\.rejects | telemetry | logs | chunks-\d+
        | telemetry/[^/]*\.spans | logs/([^/]*\.(log|verified) | \w+\.slurm(/.*)?)
        | (codebook-ow[^/]* | chunks-\d+\.replaced-[^/]* | \.\w+\.tmp)(/.*)?
        | [^/]*\.parts/.*
        | model-[0-9a-f]{12}(/consolidated)?
          (/((config|params|prior|.*\.index)\.json|.*\.(safetensors|pth|distcp)))?
    )$""",
    re.VERBOSE,
)
_MODEL_FILES = (
    "config.json",
    "prior.json",
    "training.json",
    "training-state.pt",
    "model.safetensors",
)
_CHUNK = re.compile(r"data\.chunk\.\d+\.jsonl")


def find(name: str, settings: ReadSettings) -> list[Source]:
    return [open_source(label, settings) for label in expand(name)]


def expand(name: str) -> list[str]:
    """One name for each input. An output that exists only as parts goes by its merged name."""
    labels = _without_copies(_matches(name), name)
    for label in labels:
        if (now := contents(label)) is not None and (unfinished := now.unfinished_replacement()):
            log.warning("Warning: %s", unfinished)
    return labels


def open_source(label: str, settings: ReadSettings) -> Source:
    if not (pieces := own_pieces(label)):
        return opening.open_source(label, settings)
    # Our own files are UTF-8, passed the size limit before they grew, and name their text.
    made, paths = pieces[0].made, tuple(piece.stored.path for piece in pieces)
    text_key = settings.text_key or made.job.settings.get("text_key")
    settings = replace(settings, text_key=text_key, encoding=None, max_record_bytes=END)
    source = opening.open_file(files.joined(label, paths), settings)
    source.codebook = made.codebook
    return source


def contents(label: str) -> Contents | None:
    """None if it cannot be an output, by its name. A URL with a query has no files beside it."""
    if not label.endswith(layout.DATA) or re.match(r"hf:(?!//)|https?://.*\?", label):
        return None
    return Contents(layout.Output(storage.path_of(label)))


def own_pieces(label: str, thorough: bool = False) -> list[Piece]:
    """If this is an output of ours: its file or its parts, checked against their manifests."""
    return [] if (now := contents(label)) is None else now.pieces(thorough)


def own_manifest(label: str) -> Manifest | None:
    return next((piece.made for piece in own_pieces(label)), None)


def _matches(name: str) -> list[str]:
    if storage.is_url(name) and not storage.is_local(path := storage.path_of(name)):
        return _remote_matches(name, path)
    if name.startswith("hf:"):
        return [name]
    name = str(storage.path_of(name)) if storage.is_url(name) else os.path.expanduser(name)
    name = name.rstrip("/").removesuffix(layout.PARTS) or "/"
    if os.path.isdir(name) and not opening.is_saved_dataset(name):
        return _data_files([os.path.join(name, entry) for entry in os.listdir(name)], name)
    if os.path.exists(name) or os.path.isdir(name + layout.PARTS):
        return [name]
    matches = [m for suffix in ("", layout.PARTS) for m in glob.glob(name + suffix, recursive=True)]
    require(matches, f"the input {name} does not exist")
    return _data_files(matches, name)


def _remote_matches(url: str, place: Path) -> list[str]:
    system, path = files.filesystem(url)
    web = url.startswith("http")  # where "?" is a query, and every page looks like a folder
    if "*" in path or (not web and glob.has_magic(path)):
        found = [*system.glob(path), *system.glob(path + layout.PARTS) * (path[-1] != "*")]
    elif not web and system.isdir(path):
        found = system.ls(path, detail=False)
    elif web and not any(files.split_name(url)[1:]) and (own := _web_outputs(url, place)):
        return own
    else:
        is_there = system.exists(path) or ((now := contents(url)) is not None and now.entries)
        require(is_there, f"the input {url} does not exist or cannot be reached")
        return [url]
    chain = "".join(url.partition("::")[1:])
    return _data_files([system.unstrip_protocol(e).rstrip("/") + chain for e in found], url)


def _web_outputs(url: str, place: Path) -> list[str]:
    """A web folder is known by its codebook, since listing a data file would download it."""
    is_folder = url.endswith("/") or (place / "codebook-ow16" / "codebook.safetensors").exists()
    return (
        [str(o.path) for o in OutputFolder(place).outputs()] if is_folder and "?" not in url else []
    )


def _data_files(paths: list[str], name: str) -> list[str]:
    chosen, others = set(), []
    named = re.split(r"[*?[]", name + "/")[0].rpartition("/")[
        0
    ]  # side folders may be asked for by name
    for path in paths:
        inner, base = (
            path.partition("::")[0].removeprefix(named),
            os.path.basename(path.partition("::")[0]),
        )
        if _SIDE_FILE.search(inner) or (base in _MODEL_FILES and _beside_model(path)):
            continue
        # A manifest stands for its file, so that one which has gone missing is noticed.
        merged = path.removesuffix(layout.PARTS).removesuffix(layout.MANIFEST)
        if any(files.split_name(merged)[1:]) and not os.path.isdir(merged):
            chosen.add(merged)
        else:
            others.append(base)
    require(chosen, f"{name} has no JSONL, JSON, Parquet or Arrow files; for subfolders use DIR/**")
    if others:
        listed = ", ".join(sorted(others)[:5])
        log.warning("Left out of %s, as not data files: %s (%d in all)", name, listed, len(others))
    return sorted(chosen, key=layout.natural_order)


def _beside_model(path: str) -> bool:
    return holds_own_model(storage.path_of(path).parent)


def _without_copies(labels: list[str], name: str) -> list[str]:
    """`merge --num_chunks` copies a folder's records, so a glob may match them twice or more."""
    chunk_sets: dict[Path, list[str]] = {}
    for label in labels if labels[1:] else ():
        path = storage.path_of(label) if _CHUNK.fullmatch(label.rpartition("/")[2]) else None
        if path is not None and (path.parent in chunk_sets or _chunk_count(path)):
            chunk_sets.setdefault(path.parent, []).append(label)
    kept, has_chunks = dict.fromkeys(labels), set()
    by_path = {storage.path_of(label): label for label in labels} if chunk_sets else {}
    for folder, own in chunk_sets.items():
        if len(own) < (count := _chunk_count(storage.path_of(own[0]))):
            log.warning(
                "Warning: %s has only %d of the %d chunks of %s", name, len(own), count, folder
            )
        if not layout.CHUNKS.fullmatch(folder.name):
            continue
        originals = [by_path.get(output.path) for output in OutputFolder(folder.parent).outputs()]
        is_spare = folder.parent in has_chunks or (originals and all(originals))
        left_out = own if is_spare else list(filter(None, originals))
        has_chunks.add(folder.parent)
        for label in left_out:
            kept.pop(label, None)
        if left_out:
            said = folder if is_spare else ", ".join(left_out[:5])
            log.warning("Left out of %s, since its records would be read twice: %s", name, said)
    return list(kept)


def _chunk_count(path: Path) -> int:
    made = manifest.find(layout.Stored.at(path).manifest_path)
    return made.job.num_processes if made is not None and made.job.stage == "chunks" else 0
