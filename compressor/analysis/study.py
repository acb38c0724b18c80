"""A sample of a corpus with its symbols, and the figures that describe them."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from compressor import bundled
from compressor.analysis import comparison, peers
from compressor.analysis.sample import Item, Sample
from compressor.coding.fuzzy import FuzzyCoder
from compressor.corpus import inputs
from compressor.corpus.documents import (
    Document,
    documents_for,
    documents_without_recipe,
    stored_recipe,
)
from compressor.errors import CompressorError, require
from compressor.evaluation import evaluate
from compressor.evaluation.evaluate import Evaluation
from compressor.evaluation.settings import JudgeSettings
from compressor.kernels.arrays import Array
from compressor.models.checkpoint import locate
from compressor.outputs import added_fields, kept_scores
from compressor.outputs.sources import settings_of
from compressor.records import record, sampling
from compressor.records.record import Record
from compressor.records.source import ReadSettings
from compressor.settings import SplitSettings, given_options
from compressor.splitting.description import describe
from compressor.storage import StrPath
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter
from compressor.tokenizing.tokenizer import Tokenizer
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
_NAME_FIELDS = ("path", "id", "url", "title")
_LONGEST_VALUE = 512


class Study(Sample):
    """A sample of a corpus with its symbols. Make one with `Study.load`."""

    @classmethod
    def load(
        cls,
        path: StrPath | None = None,
        *,
        sample_bytes: int | None = 2_000_000,
        model: StrPath | None = None,
        text_key: str | None = None,
        recipe: StrPath | None = None,
        input_format: str = "auto",
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        base_global_quantile: float | None = None,
        base_monotonic_quantile: float | None = None,
        global_threshold: float | None = None,
        monotonic_threshold: float | None = None,
    ) -> "Study":
        """Sample an output, with its stored symbols, or plain text.

        Args:
            path: Any input; by default the bundled sample.
            sample_bytes: About how much to read. None reads everything.
            model: The model that scores; by default the one that cut the output.
            recipe: What codes plain text. An output must have been made by it.
            text_key: This, `input_format`, `include` and `exclude` are the reading flags.
            global_threshold: With this, `monotonic_threshold`, `base_global_quantile` or
                `base_monotonic_quantile`, the text is cut again. Kept scores are used for that.
        """
        rules = given_options(SplitSettings, locals())
        how = ReadSettings(**given_options(ReadSettings, locals()))
        name = str(bundled.SAMPLE_TEXT if path is None else path)
        sources = inputs.find(name, how)
        job, stored = next(filter(None, map(settings_of, sources)), {}), stored_recipe(sources)
        model = None if model is None else os.fspath(model)
        asked = None if recipe is None else resolve({"recipe": recipe})
        flags = rules | {"entropy_model_path": model}
        if asked is not None and "entropy_model" in asked.cuts:
            flags["recipe"] = recipe
        elif stored and model and locate(model).fingerprint == job.get("entropy_model"):
            stored, flags = replace(stored, model=model), rules
        scored_by = stored if stored and stored.model and stored.can_cut else None
        split = resolve(flags, stored=scored_by, fixed="nothing", codes=False).split_settings()
        if job.get("entropy_model") not in (None, locate(split.entropy_model_path).fingerprint):
            log.warning("Another model split %s: scores and cuts will differ from its own", name)
        coded = "output_window_size" in job
        if asked is not None:
            reader = documents_for(sources, Tokenizer(asked, None, Codec.of(asked, {})))
        else:
            reader = documents_without_recipe(sources, None, Splitter(split))
        sampled = list(sampling.sample(sources, kept_scores.stored_size(sources, sample_bytes)))
        is_whole = next(islice(sampling.sample(sources, None), len(sampled), None), None) is None
        mark = kept_scores.mark_of(describe(split))
        items = [
            _item(document, number, mark, "keep_scores" in job)
            for number, document in enumerate(reader.read(sampled))
            if document and len(document.symbols)
        ]
        require(items, f"{name} has no text")
        unnamed = "stored" if job else model or bundled.DEFAULT_MODEL
        has_recipe = asked or (coded and not reader.codec.coder.suits_any_cuts)
        known = reader.tokenizer.recipe if has_recipe else None
        study = cls(items, reader.codec, split, known, asked.name if asked else unnamed, is_whole)
        return study._cut_again() if rules else study

    def _cut_again(self) -> "Study":
        require(not self.codec.coder.finds_cuts, "this recipe cuts by no scores")
        starts = [self.splitter.cut(scores) for scores in self.scores]
        coded = self.codec.encode_batch([item.text for item in self.items], starts)
        items = [
            replace(item, symbols=symbols, starts=cuts)
            for item, symbols, cuts in zip(self.items, coded, starts, strict=True)
        ]
        return replace(self, items=items, name="cut again")

    def summary(self) -> dict[str, str]:
        """The main figures in words, by their titles."""
        ratio, codes = self.text_bytes / len(self.symbols), self.symbols[self.symbols >= 256]
        low, middle, high = np.quantile([item.ratio for item in self.items], (0.1, 0.5, 0.9))
        used, room = len(np.unique(codes)), self.codec.vocab_size - 256
        extent = "the whole input" if self.is_whole else "only a part of the input"
        return {
            "Sample": f"{len(self.items):,} documents, {self.text_bytes:,} bytes: {extent}",
            "Bytes per symbol": f"{ratio:.2f} (higher is denser)",
            "By document": f"median {middle:.2f}; 10th to 90th percentile {low:.2f} to {high:.2f}",
            "Bits per byte": f"{self.codec.pack_bits / ratio:.2f} stored, at "
            f"{self.codec.pack_bits} bits a symbol (lower is denser)",
            "Raw symbols": f"{1 - len(codes) / len(self.symbols):.2%}",
            "Codes used": f"{used:,} of {room:,} ({used / room:.0%})",
        }

    def compare(
        self,
        recipes: Iterable[str] = peers.RECIPES,
        tokenizers: Iterable[str] = (),
        *,
        fuzzy: bool = False,
        by: str | None = None,
        mixing_rate: float = comparison.MIXING_RATE,
        groups: int = comparison.MOST_GROUPS,
    ) -> comparison.Comparison:
        """The study's symbols beside those of other compressors and gzip, as `inspect` shows them.

        Args:
            recipes: The names or folders of other recipes.
            tokenizers: Hugging Face names or tokenizer.json files; by default two regex BPEs.
            fuzzy: Whether to add the fuzzy codes of the study's model.
            by: A field to group the documents by. "input_file" groups them by their files.
            mixing_rate: The share of compressed documents, for the ratio in a mix.
            groups: How many of the largest groups to show apart.
        """
        chosen = [*peers.rivals(self, recipes, tokenizers, fuzzy), peers.GZIP]
        return comparison.compare(self, chosen, by, mixing_rate, groups)

    def require_field(self, name: str) -> None:
        """Internal: refuse a field that no document has."""
        found = sorted({key for item in self.items for key in item.fields})
        require(name in found, f"no document has a short field {name!r}; there are {found[:20]}")

    def extremes(self, count: int = 5) -> tuple[list[Item], list[Item]]:
        """The `count` documents that compress best, and those that compress worst."""
        ranked = sorted(self.items, key=lambda item: -item.ratio)
        return ranked[:count], ranked[::-1][:count]

    def windows(self, item: Item) -> Array:
        """[windows, 2]: where each starts and ends."""
        if isinstance(coder := self.codec.coder, FuzzyCoder):
            ends = coder.window_ends(item.symbols, item.text, item.starts)
            return np.stack((np.append(0, ends[:-1]), ends), axis=1)
        return np.unique(self.codec.offsets(item.symbols), axis=0)

    def window_lengths(self) -> Array:
        """The bytes in each window of the sample."""
        return np.concatenate([np.diff(self.windows(item))[:, 0] for item in self.items])

    def ratio_by_quantile(self, quantiles: Iterable[float]) -> dict[float, float]:
        """Bytes per symbol when each document is cut at each of `quantiles` of its scores."""
        return {quantile: self._ratio(quantile) for quantile in quantiles}

    def ratio_by_threshold(self, thresholds: Iterable[float]) -> dict[float, float]:
        """Bytes per symbol when the score is cut at each of `thresholds`, in bits."""
        return {bits: self._ratio(global_threshold=bits) for bits in thresholds}

    def judge(self, recipes: Iterable[str] = (), tokenizers: Iterable[str] = ()) -> Evaluation:
        """How well an n-gram model learns the sample from the study's symbols, and from those of
        `recipes` and `tokenizers`, as for `compare`."""
        chosen = peers.rivals(self, recipes, tokenizers)
        train, test = evaluate.divide([item.text for item in self.items], None, chosen)
        return evaluate.compare(chosen, train, test, JudgeSettings())

    def _ratio(self, quantile: float | None = None, global_threshold: float | None = None) -> float:
        """A fitted or fuzzy codebook gives way to the model's."""
        codec, splitter = self.codec, self.splitter
        if not (codec.coder.suits_any_cuts and codec.coder.is_lossless):
            codec = self.model_codec()
        if global_threshold is not None:
            no_rise = replace(self.split, monotonic_threshold=None, base_monotonic_quantile=1.0)
            splitter = Splitter(replace(no_rise, global_threshold=global_threshold))
        starts = [splitter.cut(scores, quantile) for scores in self.scores]
        coded = codec.encode_batch([item.text for item in self.items], starts)
        return self.text_bytes / sum(map(len, coded))


