"""The recipe behind outputs: from their settings, and the codebook and model in their folder."""

from pathlib import Path

from compressor import storage
from compressor.coding import codebooks
from compressor.errors import CompressorError
from compressor.outputs import folder_codebook
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Manifest
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes.recipe import Recipe
from compressor.recipes.recipe_folder import model_folder, stored_model
from compressor.settings import CODING_FLAGS, Options
from compressor.splitting.description import cuts_in


def recipe_of(folder: Path, settings: Options, codebook: str | None, name: str) -> Recipe:
    """`settings` are those of a job or a declaration in the folder, and `codebook` a
    fingerprint."""
    cuts, coding, place = cuts_in(settings), {}, None
    if codebook is not None:
        coding = {"codebook": codebook, **{flag: settings[flag] for flag in CODING_FLAGS}}
        place = folder_codebook.place_of(folder, settings["output_window_size"], codebook)
    elif "cut_codebook" in cuts:
        present = codebooks.present(folder_codebook.home_of(folder)).values()
        held = filter(None, map(folder_codebook.intact, present))
        place = next((one.path for one in held if one.fingerprint == cuts["cut_codebook"]), None)
    homes = OutputFolder(folder).lineage() if "entropy_model" in cuts else []
    home = next((one.path for one in homes if model_folder(one.path, cuts).is_dir()), folder)
    return Recipe(name, cuts, coding, place, *stored_model(home, cuts))


def of_outputs(path: Path, name: str, with_cuts: bool, bits: int | None) -> Recipe | None:
    """The recipe of one output, or the one that the outputs of a folder share; None if there is no
    finished one. Without cuts they need share only a codebook, which `bits` may choose."""
    outputs = OutputFolder(path).outputs() if storage.is_folder(path) else [Output(path)]
    found: dict[str | None, tuple[Path, Manifest]] = {}
    for output in outputs:
        manifest = Contents(output).any_manifest()
        if manifest is not None and manifest.job.stage != "decompress":
            key = manifest.recipe_fingerprint if with_cuts else manifest.codebook
            found.setdefault(key, (output.path, manifest))
    if not found:
        return None
    of_width = [one for one in found.values() if one[1].bits == bits]
    (file, manifest), *others = of_width if bits and of_width else found.values()
    for other, _ in others:
        raise CompressorError(f"{file} and {other} have different recipes; name one of the files")
    return recipe_of(file.parent, manifest.job.settings, manifest.codebook, name)
