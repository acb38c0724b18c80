"""What decides the cuts and the codes. Fields are named as the flags; checks run on creation."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, TypeVar

from compressor.errors import require
from compressor.ids import FIRST_CODE, codes_within
from compressor.option_names import option
from compressor.scores import SCORES, Score

T = TypeVar("T")
# Settings by name, as a manifest or a config stores them; and as a caller passes them on.
Flags = dict[str, Any]
Options = Mapping[str, Any]

MAX_WINDOW_BYTES = 64
DEFAULT_BITS = 16
LEAST_VOCAB_SIZE = 512
MAX_LISTED_BITS = 20  # wider windows have no full codebook; the model runs while coding

USUAL_QUANTILE = 0.90
BLT_THRESHOLD = 1.335442066192627 / math.log(2)  # BLT's own default, which it gives in nats
SCORERS = ("model", "blt")
KEPT_SCORES = ("document", "bytes", "none")
SEGMENTATIONS = ("entropy", "lines", "fixed", "none")
BY_CODEBOOK = "codebook"  # a fitted recipe's segmentation: each of its windows is a segment
PRECISIONS = ("auto", "fp32", "bf16", "exact")
# The fields of SplitSettings that, with the model and prior, decide the scores.
SCORING_SETTINGS = ("scorer", "score", "chunk_size", "apply_line_split", "precision")
# Those that decide where entropy cuts fall, in the order that manifests list them.
CUT_SETTINGS = (
    "scorer",
    "score",
    "base_global_quantile",
    "base_monotonic_quantile",
    "global_threshold",
    "monotonic_threshold",
    "chunk_size",
    "apply_line_split",
    "precision",
)
RULE_SETTINGS = (
    "base_global_quantile",
    "base_monotonic_quantile",
    "global_threshold",
    "monotonic_threshold",
)
# The ones that mean nothing to a hashed model: it has one exact way to score.
TRANSFORMER_SETTINGS = ("scorer", "chunk_size", "apply_line_split", "precision")
CODING_FLAGS = ("iterative_compress", "force_padding_to_threshold")
SWITCHES = ("apply_line_split", *CODING_FLAGS)  # which the published launch scripts turn on
CHUNK_SETTINGS = ("chunk_size", "apply_line_split")  # which --scorer blt does not use


def default_pack_bits(bits: int) -> int:
    return bits if bits <= MAX_LISTED_BITS else max(n for n in range(1, 17) if bits % n == 0)


def given_options(settings: type, arguments: Options) -> Flags:
    """The arguments of a loader that are fields of these settings, less those left at None."""
    names = (field.name for field in fields(settings))
    return {name: arguments[name] for name in names if arguments.get(name) is not None}


def settings_from(kind: type[T], *layers: Options) -> T:
    """Later layers win. Keys that are no fields of these settings are passed over."""
    names = {field.name for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: value for layer in layers for key, value in layer.items() if key in names})


def differences(was: Options, now: Options) -> list[str]:
    """Each setting that has changed, in words. Fingerprints are cut short."""
    changed = (name for name in {**was, **now} if was.get(name) != now.get(name))
    return [f"{key} was {was.get(key)!s:.16} and is now {now.get(key)!s:.16}" for key in changed]


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    require(value in choices, f"{option(name)} must be one of {', '.join(choices)}, not {value!r}")


def check_at_least(least: int, **values: int | None) -> None:
    for name, value in values.items():
        require(isinstance(value, Real | None), f"{option(name)} must be a number, not {value!r}")
        require(
            value is None or value >= least, f"{option(name)} must be at least {least}, not {value}"
        )


def check_device(device: str) -> None:
    require(
        re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device),
        f"{option('device')} must be auto, cpu, mps, cuda or cuda:N, not {device!r}",
    )


def check_quantile(name: str, value: float) -> None:
    require(isinstance(value, Real), f"{option(name)} must be a number, not {value!r}")
    hint = f"; did you mean {value / 100:g}?" if 1 < value <= 100 else ""
    require(0 <= value <= 1, f"{option(name)} must be between 0 and 1, not {value:g}{hint}")


def shares_of(weights: tuple[float, ...], inputs: int) -> list[float]:
    """The weights as shares that add up to 1."""
    require(
        len(weights) in (0, inputs), f"give {option('weight')} once for each input, or not at all"
    )
    require(all(0 < weight < math.inf for weight in weights), f"{option('weight')} must be above 0")
    weights = weights or (1.0,) * inputs
    return [weight / sum(weights) for weight in weights]


@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    entropy_model_path: str | None = None
    firstbyte_prob_path: str | None = None
    segmentation: str = "entropy"
    scorer: str | None = None  # these four get their defaults in `completed`
    score: str | None = None
    base_global_quantile: float | None = None
    base_monotonic_quantile: float | None = None
    global_threshold: float | None = None
    monotonic_threshold: float | None = None
    chunk_size: int = 128
    apply_line_split: bool = True
    segment_size: int = 16
    precision: str = "auto"
    device: str = "auto"
    max_entropy_batch_size: int | None = None
    num_threads: int | None = None
    codebook: str | None = None  # set by a fitted recipe

    def __post_init__(self) -> None:
        if self.segmentation != BY_CODEBOOK or self.codebook is None:
            check_choice("segmentation", self.segmentation, SEGMENTATIONS)
        check_choice("scorer", self.scorer or "model", SCORERS)
        if self.score is not None:
            check_choice("score", self.score, tuple(SCORES))
        check_choice("precision", self.precision, PRECISIONS)
        check_device(self.device)
        for name in ("base_global_quantile", "base_monotonic_quantile"):
            if getattr(self, name) is not None:
                check_quantile(name, getattr(self, name))
        for name in ("global_threshold", "monotonic_threshold"):
            require(not math.isnan(getattr(self, name) or 0), f"{option(name)} must be a number")
        check_at_least(
            1,
            chunk_size=self.chunk_size,
            segment_size=self.segment_size,
            max_entropy_batch_size=self.max_entropy_batch_size,
            num_threads=self.num_threads,
        )

    def completed(self, usual_score: str = "surprisal", is_blt: bool = False) -> "SplitSettings":
        """A copy with its defaults filled in. They depend on the kind of model and on the score.

        Pieces and words are cut at a fixed threshold and not by their rise, so that a cut does not
        depend on the rest of its document. Bytes are cut at both quantiles, as the published method
        does. BLT's model is scored and cut as BLT does.
        """
        scorer = self.scorer or ("blt" if is_blt else "model")
        if scorer == "blt":
            require(is_blt, f"{option('scorer', 'blt')} needs an entropy model of BLT")
            require(
                self.precision != "exact",
                f"{option('precision', 'exact')} needs {option('scorer', 'model')}",
            )
        score = self.score or ("entropy" if scorer == "blt" else usual_score)
        usual = BLT_THRESHOLD if (scorer, score) == ("blt", "entropy") else SCORES[score].threshold
        level, rise = self.base_global_quantile, self.base_monotonic_quantile
        threshold = self.global_threshold
        if level is None and threshold is None:
            threshold = usual
        if rise is None:
            rise = USUAL_QUANTILE if usual is None else 1.0
        return replace(
            self,
            scorer=scorer,
            score=score,
            base_global_quantile=USUAL_QUANTILE if level is None else level,
            base_monotonic_quantile=rise,
            global_threshold=threshold,
        )

    @property
    def score_kind(self) -> Score:
        return SCORES[self.score or "surprisal"]

    @property
    def uses_quantiles(self) -> bool:
        """Whether a cut depends on the text after it."""
        rules = (
            (self.global_threshold, self.base_global_quantile),
            (self.monotonic_threshold, self.base_monotonic_quantile),
        )
        return self.segmentation == "entropy" and any(t is None and q != 1 for t, q in rules)

    @property
    def is_causal(self) -> bool:
        """Whether the bytes before a byte decide if it opens a segment."""
        if self.segmentation == "entropy":
            return self.score_kind.of_byte == "entropy" and not self.uses_quantiles
        return self.segmentation != BY_CODEBOOK


@dataclass(frozen=True, kw_only=True)
class CodeSettings:
    compression_model_path: str | None = None
    firstbyte_prob_path: str | None = None
    codebook: str | None = None
    output_window_size: int | None = None  # the codebook's, if one is named; else 16
    iterative_compress: bool = True
    force_padding_to_threshold: bool = True
    device: str = "auto"
    max_compression_batch_size: int = 256
    fuzzy: bool = False

    def __post_init__(self) -> None:
        bits = self.output_window_size
        require(
            bits is None or bits in range(8, 65),
            f"{option('output_window_size')} must be from 8 to 64 bits, not {bits!r}",
        )
        require(
            not self.fuzzy or (bits or 0) <= MAX_LISTED_BITS,
            f"{option('fuzzy')} takes an {option('output_window_size')} of 8 to "
            f"{MAX_LISTED_BITS} bits, not {bits}",
        )
        check_device(self.device)
        check_at_least(1, max_compression_batch_size=self.max_compression_batch_size)


@dataclass(frozen=True, kw_only=True)
class CodebookSize:
    """How large a new codebook is. Either field follows from the other."""

    vocab_size: int | None = None
    output_window_size: int | None = None

    def __post_init__(self) -> None:
        CodeSettings(output_window_size=self.output_window_size)
        if self.vocab_size is not None:
            bits = self.output_window_size or MAX_LISTED_BITS
            require(
                bits <= MAX_LISTED_BITS,
                f"{option('vocab_size')} needs windows of up to {MAX_LISTED_BITS} bits, not {bits}",
            )
            largest = FIRST_CODE + (1 << bits)
            require(
                LEAST_VOCAB_SIZE <= self.vocab_size <= largest,
                f"{option('vocab_size')} must be from {LEAST_VOCAB_SIZE} to {largest:,}, not "
                f"{self.vocab_size}",
            )

    @property
    def bits(self) -> int:
        if self.output_window_size is None and self.vocab_size is not None:
            return max(8, (self.codes - 1).bit_length())
        return self.output_window_size or DEFAULT_BITS

    @property
    def codes(self) -> int:
        return codes_within(self.bits) if self.vocab_size is None else self.vocab_size - FIRST_CODE
