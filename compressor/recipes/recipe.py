"""A recipe, and the settings that it stands for."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

from compressor import bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.coding import prior as priors
from compressor.errors import CompressorError, require
from compressor.settings import (
    BY_CODEBOOK,
    TRANSFORMER_SETTINGS,
    CodeSettings,
    Flags,
    Options,
    SplitSettings,
)
from compressor.splitting import description

T = TypeVar("T")
CODING_FLAGS = ("iterative_compress", "force_padding_to_threshold")


@dataclass(frozen=True)
class Recipe:
    """`cuts` and `coding` decide the symbols, and the fingerprint. The paths only say where the
    files are now."""

    name: str
    cuts: Flags  # as `describing` gives them; empty if an output did not record them
    coding: Flags  # "codebook" (its fingerprint) and CODING_FLAGS; empty after a split
    codebook: Path | ArrayFile | None = None  # itself, if it was built and could not be cached
    model: str | None = None  # a path or a bundled name; None if the model is not stored
    prior: str | None = None
    # Those of a saved tokenizer. They decide its ids, and not the symbols that are stored.
    pack_bits: int | None = None
    special_tokens: tuple[str, ...] = ()
    follows_flags: bool = False  # a model or codebook alone, which no flag can contradict

    @property
    def fingerprint(self) -> str:
        return storage.digest({"cuts": self.cuts, "coding": self.coding})

    def read_codebook(self) -> ArrayFile:
        if self.codebook is None:
            raise CompressorError(f"{self.name} holds no codebook: it was split, not compressed")
        if isinstance(self.codebook, ArrayFile):
            return self.codebook
        codebook = codebooks.read(self.codebook)
        require(
            codebook.fingerprint == self.coding["codebook"],
            f"{self.name} was made with the codebook {self.coding['codebook'][:12]}, but "
            f"{self.codebook} is {codebook.fingerprint[:12]}",
        )
        return codebook

    def split_settings(self, given: Options) -> SplitSettings:
        """`given` may add what does not decide the cuts, or repeat what does."""
        require(self.cuts, f"{self.name} does not record how text is cut; pass a whole recipe")
        fixed = {key: self.cuts[key] for key in description.FLAGS if key in self.cuts}
        kind = self.cuts["segmentation"]
        # Launch scripts pass the settings of a transformer, which a hashed model does not record.
        passed_over = set(TRANSFORMER_SETTINGS) - fixed.keys() if kind == "entropy" else ()
        self._refuse_others(
            given, fixed, tuple(f for f in description.FLAGS if f not in passed_over)
        )
        if kind == BY_CODEBOOK:
            require(self.codebook, f"{self.name} was split by a recipe; name that recipe instead")
            fixed["codebook"] = str(self.codebook)
        if kind == "entropy":
            stored = {"entropy_model_path": self.model, "firstbyte_prob_path": self.prior}
            fixed |= {key: given.get(key) or path for key, path in stored.items()}
        else:
            self._refuse_others(given, {}, ("entropy_model_path",))
        settings = settings_from(SplitSettings, given, fixed)
        found = description.describe(settings)
        for key, flag, what in (
            ("entropy_model", "entropy_model_path", "model"),
            ("entropy_prior", "firstbyte_prob_path", "prior"),
        ):
            if found.get(key) != self.cuts.get(key):
                require(not given.get(flag), self._contradiction(flag, given.get(flag), what))
                raise CompressorError(
                    f"{self.name} was cut with a {what} that it does not hold (fingerprint "
                    f"{self.cuts[key][:12]}); pass that {what} as {flag}"
                )
        return settings

    def code_settings(self, given: Options) -> CodeSettings:
        """As `split_settings`, for the codes."""
        codebook = self.read_codebook()
        fixed = {flag: self.coding[flag] for flag in CODING_FLAGS}
        fixed["output_window_size"] = codebook.about["bits"]
        fixed["fuzzy"] = codebooks.is_fuzzy(codebook)
        if self.follows_flags:
            place = {"codebook": codebook.path and str(codebook.path)}
            model = {"compression_model_path": self.model}
            return settings_from(CodeSettings, model, given, fixed, place)
        self._refuse_others(given, fixed, tuple(fixed))
        prior = given.get("firstbyte_prob_path")
        for flag in ("codebook", "compression_model_path"):
            if given.get(flag):
                asked = CodeSettings(**fixed, firstbyte_prob_path=prior, **{flag: given[flag]})
                fits = codebooks.Request(asked).met_by(codebook)
                require(fits, self._contradiction(flag, given[flag], "codebook"))
        if prior:
            known = (codebook.about["source"].get("prior"), self.cuts.get("entropy_prior"))
            fits = storage.digest(priors.read(prior)) in known
            require(fits, self._contradiction("firstbyte_prob_path", prior, "prior"))
        fixed["codebook"] = str(self.codebook)
        return settings_from(CodeSettings, given, fixed)

    def check_output(self, label: str, job_settings: Options, codebook: str | None) -> None:
        """Refuse an output whose stored cuts or codes are not this recipe's."""
        stored = description.cuts_in(job_settings)
        expected = dict(self.cuts) if stored else {}
        if codebook and self.coding:
            stored |= {"codebook": codebook, **{flag: job_settings[flag] for flag in CODING_FLAGS}}
            expected |= self.coding
        for key, value in expected.items():
            require(
                stored.get(key) == value,
                f"{label} was not made by the recipe {self.name}: its {key} is "
                f"{str(stored.get(key))[:12]}, and the recipe's is {str(value)[:12]}",
            )

    def _refuse_others(self, given: Options, fixed: Options, flags: tuple[str, ...]) -> None:
        if self.follows_flags:
            return
        for flag in flags:
            if given.get(flag) not in (None, fixed.get(flag)):
                has = f"has {fixed[flag]}" if fixed.get(flag) is not None else "does not use it"
                remedy = "leave out one of the two"
                if self.name in bundled.MODELS:
                    path = "entropy" if flag in description.FLAGS else "compression"
                    remedy += f", or name only its model, as {path}_model_path={self.name}"
                raise CompressorError(
                    f"{flag}={given[flag]} contradicts the recipe {self.name}, which {has}; "
                    f"{remedy}"
                )

    def _contradiction(self, flag: str, value: object, what: str) -> str:
        return f"{flag}={value} contradicts the recipe {self.name}, which has another {what}"


def cuts_by_codebook(codebook: ArrayFile) -> Flags:
    """The description of the cuts of a codebook that needs no splitter."""
    return {"segmentation": BY_CODEBOOK, "cut_codebook": codebook.fingerprint}


def coding_of(codebook: ArrayFile, settings: CodeSettings | None = None) -> Flags:
    flags = {flag: getattr(settings or CodeSettings(), flag) for flag in CODING_FLAGS}
    return {"codebook": codebook.fingerprint, **flags}


def settings_from(kind: type[T], *layers: Options) -> T:
    """Later layers win. Keys that are no fields of these settings are passed over."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for layer in layers for key, value in layer.items() if key in names})
