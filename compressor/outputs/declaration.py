"""An output folder's declaration: the stage and the settings that all its outputs must have.

The first command declares, and --overwrite with other settings declares again. Each declaration is
a numbered folder, which appears by one rename: of commands that start together, one wins. It brings
its codebook along, which any command then moves to the usual place.
"""

from pathlib import Path

import msgspec

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError
from compressor.outputs import folder_codebook, layout, manifest, old_formats
from compressor.outputs.folder_recipe import recipe_of
from compressor.outputs.manifest import Job
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes.recipe import Recipe
from compressor.settings import Flags, Options, differences

_FILE = "declaration.json"


class Declaration(msgspec.Struct, frozen=True):
    stage: str
    settings: Flags  # the recipe by its fingerprints; drop_text, keep_scores and text_key

    @classmethod
    def of(cls, stage: str, settings: Options) -> "Declaration":
        """From a job's settings, less those that may differ between inputs."""
        declared = {key: settings[key] for key in settings if key not in manifest.READING_SETTINGS}
        return cls(stage, {} if stage == "decompress" else declared)

    @classmethod
    def of_job(cls, job: Job, folder: Path, codebook: str | None = None) -> "Declaration":
        """Of a job that is stored in this folder. Pass its `codebook` if a manifest tells it."""
        return cls.of(job.stage, old_formats.settings_of(job, folder, codebook))

    def recipe(self, folder: Path) -> Recipe:
        return recipe_of(folder, self.settings, self.settings.get("codebook"), str(folder))

    def changes_since(self, old: "Declaration") -> list[str]:
        if self.stage != old.stage:
            return differences({"stage": old.stage}, {"stage": self.stage})
        return differences(old.settings, self.settings)


def latest_number(folder: OutputFolder) -> int:
    """0 if nothing is declared."""
    names = storage.names_in(folder.path / layout.DECLARED)
    return max(map(int, filter(str.isdecimal, names)), default=0)


def read(folder: OutputFolder, number: int) -> Declaration | None:
    try:
        return manifest.read(_place(folder, number) / _FILE, Declaration) if number else None
    except (CompressorError, FileNotFoundError) as problem:
        raise CompressorError(
            f"{problem}; delete {folder.path / layout.DECLARED}, and the settings are taken from "
            f"the outputs"
        ) from None


def publish(
    folder: OutputFolder, number: int, declared: Declaration, codebook: ArrayFile | None
) -> bool:
    """Returns False if another command took this number first, with other settings."""
    (place := _place(folder, number)).parent.mkdir(parents=True, exist_ok=True)
    with storage.first_folder(place) as staged:
        manifest.write(staged / _FILE, declared)
        if codebook is not None:
            codebook.write(staged / codebooks.FILE_NAME)
    settle(folder, number)
    return read(folder, number) == declared


def settle(folder: OutputFolder, number: int) -> None:
    """Move the declaration's codebook into place, if its own command has not done so yet."""
    brought = _place(folder, number) / codebooks.FILE_NAME
    if (codebook := folder_codebook.intact(brought)) is not None:
        usual = codebooks.in_output(folder.path, codebook.about["bits"])
        old = folder_codebook.intact(usual)
        if old is not None and old.fingerprint != codebook.fingerprint:
            kept = f"{usual.parent.name}.replaced-{old.fingerprint[:12]}"
            folder_codebook.publish(old, folder.path / kept)
        folder.put_in_place(brought, usual)


def _place(folder: OutputFolder, number: int) -> Path:
    return folder.path / layout.DECLARED / str(number)
