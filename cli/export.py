"""entropy-window export."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from compressor.cli.flags import HELP, fill, flags
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.shards import shard_settings
from compressor.cli.terminal import say
from compressor.exporting.settings import FORMATS, ExportSettings
from compressor.jobs.settings import ShardSettings
from compressor.records.source import ReadSettings

if TYPE_CHECKING:
    from compressor.exporting.export_folder import Work

_HELP = {
    "input_file": "An output, or any input.",
    "output_dir": "A new folder, or an fsspec URL.",
    "num_processes": "How many processes divide the input.",
    "format": "Whose files to write. bin is for nanoGPT, and llmc also for modded-nanogpt.",
    "num_chunks": "For --format blt: best the world size, or else a number that divides it.",
    "compression_rate": "The share of documents that are compressed; the others are raw bytes.",
    "mode": "How the two forms mix: sentinel, or translation_* or parallel_* for pairs.",
    "shard_size": "A shard ends with the document that brings it to this many ids.",
    "validation_share": "The share of documents to set aside, chosen by a hash of their text. For "
    "nanochat the default is 1/16, up to about 200 MB.",
    "shuffle": "Shuffle the documents.",
    "shuffle_bytes": "The records that are held in memory and shuffled together.",
    "dtype": "uint32, for --format bin, which is otherwise refused past 65,536 ids.",
    "seed": "For the order and the mix.",
}


@click.command(cls=CheckedCommand)
@flags(
    ShardSettings,
    ExportSettings,
    ReadSettings,
    skip=("data_batch_size", "overwrite", "keep_missing"),
    helps=_HELP,
    choices={"format": FORMATS},
    num_processes=None,
)
@click.option(
    "--recipe",
    metavar="NAME|FOLDER",
    help="Codes plain text.  [default: the output's, else fast-v2]",
)
@click.option("--entropy_model_path", help="The model that cut an output which does not hold it.")
@click.option("--firstbyte_prob_path", help="The same for its prior.")
@click.option("--device", default="auto", show_default=True, help=HELP["device"])
def export(**values: Any) -> None:
    """Write ids in the files that a trainer reads, with the tokenizer beside them."""
    shard, settings = shard_settings(values), fill(ExportSettings, values)
    from compressor.exporting.export import export as run

    names = ("recipe", "entropy_model_path", "firstbyte_prob_path", "device")
    loading = {name: values[name] for name in names}
    work, whole, was_done = run(shard, settings, fill(ReadSettings, values), loading)
    if shard.num_processes > 1:
        verb = "Already done:" if was_done else "Wrote"
        say(f"{verb} process {shard.process_id} of {shard.num_processes}: {summary(work)}")
    verify = shlex.join(["entropy-window", "verify", "--input_file", shard.output_dir])
    if whole is None:
        say(f"Next, once every process is done: {verify}")
        return
    say(f"{'Already done' if was_done else 'Exported'}: {shard.output_dir}: {summary(whole)}")
    for split in ["train", "validation"] if settings.validation_share else ["train"]:
        if all(done.split != split for done in whole.shards):
            say(f"Warning: no document fell to {split}, so it has no folder", err=True)
    say(f"Next: {verify}")


def summary(work: "Work") -> str:
    said, settings = [], work.job.settings
    for split in sorted({shard.split for shard in work.shards}):
        shards = [shard for shard in work.shards if shard.split == split]
        ids, documents = sum(s.ids for s in shards), sum(s.documents for s in shards)
        size = f" and {ids:,} ids" if settings["dtype"] else ""
        said.append(f"{split} has {documents:,} documents{size} in {len(shards)} shard(s)")
    if work.skipped:
        said.append(f"{work.skipped:,} bad record(s) skipped")
    if settings["format"] == "blt":
        nats, chunks = settings["threshold"], settings.get("num_chunks", 1)
        said += [f"the world size must be a multiple of {chunks}"] if chunks > 1 else []
        said.append(
            f"BLT's threshold is {nats}" if nats else "for a threshold, use calibrate --patch_size"
        )
    elif settings["dtype"]:
        said.append(f"ids are {settings['dtype']}, below {settings['vocab_size']:,}")
    return "; ".join(said)
