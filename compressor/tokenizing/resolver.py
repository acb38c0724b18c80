"""`resolve` gives every command and every `load` its settings, by three rules.

1. Take one starting recipe, whole.
2. Apply the flags that were given.
3. If the output folder has another recipe, refuse.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from compressor import bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.coding import prior as priors
from compressor.errors import CompressorError, require
from compressor.models.checkpoint import bundled_name, locate
from compressor.option_names import option
from compressor.outputs import kept_scores
from compressor.recipes.recipe import Recipe, coding_of
from compressor.settings import (
    CODING_FLAGS,
    RULE_SETTINGS,
    SCORING_SETTINGS,
    SWITCHES,
    TRANSFORMER_SETTINGS,
    CodeSettings,
    Flags,
    Options,
    SplitSettings,
    differences,
    settings_from,
)
from compressor.splitting import description
from compressor.tokenizing.recipe_names import find, is_ambiguous

log = logging.getLogger(__name__)
Fixed = Literal["nothing", "scores", "cuts", "symbols"]
_CUTTER = {"entropy_model_path": "entropy_model", "firstbyte_prob_path": "entropy_prior"}
_THRESHOLD_OF = {
    "base_global_quantile": "global_threshold",
    "base_monotonic_quantile": "monotonic_threshold",
}


def resolve(
    flags: Options,
    *,
    folder: Recipe | None = None,
    stored: Recipe | None = None,
    fixed: Fixed = "symbols",
    cuts: bool = True,
    codes: bool = True,
    overwrite: bool = False,
    as_published: bool = False,
) -> Recipe:
    """The recipe for these flags, of which "recipe" is one. None stands for one that is left out.
    A new codebook is built on "build_device", or else on "device".

    `folder` is the recipe that the output folder has declared. `stored` is that of the input, and
    `fixed` says what of it the input has stored. Turn off `cuts` or `codes` if no flag decides that
    half. With `as_published`, a transformer's path has the three switches off.
    """
    given = {flag: value for flag, value in flags.items() if value is not None}
    if stored is not None and fixed != "symbols":
        stored = _without_codes(stored)
    # The folder's recipe is no start for an input that another model has scored or cut.
    suits_input = stored is None or fixed == "nothing" or _cutter(folder) == _cutter(stored)
    start, is_binding = _starting_recipe(
        given, folder if suits_input else None, stored, cuts, codes
    )
    if as_published and "recipe" not in given and _names_a_transformers_path(given):
        given = dict.fromkeys(SWITCHES, False) | given

    if stored is not None and fixed in ("cuts", "symbols"):
        if is_binding:
            start.refuse_another(stored)
        cut = start if is_binding and cuts else stored
        cut = _with_cuts(cut, given, is_binding=True) if cuts else cut
    elif cuts:
        cut = _with_cuts(start, given, is_binding, stored if fixed == "scores" else None)
    else:
        cut = replace(start, cuts={})
    request = _codes_asked(start, cut, given, is_binding) if codes else None

    adopted = _codebook_to_adopt(folder, request, overwrite)
    if folder is not None and not overwrite:
        _refuse_another_recipe(folder, cut.cuts, request, adopted)
    recipe = replace(start, cuts=cut.cuts, model=cut.model, prior=cut.prior, is_partial=False)
    if request is None:
        return _without_codes(recipe)
    codebook = adopted or request.obtain()
    require(
        cut.cuts.get("cut_codebook") in (None, codebook.fingerprint),
        f"{cut.name} is cut by a fitted recipe, and needs its codes; pass the same "
        + option("recipe"),
    )
    coding = coding_of(codebook, request.settings)
    return replace(recipe, coding=coding, codebook=codebook.path or codebook)


def decoding_settings(given: Options) -> CodeSettings:
    """Each output names its own codebook, so these name one only if a flag does."""
    if given.get("recipe") is None:
        return settings_from(CodeSettings, given)
    recipe = resolve(given, cuts=False)
    return replace(recipe.code_settings(given), codebook=str(recipe.codebook))


def _starting_recipe(
    given: Options, folder: Recipe | None, stored: Recipe | None, cuts: bool, codes: bool
) -> tuple[Recipe, bool]:
    """Rule 1. Also tells whether a flag that contradicts the recipe is refused."""
    if (name := given.get("recipe")) is not None:
        if is_ambiguous(name):
            log.warning("Warning: %s is the bundled recipe; for the folder, write ./%s", name, name)
        named = find(name, cuts=cuts, codes=codes, bits=given.get("output_window_size"))
        return named, not named.is_partial
    if stored is not None and stored.coding:
        return stored, True
    model = (cuts and given.get("entropy_model_path")) or given.get("compression_model_path")
    if model is None and "segmentation" not in given and (earlier := folder or stored):
        return earlier, False
    if model is None and "codebook" in given:
        codebook = codebooks.named(given["codebook"], given.get("output_window_size"))
        model = bundled_name(codebook.about["source"].get("model"))
    model = model or bundled.DEFAULT_MODEL
    return Recipe(model, {}, {}, model=model, is_partial=True), False


def _without_codes(recipe: Recipe) -> Recipe:
    """It keeps a codebook that also cuts."""
    codebook = recipe.codebook if "cut_codebook" in recipe.cuts else None
    return replace(recipe, coding={}, codebook=codebook)


def _cutter(recipe: Recipe | None) -> list[str | None]:
    cuts = recipe.cuts if recipe else {}
    return [cuts.get(key) for key in (*_CUTTER.values(), "cut_codebook")]


def _names_a_transformers_path(given: Options) -> bool:
    model = given.get("compression_model_path") or given.get("entropy_model_path")
    try:
        return model not in (None, *bundled.MODELS) and not locate(model).is_hashed
    except CompressorError:  # launch scripts also name a model that their stage never loads
        return True


def _with_cuts(
    start: Recipe, given: Options, is_binding: bool, scored: Recipe | None = None
) -> Recipe:
    """Rule 2, for the cuts. `scored` is the recipe of the input's kept scores."""
    asked = {flag: given[flag] for flag in (*description.FLAGS, *_CUTTER) if flag in given}
    if start.cuts.get("segmentation", "entropy") != "entropy":
        asked.pop("firstbyte_prob_path", None)  # it is then only that of the codes
    if is_binding:
        asked = _paths_that_agree(start, asked)
    elif scored is not None:
        fixed = {flag: scored.cuts[flag] for flag in SCORING_SETTINGS if flag in scored.cuts}
        if fixed["score"] == start.cuts.get("score"):
            del fixed["score"]
        asked = fixed | {flag: scored.cut_flags()[flag] for flag in _CUTTER} | asked

    recipe = start
    if asked or not start.cuts:
        knows_cuts = start.cuts or start.model or asked.keys() & {"segmentation", *_CUTTER}
        require(knows_cuts, f"{start.name} does not record how text is cut; pass a whole recipe")
        if start.cuts and not asked.get("entropy_model_path"):
            start.split_settings()  # fails if the model is not there
        replaced = [*RULE_SETTINGS] if "score" in asked else []
        replaced += [_THRESHOLD_OF[flag] for flag in asked if flag in _THRESHOLD_OF]
        kept = {flag: value for flag, value in start.cut_flags().items() if flag not in replaced}
        split = settings_from(SplitSettings, kept, asked)
        model, prior = split.entropy_model_path, split.firstbyte_prob_path
        recipe = replace(start, cuts=description.describe(split), model=model, prior=prior)
    for flag, key in _CUTTER.items():
        if is_binding and flag in asked and recipe.cuts[key] != start.cuts[key]:
            raise _contradiction(start, flag, given, f"has another {key.removeprefix('entropy_')}")
    if scored is not None and recipe.cuts["segmentation"] == "entropy":
        require(
            kept_scores.mark_of(recipe.cuts) == kept_scores.mark_of(scored.cuts),
            f"the scores in {scored.name} are of another model, score or precision; leave out the "
            "flags that choose those, or score the original text",
        )
    return recipe


