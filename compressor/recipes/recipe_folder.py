"""A recipe stored as a folder: recipe.json, the codebook, and the model that cuts, if any."""

import json
import re
import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path

import msgspec

from compressor import bundled, ids, storage
from compressor.coding import codebooks
from compressor.coding import prior as priors
from compressor.errors import CompressorError, require
from compressor.file_set import files_of, was_interrupted
from compressor.models import checkpoint
from compressor.models.checkpoint import PRIOR, bundled_name
from compressor.permissions import EVERYONE, Readers, readers_of, restrict
from compressor.recipes.recipe import Recipe
from compressor.settings import Options

FILE_NAME = "recipe.json"
FORMAT, VERSION = "entropy-window-recipe", 1
# What `Tokenizer.save` adds for other libraries.
CONFIG, STOCK, TEMPLATE = "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"
LOADER = "tokenization_entropy_window.py"
FILES = (FILE_NAME, codebooks.FILE_NAME, CONFIG, STOCK, TEMPLATE, LOADER)
MODEL_COPY = r"model-[0-9a-f]{12}"


class SavedOptions(msgspec.Struct, omit_defaults=True):
    """What a saved tokenizer has besides its recipe."""

    special_tokens: list[str] = []
    pack_bits: int | None = None
    # A portable recipe's, since `save_pretrained` keeps this config and not the recipe's files.
    fingerprint: str | None = None


class _Added(msgspec.Struct):
    content: str
    id: int = 0


class _Config(msgspec.Struct):
    """What we read of CONFIG and of STOCK."""

    entropy_window: SavedOptions | None = None
    added_tokens_decoder: dict[int, _Added] = {}
    added_tokens: list[_Added] = []


def holds_recipe(folder: Path) -> bool:
    """Another program may keep a recipe.json beside a model, so the name alone does not tell."""
    path = folder / FILE_NAME
    return path.is_file() and FORMAT.encode() in path.read_bytes()


def read(folder: Path, name: str) -> Recipe:
    path, saved = folder / FILE_NAME, saved_options(folder) or SavedOptions()
    try:
        body = json.loads(path.read_bytes())
        version = body["version"]
        if version == VERSION:
            codebook = (folder / codebooks.FILE_NAME).absolute()
            paths = stored_model(folder, body["cuts"])
            options = saved.pack_bits, tuple(saved.special_tokens)
            recipe = Recipe(name, body["cuts"], body["coding"], codebook, *paths, *options)
            if recipe.fingerprint == body["fingerprint"]:
                return recipe
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        version = VERSION
    require(version == VERSION, f"{path} has format version {version}; upgrade entropy-window")
    raise CompressorError(f"{path} is damaged or edited: it does not match its fingerprint")


def saved_options(folder: Path) -> SavedOptions | None:
    """None if no tokenizer of ours was saved there."""
    return _read_config(folder / CONFIG, b'"entropy_window"').entropy_window


def refuse_added_tokens(name: storage.StrPath) -> None:
    """Refuse a folder whose tokenizer was given more tokens in `transformers`: our ids would lack
    them."""
    if name not in bundled.RECIPES and storage.is_folder(folder := storage.path_of(name)):
        added = ", ".join(_added_tokens(folder)[:20])
        require(
            not added,
            f"tokens were added to {name} through transformers ({added}), so only AutoTokenizer "
            "gives its ids. Here, name the recipe that it was saved from; to have tokens of your "
            "own in both, pass special_tokens to Tokenizer.load",
        )


def _added_tokens(folder: Path) -> list[str]:
    """The tokens that `transformers` added beyond our special ids. A fast tokenizer's are in
    STOCK."""
    config = _read_config(folder / CONFIG, b'"entropy_window"')
    added = config.added_tokens_decoder
    if config.entropy_window and not added:
        added = {token.id: token for token in _read_config(folder / STOCK, b"{").added_tokens}
    return [token.content for number, token in added.items() if number >= ids.FIRST_SYMBOL]


def _read_config(path: Path, sign: bytes) -> _Config:
    data = storage.read_if_there(path)
    if data is None:
        return _Config()
    try:
        msgspec.json.decode(data, type=msgspec.Raw)  # a cut file may have lost the sign
        return msgspec.json.decode(data, type=_Config) if sign in data else _Config()
    except msgspec.DecodeError as problem:
        raise CompressorError(f"{path} is damaged: {problem}") from None


