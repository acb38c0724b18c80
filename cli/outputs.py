"""The commands that work on an output folder."""

import shlex
from pathlib import Path
from typing import Any

import click

from compressor import storage
from compressor.cli import export, idle_flags
from compressor.cli.flags import HELP, fill, flags, given, recipe_flag
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.shards import DECODING_SKIPS
from compressor.cli.terminal import say
from compressor.errors import require
from compressor.records.source import ReadSettings
from compressor.settings import CodeSettings
from compressor.tokenizing.resolver import decoding_settings

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
input_file = click.option("--input_file", required=True, help=HELP["input_file"])
OTHER_READING = (
    "encoding",
    "split",
    "dataset_config",
    "revision",
    "max_record_bytes",
    "on_bad_record",
)


@click.command(cls=CheckedCommand)
@click.option("--output_dir", required=True, type=FOLDER, help="The folder that the shards wrote.")
@click.option(
    "--num_chunks", type=click.IntRange(1), help="Also rewrite it all as this many files."
)
@click.option("--keep_parts", is_flag=True, help="Keep the parts once they are merged.")
@click.option("--overwrite", is_flag=True, help="Replace earlier chunks.")
def merge(output_dir: Path, num_chunks: int | None, keep_parts: bool, overwrite: bool) -> None:
    """Join the parts of every output in a folder."""
    from compressor.corpus import rechunk
    from compressor.outputs import completeness
    from compressor.outputs.layout import TRAINER_GLOB
    from compressor.outputs.merge import merge_folder
    from compressor.outputs.output_folder import OutputFolder

    folder = OutputFolder(output_dir)
    merged = merge_folder(folder, keep_parts)
    for stored, manifest in merged:
        say(f"Merged: {stored.path}: {manifest.counts}")
    if num_chunks:
        output_dir = rechunk.rechunk(folder, merged, num_chunks, overwrite).path
        say(f"Wrote {num_chunks} chunk(s) in {output_dir}")
    for chunks in folder.chunks():
        if completeness.faults(dict.fromkeys(chunks.outputs()[:1])):
            folder.set_chunks_aside(only=chunks.path)
    if any(manifest.codebook for _, manifest in merged):
        count = len(list(output_dir.glob(TRAINER_GLOB)))
        say(
            f"The trainer reads *chunk.*.jsonl, and {count} file(s) here match. Its world size "
            "must be a multiple of that count, or it drops files silently; --num_chunks sets it."
        )
    say(f"Next: entropy-window verify --input_file {shlex.quote(str(output_dir))}")


@click.command(cls=CheckedCommand)
@click.argument("outputs", nargs=-1, required=True, type=click.Path(path_type=Path))
def withdraw(outputs: tuple[Path, ...]) -> None:
    """Take outputs, such as out/a.jsonl, out of their folder's corpus. Nothing is deleted."""
    from compressor.outputs import input_log

    for path in outputs:
        place = input_log.withdraw(path.parent.resolve() / path.name)
        say(f"Withdrew {path}" if place is None else f"Withdrew {path}; it is now {place}")


@click.command(cls=CheckedCommand)
@input_file
@flags(CodeSettings, skip=DECODING_SKIPS)
@flags(ReadSettings, skip=(*OTHER_READING, "input_format"))
@recipe_flag
def verify(input_file: str, **values: Any) -> None:
    """Decode everything, and check it against the text, the checksums and the list of parts."""
    from compressor.corpus.verify import verify_all
    from compressor.exporting.export_folder import ExportFolder

    if (exported := ExportFolder(input_file)).is_export():
        from compressor.exporting import export_check

        idle_flags.refuse(set(values), "on an export")
        say(f"Verified: {input_file}: {export.summary(export_check.verify(exported))}")
        return
    for label, counts in verify_all(
        input_file, decoding_settings(given(values)), fill(ReadSettings, values)
    ):
        say(f"Verified: {label}: {counts}")


@click.command(cls=CheckedCommand)
@click.argument("output_dir", type=FOLDER)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--html", type=FILE, help="Write one page with plots and a timeline.")
@click.option("--trace", type=FILE, help="Write a trace that Perfetto opens.")
@click.option("--archive", type=FILE, help="Zip the summary, settings and logs.")
@click.option("--expect", type=FILE, help="Compare with the values in this JSON or TOML file.")
def report(output_dir: Path, as_json: bool, expect: Path | None, **targets: Path | None) -> None:
    """Show how a running or finished job stands, and where its time went."""
    from compressor.outputs.kinds import refuse_reserved_file
    from compressor.reporting import advice, exports, page, runs, text
    from compressor.reporting.summary import summarise

    for target in filter(None, targets.values()):
        refuse_reserved_file(target)
    summary, current = summarise(output_dir, runs.read(output_dir))
    summary.advice = advice.advise(summary)
    lines, worse = exports.compare(summary, expect) if expect else ([], [])
    say(exports.as_json(summary) if as_json else text.render(summary))
    if path := targets["html"]:
        storage.write_bytes(path, page.render(summary, current).encode())
    if path := targets["trace"]:
        storage.write_bytes(path, exports.trace(current))
    if path := targets["archive"]:
        exports.archive(summary, current, path)
    for line in lines:
        say(line, err=as_json)
    require(not worse, f"worse than expected: {', '.join(worse)}")
