"""An output folder's recipe, recovered from its manifests, codebook and stored model."""

import logging
from pathlib import Path

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.errors import CompressorError, require
from compressor.outputs import folder_codebook
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes.recipe import CODING_FLAGS, Recipe
from compressor.recipes.recipe_folder import BORROWED_PRIOR, model_folder, stored_model
from compressor.settings import Flags, Options
from compressor.splitting.description import cuts_in

log = logging.getLogger(__name__)


def is_output(path: Path) -> bool:
    """Whether this names one output, merged or not."""
    now = Contents(Output(path))
    return bool(now.merged or now.entries or now.damage)


def recover(path: Path, name: str) -> Recipe:
    """The recipe of one output, or the one that all the outputs of a folder share."""
    outputs = OutputFolder(path).outputs() if storage.is_folder(path) else [Output(path)]
    found: dict[str, tuple[Path, Manifest]] = {}
    for output in outputs:
        manifest = Contents(output).any_manifest()
        if manifest is not None and (fingerprint := fingerprint_of(manifest)):
            found.setdefault(fingerprint, (output.path, manifest))
    require(found, f"{name} has no finished output that was split or compressed")
    (file, manifest), *others = found.values()
    if others:
        other = others[0][0]
        raise CompressorError(f"{file} and {other} have different recipes; name one of the files")
    return recipe_of(file, manifest, name)


def fingerprint_of(manifest: Manifest) -> str | None:
    """The fingerprint of an output's recipe. Plain text has none."""
    recipe = Recipe("", cuts_in(manifest.job.settings), _coding(manifest))
    return recipe.fingerprint if recipe.cuts or recipe.coding else None


def recipe_of(output: Path, manifest: Manifest, name: str) -> Recipe:
    cuts = cuts_in(manifest.job.settings)
    codebook = folder_codebook.place_of(output, manifest).absolute() if manifest.bits else None
    return Recipe(
        name, cuts, _coding(manifest), codebook, *stored_model(model_home(output, cuts), cuts)
    )


def model_home(output: Path, cuts: Options) -> Path:
    """The folder that holds the model behind an output's cuts, if any does."""
    homes = OutputFolder(output.parent).lineage() if "entropy_model" in cuts else []
    return next((h.path for h in homes if model_folder(h.path, cuts).is_dir()), output.parent)


def model_for_codes(
    label: str, job_settings: Options, named: str | None = None
) -> tuple[str | None, str | None]:
    """Codes follow the model that cut an output: that model and its prior, if any model did.

    `named` is what the user says it was, which counts only where the output cannot tell.
    """
    home = model_home(storage.path_of(label), job_settings)
    model, prior = stored_model(home, job_settings)
    if "entropy_model" in job_settings or "segmentation" not in job_settings:
        model = model or named
    if model is None and "entropy_model" in job_settings:
        raise CompressorError(
            f"{label} was cut with a model that it does not hold (fingerprint "
            f"{job_settings['entropy_model'][:12]}); name that model as compression_model_path"
        )
    return model, None if prior == BORROWED_PRIOR else prior


def coding_of(path: Path, usual: ArrayFile, named: bool) -> tuple[ArrayFile, dict[str, bool]]:
    """The codebook and flags that coded a folder's outputs, given the codebook that it offers.

    A `named` codebook is kept. Decoding needs no flags, so outputs may differ in those.
    """
    coded = [
        (output.path, manifest)
        for output, manifest in folder_codebook.manifests(OutputFolder(path))
        if manifest.codebook and manifest.bits == usual.about["bits"]
    ]
    if coded and not named:
        for other, manifest in coded:
            require(
                manifest.codebook == coded[0][1].codebook,
                f"{other} and {coded[0][0]} have different codebooks; name one of the files"
                if other != coded[0][0]
                else f"{other} has been made again with another codebook; merge its parts first",
            )
        if coded[0][1].codebook != usual.fingerprint:
            usual = folder_codebook.of_output(*coded[0])
    same = (
        manifest.job.settings for _, manifest in coded if manifest.codebook == usual.fingerprint
    )
    flags = {tuple(settings[flag] for flag in CODING_FLAGS) for settings in same}
    if len(flags) > 1:
        log.warning("The outputs in %s differ in their coding flags; using the defaults", path)
    return usual, dict(zip(CODING_FLAGS, flags.pop(), strict=True)) if len(flags) == 1 else {}


def _coding(manifest: Manifest) -> Flags:
    if manifest.codebook is None:
        return {}
    return {
        "codebook": manifest.codebook,
        **{flag: manifest.job.settings[flag] for flag in CODING_FLAGS},
    }
