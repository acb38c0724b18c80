"""What the flags that a command leaves out stand for.

A flag takes the value that the output folder holds, so a job of any release goes on by the command
that began it. Else the codes and prior follow the model that cuts. Else it has its usual default.
"""

import logging
import os
from typing import NamedTuple

from compressor import bundled, file_systems, storage
from compressor.coding import codebooks
from compressor.coding import prior as priors
from compressor.corpus import inputs
from compressor.errors import CompressorError, require
from compressor.jobs.settings import ShardSettings
from compressor.models.checkpoint import bundled_name, locate
from compressor.outputs import folder_codebook, folder_recipe, layout
from compressor.outputs import sources as output_sources
from compressor.outputs.contents import Contents
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes.recipe import CODING_FLAGS, Recipe, settings_from
from compressor.recipes.recipe_folder import BORROWED_PRIOR, stored_model
from compressor.records import formats
from compressor.records.file_tree import Tree
from compressor.records.files import split_name
from compressor.records.source import ReadSettings
from compressor.settings import (
    BY_CODEBOOK,
    CUT_SETTINGS,
    DEFAULT_BITS,
    SCORING_SETTINGS,
    CodeSettings,
    Flags,
    Options,
    SplitSettings,
)
from compressor.splitting import description

log = logging.getLogger(__name__)
SWITCHES = ("apply_line_split", *CODING_FLAGS)
_MODEL_FLAGS = ("entropy_model_path", "compression_model_path")
_RULES = (
    ("base_global_quantile", "global_threshold"),
    ("base_monotonic_quantile", "monotonic_threshold"),
)


class Held(NamedTuple):
    """The settings of a job that has begun in a folder; empty if none has."""

    folder: OutputFolder
    settings: Flags


def held_by(shard: ShardSettings) -> Held:
    """The latest job of this command's own output; else of an unfinished one; else of any."""
    folder = OutputFolder(storage.path_of(shard.output_dir))
    if not storage.is_folder(folder.path):
        return Held(folder, {})
    output = folder.output(shard.output_name or split_name(shard.input_file)[0] + layout.DATA)
    settings = _latest_job(output, shard.overwrite)
    if not settings:
        names = set(storage.names_in(folder.path))
        unfinished_first = sorted(folder.outputs(), key=lambda o: o.parts_folder.name not in names)
        jobs = (_latest_job(output, shard.overwrite) for output in unfinished_first)
        settings = next(filter(None, jobs), {})
    return Held(folder, settings)


def _latest_job(output: layout.Output, overwrite: bool) -> Flags:
    """The settings of an output's latest job that has stored work; with --overwrite, of its latest
    job."""
    now = Contents(output)
    claims = [claim for claim in (*now.with_work(), *now.claims) if claim.job.stage != "decompress"]
    if overwrite:
        claims.sort(key=lambda claim: -claim.turn)
    return claims[0].job.settings if claims else {}


def switches(given: Options) -> Flags:
    """The three switches' defaults in entropy-split and entropy-compress. Launch scripts always
    name a model's path, and expect the switches that they leave out to be off."""
    names_a_path = any(given.get(flag) not in (None, *bundled.MODELS) for flag in _MODEL_FLAGS)
    return dict.fromkeys(SWITCHES, not names_a_path)


def kept_scoring(name: str) -> Flags:
    """If this input is an output that has kept every score: the flags that scored it."""
    if formats.is_streamed(name):
        return {}
    outputs = [output_sources.output_named(name)]
    if (tree := Tree(os.path.expanduser(name))).pattern or outputs == [None]:
        folder = OutputFolder(storage.path_of(tree.base or "."))
        is_folder = file_systems.retried(lambda: storage.is_folder(folder.path))
        names = storage.names_in(folder.path) if is_folder else ()
        is_ours = layout.INPUT_LOG in names or layout.IN_OUTPUT in names
        outputs = [*folder.outputs()[:1]] if is_ours else []
    for output in filter(None, outputs):
        settings = _latest_job(output, overwrite=False)
        if settings.get("keep_scores") == "bytes":
            model, prior = stored_model(folder_recipe.model_home(output.path, settings), settings)
            flags = {flag: settings[flag] for flag in SCORING_SETTINGS if flag in settings}
            return flags | {"entropy_model_path": model, "firstbyte_prob_path": prior}
    return {}


def for_one_pass(
    given: Options, held: Held | None, scoring: Flags
) -> tuple[SplitSettings, CodeSettings]:
    """The settings of `run`. One model that is named serves both to cut and to code. `scoring` is
    from `kept_scoring`."""
    model = given.get("compression_model_path")
    if model is None and given.get("codebook"):
        codebook = codebooks.named(given["codebook"], given.get("output_window_size"))
        model = bundled_name(codebook.about["source"].get("model"))
    split = for_cuts(given, held, {"entropy_model_path": model} | scoring)
    prior = None if split.firstbyte_prob_path == BORROWED_PRIOR else split.firstbyte_prob_path
    following = {"compression_model_path": split.entropy_model_path, "firstbyte_prob_path": prior}
    if "compression_model_path" in given or "codebook" in given:
        following = {}
    taken = _held_codes(given, held, description.describe(split)) if held else {}
    return split, settings_from(CodeSettings, following, taken, given)


def for_cuts(given: Options, held: Held | None, usual: Flags) -> SplitSettings:
    given = {flag: value for flag, value in given.items() if flag != "codebook"}
    return settings_from(SplitSettings, usual, _held_cuts(given, held) if held else {}, given)


