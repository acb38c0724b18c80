"""What a folder is, which of its entries are ours, and what may be written into it."""

import os
import re
from collections.abc import Collection
from enum import Enum
from pathlib import Path

from compressor import storage
from compressor.errors import CompressorError, require
from compressor.models import checkpoint
from compressor.outputs import layout, manifest
from compressor.recipes import recipe_folder


class FolderKind(Enum):
    """The values complete the sentence "it holds ...". Where a folder is several of these, such as
    a checkpoint into which a tokenizer was saved, the first counts."""

    EXPORT = "an export"
    RECIPE = "a recipe"
    OUTPUT = "outputs"
    CHECKPOINT = "a trained model"


def _any_of(names: Collection[str], *patterns: str) -> str:
    return "|".join([*map(re.escape, names), *patterns])


_RECIPE = _any_of(recipe_folder.FILES, recipe_folder.MODEL_COPY)
_OUTPUT_MARKS = _any_of(
    (layout.IN_OUTPUT, layout.DECLARED),
    r".*\.jsonl\.parts",
    r"codebook-ow\d+(\.(for|replaced)-.*)?",
)
# The entries that a folder keeps for itself. An output folder's records are not among them.
_RESERVED_ENTRIES = {
    FolderKind.EXPORT: _any_of(layout.EXPORT_ENTRIES, f"{layout.STAGING}.*", _RECIPE),
    FolderKind.RECIPE: _RECIPE,
    FolderKind.OUTPUT: _any_of(
        (layout.INPUT_LOG, layout.WITHDRAWN, layout.LOGS, layout.TELEMETRY),
        r".*\.jsonl\.(manifest\.json|rejects)",
        _OUTPUT_MARKS,
        recipe_folder.MODEL_COPY,
    ),
    FolderKind.CHECKPOINT: _any_of(
        (*checkpoint.FILES, layout.TELEMETRY), r"codebook-ow\d+\.safetensors"
    ),
}
# For each thing that is written, the kinds of folder that it would spoil or be lost in.
_KEPT_APART = {
    FolderKind.EXPORT: (FolderKind.RECIPE, FolderKind.OUTPUT),
    FolderKind.RECIPE: (FolderKind.EXPORT, FolderKind.OUTPUT),
    FolderKind.OUTPUT: (FolderKind.EXPORT, FolderKind.RECIPE),
    FolderKind.CHECKPOINT: (FolderKind.EXPORT, FolderKind.OUTPUT),
}


def kind_of(folder: Path, names: Collection[str] | None = None) -> FolderKind | None:
    """None if it is none of ours. A caller that has listed it passes the `names` in it."""
    listed = storage.names_in(folder) if names is None else names
    if layout.PROGRESS in listed and export_claims(folder):
        return FolderKind.EXPORT
    if recipe_folder.FILE_NAME in listed and recipe_folder.holds_recipe(folder):
        about = storage.read_if_there(folder / layout.EXPORT_MANIFEST) or b""
        return FolderKind.EXPORT if b'"stage": "export"' in about else FolderKind.RECIPE
    if any(_belongs_to_outputs(folder, name) for name in listed):
        return FolderKind.OUTPUT
    # Its outputs may all be in subfolders. That takes a look into each, so a walk asks for a sign.
    may_mirror = names is None or layout.TELEMETRY in listed
    if may_mirror and any(_is_mirrored(folder / name) for name in listed):
        return FolderKind.OUTPUT
    return FolderKind.CHECKPOINT if _is_checkpoint(folder, listed) else None


def reserved_entries(folder: Path, kind: FolderKind | None, names: Collection[str]) -> set[str]:
    """The names in a folder that are our bookkeeping, codebooks, models or ids, and never text."""
    if kind is None:
        return set()
    kinds = [kind, FolderKind.CHECKPOINT] if _is_checkpoint(folder, names) else [kind]
    found = {name for name in names for one in kinds if re.fullmatch(_RESERVED_ENTRIES[one], name)}
    return {name for name in found if not _is_mirrored(folder / name)}


def export_claims(folder: Path) -> list[str]:
    """The names of an export's progress files."""
    return list(filter(layout.EXPORT_CLAIM.fullmatch, storage.names_in(folder / layout.PROGRESS)))


def require_room(folder: Path, written: FolderKind) -> None:
    """Refuse a folder that holds, or is part of, something else of ours."""
    if storage.is_local(folder):
        require(folder.is_dir() or not folder.exists(), f"{folder} is not a folder")
        _refuse_reserved(folder, "folder")
    else:
        require(
            written is FolderKind.EXPORT, f"{folder} is a URL, and not a local or mounted folder"
        )
    kind = kind_of(folder)
    if kind is not None and kind in _KEPT_APART[written]:
        is_resumed = written is FolderKind.CHECKPOINT and checkpoint.holds_trained_model(folder)
        require(is_resumed, f"{folder} holds {kind.value}; give {written.value} another folder")


def refuse_reserved_file(target: Path) -> None:
    """Refuse a file that the user names, such as a report, if it would replace one of ours."""
    if target.exists():
        is_output = os.path.exists(os.path.realpath(target) + layout.MANIFEST)
        require(not is_output, f"{target} belongs to an output; use another name")
        _refuse_reserved(target, "name")


def _refuse_reserved(target: Path, what: str) -> None:
    """Refuse a path among a folder's reserved entries. A trained model's files may be replaced."""
    path = Path(os.path.realpath(target))
    for inner in (path, *path.parents[:2]):
        if inner.name.startswith(layout.STAGING):  # an export saves its tokenizer there
            return
        kinds = [
            kind for kind, names in _RESERVED_ENTRIES.items() if re.fullmatch(names, inner.name)
        ]
        kind = kind_of(inner.parent) if kinds else None
        if kind in kinds and kind is not FolderKind.CHECKPOINT and not _is_mirrored(inner):
            raise CompressorError(
                f"{target} belongs to {inner.parent}, which holds {kind.value}; use another {what}"
            )


def _belongs_to_outputs(folder: Path, name: str) -> bool:
    if name.endswith(layout.DATA + layout.MANIFEST):  # another program may use such names too
        try:
            return manifest.find(folder / name) is not None
        except CompressorError:  # it is ours, and damaged
            return True
    if name == layout.INPUT_LOG:
        return any(map(layout.INPUT_LOG_FILE.fullmatch, storage.names_in(folder / name)))
    return bool(re.fullmatch(_OUTPUT_MARKS, name))


def _is_mirrored(path: Path) -> bool:
    may_be_folder = storage.is_local(path) or not path.suffix
    return may_be_folder and path.name != layout.WITHDRAWN and (path / layout.IN_OUTPUT).exists()


def _is_checkpoint(folder: Path, names: Collection[str]) -> bool:
    has_sign = checkpoint.CONFIG in names or checkpoint.TRAINING_STATE in names
    return has_sign and checkpoint.holds_trained_model(folder)
