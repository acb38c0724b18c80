"""Refuse a flag that has no effect where it is given, so that nobody counts on one.

A flag that is given its default value asks for nothing, and is accepted. So are those of the
published pipeline's launch scripts, wherever a shard or `launch` has them.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path

import click

from compressor.cli.flags import given
from compressor.cluster.settings import SlurmSettings
from compressor.errors import CompressorError, require
from compressor.records.source import ReadSettings
from compressor.settings import CUT_SETTINGS, CodeSettings, Options, SplitSettings

Rules = Iterator[tuple[set[str], str]]  # flags, and the words that follow "has no effect"

LAUNCH_SCRIPT_FLAGS = {
    "entropy_model_path",
    "compression_model_path",
    "firstbyte_prob_path",
    "output_window_size",
    "max_entropy_batch_size",
    "max_compression_batch_size",
    "chunk_size",
    "apply_line_split",
    "base_global_quantile",
    "base_monotonic_quantile",
    "iterative_compress",
    "force_padding_to_threshold",
}
_SHARD_COMMANDS = ("split", "compress", "run", "launch")


def _names(settings: type) -> set[str]:
    return {field.name for field in fields(settings)}


_CUTTING, _CODING, _READING = _names(SplitSettings), _names(CodeSettings), _names(ReadSettings)


def refuse(flags: set[str], where: str) -> None:
    """Refuse any of these flags that the user gave to the present command."""
    context = click.get_current_context()
    asked = given(context.params)
    if context.command.name in _SHARD_COMMANDS:
        flags = flags - LAUNCH_SCRIPT_FLAGS
    for option in context.command.params:
        name = option.name or ""
        if name in flags and name in asked and asked[name] != option.default:
            is_negated = asked[name] is False and option.secondary_opts
            spelled = option.secondary_opts[0] if is_negated else option.opts[0]
            raise CompressorError(f"{spelled} has no effect {where}; leave it out")


def check(values: Options) -> None:
    """Refuse the flags that the command line alone shows to have no effect."""
    command = click.get_current_context().command.name or ""
    if command in _BY_COMMAND:
        for flags, where in _BY_COMMAND[command](values):
            refuse(flags, where)
    names = values.get("input_file") or ()
    names = [names] if isinstance(names, str) else list(names)
    if len(names) == 1 and len(values.get("weight", ())) == 1:
        refuse({"weight"}, "on one --input_file")
    if names:
        from compressor.corpus.inputs import refuse_idle_settings

        reading = ReadSettings(**{name: values[name] for name in _READING & values.keys()})
        refuse_idle_settings([*names, *filter(None, [values.get("test_file")])], reading)


def refuse_ambiguous_names(values: Options) -> None:
    """On a command line, NAME could as well mean the folder ./NAME as the bundled recipe."""
    from compressor.models.checkpoint import holds_model
    from compressor.tokenizing.recipe_names import is_ambiguous

    for flag in ("recipe", "codebook", "entropy_model_path", "compression_model_path", "init_from"):
        value = values.get(flag) or ()
        for name in [value] if isinstance(value, str) else value:
            could_be_meant = flag in ("recipe", "codebook") or holds_model(Path(name))
            require(
                not (could_be_meant and is_ambiguous(name)),
                f"--{flag} {name} names both a bundled recipe and a folder here. For the folder, "
                f"write ./{name}; for the bundled one, rename the folder",
            )


def check_cuts(split: SplitSettings, is_coded: bool) -> None:
    """Once the recipe, the folder and the model have settled how the text is cut."""
    from compressor.models.checkpoint import locate

    if split.segmentation != "fixed":
        refuse({"segment_size"}, "without --segmentation fixed")
    if split.segmentation != "entropy":
        idle = {*CUT_SETTINGS, "entropy_model_path", "max_entropy_batch_size", "num_threads"}
        refuse(idle, "where no model makes the cuts")
        builds_codebook = is_coded and split.codebook is None
        if split.device != "cpu" and not builds_codebook:
            refuse({"device"}, "where no model runs")
    elif locate(split.entropy_model_path).is_hashed:
        idle = {"scorer"} if split.precision == "exact" else {"scorer", "precision"}  # it is exact
        refuse(idle, "on a hashed model, but only on a transformer such as code-v1")


def _launch(values: Options) -> Rules:
    executor, stage = values["executor"], values["stage"]
    if executor != "slurm":
        for_ray = {"cpus_per_task"} if executor == "ray" else set()
        yield _names(SlurmSettings) - for_ray, "without --executor slurm"
    else:
        yield {"jobs_per_gpu"}, "with --executor slurm"
    if executor != "ray":
        yield {"ray_address"}, "without --executor ray"
    if stage == "split":
        yield (_CODING | {"drop_text"}) - {"device"}, "with --stage split"
    if stage == "compress":
        yield (_CUTTING | {"keep_scores"}) - _CODING, "with --stage compress"


def _export(values: Options) -> Rules:
    is_mixed = 0 < values["compression_rate"] < 1
    if values["format"] == "blt":
        coding = {"recipe", "entropy_model_path", "firstbyte_prob_path", "device"}
        yield {"compression_rate", *coding}, "with --format blt"
    else:
        yield {"num_chunks"}, "without --format blt"
    if values["format"] == "nanochat":
        yield {"compression_rate"}, "with --format nanochat"
    if not is_mixed:
        yield {"mode"}, "unless --compression_rate is between 0 and 1"
    if not values["shuffle"]:
        yield {"shuffle_bytes"} if is_mixed else {"shuffle_bytes", "seed"}, "with --no_shuffle"


def _merge(values: Options) -> Rules:
    if values["num_chunks"] is None:
        yield {"overwrite"}, "without --num_chunks"


def _prior(values: Options) -> Rules:
    if values["at"] == "bytes":
        yield _CUTTING | _CODING | {"recipe"}, "without --at window_starts"


def _calibrate(values: Options) -> Rules:
    if values["bytes_per_symbol"] is not None or values["patch_size"] is not None:
        yield {"base_global_quantile"}, "with --bytes_per_symbol or --patch_size"
    if values["patch_size"] is not None:
        yield _CODING - _CUTTING, "with --patch_size"


def _inspect(values: Options) -> Rules:
    if values["input_file"] is None:
        yield {"input_format", "include", "exclude"}, "without --input_file"
    if values["by"] is None:
        yield {"groups"}, "without --by"
    if values["as_json"]:
        shown = {"documents", "show_bytes"} if values["html"] is None else set()
        yield {"color", *shown}, "with --json"


def _evaluate(values: Options) -> Rules:
    if set(values["bpe"]) == {"none"}:
        yield {"bpe_size"}, "with --bpe none"


def _train(values: Options) -> Rules:
    if values["init_from"] is not None:
        yield {"preset"}, "with --init_from, whose shape is kept"


def _fit(values: Options) -> Rules:
    if values["entropy_model_path"] is None and values["device"] != "cpu":
        yield {"device"}, "without --entropy_model_path"


_BY_COMMAND: dict[str, Callable[[Options], Rules]] = {
    "launch": _launch,
    "export": _export,
    "merge": _merge,
    "prior": _prior,
    "calibrate": _calibrate,
    "inspect": _inspect,
    "evaluate": _evaluate,
    "train": _train,
    "fit": _fit,
}


class CheckedCommand(click.Command):
    def invoke(self, context: click.Context) -> object:
        with context.scope(cleanup=False):
            refuse_ambiguous_names(context.params)
            check(context.params)
        return super().invoke(context)
