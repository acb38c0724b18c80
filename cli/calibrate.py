"""entropy-window calibrate."""

import json
import math
import shlex
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Any

import click

from compressor.cli import idle_flags, shards
from compressor.cli.fit import sample_bytes
from compressor.cli.flags import as_arguments, fill, flags, given, recipe_flag
from compressor.cli.idle_flags import CheckedCommand
from compressor.cli.outputs import input_file
from compressor.cli.terminal import say
from compressor.records.source import ReadSettings
from compressor.settings import CODING_FLAGS, SCORING_SETTINGS, CodeSettings, SplitSettings
from compressor.tokenizing.resolver import resolve

if TYPE_CHECKING:
    from compressor.fitting.calibrate import Calibration


@click.command(cls=CheckedCommand)
@input_file
@click.option("--bytes_per_symbol", type=float, help="Aim at this ratio, not at the quantiles.")
@click.option("--patch_size", type=float, help="Aim at this mean length of a segment, by entropy.")
@sample_bytes(4_000_000)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@flags(
    SplitSettings,
    CodeSettings,
    ReadSettings,
    skip=("global_threshold", "segmentation", "segment_size"),
)
@recipe_flag
def calibrate(input_file: str, as_json: bool, **values: Any) -> None:
    """Find the fixed thresholds for the given quantiles, a wanted ratio or a patch size."""
    from compressor.corpus import inputs
    from compressor.fitting import calibrate as job
    from compressor.models.checkpoint import locate
    from compressor.outputs import kept_scores
    from compressor.outputs.sources import recipe_of
    from compressor.tokenizing.codec import Codec

    asked, for_patches = given(values), values["patch_size"] is not None
    sources = inputs.find(input_file, fill(ReadSettings, values))
    scored = recipe_of(sources[0]) if kept_scores.are_in(sources[0]) else None
    if for_patches and not (scored or "recipe" in asked):
        asked.setdefault("score", "entropy")
    recipe = resolve(asked, stored=scored, fixed="scores", codes=not for_patches)
    idle_flags.check_cuts(split := recipe.split_settings(asked), is_coded=True)
    has_rise = not asked.keys().isdisjoint(("base_monotonic_quantile", "monotonic_threshold"))
    if not has_rise:  # that of a recipe is what is being replaced
        split = replace(split, monotonic_threshold=None)
    if not has_rise and for_patches:
        split = replace(split, base_monotonic_quantile=1.0)
    completed = locate(split.entropy_model_path).completed(split)
    moves_rise = not has_rise and completed.base_monotonic_quantile != 1
    aim = job.Aim(values["bytes_per_symbol"], values["patch_size"], moves_rise)
    size = values["sample_bytes"] or None
    found = job.calibrate(
        sources, split, None if for_patches else Codec.of(recipe, asked), size, aim
    )

    for_split, nats = _split_flags(split, found, job.REACH), found.global_threshold * math.log(2)
    if as_json:
        say(json.dumps(asdict(found) | {"global_threshold_nats": nats, "flags": for_split}))
        return
    figures = f"{found.patch_size:.3f} bytes per segment"
    if found.bytes_per_symbol is not None:
        figures = f"{found.bytes_per_symbol:.3f} bytes per symbol and {figures}"
    say(
        f"{figures} on {found.sample_bytes:,} bytes, at quantiles "
        f"{found.base_global_quantile:.4g} and {found.base_monotonic_quantile:.4g}. The threshold "
        f"is {found.global_threshold:.4f} bits, or {nats:.4f} nats."
    )
    coding = {f.name for f in fields(CodeSettings)} - {"device", "max_compression_batch_size"}
    named = {name: asked[name] for name in sorted(coding & asked.keys())}
    if named and found.bytes_per_symbol is not None:
        switches = {name: recipe.coding[name] for name in CODING_FLAGS}
        say(f"For entropy-compress: {shlex.join(as_arguments(shards.compress, switches | named))}")
    say(f"For entropy-split:\n{shlex.join(for_split)}")


def _split_flags(split: SplitSettings, found: "Calibration", no_rise: float) -> list[str]:
    """All that decides the cuts, since the defaults of entropy-split depend on the other flags."""
    from compressor.splitting.description import describe

    cuts = describe(split)
    values = {flag: cuts[flag] for flag in SCORING_SETTINGS if flag in cuts}
    values |= {flag: getattr(split, flag) for flag in ("entropy_model_path", "firstbyte_prob_path")}
    values["global_threshold"] = found.global_threshold
    if found.monotonic_threshold == no_rise:
        values["base_monotonic_quantile"] = 1
    else:
        values["monotonic_threshold"] = found.monotonic_threshold
    return [word for flag in as_arguments(shards.split, values) for word in flag.split("=", 1)]
