"""Splitter: text to scores to segment starts."""

import codecs
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from compressor import telemetry
from compressor.coding import prior as priors
from compressor.coding.coder import TextCoder
from compressor.coding.piece_kernel import MOST_BYTES
from compressor.errors import CompressorError, require
from compressor.kernels import cuts
from compressor.kernels.arrays import Array, CutRules, Ragged
from compressor.models.checkpoint import bundled_name, locate
from compressor.scores import SCORES
from compressor.settings import BY_CODEBOOK, SplitSettings, check_at_least, given_options
from compressor.splitting import methods, patches
from compressor.splitting.pieces import Cutter
from compressor.splitting.scoring import (
    cut_documents,
    cut_rules,
    first_byte_scores,
    rule_of,
    score_documents,
    with_first_bytes,
)
from compressor.splitting.streaming import CutStream
from compressor.storage import StrPath
from compressor.text import Text, as_array, as_batch, as_flat
from compressor.threads import default_threads
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve


class Splitter:
    """Cuts text where a byte model is surprised. Each document is scored and cut by itself."""

    def __init__(self, settings: SplitSettings) -> None:
        """Use `Splitter.load`."""
        self._loaded: dict[int, methods.Engine] = {}  # by process id
        self._fingerprint = None
        self._method = methods.choose(settings)
        if self._method is None:
            self.settings = settings.completed()
        else:
            self._checkpoint = locate(settings.entropy_model_path)
            self.settings = self._checkpoint.completed(settings)
            if self.settings.scorer != "blt":
                self._checkpoint.check_chunk_size(settings.chunk_size)
            self._prior = priors.for_model(self._checkpoint, settings.firstbyte_prob_path)
            self._first_byte = first_byte_scores(self._prior, self.settings.score_kind.of_byte)
            self._fingerprint = self._checkpoint.fingerprint
        self._rules = cut_rules(self.settings)
        self._direct: WeakKeyDictionary[Codec, TextCoder | None] = WeakKeyDictionary()
        self._codec = None
        if settings.segmentation == BY_CODEBOOK:
            self._codec = Codec.load(codebook=settings.codebook)

    @classmethod
    def load(
        cls,
        path: StrPath | None = None,
        *,
        entropy_model_path: str | None = None,
        firstbyte_prob_path: str | None = None,
        segmentation: str | None = None,
        scorer: str | None = None,
        score: str | None = None,
        base_global_quantile: float | None = None,
        base_monotonic_quantile: float | None = None,
        global_threshold: float | None = None,
        monotonic_threshold: float | None = None,
        chunk_size: int | None = None,
        apply_line_split: bool | None = None,
        segment_size: int | None = None,
        precision: str | None = None,
        device: str | None = None,
        max_entropy_batch_size: int | None = None,
        num_threads: int | None = None,
    ) -> "Splitter":
        """The splitter of fast-v2, or that of a recipe, an output or a model.

        An option that is left out has the recipe's value, or else the default of the commands.

        Args:
            path: A bundled recipe's name, or a folder.
            entropy_model_path: The model that scores, in place of `path`.
            firstbyte_prob_path: The prior that scores a text's first byte.
            segmentation: "entropy"; or "lines", "fixed" or "none", which need no model.
            scorer: "model" scores in chunks, and "blt" as BLT does.
            score: "piece", "word", "surprisal" or "entropy".
            base_global_quantile: Cut where the score is above this quantile of its document's.
            base_monotonic_quantile: The same for its rise from the byte before. 1 turns a rule off.
            global_threshold: Cut where the score is above so many bits.
            monotonic_threshold: The same for its rise.
            chunk_size: How many bytes a transformer scores at a time.
            apply_line_split: Whether a chunk also ends after each newline.
            segment_size: The bytes in a "fixed" segment.
            precision: A transformer's arithmetic: "auto", "fp32", "bf16" or "exact".
            device: Where the model runs, such as "cpu" or "cuda".
            max_entropy_batch_size: The most chunks that it takes at once.
            num_threads: The CPU threads to use; by default every core.
        """
        options = given_options(SplitSettings, locals())
        SplitSettings(**options)  # refuses a bad value
        return loaded(resolve(options | {"recipe": path}, codes=False).split_settings(options))

    @property
    def num_parameters(self) -> int:
        """The model's size, counting only the byte ids of its vocabulary; 0 if none is used."""
        return self._engine().num_parameters if self._method else 0

    @property
    def device(self) -> str:
        """Where its model runs."""
        return self._engine().scorer.device if self._method else "cpu"

    def scores(self, text: Text) -> Array:
        """One float32 score, in bits, for each UTF-8 byte of `text`."""
        return self.scores_batch([text])[0]

    def scores_batch(self, texts: Iterable[Text]) -> list[Array]:
        """`scores` for each of `texts`."""
        return self._score(Ragged.of_texts(as_batch(texts)), self._threads()).rows()

    def split(self, text: Text) -> Array:
        """The byte offsets at which the segments of `text` start. The first is 0."""
        return self.split_joined(Ragged.of_one(as_array(text)), 1).values

    def split_batch(self, texts: Iterable[Text]) -> list[Array]:
        """`split` for each of `texts`, on every core."""
        return self.split_joined(Ragged.of_texts(as_batch(texts))).rows()

    def split_joined(self, texts: Ragged, threads: int | None = None) -> Ragged:
        """For a job: `split_batch` in arrays."""
        threads = threads or self._threads()
        if len(texts.values) < MOST_BYTES and (cutter := self._cutter):
            with telemetry.span("scoring", len(texts.values)):
                return cutter.split(texts, threads)
        if self._method:
            return cut_documents(self._score(texts, threads), self._rules, threads)
        if (codec := self._codec) is not None:
            coded = codec.encode_joined(texts, None, threads).rows()
            return Ragged.of_integers([codec.offsets(symbols)[:, 0].copy() for symbols in coded])
        return Ragged.of_integers([self._plain_starts(text) for text in texts.rows()])

    def scores_and_bits(self, texts: Ragged, threads: int | None = None) -> tuple[Ragged, Array]:
        """For a job: the scores, and each text's mean surprisal."""
        threads, scorer = threads or self._threads(), self._engine().scorer
        kind, by_prior = self.settings.score_kind, first_byte_scores(self._prior, "surprisal")
        with telemetry.span("scoring", len(texts.values), scorer.device):
            if kind.of_byte == "entropy":
                entropies, found = scorer.score_both(texts, threads)
                scores = with_first_bytes(texts, entropies, scorer, self._first_byte)
                surprisals = with_first_bytes(texts, found, scorer, by_prior)
            else:
                scores = surprisals = score_documents(texts, scorer, by_prior, kind, threads)
                if not kind.adds_up:
                    by_byte = SCORES["surprisal"]
                    surprisals = score_documents(texts, scorer, by_prior, by_byte, threads)
        return scores, cuts.means(*surprisals)

    def cut_joined(self, scores: Ragged, threads: int | None = None) -> Ragged:
        """For a job: `cut` for each text. It loads no model."""
        return cut_documents(scores, self._rules, threads or self._threads())

    def _score(self, texts: Ragged, threads: int) -> Ragged:
        scorer = self._engine().scorer
        with telemetry.span("scoring", len(texts.values), scorer.device):
            return score_documents(
                texts, scorer, self._first_byte, self.settings.score_kind, threads
            )

    def _threads(self) -> int:
        return self.settings.num_threads or default_threads()

    def patch_lengths(
        self,
        texts: Iterable[Text],
        seq_len: int | None = None,
        *,
        max_patch_length: int | None = None,
    ) -> Array:
        """The `patch_lengths` of the BLT in `transformers`, with a row for each of `texts`.

        They fit rows of `seq_len` ids: bos, a text's bytes, and any eos or padding. By default the
        longest text just fits. A patch longer than `max_patch_length` is divided.
        """
        check_at_least(1, seq_len=seq_len, max_patch_length=max_patch_length)
        self._require_causal()
        batch = as_batch(texts)
        width = seq_len or 1 + max(map(len, batch), default=0)
        # One more byte shows whether the next opens a patch. Which byte it is makes no difference.
        starts = self.split_batch([text[: width - 1] + b"?" for text in batch])
        return patches.patch_lengths(starts, width, max_patch_length)

    def stream(self) -> CutStream:
        """Cuts one text as it is generated, at a constant cost for each byte."""
        self._require_causal()
        if self._method is None:
            return CutStream(self.settings, self._rules, None, 0)
        scorer = self._engine().scorer
        follow = scorer.follower()
        first = follow(b"") if scorer.scores_first_byte else float(self._first_byte[0])
        return CutStream(self.settings, self._rules, follow, first)

    def _require_causal(self) -> None:
        require(
            self.settings.is_causal,
            "these cuts depend on bytes that are yet to be predicted, and would give them away. "
            "Load the Splitter with score='entropy', a global_threshold, and "
            "base_monotonic_quantile=1 or a monotonic_threshold",
        )

    def is_implied_by(self, codec: Codec) -> bool:
        """Whether the codec's windows end at these cuts anyway, so that it needs no starts."""
        return self._codec is not None and self._codec.fingerprint == codec.fingerprint

    def direct(self, codec: Codec) -> TextCoder | None:
        """What cuts text as this does, and codes it as the codec does, in one call of a kernel."""
        if self.is_implied_by(codec):
            return codec.uncut
        if codec not in self._direct:
            cutter = self._cutter if codec.is_packed_as_usual else None
            self._direct[codec] = (
                codec.coder.cutting(cutter.edges, cutter.model) if cutter else None
            )
        return self._direct[codec]

    @property
    def _cutter(self) -> Cutter | None:
        return self._engine().cutter if self._method and self._checkpoint.is_hashed else None

    def cut(self, scores: ArrayLike, quantile: float | None = None) -> Array:
        """The starts for `scores` that are at hand, by the settings or at another `quantile`."""
        return cuts.segment_starts(_checked(scores), self._rules_at(quantile))

    def thresholds(self, scores: ArrayLike, quantile: float | None = None) -> tuple[float, float]:
        """The score and the rise above which `cut` cuts, given the same `scores` and `quantile`."""
        return cuts.thresholds(_checked(scores), self._rules_at(quantile))

    def _rules_at(self, quantile: float | None) -> CutRules:
        if quantile is None:
            return self._rules
        rise = quantile if self.settings.score_kind.threshold is None else 1.0
        return cut_rules(SplitSettings(base_global_quantile=quantile, base_monotonic_quantile=rise))

    def settled_bytes(self, text: bytes) -> int:
        """How much of a text keeps its cuts as it grows. Its last piece or word may gain one."""
        if self._method is None or (rule := rule_of(self.settings.score_kind)) is None:
            return len(text)
        whole_characters = codecs.utf_8_decode(text, "surrogateescape", False)[1]
        text = text[:whole_characters]
        last = int(rule.starts(text).max(initial=0))
        return len(text) if last in self.split(text) else last

    def _plain_starts(self, data: Array) -> Array:
        if self.settings.segmentation == "lines" and len(data):
            return np.append(0, np.flatnonzero(data[:-1] == ord("\n")) + 1)
        fixed = self.settings.segmentation == "fixed"
        return np.arange(0, len(data), self.settings.segment_size if fixed else len(data) + 1)

    def _engine(self) -> methods.Engine:
        """The loaded model. Each process loads its own: threads, locks and CUDA state do not
        survive a fork."""
        if self._method is None:
            kind = self.settings.segmentation
            raise CompressorError(f"segmentation={kind!r} uses no model, so it has no scores")
        pid = os.getpid()
        if pid not in self._loaded:
            with telemetry.span("model_load"):
                engine = self._method.load(self._checkpoint, self._prior, self.settings)
                self._loaded.setdefault(pid, engine)
        return self._loaded[pid]

    def __reduce__(self) -> tuple[object, ...]:
        """Settings and hashes only: small, and the same in every run, as `datasets` caches need."""
        if self._codec is not None:
            return _restore_by_codebook, (self.settings, self._codec)
        if self._fingerprint is None:
            return Splitter, (self.settings,)
        return _restore, (self.settings, self._fingerprint, self._first_byte.tobytes())

    def __repr__(self) -> str:
        return f"<Splitter by {self.settings.segmentation}, model {str(self._fingerprint)[:12]}>"


