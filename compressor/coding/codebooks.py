"""Where codebooks come from: a named file, an output or model folder, the cache or a build."""

import logging
import re
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from compressor import arrayfile, bundled, file_systems, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import prior as priors
from compressor.coding.coder import Coder
from compressor.errors import CompressorError, require
from compressor.models.checkpoint import PRIOR, TRAINING_SUMMARY, WEIGHTS, Checkpoint, locate
from compressor.option_names import option
from compressor.settings import (
    DEFAULT_BITS,
    MAX_LISTED_BITS,
    MAX_WINDOW_BYTES,
    CodeSettings,
    Options,
    differences,
)
from compressor.storage import JsonObject

log = logging.getLogger(__name__)
FILE_NAME = "codebook.safetensors"


class Kind(NamedTuple):
    """What must be known of a kind of codebook before its coder, and Numba with it, is loaded."""

    module: str  # in this package
    coder: str  # the `Coder` in it
    widths: range
    runs_torch: bool = False  # while it codes
    takes_flags: bool = True  # if not, it codes only as with both coding flags


_LISTED, _WIDE = range(8, MAX_LISTED_BITS + 1), range(MAX_LISTED_BITS + 1, 65)
KINDS = {  # by the name that a codebook stores
    "table": Kind("ranked", "RankedCoder", _LISTED),
    "fuzzy": Kind("fuzzy", "FuzzyCoder", _LISTED),
    "exact-model": Kind("exact_wide", "ExactWideCoder", _WIDE, runs_torch=True),
    "hashed-model": Kind("hashed_wide", "HashedWideCoder", _WIDE),
    "fitted": Kind("fitted", "FittedCoder", _LISTED, takes_flags=False),
    "counted": Kind("counted", "CountedCoder", _LISTED),
    "portable": Kind("portable", "PortableCoder", _LISTED, takes_flags=False),
}


def kind_of(codebook: ArrayFile) -> Kind:
    return KINDS[codebook.about["kind"]]


def is_fuzzy(codebook: ArrayFile) -> bool:
    return codebook.about["kind"] == "fuzzy"


def finds_cuts(codebook: ArrayFile) -> bool:
    """Whether it needs no splitter."""
    return coder_for(codebook, CodeSettings()).finds_cuts


def runs_model(job_settings: Options) -> bool:
    """Whether coding or decoding a job's output takes a model."""
    return job_settings.get("output_window_size", DEFAULT_BITS) in _WIDE


def coder_for(codebook: ArrayFile, settings: CodeSettings) -> Coder:
    kind = kind_of(codebook)
    return getattr(_module_of(kind), kind.coder)(codebook, settings)


def _module_of(kind: Kind) -> ModuleType:
    return import_module(f"compressor.coding.{kind.module}")


def in_output(folder: Path, bits: int) -> Path:
    """Where an output folder keeps a codebook. It is in a subfolder, since renaming a folder lets
    the first of several processes win."""
    return folder / f"codebook-ow{bits}" / FILE_NAME


def in_model(folder: Path, bits: int) -> Path:
    return folder / f"codebook-ow{bits}.safetensors"


def read(path: Path) -> ArrayFile:
    require(path.is_file(), f"the codebook {path} does not exist")
    if storage.is_local(path):  # a folder's outputs may number thousands, and each asks for it
        stat = path.stat()
        codebook = _read_version(path.absolute(), (stat.st_ino, stat.st_ctime_ns, stat.st_size))
    else:
        codebook = file_systems.retried(lambda: ArrayFile.read(path))
    bits, kind = codebook.about.get("bits"), KINDS.get(str(codebook.about.get("kind")))
    require(kind and type(bits) is int and bits in kind.widths, f"{path} is not a codebook")
    return codebook


@lru_cache(maxsize=4)
def _read_version(path: Path, version: object) -> ArrayFile:
    return ArrayFile.read(path)


