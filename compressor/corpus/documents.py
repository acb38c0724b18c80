"""Records as their two forms: raw bytes, and symbols that are read or made on the fly."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from numpy.typing import DTypeLike

from compressor.coding import codebooks
from compressor.coding.piece_kernel import MOST_BYTES
from compressor.coding.stored_symbols import choose_pack_bits
from compressor.corpus import inputs
from compressor.corpus.verify import checked_texts
from compressor.errors import BadRecord, CompressorError, require
from compressor.kernels.arrays import Array, Ragged
from compressor.models.checkpoint import bundled_name
from compressor.outputs import added_fields, folder_codebook, folder_recipe
from compressor.outputs import sources as output_sources
from compressor.outputs.manifest import Counts, Manifest
from compressor.outputs.sources import manifests_of
from compressor.recipes.recipe import Recipe, coding_of
from compressor.recipes.recipe_folder import stored_model
from compressor.records import reading, record, sampling
from compressor.records.source import RawRecord, Source
from compressor.settings import CodeSettings, SplitSettings
from compressor.splitting.description import describe
from compressor.storage import path_of
from compressor.text import as_array
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.splitter import Splitter, encode_texts
from compressor.tokenizing.tokenizer import Tokenizer


@dataclass
class Document:
    fields: record.Record
    codec: Codec
    where: tuple[Source, RawRecord]
    text: bytes | None = None  # None if it was dropped
    starts: Array | None = None
    symbols: Array = field(init=False)
    is_checked: bool = False  # whether the symbols are known to be the text's

    def raw(self) -> Array:
        if self.text is None:
            self.check()
        return as_array(self.text or b"")

    def check(self) -> None:
        """Decode the symbols, and compare them with the text or its checksum."""
        source, raw = self.where
        try:
            if not self.is_checked:
                _check_against_text(self, source)
        except CompressorError as problem:
            raise CompressorError(f"{source.where(raw)}: {problem}") from None


def _codec_beside(
    sources: Sequence[Source],
    outputs: list[tuple[str, Manifest]],
    splitter: Splitter | None,
    pack_bits: int | None,
) -> Codec:
    """The codec for these sources: the first output's; else the one in the first source's folder;
    else that of the model that cuts."""
    if coded := [(path_of(label), manifest) for label, manifest in outputs if manifest.codebook]:
        return Codec(folder_codebook.of_output(*coded[0]), CodeSettings(), pack_bits)
    label = sources[0].label
    has_folder = output_sources.contents(label) is not None or os.path.exists(label)
    folder = folder_codebook.home_of(path_of(label)) if has_folder else None
    if folder is not None and codebooks.present(folder):
        return Codec.load(codebook=str(folder), pack_bits=pack_bits)
    model, prior = None, None
    if splitter is not None:
        model, prior = splitter.settings.entropy_model_path, splitter.settings.firstbyte_prob_path
    elif outputs:
        model, prior = folder_recipe.model_for_codes(outputs[0][0], outputs[0][1].job.settings)
    settings = CodeSettings(compression_model_path=model, firstbyte_prob_path=prior)
    return Codec.with_settings(settings, pack_bits)


def _refuse_repeats(sources: Sequence[Source], outputs: list[tuple[str, Manifest]]) -> None:
    """Naming a file twice may be meant, to weight it. Naming a file and its output is not."""
    places = {os.path.realpath(source.label): source.label for source in sources}
    for label, manifest in outputs:
        origin = places.get(os.path.realpath(manifest.input_name))
        if manifest.job.stage == "chunks":
            root = os.path.dirname(os.path.dirname(os.path.realpath(label)))
            origin = next((v for k, v in places.items() if os.path.dirname(k) == root), None)
        require(
            origin in (None, label),
            f"{label} was made from {origin}, so its records would be read twice; name only one",
        )


def documents_for(sources: Sequence[Source], tokenizer: Tokenizer) -> "Documents":
    """Plain text is coded by the tokenizer, and outputs must have been made by its recipe."""
    outputs = inputs.first_manifests(sources)
    _refuse_repeats(sources, outputs)
    for label, manifest in outputs:
        tokenizer.recipe.check_output(label, manifest.job.settings, manifest.codebook)
    return Documents(tokenizer)


def documents_without_recipe(
    sources: Sequence[Source],
    codec: Codec | None = None,
    splitter: Splitter | None = None,
    pack_bits: int | None = None,
) -> "Documents":
    """Outputs need only share a codebook. Plain text gets that codebook, and cuts that suit it."""
    outputs = inputs.first_manifests(sources)
    coded = [(label, manifest) for label, manifest in outputs if manifest.codebook]
    _refuse_repeats(sources, outputs)
    codec = codec or _codec_beside(sources, outputs, splitter, pack_bits)
    require(pack_bits in (None, codec.pack_bits), "pack_bits differs from that of the given codec")
    for source in sources:
        _check_codebook(source, codec)
    for label, manifest in outputs:
        require(
            manifest.job.settings.get("cut_codebook") in (None, codec.fingerprint),
            f"{label} was split by a fitted recipe; pass the same recipe to read it",
        )
    if coded and not codec.coder.suits_any_cuts:
        label, manifest = coded[0]
        recipe = folder_recipe.recipe_of(path_of(label), manifest, label)
    else:
        cuts = {"segmentation": "none"} if codec.coder.finds_cuts else {}
        model, prior = _model_behind(codec, outputs)
        if codec.coder.suits_any_cuts:
            cuts = describe(SplitSettings(entropy_model_path=model, firstbyte_prob_path=prior))
        recipe = Recipe("this codebook", cuts, coding_of(codec.codebook), None, model, prior)
    return Documents(Tokenizer(recipe, splitter, codec))


def _model_behind(
    codec: Codec, outputs: list[tuple[str, Manifest]]
) -> tuple[str | None, str | None]:
    """The model that the codes came from and its prior, if it is bundled or an output holds it."""
    source = codec.codebook.about["source"].get("model")
    for label, manifest in outputs:
        cuts = manifest.job.settings
        if source is not None and cuts.get("entropy_model") == source:
            model, prior = stored_model(folder_recipe.model_home(path_of(label), cuts), cuts)
            if model is not None:
                return model, prior
    return bundled_name(source), None


def _check_codebook(source: Source, codec: Codec) -> None:
    if source.codebook not in (None, codec.fingerprint):
        raise CompressorError(
            f"{source.label} was made with another codebook than {codec}, so its symbols mean "
            "other text"
        )


def _check_against_text(document: Document, source: Source) -> None:
    try:
        codec, fields, key = document.codec, document.fields, source.settings.text_key
        if codec.coder.is_lossless:
            document.text = added_fields.check_text(
                codec.decode_bytes(document.symbols), fields, key
            )
        else:
            checked_texts(codec, [fields], key)
    except CompressorError as problem:
        if source.codebook is not None:
            raise BadRecord(str(problem)) from None
        raise BadRecord(
            f"{problem}. The file has no manifest; put its codebook-ow{document.codec.bits} folder "
            "beside it, or pass its recipe or codec"
        ) from None
    document.is_checked = True


class Documents:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.codec = tokenizer, tokenizer.codec

    def read(
        self, records: Sequence[tuple[Source, RawRecord]], threads: int | None = None
    ) -> list[Document | None]:
        """None stands for a bad record that was skipped."""
        documents = [self._stored(*where) for where in records]
        plain = [d for d in documents if d is not None and self.codec.field_name not in d.fields]
        coded = self._coded(plain, threads) if plain else []
        for document, symbols in zip(plain, coded, strict=True):
            document.symbols, document.is_checked = symbols, True
        return documents

    def _coded(self, plain: list[Document], threads: int | None) -> list[Array]:
        """The symbols of plain text. If that takes lists of cuts, the documents keep them."""
        splitter, texts = self.tokenizer.splitter, [d.text or b"" for d in plain]
        uncut = [d for d in plain if d.starts is None]
        if len(uncut) == len(plain) and self.tokenizer.direct:
            return encode_texts(splitter, self.codec, texts, threads)
        if uncut and not splitter.is_implied_by(self.codec):
            found = splitter.split_batch([d.text or b"" for d in uncut])
            for document, starts in zip(uncut, found, strict=True):
                document.starts = starts
        return self.codec.encode_batch(texts, [d.starts for d in plain], threads)

    def code_plain(
        self, records: Sequence[tuple[Source, RawRecord]], dtype: DTypeLike
    ) -> tuple[Iterator[bytes], Ragged] | None:
        """The texts, and the ids of their samples, from one call of the coder. None unless all
        are good records of plain text, and one kernel can both cut and code them."""
        has_outputs = any(source.is_output for source, _ in records)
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
        return texts, Ragged(direct.encode(data, self.codec.usage.frame, bounds, dtype), bounds)

    def _stored(self, source: Source, raw: RawRecord) -> Document | None:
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
                _check_against_text(document, source)
        if added_fields.SEGMENTS in parsed and not (coded and codec.coder.is_lossless):
            document.starts = added_fields.read_segments(parsed, len(document.text or b""))
        return document

    def refuse_unreadable(self, sources: Sequence[Source]) -> None:
        """Even where bad records are skipped, a file must have a good one."""

        def has_one(source: Source, block: list[RawRecord]) -> bool:
            for raw in block:
                with suppress(CompressorError):
                    return self._take((source, raw), reading.parse(source, raw)) is not None
            return False

        for source in sources:
            if source.settings.on_bad_record == "skip" and not source.is_output:
                reading.require_a_good_record(source, partial(has_one, source))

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
