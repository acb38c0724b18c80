"""A recipe stored as a folder: recipe.json, the codebook, and the model that cuts, if any."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compressor import bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.models.checkpoint import PRIOR, locate
from compressor.recipes.recipe import Recipe
from compressor.settings import SplitSettings

FILE_NAME = "recipe.json"
FORMAT, VERSION = "entropy-window-recipe", 1
_OUTPUTS = (
    "*.jsonl.manifest.json",
    "*.jsonl.parts",
    "*/_in_output",
    "codebook-ow*/codebook.safetensors",
)


def holds_recipe(folder: Path) -> bool:
    """Another program may keep a recipe.json beside a model, so the name alone does not tell."""
    path = folder / FILE_NAME
    return path.is_file() and FORMAT.encode() in path.read_bytes()


def read(folder: Path, name: str) -> Recipe:
    path = folder / FILE_NAME
    try:
        body = json.loads(path.read_bytes())
        version = body["version"]
        if version == VERSION:
            codebook = (folder / codebooks.FILE_NAME).absolute()
            paths = stored_model(folder, body["cuts"])
            recipe = Recipe(name, body["cuts"], body["coding"], codebook, *paths)
            if recipe.fingerprint == body["fingerprint"]:
                return recipe
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        version = VERSION
    require(version == VERSION, f"{path} has format version {version}; upgrade entropy-window")
    raise CompressorError(f"{path} is damaged or edited: it does not match its fingerprint")


def write(
    folder: Path, recipe: Recipe, codebook: ArrayFile, split: SplitSettings, overwrite: bool
) -> None:
    """recipe.json comes last, so a folder that has one is whole. Other files there are kept."""
    check_writable(folder, overwrite, recipe)
    folder.mkdir(parents=True, exist_ok=True)
    store_model(folder, recipe.cuts, split)
    body = {"format": FORMAT, "version": VERSION, "cuts": recipe.cuts, "coding": recipe.coding}
    with storage.atomic_file(folder / FILE_NAME) as file:  # filled before any old file is replaced
        file.write(
            json.dumps({**body, "fingerprint": recipe.fingerprint}, indent=1).encode() + b"\n"
        )
        storage.sync(file)
        codebook.write(folder / codebooks.FILE_NAME)


def check_writable(folder: Path, overwrite: bool, recipe: Recipe | None = None) -> None:
    """A recipe never replaces a codebook that data may need, unless asked to."""
    require(storage.is_local(folder), f"a recipe is written to a local folder, not to {folder}")
    require(folder.is_dir() or not folder.exists(), f"{folder} is not a folder")
    require(
        not any(any(folder.glob(name)) for name in _OUTPUTS),
        f"{folder} holds outputs; give the recipe a folder of its own",
    )
    if overwrite:
        return
    if (folder / FILE_NAME).exists():
        same = recipe is not None and read(folder, "").fingerprint == recipe.fingerprint
    elif (folder / codebooks.FILE_NAME).exists():
        found = codebooks.read(folder / codebooks.FILE_NAME).fingerprint
        same = recipe is not None and found == recipe.coding["codebook"]
    else:
        return
    require(same, f"{folder} already holds a recipe; use another folder, or overwrite it")


def model_folder(folder: Path, cuts: Mapping[str, Any]) -> Path:
    """Where a recipe or output folder keeps the model and prior behind these cuts."""
    return folder / f"model-{storage.digest([cuts['entropy_model'], cuts['entropy_prior']])[:12]}"


def stored_model(folder: Path, cuts: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """The paths of the folder's copies of the model and the prior, where it has them."""
    if "entropy_model" not in cuts or not (place := model_folder(folder, cuts).absolute()).is_dir():
        return None, None
    place = place if storage.is_local(place) else _downloaded(place)
    names = set(storage.names_in(place))
    return str(place) if names - {PRIOR} else None, str(place / PRIOR) if PRIOR in names else None


def _downloaded(place: Path) -> Path:
    """A model is loaded from disk. Its folder's name is its hash, so a cached copy stays right."""
    local = storage.cache_folder() / place.name
    if not local.exists():
        local.parent.mkdir(parents=True, exist_ok=True)
        with storage.first_folder(local) as staged:
            _copy_tree(place, staged)
    return local


def _copy_tree(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for name in storage.names_in(source):
        if name == "consolidated":  # the one subfolder that a stored model may have
            _copy_tree(source / name, target / name)
            continue
        with (source / name).open("rb") as file, storage.atomic_file(target / name) as copy:
            shutil.copyfileobj(file, copy)


def store_model(folder: Path, cuts: Mapping[str, Any], split: SplitSettings) -> None:
    """Copy the model and prior byte for byte, which keeps their fingerprints; bundled ones stay."""
    if "entropy_model" not in cuts or model_folder(folder, cuts).exists():
        return
    checkpoint = locate(split.entropy_model_path)
    own = checkpoint.folder.resolve() != bundled.DEFAULT_MODEL.resolve()
    files = checkpoint.files() if own else {}
    if split.firstbyte_prob_path is not None:
        files[PRIOR] = Path(split.firstbyte_prob_path)
    if files:
        with storage.first_folder(model_folder(folder, cuts)) as staged:
            for name, path in files.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                with path.open("rb") as source, storage.atomic_file(staged / name) as target:
                    shutil.copyfileobj(source, target)


def carry_model(source: Path, target: Path, cuts: Mapping[str, Any]) -> None:
    """Give a folder that is made from another the model that the other holds."""
    model, prior = stored_model(source, cuts)
    store_model(target, cuts, SplitSettings(entropy_model_path=model, firstbyte_prob_path=prior))