def present(folder: Path) -> dict[int, Path]:
    """The codebooks of an output or model folder, by width."""
    found: dict[int, Path] = {}
    for name in sorted(storage.names_in(folder), reverse=True):  # an output's comes last, and wins
        if match := re.fullmatch(r"codebook-ow(\d+)(\.safetensors)?", name):
            path = folder / name if match[2] else folder / name / FILE_NAME
            if path.is_file():
                found[int(match[1])] = path
    return dict(sorted(found.items()))


def named(name: storage.StrPath, bits: int | None) -> ArrayFile:
    """The codebook in a file, or a folder's only one, or its one of this width."""
    path = storage.path_of(bundled.MODELS.get(name, name) if isinstance(name, str) else name)
    if path.suffix != ".safetensors" and (path / FILE_NAME).is_file():
        path /= FILE_NAME
    elif storage.is_folder(path):
        found = present(path)
        require(found, f"{path} holds no codebook")
        if bits is None and len(found) == 1:
            (bits,) = found
        widths = " and ".join(map(str, found))
        if bits not in found:
            raise CompressorError(f"{path} has codebooks of {widths} bits; set output_window_size")
        path = found[bits]
    codebook = read(path)
    width = codebook.about["bits"]
    require(bits in (None, width), f"{path} is for windows of {width} bits, not {bits}")
    return codebook


def is_named_by(path: Path) -> bool:
    """Whether `named` has something to read there. A model's weights have the same suffix."""
    if path.suffix == ".safetensors":
        return path.name != WEIGHTS
    return path.is_file() or (path / FILE_NAME).is_file() or bool(present(path))


def own_files(checkpoint: Checkpoint) -> list[Path]:
    """The codebooks in a model's folder."""
    return sorted(checkpoint.folder.glob("codebook-ow*.safetensors"))


def own_widths(checkpoint: Checkpoint) -> list[int]:
    return [read(path).about["bits"] for path in own_files(checkpoint)]


def checked_prior(checkpoint: Checkpoint, path: str | None) -> priors.Prior | None:
    """The prior at `path`, else the model's own.

    A folder that `train` wrote must still have the prior and the codebook that belong to its
    weights. Else another codebook would be built, and stored symbols would decode to other text.
    """
    prior, files = priors.for_model(checkpoint, path), own_files(checkpoint)
    is_trained = checkpoint.codebook or files or (checkpoint.folder / TRAINING_SUMMARY).exists()
    if path is None and checkpoint.is_ours and is_trained:
        source = source_of(checkpoint, prior)
        fitting = [one.fingerprint for one in map(read, files) if one.about["source"] == source]
        require(
            checkpoint.codebook in fitting if checkpoint.codebook else fitting,
            f"{checkpoint.folder} is damaged: its codebook is missing, or its {PRIOR} or {WEIGHTS} "
            f"is not the one that the codebook was built from. Restore them; to build other codes, "
            f"pass a prior as {option('firstbyte_prob_path')}",
        )
    return prior


def source_of(checkpoint: Checkpoint, prior: priors.Prior | None) -> dict[str, str]:
    """A prior that is derived from the model has the hash of None."""
    return {"model": checkpoint.fingerprint, "prior": storage.digest(prior)}