def _item(document: Document, number: int, mark: str, has_bits: bool) -> Item:
    text = document.raw().tobytes()
    hidden = (
        *added_fields.TRAINER_KEYS,
        added_fields.SEGMENTS,
        added_fields.DROPPED,
        document.codec.field_name,
        *kept_scores.FIELDS["bytes"][1:],
    )
    shown = {key: value for key, value in document.fields.items() if key not in hidden}
    values = dict(_short_values(shown))
    name = next((str(values[key]) for key in _NAME_FIELDS if key in values), f"document {number}")
    source, raw = document.where
    values.setdefault("input_file", without_secrets(source.label))
    try:
        scores = kept_scores.scores_in(document.fields, len(text), mark)
    except CompressorError as problem:
        raise CompressorError(f"{source.where(raw)}: {problem}") from None
    bits = kept_scores.read_bits(document.fields) if has_bits or scores is not None else None
    item = Item(name, text, document.symbols, values, scores=scores, bits_per_byte=bits)
    return item if document.starts is None else replace(item, starts=document.starts)


def _short_values(fields: Record, outer: str = "") -> Iterator[tuple[str, object]]:
    for key, value in fields.items():
        if bytes(memoryview(value)[:1]) == b"{":
            with suppress(CompressorError):
                yield from _short_values(record.parse(bytes(value)), f"{outer}{key}.")
        if len(value) < _LONGEST_VALUE:
            yield outer + key, json.loads(bytes(value))
