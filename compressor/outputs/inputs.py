"""From what the user names (a file, folder, glob, URL or dataset) to sources of records."""

import glob
import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from compressor.errors import require
from compressor.outputs import layout
from compressor.outputs.manifest import Manifest
from compressor.records import files
from compressor.records.json_sources import json_source
from compressor.records.source import END, ReadSettings, Source

log = logging.getLogger(__name__)
_NOT_DATA = re.compile(r"\..*|.*\.rejects|codebook-ow.*|chunks-\d+|telemetry|logs")
_STORED_MODEL = re.compile(  # an output folder's copy of the model that cut it
    r"(^|/)model-[0-9a-f]{12}(/consolidated)?"
    r"(/((config|params|prior|.*\.index)\.json|.*\.(safetensors|pth|distcp)))?$"
)


def find(name: str, settings: ReadSettings) -> list[Source]:
    return [open_source(label, settings) for label in expand(name)]


def expand(name: str) -> list[str]:
    """One name for each input. An output that exists only as parts goes by its merged name."""
    if files.is_url(name):
        return _expand_url(name)
    if name.startswith("hf:"):
        return [name]
    name = os.path.expanduser(name).rstrip("/").removesuffix(layout.PARTS) or "/"
    if os.path.isdir(name) and not _is_saved_dataset(name):
        return _data_files([os.path.join(name, entry) for entry in os.listdir(name)], name)
    if os.path.exists(name) or os.path.isdir(name + layout.PARTS):
        return [name]
    matches = [m for suffix in ("", layout.PARTS) for m in glob.glob(name + suffix, recursive=True)]
    require(matches, f"the input {name} does not exist")
    return _data_files(matches, name)


def open_source(label: str, settings: ReadSettings) -> Source:
    file: files.File
    if files.is_url(label):
        file = files.RemoteFile(label)
    elif label.startswith("hf:") or _is_saved_dataset(label):
        from compressor.records.hugging_face import SavedDataset, StreamedDataset

        if label.startswith("hf:"):
            return StreamedDataset(label, settings)
        return SavedDataset(Path(label), settings)
    else:
        seekable = os.path.isfile(label) or not os.path.exists(label)
        require(seekable, f"{label} is not a regular file; shards need one to seek in")
        file = files.LocalFile(label, (Path(label),))
    if pieces := own_pieces(label):
        file = files.LocalFile(label, tuple(piece.path for piece, _ in pieces))
        # Our own files are UTF-8, passed the size limit before they grew, and name their text.
        text_key = settings.text_key or pieces[0][1].job.settings.get("text_key")
        settings = replace(settings, text_key=text_key, encoding=None, max_record_bytes=END)
    with file.open() as stream:
        magic = stream.read(6)
    suffix = files.split_name(label)[1]
    parquet = magic.startswith(b"PAR1") or suffix in (".parquet", ".pq")
    if parquet or magic.startswith((b"ARROW1", b"\xff" * 4)) or suffix in (".arrow", ".ipc"):
        from compressor.records.columnar import ArrowFile, ParquetFile

        return (ParquetFile if parquet else ArrowFile)(file, settings)
    return json_source(file, settings)


def own_pieces(label: str, thorough: bool = False) -> list[tuple[layout.Stored, Manifest]]:
    """If this is an output of ours: its file or its parts, checked against their manifests."""
    if files.is_url(label) or not label.endswith(".jsonl"):
        return []
    return layout.Output(Path(label)).pieces(thorough)


def _is_saved_dataset(name: str) -> bool:
    def has(file: str) -> bool:
        return os.path.isfile(os.path.join(name, file))

    return has("dataset_dict.json") or (has("state.json") and has("dataset_info.json"))


def _expand_url(url: str) -> list[str]:
    system, path = files.filesystem(url)
    web = url.startswith("http")  # where "?" is a query, and every page looks like a folder
    if "*" in path or (not web and glob.has_magic(path)):
        found = system.glob(path)
    elif not web and system.isdir(path):
        found = system.ls(path, detail=False)
    else:
        require(system.exists(path), f"the input {url} does not exist or cannot be reached")
        return [url]
    chain = "".join(url.partition("::")[1:])
    return _data_files([system.unstrip_protocol(entry) + chain for entry in found], url)


def _data_files(paths: list[str], name: str) -> list[str]:
    chosen, others = set(), []
    for path in paths:
        base = os.path.basename(path.partition("::")[0])
        if _NOT_DATA.fullmatch(base) or f"{layout.PARTS}/" in path or _STORED_MODEL.search(path):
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
