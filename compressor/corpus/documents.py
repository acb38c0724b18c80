"""Records as their two forms: raw bytes, and symbols that are read or made on the fly."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from numpy.typing import DTypeLike

from compressor.coding import codebooks
from compressor.coding.piece_kernel import MOST_BYTES
from compressor.coding.stored_symbols import choose_pack_bits
from compressor.corpus.verify import checked_texts
from compressor.errors import BadRecord, CompressorError, require
from compressor.kernels.arrays import Array, Ragged
from compressor.models.checkpoint import bundled_name
from compressor.outputs import added_fields, folder_codebook
from compressor.outputs.manifest import Counts
from compressor.outputs.sources import (
    OutputSource,
    manifests_of,
    output_named,
    recipe_of,
    settings_of,
)
from compressor.recipes.recipe import Recipe, coding_of
from compressor.records import reading, record, sampling
from compressor.records.source import RawRecord, Source
from compressor.settings import Flags
from compressor.storage import path_of
from compressor.text import as_array
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter, encode_texts
from compressor.tokenizing.tokenizer import Tokenizer

_ANY_RECORD = RawRecord(b"", 0, 0)


@dataclass
class Document:
    fields: record.Record
    codec: Codec
    where: tuple[Source, RawRecord]
    text: bytes | None = None  # None if it was dropped
    starts: Array | None = None
    symbols: Array = field(init=False)

    def raw(self) -> Array:
        if self.text is None:
            try:
                self.text = _decoded_text(self)
            except CompressorError as problem:
                raise self.where[0].fault(self.where[1], problem) from None
        return as_array(self.text)


def stored_recipe(sources: Sequence[Source]) -> Recipe | None:
    """That of the first output with symbols; else that of the first splits."""
    coded_first = sorted(sources, key=lambda source: source.codebook is None)
    return next(filter(None, map(recipe_of, coded_first)), None)


def documents_for(sources: Sequence[Source], tokenizer: Tokenizer) -> "Documents":
    """Plain text is coded by the tokenizer, and outputs must have been made by its recipe."""
    _refuse_repeats(sources)
    by_recipe = {m.recipe_fingerprint: source for source in sources for m in manifests_of(source)}
    for stored in filter(None, map(recipe_of, by_recipe.values())):
        tokenizer.recipe.refuse_another(stored)
    return Documents(tokenizer)


def documents_without_recipe(
    sources: Sequence[Source],
    codec: Codec | None = None,
    splitter: Splitter | None = None,
    pack_bits: int | None = None,
) -> "Documents":
    """Outputs need only share a codebook. Plain text gets that codebook, and the first output's
    cuts; with no output, it gets the cuts that suit the codebook."""
    _refuse_repeats(sources)
    cut = stored_recipe(sources)
    if codec is None:
        flags = {} if cut and cut.coding else _flags_for_codes(sources[0], splitter)
        codec = Codec.of(resolve(flags, stored=cut, cuts=False), {}, pack_bits)
    require(pack_bits in (None, codec.pack_bits), "pack_bits differs from that of the given codec")
    for source in sources:
        _check_codebook(source, codec)
        require(
            settings_of(source).get("cut_codebook") in (None, codec.fingerprint),
            f"{source.label} was split by a fitted recipe; pass the same recipe to read it",
        )
    if not (cut and cut.cuts) and codec.coder.suits_any_cuts:
        model = bundled_name(codec.codebook.about["source"].get("model"))
        cut = resolve({"entropy_model_path": model}, codes=False)
    elif not (cut and cut.cuts):
        cut = Recipe(
            "this codebook", {"segmentation": "none"} if codec.coder.finds_cuts else {}, {}
        )
    recipe = replace(cut, coding=cut.coding or coding_of(codec.codebook), codebook=codec.codebook)
    return Documents(Tokenizer(recipe, splitter, codec))


def _flags_for_codes(source: Source, splitter: Splitter | None) -> Flags:
    """The codebook that lies beside a file, such as an edited output; else the splitter's model."""
    if output_named(source.label) or os.path.exists(source.label):
        folder = folder_codebook.home_of(path_of(source.label).parent)
        if codebooks.present(folder):
            return {"codebook": str(folder)}
    if splitter is None:
        return {}
    model, prior = splitter.settings.entropy_model_path, splitter.settings.firstbyte_prob_path
    return {"compression_model_path": model, "firstbyte_prob_path": prior}


def _refuse_repeats(sources: Sequence[Source]) -> None:
    """Naming a file twice may be meant, to weight it. Naming a file and its output is not."""
    places = {os.path.realpath(source.label): source.label for source in sources}
    for label, manifest in ((s.label, m) for s in sources for m in manifests_of(s)[:1]):
        origin = places.get(os.path.realpath(manifest.input_name))
        if manifest.job.stage == "chunks":
            root = os.path.dirname(os.path.dirname(os.path.realpath(label)))
            origin = next((v for k, v in places.items() if os.path.dirname(k) == root), None)
        require(
            origin in (None, label),
            f"{label} was made from {origin}, so its records would be read twice; name only one",
        )


def _check_codebook(source: Source, codec: Codec) -> None:
    if source.codebook not in (None, codec.fingerprint):
        raise CompressorError(
            f"{source.label} was made with another codebook than {codec}, so its symbols mean "
            "other text"
        )


