"""Every flag, declared once. Types and defaults come from the settings dataclass it fills."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, fields
from typing import TypeVar, cast, get_args, get_origin

import click
from click.core import ParameterSource

from compressor import settings
from compressor.cluster.settings import EXECUTORS, STAGES
from compressor.models.checkpoint import HASHED
from compressor.records.file_names import FORMATS
from compressor.records.source import BAD_RECORD_POLICIES, INPUT_FORMATS
from compressor.scores import SCORES
from compressor.settings import SWITCHES, Flags, Options
from compressor.training.settings import PRESETS

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., object])

CHOICES = {
    "score": tuple(SCORES),
    "scorer": settings.SCORERS,
    "segmentation": settings.SEGMENTATIONS,
    "precision": settings.PRECISIONS,
    "input_format": INPUT_FORMATS,
    "on_bad_record": BAD_RECORD_POLICIES,
    "stage": STAGES,
    "executor": EXECUTORS,
    "preset": (HASHED, *PRESETS),
}
_SWITCH_DEFAULT = (
    "  [default: on; but off in entropy-split and entropy-compress with a transformer's path]"
)
_MEANINGS = ", ".join(kind.meaning for kind in SCORES.values())
_THRESHOLDS = ", ".join(
    f"{kind.threshold:g} for --score {name}" for name, kind in SCORES.items() if kind.threshold
)
HELP = {
    "input_file": f"A file ({', '.join(FORMATS)}); a folder, glob or URL; or hf:NAME.",
    "input_format": "With text, each file is one document. The others are the format of .txt "
    "files, and of those with no suffix. With lines, each line is a document. In csv quotes "
    "enclose a value, and in tsv they are text.",
    "include": "Of a folder or glob, read only files with such a name or path. Can be repeated.",
    "exclude": "Leave out files and subfolders with such a name or path. Can be repeated. An "
    "output folder remembers it.",
    "keep_missing": "Keep the outputs of inputs that the folder or glob no longer gives.",
    "revision": "The branch, tag or commit of a Hugging Face dataset.",
    "output_dir": "The folder to write in.",
    "process_id": "This process's shard, from 0; or auto, from torchrun's or Slurm's variables.",
    "num_processes": "How many shards each input file is divided into.",
    "data_batch_size": "The most records in a block.",
    "num_workers": "Threads that work on blocks while the main one reads and writes.  "
    "[default: by the work and the cores]",
    "overwrite": "Replace what is already there.",
    "text_key": "The field that holds the text; a.b looks inside a.  [default: text, else content]",
    "encoding": "The input's encoding, if it is not UTF-8 and has no BOM.",
    "split": "The split of a Hugging Face dataset.  [default: the only one, or train]",
    "dataset_config": "The configuration of a Hugging Face dataset.",
    "max_record_bytes": "A longer record is a bad one.",
    "on_bad_record": "Stop, or skip it and copy it to a rejects file.",
    "recipe": "Sets the cuts, codebook and coding flags: fast-v2, fast-v1, code-v1, general-v2, "
    "general-v1, or the folder of a recipe or an output.  [default: what --output_dir holds, else "
    "fast-v2]",
    "entropy_model_path": "The model that scores: fast-v2, fast-v1, code-v1, a folder or a repo "
    "id.  [default: fast-v2]",
    "compression_model_path": "The model behind the codes.  [default: the one that cuts]",
    "firstbyte_prob_path": "JSON with 256 probabilities or counts.  [default: the model's]",
    "segmentation": "Cut by scores, after each line, every --segment_size bytes, or never.",
    "scorer": "Run a transformer in chunks, or as BLT does.  "
    "[default: blt for a checkpoint of BLT, else model]",
    "score": f"What to cut by: {_MEANINGS}.  [default: the model's; piece for fast-v2, and "
    "surprisal for a transformer]",
    "base_global_quantile": "Cut where a score is above this quantile of its document's; 1 is "
    "off.  [default: 0.9, unless the score has a default --global_threshold]",
    "base_monotonic_quantile": "The same for the rise from one score to the next.  [default: 0.9; "
    "1 if the score has a default --global_threshold]",
    "global_threshold": "A fixed score in bits, in place of --base_global_quantile.  [default: "
    f"{_THRESHOLDS}]",
    "monotonic_threshold": "A fixed rise in bits, in place of --base_monotonic_quantile.",
    "chunk_size": "The most bytes that a transformer sees together.",
    "apply_line_split": "Also end a transformer's chunk after each newline.",
    "segment_size": "Bytes in a segment, for --segmentation fixed.",
    "precision": "For a transformer. auto uses bf16 where the hardware has it. For scoring, fp32 "
    "is the plain reference, and exact gives the same cuts on every machine.",
    "device": "auto, cpu, cuda, cuda:N or mps. auto is a GPU for a transformer, and the CPU for a "
    "hashed model.",
    "max_entropy_batch_size": "The most full chunks' worth of bytes in a transformer's batch.  "
    "[default: 256, and up to 4096 by a GPU's memory]",
    "num_threads": "CPU threads for scoring.  [default: OMP_NUM_THREADS, else every core]",
    "codebook": "Use this codebook: a file, or the folder of an output or model.",
    "output_window_size": "Bits in a code, from 8 to 64.  [default: the recipe's; 16 for the "
    "bundled ones]",
    "iterative_compress": "Code the rest of a segment in more windows, rather than leave it raw.",
    "force_padding_to_threshold": "Code even the windows that are no longer than their code.",
    "fuzzy": "Code many to one, as the paper does: windows that differ only in a sure end share a "
    "code. Such symbols do not decode, so the text is kept.",
    "max_compression_batch_size": "The most windows' worth of bytes in a batch of the model.",
    "stage": "What each shard does.",
    "executor": "Where the shards run.",
    "retries": "How often to run a shard again that did not finish.",
    "dry_run": "Check, print the plan and stop.",
    "skip_disk_check": "Start even if the free space looks too small.",
    "jobs": "The most shards at a time.  [default: one for each core or GPU place]",
    "jobs_per_gpu": "Shards that share a GPU.",
    "node_id": "This node's number, where a scheduler starts the command on each node.",
    "num_nodes": "How many nodes divide the shards.",
    "node_offset": "Added to --node_id.",
    "ray_address": "The running Ray cluster to join.",
    "run": "Slurm: submit the scripts, rather than only show them.",
    "partition": "Slurm: the partition.",
    "merge_partition": "Slurm: a partition without GPUs, for merging and verifying.",
    "account": "Slurm: the account.",
    "qos": "Slurm: the quality of service.",
    "time": "Slurm: each job's time limit.",
    "gpus": "Slurm: GPUs for each job.  [default: 1 with --device cuda, else 0]",
    "cpus_per_task": "Slurm and Ray: cores for each job.  [default: 4 with a GPU]",
    "mem": "Slurm: memory for each job.",
    "job_name": "Slurm: the jobs' name.",
    "mail_user": "Slurm: whom to mail.",
    "mail_type": "Slurm: when to mail, such as END,FAIL.",
    "max_array_size": "Slurm: the most jobs in an array, which share the shards between them.  "
    "[default: by the cluster's limits]",
    "weight": "Each --input_file's share of the mix, in the same order.  [default: equal]",
    "preset": "The model: hashed is fast-v2's kind, and the others are transformers. small is "
    "code-v1's shape, and paper has 41M parameters.",
    "init_from": "Start from this transformer, such as code-v1, and keep its shape.",
    "steps": "Optimiser steps.",
    "batch_bytes": "Bytes in a step, on each rank.",
    "learning_rate": "The peak rate.",
    "checkpoint_steps": "Steps between checkpoints, validations and fresh samples of text.",
    "vocab_size": "A model's ids, with the 64 special ones and the 256 bytes.  [default: 65536]",
    "seed": "For the first weights and the order of the text.",
}


recipe_flag = click.option("--recipe", metavar="NAME|FOLDER", help=HELP["recipe"])


def flags(
    *classes: type,
    skip: Collection[str] = (),
    helps: Mapping[str, str] = {},
    choices: Mapping[str, tuple[str, ...]] = {},
    **defaults: object,
) -> Callable[[F], F]:
    """Give a command the fields of these dataclasses as flags, with some other defaults, and
    with its own help and choices for names that mean something else in other commands."""
    declared = {f.name: f for cls in classes for f in fields(cls) if f.name not in skip}

    def decorate(command: F) -> F:
        for name, field in reversed(declared.items()):
            default, allowed = defaults.get(name, field.default), {**CHOICES, **choices}.get(name)
            command = _flag(name, field.type, default, {**HELP, **helps}[name], allowed)(command)
        return command

    return decorate


def _flag(
    name: str, annotation: object, default: object, said: str, allowed: tuple[str, ...] | None
) -> Callable[[F], F]:
    kind = str if name == "process_id" else (get_args(annotation) or [annotation])[0]
    options: Flags = {"help": said, "multiple": get_origin(annotation) is tuple}
    if kind is bool:
        both = name in (*SWITCHES, "fuzzy", "shuffle")
        if name in SWITCHES:
            options["help"] += _SWITCH_DEFAULT
        names = f"--{name}/--no_{name}" if both else f"--{name}"
        return click.option(
            names, is_flag=True, default=default, show_default=name == "shuffle", **options
        )
    options["type"] = click.Choice(allowed) if allowed else kind
    if default is MISSING:
        return click.option(f"--{name}", required=True, **options)
    return click.option(f"--{name}", default=default, show_default=True, **options)


def fill(cls: type[T], values: Options) -> T:
    return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})  # type: ignore[arg-type]


def given(values: Options) -> Flags:
    """The flags that the user set, as against those left at their defaults."""
    source = click.get_current_context().get_parameter_source
    return {k: v for k, v in values.items() if source(k) not in (None, ParameterSource.DEFAULT)}


def kept(name: str, make: Callable[[], T]) -> T:
    """Made once in a worker of `launch`, whose commands differ only in their input and place."""
    held = click.get_current_context().ensure_object(dict)
    if name not in held:
        held[name] = make()
    return cast(T, held[name])


def as_arguments(command: click.Command, values: Options) -> list[str]:
    """The flags that would give another command these values, for those it has."""
    arguments = []
    for option in command.params:
        value = values.get(option.name or "")
        if isinstance(value, bool):
            arguments += option.opts if value else option.secondary_opts
        elif value is not None:
            each = value if option.multiple else [value]
            arguments += [f"{option.opts[0]}={one}" for one in each]
    return arguments
