"""From a name, folder, file or URL to the recipe that it stands for."""

from dataclasses import replace
from pathlib import Path

from compressor import bundled, storage
from compressor.coding import codebooks
from compressor.errors import CompressorError
from compressor.models.checkpoint import holds_model
from compressor.outputs import declaration, folder_recipe
from compressor.outputs.kinds import FolderKind, kind_of
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes import recipe_folder
from compressor.recipes.recipe import Recipe, coding_of, cuts_by_codebook
from compressor.settings import DEFAULT_BITS, SplitSettings
from compressor.splitting.description import describe
from compressor.storage import StrPath

NAMES = tuple(bundled.RECIPES)


def find(
    name: StrPath, *, cuts: bool = True, codes: bool = True, bits: int | None = None
) -> Recipe:
    """A model or a codebook gives a partial recipe. A bundled name wins over a folder of that name,
    which is then written ./NAME.

    Turn off `cuts` or `codes` if that half is not needed. `bits` chooses among several codebooks.
    """
    if isinstance(name, str) and name in NAMES:
        return _bundled(name)
    path, label = storage.path_of(name), str(name)
    is_folder = storage.is_folder(path)
    kind = kind_of(path) if is_folder else None
    if recipe_folder.holds_recipe(path):
        return recipe_folder.read(path, label)
    if kind is None and is_folder and (saved := recipe_folder.saved_options(path)):
        return _saved_by_transformers(saved, label)
    may_be_output = kind is FolderKind.OUTPUT or not is_folder
    if may_be_output and (recipe := folder_recipe.of_outputs(path, label, cuts, bits)):
        return recipe
    if kind is FolderKind.OUTPUT and (recipe := _declared(OutputFolder(path))):
        return recipe
    is_model = holds_model(path.parent if path.suffix in (".pth", ".pt") else path)
    if is_model or not (codes or codebooks.is_named_by(path)):  # such as a repository's id
        return Recipe(label, {}, {}, model=label, is_partial=True)
    if codebooks.is_named_by(path):
        codebook = codebooks.named(path, bits)
        own_cuts = cuts_by_codebook(codebook) if codebooks.finds_cuts(codebook) else {}
        return Recipe(label, own_cuts, coding_of(codebook), codebook.path, is_partial=True)
    problem = "holds no recipe, output, model or codebook" if path.exists() else "does not exist"
    raise CompressorError(f"the recipe {name} {problem}; the bundled ones are {', '.join(NAMES)}")


def is_ambiguous(name: StrPath) -> bool:
    """Whether a bundled recipe's name is also that of a folder with another recipe or model."""
    if name not in NAMES or not (kind_of(Path(name)) or holds_model(Path(name))):
        return False
    try:
        other = find(f"./{name}")
        _bundled(str(name)).refuse_another(other)
    except CompressorError:
        return True
    return other.is_partial


def bundled_recipe_name(fingerprint: str | None) -> str | None:
    """The name of the bundled recipe with this fingerprint, if there is one."""
    return next((n for n in NAMES if fingerprint and _bundled(n).fingerprint == fingerprint), None)


def _bundled(name: str) -> Recipe:
    if name not in bundled.MODELS:
        return recipe_folder.read(bundled.RECIPES[name], name)
    path = codebooks.in_model(bundled.MODELS[name], DEFAULT_BITS)
    cuts = describe(SplitSettings(entropy_model_path=name))
    return Recipe(name, cuts, coding_of(codebooks.read(path)), path, name)


def _declared(folder: OutputFolder) -> Recipe | None:
    declared = declaration.read(folder, declaration.latest_number(folder))
    return declared.recipe(folder.path) if declared and declared.settings else None


def _saved_by_transformers(saved: recipe_folder.SavedOptions, label: str) -> Recipe:
    if name := bundled_recipe_name(saved.fingerprint):
        return replace(_bundled(name), name=label, special_tokens=tuple(saved.special_tokens))
    raise CompressorError(
        f"{label} holds a tokenizer without its recipe. Name the folder that `fit` wrote, or save "
        "that recipe here again with Tokenizer.load(RECIPE).save(FOLDER)"
    )
