"""A command's dealings with the folder's declaration: take settings from it, or declare others."""

from collections.abc import Sequence
from typing import Any

from compressor.errors import require
from compressor.jobs.decompress import Decompress
from compressor.jobs.encode import Encode
from compressor.jobs.stage import Stage
from compressor.outputs import declaration, folder_codebook, kept_scores, old_formats, sources
from compressor.outputs.contents import Contents
from compressor.outputs.declaration import Declaration
from compressor.outputs.layout import Output
from compressor.outputs.output_folder import OutputFolder
from compressor.recipes.recipe_folder import store_model
from compressor.records.source import Source
from compressor.settings import Options
from compressor.tokenizing.resolver import Fixed, resolve

_REMEDY = "pass --overwrite to replace its outputs, or use another --output_dir"


class DeclaredFolder:
    def __init__(self, folder: OutputFolder, stage: str, overwrite: bool) -> None:
        self.folder, self._stage, self._overwrite = folder.lineage()[-1], stage, overwrite
        self._number = declaration.latest_number(self.folder)
        self.is_declared = self._number > 0  # if not, `declared` is derived from its outputs
        declaration.settle(self.folder, self._number)
        jobs = [] if self.is_declared else old_formats.latest_jobs(self.folder)
        derived = [Declaration.of_job(job, self.folder.path) for job in jobs]
        self.declared = derived[0] if derived else declaration.read(self.folder, self._number)
        self._outputs_differ = any(other.changes_since(derived[0]) for other in derived)
        if self.declared is not None:
            self.refuse_changes(Declaration(stage, self.declared.settings))

    def is_outdated(self) -> bool:
        return declaration.latest_number(self.folder) != self._number

    def get(self, setting: str) -> Any:
        return self.declared.settings.get(setting) if self.declared else None

    def stage_for(self, given: Options, first: Source, as_published: bool) -> Stage:
        """The stage that these flags ask for, where `first` is the first input."""
        if self._stage == "decompress":
            return Decompress(given)
        stored, declared = sources.recipe_of(first), self.declared
        fixed: Fixed = "cuts"
        if self._stage != "compress":
            fixed = "scores" if kept_scores.are_in(first) else "nothing"
        if fixed == "nothing" and stored is not None and stored.coding:
            stored = None  # an output that is coded again is only text
        recipe = resolve(
            given,
            folder=declared.recipe(self.folder.path) if declared and declared.settings else None,
            stored=stored,
            fixed=fixed,
            cuts=self._stage != "compress",
            codes=self._stage != "split",
            overwrite=self._overwrite,
            as_published=as_published,
        )
        taken = {name: self.get(name) for name in ("keep_scores", "drop_text")}
        return Encode(self._stage, recipe, taken | dict(given), first)

    def refuse_changes(self, wanted: Declaration) -> None:
        if self.declared is not None and not self._overwrite:
            changes = "; ".join(wanted.changes_since(self.declared))
            require(not changes, f"{self.folder.path} was made differently: {changes}; {_REMEDY}")

    def needs_declaring(self, wanted: Declaration, outputs: Sequence[Output]) -> bool:
        """A folder whose outputs differ gets no declaration, but its jobs may be finished."""
        if self._outputs_differ and not self._overwrite:
            require(
                all(Contents(output).with_work() for output in outputs),
                f"the outputs in {self.folder.path} differ in their settings, so none can be "
                f"added; " + _REMEDY,
            )
            return False
        if not self.is_declared or self.declared is None or wanted.changes_since(self.declared):
            return True
        if (codebook := self.get("codebook")) is None:
            return False
        intact = folder_codebook.held(self.folder.path, self.get("output_window_size"))
        return all(found.fingerprint != codebook for found in intact)

    def declare(self, wanted: Declaration, stage: Stage) -> bool:
        """Returns False if another command was first, with other settings or another codebook."""
        self.folder.path.mkdir(parents=True, exist_ok=True)
        if self._outputs_differ or (self.declared and wanted.changes_since(self.declared)):
            self.folder.set_chunks_aside()
        codebook = None
        if isinstance(stage, Encode):
            store_model(self.folder.path, stage.recipe)
            codebook = stage.recipe.read_codebook() if stage.recipe.codebook else None
        return declaration.publish(self.folder, self._number + 1, wanted, codebook)