class Request:
    """The codebook some settings ask for. Making a request loads no model and builds nothing."""

    def __init__(self, settings: CodeSettings, codebook: ArrayFile | None = None) -> None:
        """Pass the `codebook` if it is at hand."""
        self.settings, self._named = settings, codebook
        self.identity: JsonObject
        if codebook is None and settings.codebook is not None:
            self._named = named(settings.codebook, settings.output_window_size)
        if self._named is not None:
            self.bits: int = self._named.about["bits"]
            self.identity = {"codebook": self._named.fingerprint}
            self.is_fuzzy = is_fuzzy(self._named)
            require(
                self.is_fuzzy or not settings.fuzzy,
                f"{option('fuzzy')} needs a codebook of its own, and {self._named.path} is a "
                "lossless one",
            )
            self.kind = kind_of(self._named)
            require(
                self.kind.takes_flags
                or (settings.iterative_compress and settings.force_padding_to_threshold),
                f"{self._named.path} is a fitted codebook, which always codes as with "
                f"{option('iterative_compress')} and {option('force_padding_to_threshold')}; pass "
                "both, or name its recipe",
            )
        else:
            self.bits = settings.output_window_size or DEFAULT_BITS
            self._checkpoint = locate(settings.compression_model_path)
            self._prior = checked_prior(self._checkpoint, settings.firstbyte_prob_path)
            self.is_fuzzy = settings.fuzzy
            wide = "hashed-model" if self._checkpoint.is_hashed else "exact-model"
            listed = "fuzzy" if self.is_fuzzy else "table"
            self.kind = KINDS[listed if self.bits in _LISTED else wide]
            self.identity = {**source_of(self._checkpoint, self._prior)}
            if self.is_fuzzy:
                self.identity["fuzzy"] = True

    def met_by(self, codebook: ArrayFile) -> bool:
        """Builds from one source may differ in float rounding, and any of them will do."""
        return codebook.about["bits"] == self.bits and self.identity in (
            {"codebook": codebook.fingerprint},
            codebook.about["source"],
        )

    def changes_since(self, codebook: ArrayFile) -> list[str]:
        """How this differs from a codebook that does not meet it."""
        known = {"codebook": codebook.fingerprint, **codebook.about["source"]}
        asked = {"fuzzy": self.is_fuzzy, "output_window_size": self.bits, **self.identity}
        known |= {"fuzzy": is_fuzzy(codebook), "output_window_size": codebook.about["bits"]}
        return differences({key: known.get(key) for key in asked}, asked)

    def obtain(self) -> ArrayFile:
        if self._named is not None:
            return self._named
        shipped = in_model(self._checkpoint.folder, self.bits)
        if shipped.is_file() and self.met_by(codebook := read(shipped)):
            return codebook
        build = partial(self.build, self._checkpoint.codes(self.bits, self.is_fuzzy))
        key = {**self.identity, "bits": self.bits}
        return arrayfile.cached("codebook", key, build, self._checkpoint.readers())

    def build(self, codes: int) -> ArrayFile:
        """From the model's predictions. A wide codebook has every code, whatever is asked."""
        log.info("Building the %d-bit codebook of %s", self.bits, self._checkpoint.folder)
        if self._prior is None:
            log.info("That model has no %s, so its prior is derived from its predictions", PRIOR)
        return (self._from_hashed if self._checkpoint.is_hashed else self._from_transformer)(codes)

    def _from_hashed(self, codes: int) -> ArrayFile:
        from compressor.coding import hashed_codebooks
        from compressor.models import hashed

        windows, prior = hashed.read(self._checkpoint, hashed.WINDOWS), self._prior
        if prior is None:
            text = hashed.for_kernels(hashed.read(self._checkpoint, hashed.TEXT))
            prior = priors.derived(partial(hashed.next_byte, text))
        return hashed_codebooks.build(
            windows, prior, self.bits, codes, self.is_fuzzy, self.identity
        )

    def _from_transformer(self, codes: int) -> ArrayFile:
        from compressor.models import devices, tuned, weights

        with devices.one_thread_in_workers():
            devices.choose_device(self.settings.device)
            model, cpu = weights.load(self._checkpoint), devices.choose_device("cpu")
            prior = self._prior or priors.derived(tuned.scorer(model, cpu, "fp32").next_byte)
            longest = min(MAX_WINDOW_BYTES, model.config.max_seqlen)
            build = _module_of(self.kind).from_model
            if self.bits in _WIDE:
                return build(model, prior, self.bits, longest, self.identity)
            return build(model, prior, self.bits, codes, longest, self.identity, self.settings)
