"""The commands that write shards: what decides their output, and what they need loaded.

Describing a stage loads neither torch nor Numba, so a finished shard is skipped at once.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from compressor import telemetry
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import require
from compressor.outputs import folder_codebook, inputs
from compressor.recipes import folder as recipe_folder
from compressor.recipes.recipe import Recipe
from compressor.records.source import Source
from compressor.settings import MAX_TABLE_BITS, CodeSettings, SplitSettings
from compressor.splitting import describing

if TYPE_CHECKING:
    from compressor.jobs.transforms import Transform
    from compressor.splitting.splitter import Splitter


class Stage(Protocol):
    @property
    def name(self) -> str: ...
    def describe(self, source: Source) -> dict[str, Any]:
        """The settings that decide the output. Devices and batch sizes are not among them."""

    def load(self, source: Source, output_dir: Path, overwrite: bool) -> "Transform": ...
    def store_recipe(self, source: Source, output_dir: Path) -> None:
        """Add what the folder needs, besides manifests and codebook, to yield its recipe."""


class Encoding:
    """entropy-split, entropy-compress, or both in one pass."""

    def __init__(
        self,
        split: SplitSettings | None,
        code: CodeSettings | None,
        drop_text: bool = False,
        recipe: Recipe | None = None,
    ) -> None:
        self.split, self.code, self.drop_text, self._recipe = split, code, drop_text, recipe
        self.name = "run" if split and code else "split" if split else "compress"
        self._splitter: Splitter | None = None
        self._settings = {} if split is None else describing.describe(split)
        self.request = None if code is None else codebooks.Request(code)
        if code is not None and self.request is not None:
            names = {"model": "compression_model", "prior": "compression_prior"}
            self._settings |= {names.get(k, k): v for k, v in self.request.identity.items()}
            self._settings |= {
                "output_window_size": self.request.bits,
                "iterative_compress": code.iterative_compress,
                "force_padding_to_threshold": code.force_padding_to_threshold,
                "drop_text": drop_text,
            }

    @property
    def runs_model(self) -> bool:
        """Whether a model runs on the text, so that a GPU would help."""
        scores = self.split and (self.split.segmentation, self.split.scorer) == ("entropy", "model")
        return bool(scores or (self.request and self.request.bits > MAX_TABLE_BITS))

    def describe(self, source: Source) -> dict[str, Any]:
        if self.split is not None:
            return dict(self._settings)
        earlier = _settings_of(source)  # keeps a record of how the input was cut
        if self._recipe is not None:
            self._recipe.check_output(source.label, earlier, None)
        require(
            earlier.get("cut_codebook") in (None, self._settings.get("codebook")),
            f"{source.label} was split by a fitted recipe; pass the same --recipe to compress it",
        )
        return {**earlier, **self._settings}

    def store_recipe(self, source: Source, output_dir: Path) -> None:
        if self.split is not None:
            recipe_folder.store_model(output_dir, self._settings, self.split)
        else:
            recipe_folder.carry_model(Path(source.label).parent, output_dir, _settings_of(source))

    def load(self, source: Source, output_dir: Path, overwrite: bool) -> "Transform":
        from compressor.coding.codec import Codec
        from compressor.jobs.transforms import Encode
        from compressor.splitting.splitter import Splitter

        codec = None
        if self.split is not None and self._splitter is None:
            self._splitter = Splitter.load(**vars(self.split))
        if self.code is not None and self.request is not None:
            if self.request.bits > MAX_TABLE_BITS:
                from compressor.models.devices import choose_device

                choose_device(self.code.device, float64=True)
            with telemetry.span("model_load"):
                codec = Codec(
                    folder_codebook.settle(self.request, output_dir, overwrite), self.code
                )
        return Encode(self._splitter, codec, source.settings.text_key, self.drop_text)


class Decoding:
    name = "decompress"

    def __init__(self, settings: CodeSettings, whole_input: bool) -> None:
        self._settings, self._whole_input = settings, whole_input

    def describe(self, source: Source) -> dict[str, Any]:
        return {"codebook": self._codebook(source).fingerprint}

    def load(self, source: Source, output_dir: Path, overwrite: bool) -> "Transform":
        from compressor.coding.codec import Codec
        from compressor.jobs.transforms import Decode

        if self._whole_input and source.settings.on_bad_record == "stop":
            inputs.own_pieces(source.label, thorough=True)
        return Decode(Codec(self._codebook(source), self._settings), source.settings.text_key)

    def store_recipe(self, source: Source, output_dir: Path) -> None:
        """Plain text has no recipe."""

    def _codebook(self, source: Source) -> ArrayFile:
        named, bits = self._settings.codebook, self._settings.output_window_size
        return folder_codebook.behind(source.label, named, bits)


def _settings_of(source: Source) -> dict[str, Any]:
    """Those of the job that wrote the source, if one of ours did."""
    return next((made.job.settings for _, made in inputs.own_pieces(source.label)), {})
