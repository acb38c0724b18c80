"""Records as their two forms: raw bytes, and symbols that are read or made on the fly."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from compressor.coding import codebooks
from compressor.coding.codec import Codec
from compressor.coding.fitted import has_edges
from compressor.coding.stored_symbols import choose_pack_bits
from compressor.errors import CompressorError, require
from compressor.kernels.arrays import Array
from compressor.outputs import added_fields, folder_recipe, inputs
from compressor.outputs.manifest import Counts
from compressor.recipes.recipe import Recipe
from compressor.records import reading, record, sampling
from compressor.records.source import RawRecord, Source
from compressor.splitting.splitter import Splitter
from compressor.text import as_array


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
            self.text = self.codec.decode_bytes(self.symbols)
            try:
                added_fields.check_text(self.text, self.fields, None)
            except CompressorError as problem:
                raise CompressorError(f"{self.where[0].where(self.where[1])}: {problem}") from None
        return as_array(self.text)


def codec_for(sources: Sequence[Source], given: Codec | None, pack_bits: int | None) -> Codec:
    """The codec behind the outputs among the sources, or the given or bundled one."""
    made = [(s.label, m) for s in sources for _, m in inputs.own_pieces(s.label)[:1] if m.codebook]
    codec = given
    if codec is None:
        label, bits = (made[0][0], made[0][1].bits) if made else (sources[0].label, None)
        folder = Path(label).parent
        beside = folder if made or codebooks.present(folder) else None
        codec = Codec.load(
            codebook=None if beside is None else str(beside),
            output_window_size=bits,
            pack_bits=pack_bits,
        )
    require(pack_bits in (None, codec.pack_bits), "pack_bits differs from that of the given codec")
    for label, manifest in made:
        require(
            manifest.codebook == codec.fingerprint,
            f"{label} was made with another codebook than {codec}, so its symbols mean other text",
        )
    return codec


def documents_for(
    sources: Sequence[Source],
    recipe: Recipe | None,
    codec: Codec | None = None,
    splitter: Splitter | None = None,
    pack_bits: int | None = None,
) -> "Documents":
    """Plain text is coded by the recipe if there is one, and outputs must have been made by it."""
    made = [(s.label, m) for s in sources for _, m in inputs.own_pieces(s.label)[:1]]
    if recipe is not None:
        require(not (codec or splitter), "a recipe sets the codec and splitter; pass it alone")
        for label, manifest in made:
            recipe.check_output(label, manifest.job.settings, manifest.codebook)
        codec = Codec(recipe.read_codebook(), recipe.code_settings({}), pack_bits)
        return Documents(codec, None, recipe)
    codec = codec_for(sources, codec, pack_bits)
    for label, manifest in made:
        require(
            manifest.job.settings.get("cut_codebook") in (None, codec.fingerprint),
            f"{label} was split by a fitted recipe; pass the same recipe to read it",
        )
    if codec.is_fitted:  # its strings suit no other cuts than those it was fitted to
        coded = ((Path(label).parent, m, label) for label, m in made if m.codebook)
        recipe = next((folder_recipe.recipe_of(*output) for output in coded), None)
    return Documents(codec, splitter, recipe)


class Documents:
    def __init__(
        self, codec: Codec, splitter: Splitter | None, recipe: Recipe | None = None
    ) -> None:
        self.codec, self._given, self.recipe = codec, splitter, recipe

    @cached_property
    def splitter(self) -> Splitter:
        if self._given is not None:
            return self._given
        if self.recipe is not None:
            return Splitter(self.recipe.split_settings({"device": "cpu"}))
        if not self.codec.is_fitted:
            return Splitter.load(device="cpu")
        require(
            has_edges(self.codec._codebook),
            "this codebook was fitted to the cuts of a split; pass its recipe to encode plain text",
        )
        return Splitter.load(segmentation="none")

    def read(self, records: Sequence[tuple[Source, RawRecord]]) -> list[Document | None]:
        """None stands for a bad record that was skipped."""
        documents = [self._stored(*where) for where in records]
        plain = [d for d in documents if d is not None and self.codec.field_name not in d.fields]
        uncut = [d for d in plain if d.starts is None]
        if uncut and not self.splitter.is_implied_by(self.codec):
            found = self.splitter.split_batch([d.text or b"" for d in uncut])
            for document, starts in zip(uncut, found, strict=True):
                document.starts = starts
        if plain:
            coded = self.codec.encode_batch(
                [d.text or b"" for d in plain], [d.starts for d in plain]
            )
            for document, symbols in zip(plain, coded, strict=True):
                document.symbols = symbols
        return documents

    def _stored(self, source: Source, raw: RawRecord) -> Document | None:
        def take(parsed: record.Record) -> Document:
            codec, document = self.codec, Document(parsed, self.codec, (source, raw))
            coded = codec.field_name in parsed
            if not (coded and added_fields.DROPPED in parsed):
                document.text = record.text_of(parsed, source.settings.text_key)
            if coded:
                document.symbols = added_fields.read_symbols(parsed, codec.bits, codec.pack_bits)
            elif added_fields.SEGMENTS in parsed:
                document.starts = added_fields.read_segments(parsed, len(document.text or b""))
            return document

        return reading.extract(source, raw, take)

    def totals(self, sources: Sequence[Source]) -> Counts:
        """From manifests; plain text takes a pass, and its symbols are estimated without cuts.

        Only integer work goes into this, so every rank gets the same answer.
        """
        total = Counts()
        for source in sources:
            made = [manifest for _, manifest in inputs.own_pieces(source.label)]
            if made and made[0].codebook:
                counts = sum((manifest.counts for manifest in made), Counts())
                symbols = counts.symbols * choose_pack_bits(self.codec.bits) // self.codec.pack_bits
                total += Counts(counts.records, 0, counts.text_bytes, 0, symbols)
                continue
            sizes = [0, 0]
            for text, _ in reading.texts(source, *source.share(0, 1)):
                sizes = [sizes[0] + 1, sizes[1] + len(text)]
            some = [text for batch in sampling.text_batches([source], 1 << 18) for text in batch]
            coded = sum(map(len, self.codec.encode_batch(some)))
            total += Counts(
                sizes[0], 0, sizes[1], 0, sizes[1] * coded // max(1, sum(map(len, some)))
            )
        return total