def _paths_that_agree(recipe: Recipe, asked: Options) -> Flags:
    """Refuse the cutting flags that contradict a recipe. Returns those that name its model or
    prior, which it may not hold."""
    is_scored = recipe.cuts.get("segmentation") == "entropy"
    for flag, value in asked.items():
        # Launch scripts pass the settings of a transformer, which a hashed model does not record.
        is_passed_over = flag in _CUTTER or (
            flag in TRANSFORMER_SETTINGS and flag not in recipe.cuts
        )
        if value != (own := recipe.cuts.get(flag)) and not (is_scored and is_passed_over):
            has = "does not use it" if own is None else f"has {own}"
            raise _contradiction(recipe, flag, asked, has)
    return {flag: asked[flag] for flag in _CUTTER if flag in asked}


def _codes_asked(start: Recipe, cut: Recipe, given: Options, is_binding: bool) -> codebooks.Request:
    """Rule 2, for the codes. `cut` is the recipe of the cuts, whose model new codes follow."""
    flags: Flags = {flag: start.coding[flag] for flag in CODING_FLAGS if start.coding}
    model = given.get("compression_model_path")
    if start.codebook is not None or is_binding:
        codebook = start.read_codebook()
        changed = _flags_against(codebook, given, start if is_binding else None)
        for flag in [*changed, *(f for f in flags if given.get(f, flags[f]) != flags[f])]:
            if is_binding:
                raise _contradiction(start, flag, given, "codes otherwise")
        if not changed:
            return codebooks.Request(settings_from(CodeSettings, flags, given), codebook)
        if "codebook" not in given:
            flags["output_window_size"] = codebook.about["bits"]
            flags["fuzzy"] = codebooks.is_fuzzy(codebook)
            model = model or _model_behind(codebook, cut, changed[0])
    elif "codebook" not in given:
        is_lost = cut.model is None and ("entropy_model" in cut.cuts or not cut.cuts)
        model = model or (is_lost and given.get("entropy_model_path")) or cut.model or start.model
        require(
            model or "entropy_model" not in cut.cuts,
            f"{cut.name} was cut with a model that it does not hold (fingerprint "
            f"{cut.cuts.get('entropy_model')!s:.12}); name it as "
            f"{option('compression_model_path')}",
        )
        widths = codebooks.own_widths(locate(model))
        flags["output_window_size"] = widths[0] if len(widths) == 1 else None
    if "codebook" not in given and locate(model).fingerprint == cut.cuts.get("entropy_model"):
        flags["firstbyte_prob_path"] = cut.prior
    flags["compression_model_path"] = model
    device = {"device": given["build_device"]} if "build_device" in given else {}
    return codebooks.Request(settings_from(CodeSettings, flags, given, device))


