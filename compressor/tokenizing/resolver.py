"""The one way from a name, folder, file or URL to a Recipe."""

import logging
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from compressor import bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError
from compressor.models.checkpoint import holds_model
from compressor.outputs import folder_recipe
from compressor.outputs.kinds import FolderKind, kind_of
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes import recipe_folder
from compressor.recipes.recipe import Recipe, coding_of, cuts_by_codebook, settings_from
from compressor.settings import DEFAULT_BITS, CodeSettings, Options, SplitSettings
from compressor.splitting.description import describe
from compressor.storage import StrPath

log = logging.getLogger(__name__)
NAMES = tuple(bundled.RECIPES)


def find(
    name: StrPath, flags: Options = MappingProxyType({}), *, cuts: bool = True, codes: bool = True
) -> Recipe:
    """A bundled recipe's name wins over a folder of that name, which is then written ./NAME.

    A model or a codebook is only part of a recipe, and `flags` or their defaults are the rest. Turn
    off `cuts` or `codes` if that half is not needed: it is then not built, and may be unclear.
    """
    if isinstance(name, str) and name in NAMES:
        if kind_of(Path(name)) is not None:
            log.warning("Warning: %s is the bundled recipe; for the folder, write ./%s", name, name)
        return _bundled(name)
    path, label = storage.path_of(name), str(name)
    is_file = not storage.is_folder(path)
    kind = None if is_file else kind_of(path)
    if recipe_folder.holds_recipe(path):
        return recipe_folder.read(path, label)
    if kind is None and not is_file and (saved := recipe_folder.saved_options(path)):
        return _saved_by_transformers(saved, label)
    if folder_recipe.is_output(path) if is_file else OutputFolder(path).is_subfolder():
        return folder_recipe.recover(path, label)
    is_model = holds_model(path.parent if path.suffix in (".pth", ".pt") else path)
    if kind is FolderKind.OUTPUT and cuts and (codes or not is_model):
        return folder_recipe.recover(path, label)
    if kind is FolderKind.OUTPUT and codes:
        return _of_codebook(path, label, flags)
    if is_model or not (codes or codebooks.is_named_by(path)):  # such as a repository's id
        return _of_model(path, label, flags, cuts, codes)
    if codebooks.is_named_by(path):
        return _of_codebook(path, label, flags)
    problem = "holds no recipe, output, model or codebook" if path.exists() else "does not exist"
    raise CompressorError(f"the recipe {name} {problem}; the bundled ones are {', '.join(NAMES)}")


def _bundled(name: str) -> Recipe:
    if name not in bundled.MODELS:
        return recipe_folder.read(bundled.RECIPES[name], name)
    path = codebooks.in_model(bundled.MODELS[name], DEFAULT_BITS)
    cuts = describe(SplitSettings(entropy_model_path=name))
    return Recipe(name, cuts, coding_of(codebooks.read(path)), path, name)


def bundled_recipe_name(fingerprint: str | None) -> str | None:
    """The name of the bundled recipe with this fingerprint, if there is one."""
    return next((n for n in NAMES if fingerprint and _bundled(n).fingerprint == fingerprint), None)


def _saved_by_transformers(saved: recipe_folder.SavedOptions, label: str) -> Recipe:
    if name := bundled_recipe_name(saved.fingerprint):
        return replace(_bundled(name), name=label, special_tokens=tuple(saved.special_tokens))
    raise CompressorError(
        f"{label} holds a tokenizer without its recipe. Name the folder that `fit` wrote, or save "
        "that recipe here again with Tokenizer.load(RECIPE).save(FOLDER)"
    )


def _of_model(path: Path, label: str, flags: Options, cuts: bool, codes: bool) -> Recipe:
    """The recipe in which one model both cuts and codes. If it has one codebook, that sets the
    width."""
    split = settings_from(SplitSettings, flags, {"entropy_model_path": label})
    coding, codebook = {}, None
    if codes:
        widths = list(codebooks.present(path))
        bits = widths[0] if len(widths) == 1 else None
        implied = {"compression_model_path": label, "output_window_size": bits}
        code = settings_from(CodeSettings, implied, flags)
        codebook = codebooks.Request(code).obtain()
        coding = coding_of(codebook, code)
    described, prior = describe(split) if cuts else {}, split.firstbyte_prob_path
    return Recipe(label, described, coding, _place(codebook), label, prior, follows_flags=True)


def _of_codebook(path: Path, label: str, flags: Options) -> Recipe:
    """The recipe of a codebook file, or of a folder that holds one. Outputs there set the coding
    flags, if they agree."""
    code = settings_from(CodeSettings, {"codebook": str(path)}, flags)
    codebook = codebooks.Request(code).obtain()
    if storage.is_folder(path):
        codebook, stored = folder_recipe.coding_of(path, codebook, named="codebook" in flags)
        code = settings_from(CodeSettings, stored, flags)
    cuts = cuts_by_codebook(codebook) if codebooks.coder_for(codebook, code).finds_cuts else {}
    return Recipe(label, cuts, coding_of(codebook, code), _place(codebook), follows_flags=True)


def _place(codebook: ArrayFile | None) -> Path | ArrayFile | None:
    return codebook and (codebook.path or codebook)
