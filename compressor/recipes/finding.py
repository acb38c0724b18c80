"""From a name, a recipe folder or an output to its recipe."""

from pathlib import Path
from types import ModuleType
from typing import Any

from compressor import bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError
from compressor.recipes import folder
from compressor.recipes.recipe import CODING_FLAGS, Recipe
from compressor.settings import SplitSettings
from compressor.splitting import describing
from compressor.storage import StrPath

NAMES = ("code-v1", "general-v1")


def find(name: StrPath) -> Recipe:
    """A bundled recipe's name wins over a folder of that name, which is then written ./NAME."""
    if name == "code-v1":
        path = codebooks.in_model(bundled.DEFAULT_MODEL, codebooks.DEFAULT_BITS)
        coding = {"codebook": codebooks.read(path).fingerprint, **dict.fromkeys(CODING_FLAGS, True)}
        return Recipe("code-v1", describing.describe(SplitSettings()), coding, path)
    if name == "general-v1":
        return folder.read(bundled.GENERAL_RECIPE, "general-v1")
    path = storage.path_of(name)
    if folder.holds_recipe(path):
        return folder.read(path, str(name))
    if is_output(path):
        return _outputs().recover(path, str(name))
    problem = "holds no recipe and no finished output" if path.exists() else "does not exist"
    raise CompressorError(f"the recipe {name} {problem}; the bundled ones are {', '.join(NAMES)}")


def is_recipe(name: StrPath) -> bool:
    """For the loaders that also take models and codebooks, where a path that exists comes first."""
    path = storage.path_of(name)
    is_part_of_output = (
        _outputs().is_subfolder(path) if storage.is_folder(path) else is_output(path)
    )
    return folder.holds_recipe(path) or is_part_of_output or (name in NAMES and not path.exists())


def is_output(path: Path) -> bool:
    return _outputs().is_output(path)


def coding_of(path: Path, usual: ArrayFile, named: bool) -> tuple[ArrayFile, dict[str, Any]]:
    """The codebook and flags that coded a folder's outputs, if it has any."""
    return _outputs().coding_of(path, usual, named)


def _outputs() -> ModuleType:
    """The one import that points up: only `outputs` knows an output folder's layout."""
    from compressor.outputs import folder_recipe

    return folder_recipe