def for_codes(
    given: Options, held: Held, usual: Flags, splits: str, how: ReadSettings
) -> CodeSettings:
    """The settings of entropy-compress, whose input is `splits`."""
    label, cuts = _first_split(splits, how, held.folder)
    taken, named = _held_codes(given, held, cuts), given.get("compression_model_path")
    if named and "codebook" not in given:
        follows = locate(named).fingerprint == cuts.get("entropy_model")
    else:
        follows = not {"codebook", "compression_model_path"} & taken.keys()
    following = {}
    if follows and "codebook" not in given:
        cutter = named or given.get("entropy_model_path")
        model, prior = folder_recipe.model_for_codes(label, cuts, cutter)
        following = {"compression_model_path": model, "firstbyte_prob_path": prior}
    return settings_from(CodeSettings, usual, following, taken, given)


def spelled_as_held(code: CodeSettings, recipe: Recipe, held: Held) -> CodeSettings:
    """A job may have named the model where a recipe names that model's codebook. Both give the
    same symbols, so the recipe goes on with that job."""
    source, settings = recipe.read_codebook().about["source"], held.settings
    model = settings.get("compression_model")
    is_same = model is not None and source.get("model") == model
    if not is_same or recipe.name != bundled_name(model):
        return code
    return settings_from(
        CodeSettings, vars(code), {"codebook": None, "compression_model_path": recipe.name}
    )


def _first_split(name: str, how: ReadSettings, folder: OutputFolder) -> tuple[str, Flags]:
    """The first input that is an output of ours, and how it was cut."""
    for found in inputs.expand(name, how, folder.path):
        now = output_sources.contents(found.label)
        if now is not None and (jobs := now.with_work()):
            return found.label, description.cuts_in((now.current() or jobs[0]).job.settings)
    return name, {}


def _held_cuts(given: Options, held: Held) -> Flags:
    """The cutting flags of the folder's job; none if it has another segmentation or model."""
    cuts = description.cuts_in(held.settings)
    asks_for_scores = bool(given.keys() & {*CUT_SETTINGS, "entropy_model_path"} - {*SWITCHES})
    kind = given.get("segmentation", "entropy" if asks_for_scores else cuts.get("segmentation"))
    if not cuts or kind != cuts["segmentation"]:
        return {}
    taken = {flag: cuts[flag] for flag in description.FLAGS if flag in cuts}
    if kind == BY_CODEBOOK:
        taken["codebook"] = _fitted_codebook(held, cuts["cut_codebook"])
    if kind == "entropy":
        model, prior = stored_model(held.folder.path, cuts)
        if named := given.get("entropy_model_path"):
            if locate(named).fingerprint != cuts["entropy_model"]:
                return {}
        elif model is None:
            raise CompressorError(
                f"{held.folder.path} was cut with a model that it does not hold (fingerprint "
                f"{cuts['entropy_model'][:12]}); name it with --entropy_model_path"
            )
        taken |= {"entropy_model_path": model, "firstbyte_prob_path": prior}
        for rule in _RULES:  # a held threshold would override a given quantile
            if rule[0] in given or given.get("score", cuts["score"]) != cuts["score"]:
                taken = {flag: value for flag, value in taken.items() if flag not in rule}
    log.info("The flags that are left out are those of the job in %s", held.folder.path)
    return taken


def _fitted_codebook(held: Held, fingerprint: str) -> str:
    bits = held.settings.get("output_window_size", DEFAULT_BITS)
    if (path := folder_codebook.with_fingerprint(held.folder, bits, fingerprint)) is None:
        raise CompressorError(f"{held.folder.path} was cut by a fitted recipe; pass its --recipe")
    return os.fspath(path)


def _held_codes(given: Options, held: Held, cuts: Options) -> Flags:
    """The coding flags of the folder's job; none if another model now cuts or codes."""
    settings = held.settings
    has_new_cutter = cuts.get("cut_codebook") != settings.get("cut_codebook") or (
        cuts.get("entropy_model") not in (None, settings.get("entropy_model"))
    )
    if "output_window_size" not in settings or has_new_cutter:
        return {}
    taken = {flag: settings[flag] for flag in CODING_FLAGS}
    if "codebook" in given:
        return taken
    bits = settings["output_window_size"]
    if "codebook" in settings:
        asks_for_others = (
            not given.keys().isdisjoint(("compression_model_path", "firstbyte_prob_path", "fuzzy"))
            or given.get("output_window_size", bits) != bits
        )
        path = folder_codebook.with_fingerprint(held.folder, bits, settings["codebook"])
        return taken if asks_for_others or not path else taken | {"codebook": os.fspath(path)}
    model, prior = _held_code_model(given, held)
    if model is None:
        return {}
    taken |= {"output_window_size": bits, "fuzzy": settings.get("fuzzy", False)}
    return taken | {"compression_model_path": model, "firstbyte_prob_path": prior}


def _held_code_model(given: Options, held: Held) -> tuple[str | None, str | None]:
    """The model and prior that a job knows by fingerprint; None if another model is named."""
    fingerprint = held.settings["compression_model"]
    stored, stored_prior = stored_model(held.folder.path, held.settings)
    named = given.get("compression_model_path")
    known = [bundled_name(fingerprint), stored, given.get("entropy_model_path")]
    for model in [named] if named else filter(None, known):
        if (checkpoint := locate(model)).fingerprint == fingerprint:
            paths = (None, stored_prior, BORROWED_PRIOR)
            by_digest = {storage.digest(priors.for_model(checkpoint, p)): p for p in paths[::-1]}
            return model, by_digest.get(held.settings["compression_prior"])
    require(
        named,
        f"{held.folder.path} was coded with a model that it does not hold (fingerprint "
        f"{fingerprint[:12]}); name it with --compression_model_path",
    )
    return None, None