def replacing(
    folder: Path, kept: Collection[str] = (), readers: Readers = EVERYONE
) -> AbstractContextManager[Path]:
    """A folder to fill, whose files then replace the recipe and the tokenizer in `folder`."""

    def is_replaced(name: str) -> object:
        return name not in kept and (name in FILES or re.fullmatch(MODEL_COPY, name))

    return files_of(folder, is_replaced, FILE_NAME, readers)


def write(staged: Path, recipe: Recipe) -> None:
    """Into a folder from `replacing`."""
    store_model(staged, recipe)
    recipe.read_codebook().write(staged / codebooks.FILE_NAME)
    body = {"format": FORMAT, "version": VERSION, "cuts": recipe.cuts, "coding": recipe.coding}
    storage.write_json(staged / FILE_NAME, {**body, "fingerprint": recipe.fingerprint})


def refuse_another(folder: Path, recipe: Recipe | None = None) -> None:
    """Refuse a folder that holds another recipe, since stored data may need its codebook."""
    if (folder / FILE_NAME).exists():
        same = recipe is not None and read(folder, "").fingerprint == recipe.fingerprint
    elif (folder / codebooks.FILE_NAME).exists() and not was_interrupted(folder, FILE_NAME):
        found = codebooks.read(folder / codebooks.FILE_NAME).fingerprint
        same = recipe is not None and found == recipe.coding["codebook"]
    else:
        return
    require(same, f"{folder} already holds a recipe; use another folder, or overwrite it")


def model_folder(folder: Path, cuts: Options) -> Path:
    """Where a recipe or output folder keeps the model and prior behind these cuts."""
    return folder / f"model-{storage.digest([cuts['entropy_model'], cuts['entropy_prior']])[:12]}"


def stored_model(folder: Path, cuts: Options) -> tuple[str | None, str | None]:
    """The model and the prior behind these cuts: the folder's copies, or bundled ones.

    The model is None if it is neither. The prior is None if it is the model's, or is not there.
    """
    if "entropy_model" not in cuts:
        return None, None
    model, owner = bundled_name(cuts["entropy_model"]), _bundled_priors().get(cuts["entropy_prior"])
    prior = None if owner in (None, model) else str(bundled.MODELS[str(owner)] / PRIOR)
    if (place := model_folder(folder, cuts).absolute()).is_dir():
        place = place if storage.is_local(place) else _downloaded(place)
        names = set(storage.names_in(place))
        model = str(place) if names - {PRIOR} else model
        prior = str(place / PRIOR) if PRIOR in names else prior
    return model, prior


@cache
def _bundled_priors() -> dict[str, str]:
    """The bundled models' names, by the hashes of their priors."""
    return {
        storage.digest(priors.read(path / PRIOR)): name for name, path in bundled.MODELS.items()
    }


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
        if name == "consolidated":  # the one subfolder that a model of formats 1 to 3 may have
            _copy_tree(source / name, target / name)
            continue
        with (source / name).open("rb") as file, storage.atomic_file(target / name) as copy:
            shutil.copyfileobj(file, copy)


def store_model(folder: Path, recipe: Recipe) -> None:
    """Copy the model and the prior that cut, unless they are bundled or were not kept. The model's
    codebooks go along, since one that is built again may round differently."""
    if "entropy_model" not in recipe.cuts or model_folder(folder, recipe.cuts).exists():
        return
    model = checkpoint.locate(recipe.model)
    is_own = recipe.model is not None and bundled_name(model.fingerprint) is None
    files: dict[str, Path] = {}
    if is_own:
        names = [PRIOR, checkpoint.CONFIG, checkpoint.WEIGHTS] if model.is_ours else [PRIOR]
        files = {name: model.folder / name for name in names if (model.folder / name).is_file()}
        files |= {path.name: path for path in codebooks.own_files(model)}
    if recipe.prior is not None:
        files[PRIOR] = Path(recipe.prior)
    if not (is_own or files):
        return
    with storage.first_folder(model_folder(folder, recipe.cuts)) as staged:
        if is_own and not model.is_ours:
            from compressor.models import weights

            weights.save_copy(model, staged)
            restrict(staged / checkpoint.WEIGHTS, model.readers())
        for name, path in files.items():
            with (
                path.open("rb") as old,
                storage.atomic_file(staged / name, readers_of(path)) as new,
            ):
                shutil.copyfileobj(old, new)
