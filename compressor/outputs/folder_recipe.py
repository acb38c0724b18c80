"""An output folder's recipe, recovered from its manifests, codebook and stored model."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.outputs import layout
from compressor.outputs.manifest import Manifest
from compressor.recipes.folder import stored_model
from compressor.recipes.recipe import CODING_FLAGS, Recipe
from compressor.splitting.describing import cuts_in

log = logging.getLogger(__name__)


def is_output(path: Path) -> bool:
    """Whether this is an output of ours, or a folder that has some."""
    if path.is_dir():
        return bool(layout.outputs_in(path))
    output = layout.Output(path)
    return output.manifest_path.exists() or output.parts_folder.is_dir()


def recover(path: Path, name: str) -> Recipe:
    """The recipe of one output, or the one that all the outputs of a folder share."""
    outputs = layout.outputs_in(path) if path.is_dir() else [layout.Output(path)]
    found: dict[str, tuple[Path, Manifest]] = {}
    for output in outputs:
        for made in _manifest(output):
            recipe = Recipe(name, cuts_in(made.job.settings), _coding(made))
            if recipe.cuts or recipe.coding:
                found.setdefault(recipe.fingerprint, (output.path, made))
    require(found, f"{name} has no finished output that was split or compressed")
    (file, made), *others = found.values()
    for other, _ in others:
        raise CompressorError(f"{file} and {other} have different recipes; name one of the files")
    return recipe_of(file.parent, made, name)


def recipe_of(folder: Path, made: Manifest, name: str) -> Recipe:
    cuts = cuts_in(made.job.settings)
    codebook = codebooks.in_output(folder, made.bits).absolute() if made.bits else None
    return Recipe(name, cuts, _coding(made), codebook, *stored_model(folder, cuts))


def coding_flags(folder: Path, codebook: str) -> dict[str, bool]:
    """The flags with which this codebook coded the folder's outputs, as far as manifests tell.

    Decoding needs no flags, so a damaged manifest or a mixed folder is no error here.
    """
    found = set()
    for output in layout.outputs_in(folder):
        with suppress(CompressorError):
            same = (made for made in _manifest(output) if made.codebook == codebook)
            found |= {tuple(made.job.settings[flag] for flag in CODING_FLAGS) for made in same}
    if len(found) > 1:
        log.warning("The outputs in %s differ in their coding flags; using the defaults", folder)
    return dict(zip(CODING_FLAGS, found.pop(), strict=True)) if len(found) == 1 else {}


def _manifest(output: layout.Output) -> Iterator[Manifest]:
    """The merged file's manifest, else that of its first finished part, else none."""
    parts = (output.part(job, i) for job in output.jobs() for i in range(job.num_processes))
    if made := output.manifest() or next(filter(None, map(layout.Stored.manifest, parts)), None):
        yield made


def _coding(made: Manifest) -> dict[str, Any]:
    if made.codebook is None:
        return {}
    return {"codebook": made.codebook, **{flag: made.job.settings[flag] for flag in CODING_FLAGS}}