def _decoded_text(document: Document) -> bytes:
    """What the symbols decode to, checked against the text or its checksum."""
    source, codec = document.where[0], document.codec
    try:
        return checked_texts(codec, [document.fields], source.settings.text_key)[0]
    except CompressorError as problem:
        if source.codebook is not None:
            raise
        raise BadRecord(
            f"{problem}. The file has no manifest; put its codebook-ow{codec.bits} folder beside "
            "it, or pass its recipe or codec"
        ) from None


class Documents:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.codec = tokenizer, tokenizer.codec

    def read(
        self, records: Sequence[tuple[Source, RawRecord]], threads: int | None = None
    ) -> list[Document | None]:
        """None stands for a bad record that was skipped."""
        documents = [self.stored(*where) for where in records]
        plain = [d for d in documents if d is not None and self.codec.field_name not in d.fields]
        coded = self._coded(plain, threads) if plain else []
        for document, symbols in zip(plain, coded, strict=True):
            document.symbols = symbols
        return documents

    def _coded(self, plain: list[Document], threads: int | None) -> list[Array]:
        """The symbols of plain text. If that takes lists of cuts, the documents keep them."""
        texts, uncut = [d.text or b"" for d in plain], [d for d in plain if d.starts is None]
        if len(uncut) == len(plain) and self.tokenizer.direct:
            return encode_texts(self.tokenizer.splitter, self.codec, texts, threads)
        if uncut and not self.tokenizer.splitter.is_implied_by(self.codec):
            found = self.tokenizer.splitter.split_batch([d.text or b"" for d in uncut])
            for document, starts in zip(uncut, found, strict=True):
                document.starts = starts
        return self.codec.encode_batch(texts, [d.starts for d in plain], threads)

    def code_plain(
        self, records: Sequence[tuple[Source, RawRecord]], dtype: DTypeLike
    ) -> tuple[Iterator[bytes], Array, Ragged] | None:
        """The texts, their sizes and their samples' ids, from one call of the coder. None unless
        all are good records of plain text, and one kernel can both cut and code them."""
        has_outputs = any(isinstance(source, OutputSource) for source, _ in records)
        if has_outputs or (direct := self.tokenizer.direct) is None:
            return None
        try:  # a record that its reader refused has no data, and so does not parse
            parsed = [record.parse(b"" if raw.fault else raw.data) for _, raw in records]
            _, (joined, bounds) = record.joined_texts(parsed, records[0][0].settings.text_key)
        except CompressorError:
            return None
        is_plain = set().union(*parsed).isdisjoint((self.codec.field_name, added_fields.SEGMENTS))
        if not is_plain or len(joined) >= MOST_BYTES:
            return None
        data = joined.tobytes()
        texts = (data[start:stop] for start, stop in pairwise(bounds.tolist()))
        sizes = bounds[1:] - bounds[:-1]  # before the coder makes them the bounds of the ids
        ids = direct.encode(data, self.codec.usage.frame, bounds, dtype)
        return texts, sizes, Ragged(ids, bounds)

    def stored(self, source: Source, raw: RawRecord) -> Document | None:
        """As `read`, but plain text gets no symbols."""
        _check_codebook(source, self.codec)  # it may have been overwritten since it was chosen
        return reading.extract(source, raw, partial(self._take, (source, raw)))

    def _take(self, where: tuple[Source, RawRecord], parsed: record.Record) -> Document:
        source, codec, document = where[0], self.codec, Document(parsed, self.codec, where)
        coded = codec.field_name in parsed
        if not (coded and added_fields.DROPPED in parsed):
            document.text = record.text_of(parsed, source.settings.text_key)
        if coded:
            document.symbols = added_fields.read_symbols(parsed, codec.bits, codec.pack_bits)
            if source.codebook is None:  # only the record can show that the codebook is its own
                document.text = _decoded_text(document)
        if added_fields.SEGMENTS in parsed and not (coded and codec.coder.is_lossless):
            document.starts = added_fields.read_segments(parsed, len(document.text or b""))
        return document

    def refuse_unreadable(self, sources: Sequence[Source]) -> None:
        """Even where bad records are skipped, a file must have a good one."""
        for source in sources:
            if source.settings.on_bad_record == "skip" and not isinstance(source, OutputSource):
                reading.require_a_good_record(source, partial(self._take, (source, _ANY_RECORD)))

    def totals(self, sources: Sequence[Source]) -> Counts:
        """The sources' counts, from their manifests. Plain text is read once, and its symbols are
        estimated without cuts. Only integers go into this, so every rank gets the same answer."""
        total = Counts()
        for source in sources:
            manifests = manifests_of(source)
            if manifests and manifests[0].codebook:
                counts = sum((manifest.counts for manifest in manifests), Counts())
                symbols = counts.symbols * choose_pack_bits(self.codec.bits) // self.codec.pack_bits
                total += Counts(counts.records, 0, counts.text_bytes, 0, symbols)
                continue
            sizes = [0, 0]
            for batch in sampling.text_batches([source], None):
                sizes = [sizes[0] + len(batch), sizes[1] + sum(map(len, batch))]
            some = [text for batch in sampling.text_batches([source], 1 << 18) for text in batch]
            coded = sum(map(len, self.codec.encode_batch(some)))
            total += Counts(
                sizes[0], 0, sizes[1], 0, sizes[1] * coded // max(1, sum(map(len, some)))
            )
        return total
