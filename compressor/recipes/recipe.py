"""A recipe, and the settings that it stands for."""

from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.settings import (
    BY_CODEBOOK,
    CODING_FLAGS,
    SCORERS,
    CodeSettings,
    Flags,
    Options,
    SplitSettings,
    settings_from,
)
from compressor.splitting import description

_NONE: Options = MappingProxyType({})


@dataclass(frozen=True)
class Recipe:
    """`cuts` and `coding` decide the symbols, and the fingerprint. The paths only say where the
    files are now."""

    name: str
    cuts: Flags  # as `description` gives them; empty if they are not known
    coding: Flags  # "codebook" (its fingerprint) and CODING_FLAGS; empty after a split
    codebook: Path | ArrayFile | None = None  # itself, if it was built and could not be cached
    model: str | None = None  # a path or a bundled name; None if the model is not stored
    prior: str | None = None
    # Those of a saved tokenizer. They decide its ids, and not the symbols that are stored.
    pack_bits: int | None = None
    special_tokens: tuple[str, ...] = ()
    is_partial: bool = False  # a model or a codebook alone, which flags complete

    @property
    def fingerprint(self) -> str:
        return storage.digest({"cuts": self.cuts, "coding": self.coding})

    @property
    def can_cut(self) -> bool:
        """If not, it still decodes, and codes text that was cut before."""
        return bool(self.cuts) and self.cuts.get("scorer") in (None, *SCORERS)

    def read_codebook(self) -> ArrayFile:
        if self.codebook is None:
            raise CompressorError(f"{self.name} holds no codebook: it was split, not compressed")
        if isinstance(self.codebook, ArrayFile):
            return self.codebook
        codebook = codebooks.read(self.codebook)
        expected = self.coding.get("codebook") or self.cuts["cut_codebook"]
        require(
            codebook.fingerprint == expected,
            f"{self.name} was made with the codebook {expected[:12]}, but "
            f"{self.codebook} is {codebook.fingerprint[:12]}",
        )
        return codebook

    def cut_flags(self) -> Flags:
        """The flags that give its cuts."""
        flags = {key: self.cuts[key] for key in description.FLAGS if key in self.cuts}
        if flags.get("segmentation") == BY_CODEBOOK:
            require(self.codebook, f"{self.name} was split by a fitted recipe; name that recipe")
            return flags | {"codebook": str(self.read_codebook().path)}
        paths = {"entropy_model_path": self.model, "firstbyte_prob_path": self.prior}
        return flags | paths | {"codebook": None}

    def split_settings(self, given: Options = _NONE) -> SplitSettings:
        """`given` adds what does not decide the cuts, such as the device."""
        require(self.cuts, f"{self.name} does not record how text is cut; pass a whole recipe")
        require(self.can_cut, f"{self.name} cuts no new text, since its scorer was removed")
        settings = settings_from(SplitSettings, given, self.cut_flags())
        found = description.describe(settings)
        for what, flag in (("model", "entropy_model_path"), ("prior", "firstbyte_prob_path")):
            expected = self.cuts.get(f"entropy_{what}")
            require(
                found.get(f"entropy_{what}") == expected,
                f"{self.name} was cut with a {what} that it does not hold (fingerprint "
                f"{expected!s:.12}); pass that {what} as {option(flag)}",
            )
        return settings

    def code_settings(self, given: Options = _NONE) -> CodeSettings:
        """As `split_settings`, for the codes."""
        codebook, flags = self.read_codebook(), {flag: self.coding[flag] for flag in CODING_FLAGS}
        flags |= {
            "output_window_size": codebook.about["bits"],
            "fuzzy": codebooks.is_fuzzy(codebook),
        }
        return settings_from(CodeSettings, given, flags)

    def refuse_another(self, stored: "Recipe") -> None:
        """Refuse an output whose stored cuts or codes are not this recipe's."""
        expected = dict(self.cuts) if stored.cuts else {}
        expected |= self.coding if stored.coding else {}
        found = stored.cuts | stored.coding
        for key, value in expected.items():
            require(
                found.get(key) == value,
                f"{stored.name} was not made by the recipe {self.name}: its {key} is "
                f"{found.get(key)!s:.12}, and the recipe's is {value!s:.12}",
            )


def cuts_by_codebook(codebook: ArrayFile) -> Flags:
    """The description of the cuts of a codebook that needs no splitter."""
    return {"segmentation": BY_CODEBOOK, "cut_codebook": codebook.fingerprint}


def coding_of(codebook: ArrayFile, settings: CodeSettings | None = None) -> Flags:
    flags = {flag: getattr(settings or CodeSettings(), flag) for flag in CODING_FLAGS}
    return {"codebook": codebook.fingerprint, **flags}
