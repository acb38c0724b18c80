"""The commands that write shards: what decides their output, and what they need loaded.

Describing a stage loads neither torch nor Numba, so a finished shard is skipped at once.
"""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from compressor import storage, telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import require
from compressor.models.checkpoint import locate
from compressor.outputs import folder_codebook, folder_recipe, kept_scores
from compressor.outputs import sources as output_sources
from compressor.outputs.folder import OutputFolder
from compressor.outputs.sources import manifests_of
from compressor.recipes import folder as recipe_folder
from compressor.recipes.recipe import CODING_FLAGS, Recipe
from compressor.records.source import Source
from compressor.settings import CodeSettings, SplitSettings
from compressor.splitting import describing, methods

if TYPE_CHECKING:
    from compressor.jobs.cutting import Cutter
    from compressor.jobs.transforms import Transform
    from compressor.tokenizing.codec import Codec, LastCodec
    from compressor.tokenizing.splitter import Splitter


class Stage(Protocol):
    name: str
    model_device: str | None  # the --device, if a model is known to run on the text

    def describe(self, source: Source) -> dict[str, Any]:
        """The settings that decide the output. Devices and batch sizes are not among them."""

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> "Transform":
        """With `new_codebook`, the codebook may differ from that of the folder's other outputs."""

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        """Add what the folder needs, besides manifests and codebook, to yield its recipe."""

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        """Refuse what every shard would refuse. Writes nothing."""


class Launchable(Stage, Protocol):
    """What `launch` asks of a stage before it starts any shard."""

    growth: float  # output bytes for each byte of JSONL, rounded up from source code
    switches: dict[str, bool]  # those whose defaults differ between `launch` and a shard

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        """Build what the shards share, so that each need not."""


class Split:
    """entropy-split: add each record's cuts."""

    name = "split"

    def __init__(
        self, settings: SplitSettings, keep_scores: str | None = None, is_scored: bool = False
    ) -> None:
        """`is_scored` says that the input has kept its scores, so that no model is needed."""
        self._settings, self._cuts = settings, describing.describe(settings)
        self.keep_scores = keep_scores
        require(
            keep_scores is None or settings.segmentation == "entropy",
            "--keep_scores has no effect where no model makes the cuts; leave it out",
        )
        self.growth = 1.2 + (kept_scores.GROWTH if keep_scores == "bytes" and not is_scored else 0)
        self._method = None if is_scored else methods.choose(settings)
        self.switches = {"apply_line_split": settings.apply_line_split}
        self.model_device = self._method.device if self._method else None

    def describe(self, source: Source) -> dict[str, Any]:
        return self._cuts | ({"keep_scores": self.keep_scores} if self.keep_scores else {})

    @cached_property
    def splitter(self) -> "Splitter":
        from compressor.tokenizing.splitter import Splitter, loaded

        return loaded(self._settings) if self._method else Splitter(self._settings)

    def cutter(self, source: Source) -> "Cutter":
        from compressor.jobs.cutting import Cutter

        return Cutter(self.splitter, self.keep_scores, kept_scores.are_in(source))

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> "Transform":
        from compressor.jobs.transforms import AddCuts

        return AddCuts(self.cutter(source), source.settings.text_key)

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        recipe_folder.store_model(folder.path, self._cuts, self._settings)

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        if self._method is None:
            return
        if (checkpoint := locate(self._settings.entropy_model_path)).is_hashed:
            from compressor.models import hashed

            hashed.read(checkpoint, hashed.TEXT)
        elif self._method.cost:
            from compressor.models import weights

            weights.load(checkpoint)

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        if self._method and not self._method.cost:  # loading puts a score table in the cache
            _ = Split(replace(self._settings, device="cpu") if on_cpu else self._settings).splitter


class _WithCodec:
    _settings: CodeSettings

    @cached_property
    def _codec_for(self) -> "LastCodec":
        from compressor.tokenizing.codec import LastCodec

        return LastCodec(self._settings)