def _flags_against(codebook: ArrayFile, given: Options, binding: Recipe | None) -> list[str]:
    """The given flags that ask for another codebook. The prior of a `binding` recipe's cuts does
    not."""
    source = codebook.about["source"]
    known_priors = [source.get("prior"), binding and binding.cuts.get("entropy_prior")]
    agrees: dict[str, Callable[[Any], bool]] = {
        "output_window_size": lambda bits: bits == codebook.about["bits"],
        "fuzzy": lambda is_fuzzy: is_fuzzy == codebooks.is_fuzzy(codebook),
        "firstbyte_prob_path": lambda path: storage.digest(priors.read(path)) in known_priors,
        "compression_model_path": lambda name: locate(name).fingerprint == source.get("model"),
        "codebook": lambda name: (
            codebooks.named(name, given.get("output_window_size")).fingerprint
            == codebook.fingerprint
        ),
    }
    return [flag for flag in agrees if flag in given and not agrees[flag](given[flag])]


def _model_behind(codebook: ArrayFile, cut: Recipe, flag: str) -> str:
    source = codebook.about["source"].get("model")
    model = (
        cut.model if source and source == cut.cuts.get("entropy_model") else bundled_name(source)
    )
    if model is None:
        raise CompressorError(
            f"{option(flag)} asks for other codes than those of {cut.name}, which holds no model "
            f"to build them from; name one as {option('compression_model_path')}"
        )
    return model


def _codebook_to_adopt(
    folder: Recipe | None, request: codebooks.Request | None, overwrite: bool
) -> ArrayFile | None:
    """The folder's codebook, if it is the one that is asked for: two builds can differ by rounding.
    --overwrite replaces a damaged one."""
    if folder is None or request is None or not folder.coding:
        return None
    try:
        codebook = folder.read_codebook()
    except CompressorError:
        if overwrite:
            return None
        raise
    return codebook if request.met_by(codebook) else None


def _refuse_another_recipe(
    folder: Recipe, cuts: Options, request: codebooks.Request | None, held: ArrayFile | None
) -> None:
    """Rule 3. It builds no codebook, so the refusal is quick."""
    changes = differences(folder.cuts, cuts)
    if request is not None and folder.coding:
        switches = {flag: getattr(request.settings, flag) for flag in CODING_FLAGS}
        changes += differences({flag: folder.coding[flag] for flag in CODING_FLAGS}, switches)
        changes += [] if held else request.changes_since(folder.read_codebook())
    require(
        not changes,
        f"{folder.name} has another recipe: {'; '.join(changes)}. To go on with it, leave out the "
        f"flags that choose cuts and codes; else pass {option('overwrite')} to replace its "
        f"outputs, or use another {option('output_dir')}",
    )


def _contradiction(recipe: Recipe, flag: str, given: Options, has: str) -> CompressorError:
    remedy = "leave out one of the two"
    if recipe.name in bundled.MODELS:
        path = "entropy_model_path" if flag in description.FLAGS else "compression_model_path"
        remedy += f", or name only its model, as {option(path, recipe.name)}"
    return CompressorError(
        f"{flag}={given[flag]} contradicts the recipe {recipe.name}, which {has}; {remedy}"
    )
