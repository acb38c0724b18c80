"""From one input's name to the source that reads its format."""

import os
import re
from pathlib import Path

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.records import file_names, files, text_files, unreadable
from compressor.records.file_names import ARROW, PARQUET, PLAIN_TEXT, SHEET, WET
from compressor.records.json_sources import JsonSource, Lines
from compressor.records.source import ReadSettings, Source
from compressor.records.streams import TextStream

SAVED_DATASET = {"state.json", "dataset_info.json"}  # what `save_to_disk` writes beside the data
_MAGIC = {b"PAR1": PARQUET, b"ARROW1": ARROW, b"\xff" * 4: ARROW}
_OPENINGS = {"jsonl": rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"', "wet": rb"WARC/\d"}  # by --input_format


def open_source(label: str, settings: ReadSettings) -> Source:
    if is_streamed(label) or is_saved_dataset(label):
        from compressor.records.hugging_face import SavedDataset, open_streamed

        if is_streamed(label):
            return open_streamed(label, settings)
        return SavedDataset(Path(label), settings)
    seekable = storage.is_url(label) or os.path.isfile(label) or not os.path.exists(label)
    require(seekable, f"{label} is not a regular file; shards need one to seek in")
    if settings.input_format == "text":
        return text_files.one_file(label, settings)
    if settings.input_format == "auto" and file_names.format_of(label) == PLAIN_TEXT:
        _refuse_records_as_one_document(label, settings)
        return text_files.one_file(label, settings)
    return _open_records(files.named(label), settings)


def _open_records(file: files.File, settings: ReadSettings) -> Source:
    """Parquet and Arrow are also known by their first bytes. JSON is the format of last resort."""
    head, asked = files.head(file, unreadable.HEAD_BYTES), settings.input_format
    found = next((name for magic, name in _MAGIC.items() if head.startswith(magic)), None)
    if found is None:
        found = file_names.format_of(file.label)
        if found in (PARQUET, ARROW) or not TextStream(file, None).is_compressed:
            unreadable.refuse(file.label, head, is_wet=asked == "wet")
    if found in (PARQUET, ARROW):
        from compressor.records.columnar import ArrowFile, ParquetFile

        return (ParquetFile if found == PARQUET else ArrowFile)(file, settings)
    found = file_names.NAMED_FORMATS.get(asked, found)
    if found == WET:
        from compressor.records.wet import WetFile

        return WetFile(file, settings)
    if found == SHEET:
        from compressor.records.sheets import Sheet

        return Sheet(file, settings)
    return (Lines if found == PLAIN_TEXT else JsonSource)(file, settings)


def _refuse_records_as_one_document(label: str, settings: ReadSettings) -> None:
    with TextStream(files.named(label), settings.encoding, is_wet=True).open() as stream:
        head = stream.read(unreadable.HEAD_BYTES)
    for name, opening in _OPENINGS.items():
        if re.match(opening, head):
            raise CompressorError(
                f"{label} is one document by its name, but begins as a file of records does. Pass "
                f"{option('input_format', name)}, or {option('input_format', 'text')}"
            )


def is_streamed(name: str) -> bool:
    return name.startswith("hf:") and not storage.is_url(name)


def is_saved_dataset(name: str) -> bool:
    is_one = all(os.path.isfile(os.path.join(name, file)) for file in SAVED_DATASET)
    return is_one or has_splits(name)


def has_splits(name: str) -> bool:
    return os.path.isfile(os.path.join(os.path.expanduser(name), "dataset_dict.json"))


def is_typed(name: str) -> bool:
    """Whether its name shows that it is Parquet, Arrow or a dataset, which need no decoding."""
    is_columnar = file_names.format_of(name) in (PARQUET, ARROW)
    return is_streamed(name) or is_saved_dataset(name) or is_columnar
