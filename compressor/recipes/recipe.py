"""A recipe, and the settings that it stands for."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.coding import prior as priors
from compressor.errors import CompressorError, require
from compressor.settings import BY_CODEBOOK, CodeSettings, SplitSettings
from compressor.splitting import describing

CODING_FLAGS = ("iterative_compress", "force_padding_to_threshold")


@dataclass(frozen=True)
class Recipe:
    """`cuts` and `coding` decide the symbols. The paths only say where the files are now."""

    name: str
    cuts: dict[str, Any]  # as `describing` gives them; empty if an output did not record them
    coding: dict[str, Any]  # "codebook" (its fingerprint) and CODING_FLAGS; empty after a split
    codebook: Path | None = None
    model: str | None = None  # None is the bundled model, or one that is not stored
    prior: str | None = None

    @property
    def fingerprint(self) -> str:
        return storage.digest({"cuts": self.cuts, "coding": self.coding})

    def read_codebook(self) -> ArrayFile:
        if self.codebook is None:
            raise CompressorError(f"{self.name} holds no codebook: it was split, not compressed")
        codebook = codebooks.read(self.codebook)
        require(
            codebook.fingerprint == self.coding["codebook"],
            f"{self.name} was made with the codebook {self.coding['codebook'][:12]}, but "
            f"{self.codebook} is {codebook.fingerprint[:12]}",
        )
        return codebook

    def split_settings(self, given: Mapping[str, Any]) -> SplitSettings:
        """`given` may add what does not decide the cuts, or repeat what does."""
        require(self.cuts, f"{self.name} does not record how its text was cut")
        own = {key: self.cuts[key] for key in describing.FLAGS if key in self.cuts}
        self._refuse_others(given, own, describing.FLAGS)
        kind = self.cuts["segmentation"]
        if kind == BY_CODEBOOK:
            require(self.codebook, f"{self.name} was split by a recipe; name that recipe instead")
            own["codebook"] = str(self.codebook)
        if kind == "entropy":
            stored = {"entropy_model_path": self.model, "firstbyte_prob_path": self.prior}
            own |= {key: given.get(key) or path for key, path in stored.items()}
        else:
            self._refuse_others(given, {}, ("entropy_model_path",))
        settings = SplitSettings(**_fields_of(SplitSettings, given) | own)
        found = describing.describe(settings)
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

    def code_settings(self, given: Mapping[str, Any]) -> CodeSettings:
        """As `split_settings`, for the codes."""
        codebook = self.read_codebook()
        own = {flag: self.coding[flag] for flag in CODING_FLAGS}
        own["output_window_size"] = codebook.about["bits"]
        self._refuse_others(given, own, tuple(own))
        prior = given.get("firstbyte_prob_path")
        for flag in ("codebook", "compression_model_path"):
            if given.get(flag):
                asked = CodeSettings(**own, firstbyte_prob_path=prior, **{flag: given[flag]})
                fits = codebooks.Request(asked).met_by(codebook)
                require(fits, self._contradiction(flag, given[flag], "codebook"))
        if prior:
            known = (codebook.about["source"].get("prior"), self.cuts.get("entropy_prior"))
            fits = storage.digest(priors.read(prior)) in known
            require(fits, self._contradiction("firstbyte_prob_path", prior, "prior"))
        own["codebook"] = str(self.codebook)
        return CodeSettings(**_fields_of(CodeSettings, given) | own)

    def check_output(
        self, label: str, job_settings: Mapping[str, Any], codebook: str | None
    ) -> None:
        """Refuse an output whose stored cuts or codes are not this recipe's."""
        made = describing.cuts_in(job_settings)
        own = dict(self.cuts) if made else {}
        if codebook and self.coding:
            made |= {"codebook": codebook, **{flag: job_settings[flag] for flag in CODING_FLAGS}}
            own |= self.coding
        for key, value in own.items():
            require(
                made.get(key) == value,
                f"{label} was not made by the recipe {self.name}: its {key} is "
                f"{str(made.get(key))[:12]}, and the recipe's is {str(value)[:12]}",
            )

    def _refuse_others(
        self, given: Mapping[str, Any], own: Mapping[str, Any], flags: tuple[str, ...]
    ) -> None:
        for flag in flags:
            if given.get(flag) not in (None, own.get(flag)):
                has = f"has {own[flag]}" if own.get(flag) is not None else "does not use it"
                raise CompressorError(
                    f"{flag}={given[flag]} contradicts the recipe {self.name}, which {has}; leave "
                    "out one of the two"
                )

    def _contradiction(self, flag: str, value: object, what: str) -> str:
        return f"{flag}={value} contradicts the recipe {self.name}, which has another {what}"


def _fields_of(settings: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    return {field.name: given[field.name] for field in fields(settings) if field.name in given}
