"""Open a file that may be an output of ours, which is then read through its manifests."""

import re
from dataclasses import replace

from compressor import storage
from compressor.outputs import layout
from compressor.outputs.contents import Contents, DataFile
from compressor.outputs.manifest import Manifest
from compressor.records import files, formats
from compressor.records.source import END, ReadSettings, Source
from compressor.settings import Flags


def open_source(label: str, settings: ReadSettings) -> Source:
    if not (stored := data_files(label)):
        return formats.open_source(label, settings)
    # Our own files are UTF-8, passed the size limit before they grew, and name their text.
    first, paths = stored[0].manifest, [file.stored.path for file in stored]
    text_key = settings.text_key or first.job.settings.get("text_key")
    settings = replace(
        settings, input_format="auto", text_key=text_key, encoding=None, max_record_bytes=END
    )
    source = formats.open_file(files.joined(label, paths), settings)
    source.codebook, source.is_output = first.codebook, True
    return source


def output_named(label: str) -> layout.Output | None:
    """None if it cannot be an output, by its name. A URL with a query has no files beside it."""
    if not label.endswith(layout.DATA) or re.match(r"hf:(?!//)|https?://.*\?", label):
        return None
    return layout.Output(storage.path_of(label))


def contents(label: str) -> Contents | None:
    return None if (output := output_named(label)) is None else Contents(output)


def data_files(label: str, thorough: bool = False) -> list[DataFile]:
    """If this is an output of ours: its file or its parts, checked against their manifests."""
    return [] if (now := contents(label)) is None else now.data_files(thorough)


def manifests_of(source: Source) -> list[Manifest]:
    """The manifests of a source's file or parts, if it is an output of ours."""
    return [file.manifest for file in data_files(source.label)] if source.is_output else []


def settings_of(source: Source) -> Flags:
    """The settings of the job that wrote a source; empty if none of ours did."""
    return next((manifest.job.settings for manifest in manifests_of(source)), {})