class Compress(_WithCodec):
    """entropy-compress: turn each record's text and stored cuts into symbols."""

    name = "compress"

    def __init__(
        self, settings: CodeSettings, drop_text: bool, recipe: Recipe | None = None
    ) -> None:
        self._settings, self.drop_text, self._recipe = settings, drop_text, recipe
        self._request = codebooks.Request(settings)
        require(
            not (drop_text and self._request.is_fuzzy),
            "--drop_text would lose the text, since fuzzy symbols cannot be decoded",
        )
        self.growth = 0.7 if drop_text else 1.8 if self._request.is_fuzzy else 1.6
        self.model_device = settings.device if self._request.kind.runs_torch else None
        names = {"model": "compression_model", "prior": "compression_prior"}
        self.switches = {flag: getattr(settings, flag) for flag in CODING_FLAGS}
        self.coding = {
            **{names.get(key, key): value for key, value in self._request.identity.items()},
            "output_window_size": self._request.bits,
            **self.switches,
            "drop_text": drop_text,
        }

    def describe(self, source: Source) -> dict[str, Any]:
        earlier = _settings_of(source)  # keeps a record of how the input was cut
        if self._recipe is not None:
            self._recipe.check_output(source.label, earlier, None)
        require(
            earlier.get("cut_codebook") in (None, self.coding.get("codebook")),
            f"{source.label} was split by a fitted recipe; pass the same --recipe to compress it",
        )
        if "keep_scores" in earlier:
            earlier = earlier | {"keep_scores": "document"}
        return {**earlier, **self.coding}

    def codec(self, folder: OutputFolder, new_codebook: bool) -> "Codec":
        if self.model_device is not None:
            from compressor.models.devices import choose_device

            choose_device(self.model_device, float64=True)
        with telemetry.span("model_load"):
            return self._codec_for(folder_codebook.settle(self._request, folder, new_codebook))

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> "Transform":
        from compressor.jobs.transforms import CodeAtStoredCuts

        codec = self.codec(folder, new_codebook)
        return CodeAtStoredCuts(codec, source.settings.text_key, self.drop_text)

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        if cuts := _settings_of(source):
            home = folder_recipe.model_home(storage.path_of(source.label), cuts)
            recipe_folder.carry_model(home, folder.path, cuts)

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        folder_codebook.existing(self._request, folder, new_codebook)

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        settings = replace(self._settings, device="cpu") if on_cpu else self._settings
        folder_codebook.settle(codebooks.Request(settings), folder, new_codebook)


class Run:
    """Both in one pass, with no cuts stored."""

    name = "run"

    def __init__(self, split: Split, compress: Compress) -> None:
        self._split, self._compress = split, compress
        require(
            not (compress.drop_text and split.keep_scores == "bytes"),
            "--keep_scores bytes is of no use without the text that --drop_text leaves out",
        )
        self.growth = compress.growth + (kept_scores.GROWTH if split.keep_scores == "bytes" else 0)
        self.switches: dict[str, bool] = {}
        self.model_device = split.model_device or compress.model_device

    def describe(self, source: Source) -> dict[str, Any]:
        return {**self._split.describe(source), **self._compress.coding}

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> "Transform":
        from compressor.jobs.transforms import CutAndCode

        cutter, codec = self._split.cutter(source), self._compress.codec(folder, new_codebook)
        return CutAndCode(cutter, codec, source.settings.text_key, self._compress.drop_text)

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        self._split.store_model(source, folder)

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        self._split.check(folder, new_codebook)
        self._compress.check(folder, new_codebook)

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        self._compress.prepare(folder, new_codebook, on_cpu)
        self._split.prepare(folder, new_codebook, on_cpu)


class Decompress(_WithCodec):
    """Turn the symbols back into the original records."""

    name = "decompress"
    model_device: str | None = None

    def __init__(self, settings: CodeSettings, whole_input: bool) -> None:
        self._settings, self._whole_input = settings, whole_input

    def describe(self, source: Source) -> dict[str, Any]:
        return {"codebook": self._codebook(source).fingerprint}

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> "Transform":
        from compressor.jobs.transforms import RestoreText

        if self._whole_input and source.settings.on_bad_record == "stop":
            output_sources.data_files(source.label, thorough=True)
        return RestoreText(self._codec_for(self._codebook(source)), source.settings.text_key)

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        """Plain text has no recipe."""

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        """Each input brings its own codebook."""

    def _codebook(self, source: Source) -> ArrayFile:
        named, bits = self._settings.codebook, self._settings.output_window_size
        return folder_codebook.of_output(
            storage.path_of(source.label), next(iter(manifests_of(source)), None), named, bits
        )


def _settings_of(source: Source) -> dict[str, Any]:
    """Those of the job that wrote the source, if one of ours did."""
    return next((manifest.job.settings for manifest in manifests_of(source)), {})
