"""From one input's name to the source that reads its format."""

import os
from pathlib import Path

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.records import files, reading, record, text_files, unreadable
from compressor.records.json_sources import JsonSource, Lines
from compressor.records.source import ReadSettings, Source
from compressor.records.streams import TextStream


def open_source(label: str, settings: ReadSettings) -> Source:
    is_remote = storage.is_url(label)
    if is_streamed(label) or (not is_remote and is_saved_dataset(label)):
        from compressor.records.hugging_face import SavedDataset, open_streamed

        if is_streamed(label):
            return open_streamed(label, settings)
        return SavedDataset(Path(label), settings)
    seekable = is_remote or os.path.isfile(label) or not os.path.exists(label)
    require(seekable, f"{label} is not a regular file; shards need one to seek in")
    file, suffix = files.named(label), files.split_name(label)[1]
    is_text = settings.input_format == "auto" and suffix == files.PLAIN_TEXT
    if settings.input_format == "text" or (is_text and not holds_records(file, settings)):
        return text_files.one_file(label, settings)
    return open_file(file, settings)


def open_file(file: files.File, settings: ReadSettings) -> Source:
    head, suffix = files.head(file, unreadable.HEAD_BYTES), files.split_name(file.label)[1]
    is_parquet, is_arrow = head.startswith(b"PAR1"), head.startswith((b"ARROW1", b"\xff" * 4))
    if not (is_parquet or is_arrow):
        is_parquet = suffix in (".parquet", ".pq")
        is_arrow = suffix in (".arrow", ".ipc", ".feather")
        if is_parquet or is_arrow or not TextStream(file, None).is_compressed:
            unreadable.refuse(file.label, head)
    if is_parquet or is_arrow:
        from compressor.records.columnar import ArrowFile, ParquetFile

        return (ParquetFile if is_parquet else ArrowFile)(file, settings)
    if suffix == files.WET:
        from compressor.records.wet import WetFile

        return WetFile(file, settings)
    if settings.input_format == "lines":
        return Lines(file, settings)
    is_sheet = settings.input_format in files.SHEET_FORMATS or suffix in files.SHEETS
    if is_sheet and not holds_records(file, settings):
        from compressor.records.sheets import Sheet

        return Sheet(file, settings)
    source = JsonSource(file, settings)
    if suffix in (*files.SHEETS, files.PLAIN_TEXT):
        source.stem += suffix
    return source


def is_streamed(name: str) -> bool:
    return name.startswith("hf:") and not storage.is_url(name)


def is_saved_dataset(name: str) -> bool:
    def has(file: str) -> bool:
        return os.path.isfile(os.path.join(name, file))

    return has("dataset_dict.json") or (has("state.json") and has("dataset_info.json"))


def has_splits(name: str) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(name), "dataset_dict.json"))


def is_typed(name: str) -> bool:
    """Whether its name shows that it is a table or a dataset, whose text needs no decoding."""
    return is_streamed(name) or is_saved_dataset(name) or files.split_name(name)[1] in files.TABLES


def holds_records(file: files.File, settings: ReadSettings) -> bool:
    """Whether JSON records with a text are hiding behind another suffix."""
    source = JsonSource(file, settings)
    try:
        first = next(source.read(*source.share(0, 1)))
        return record.find_text_key(reading.parse(source, first), settings.text_key) is not None
    except (CompressorError, StopIteration):
        return False
