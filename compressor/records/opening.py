"""From one input's name to the source that reads its format."""

import os
from pathlib import Path

from compressor import storage
from compressor.errors import require
from compressor.records import files
from compressor.records.json_sources import json_source
from compressor.records.source import ReadSettings, Source


def open_source(label: str, settings: ReadSettings) -> Source:
    if storage.is_url(label):
        return open_file(files.named(label), settings)
    if label.startswith("hf:") or is_saved_dataset(label):
        from compressor.records.hugging_face import SavedDataset, open_streamed

        if label.startswith("hf:"):
            return open_streamed(label, settings)
        return SavedDataset(Path(label), settings)
    seekable = os.path.isfile(label) or not os.path.exists(label)
    require(seekable, f"{label} is not a regular file; shards need one to seek in")
    return open_file(files.named(label), settings)


def open_file(file: files.File, settings: ReadSettings) -> Source:
    with file.open() as stream:
        magic = stream.read(6)
    suffix = files.split_name(file.label)[1]
    parquet = magic.startswith(b"PAR1") or suffix in (".parquet", ".pq")
    if parquet or magic.startswith((b"ARROW1", b"\xff" * 4)) or suffix in (".arrow", ".ipc"):
        from compressor.records.columnar import ArrowFile, ParquetFile

        return (ParquetFile if parquet else ArrowFile)(file, settings)
    return json_source(file, settings)


def is_saved_dataset(name: str) -> bool:
    def has(file: str) -> bool:
        return os.path.isfile(os.path.join(name, file))

    return has("dataset_dict.json") or (has("state.json") and has("dataset_info.json"))