def loaded(settings: SplitSettings) -> Splitter:
    """A splitter whose model is read now, so that a bad one is refused before any work."""
    splitter = Splitter(settings)
    _ = splitter.num_parameters
    return splitter


def _restore(settings: SplitSettings, fingerprint: str, first_byte: bytes) -> Splitter:
    model = settings.entropy_model_path or bundled_name(fingerprint)
    splitter = Splitter(replace(settings, entropy_model_path=model))
    require(
        (splitter._fingerprint, splitter._first_byte.tobytes()) == (fingerprint, first_byte),
        "the model or prior has changed since this Splitter was pickled",
    )
    return splitter


def _restore_by_codebook(settings: SplitSettings, codec: Codec) -> Splitter:
    """The codec comes along because its own pickle refuses a codebook that has changed."""
    return Splitter(settings)


def encode_texts(
    splitter: Splitter, codec: Codec, texts: Sequence[bytes], threads: int | None = None
) -> list[Array]:
    joined = Ragged.of_texts(texts)
    if len(joined.values) < MOST_BYTES and (direct := splitter.direct(codec)):
        with telemetry.span("coding", len(joined.values)):
            return direct.encode_batch(joined, threads or default_threads()).rows()
    starts = None if splitter.is_implied_by(codec) else splitter.split_joined(joined, threads)
    return codec.encode_joined(joined, starts, threads).rows()


def _checked(scores: ArrayLike) -> Array:
    refusal = "scores must be flat and finite"
    array = np.ascontiguousarray(as_flat(scores, "biuf", refusal), np.float32)
    require(np.isfinite(array).all(), refusal)
    return array
