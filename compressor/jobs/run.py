"""`entropy-window run`: split and compress in one pass, with no cuts stored."""

from compressor import telemetry
from compressor.errors import require
from compressor.jobs.block_size import pace_of
from compressor.jobs.compress import Compress
from compressor.jobs.split import Split
from compressor.jobs.stage import AddingStage, Block
from compressor.kernels.arrays import Ragged
from compressor.outputs import kept_scores
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import Flags


class Run(AddingStage):
    name = "run"

    def __init__(self, split: Split, compress: Compress) -> None:
        self._split, self._compress = split, compress
        keeps_every_score = split.keep_scores == "bytes"
        require(
            not (compress.drop_text and keeps_every_score),
            "--keep_scores bytes is of no use without the text that --drop_text leaves out",
        )
        self.growth = compress.growth + (kept_scores.GROWTH if keeps_every_score else 0)
        self.switches = {}
        self.model_device = split.model_device or compress.model_device

    def describe(self, source: Source) -> Flags:
        return self._split.describe(source) | self._compress.coding

    def check(self, folder: OutputFolder, new_codebook: bool) -> None:
        self._split.check(folder, new_codebook)
        self._compress.check(folder, new_codebook)

    def prepare(self, folder: OutputFolder, new_codebook: bool, on_cpu: bool) -> None:
        self._compress.prepare(folder, new_codebook, on_cpu)

    def load(self, source: Source, folder: OutputFolder, new_codebook: bool) -> None:
        split, compress = self._split, self._compress
        split.load(source, folder, new_codebook)
        compress.load(source, folder, new_codebook)
        self.pace = pace_of(split.scoring_splitter, compress.codec)
        self.codebook, self.unexpected_field = compress.codebook, compress.unexpected_field

    def store_model(self, source: Source, folder: OutputFolder) -> None:
        self._split.store_model(source, folder)

    def take(self, records: list[Record]) -> Block:
        block = self._compress.edited_copies(records, kept_scores.FIELDS[self._split.keep_scores])
        return block._replace(scores=self._split.stored_scores(records, block.texts))

    def add(self, block: Block) -> Counts:
        from compressor.coding.piece_kernel import MOST_BYTES

        split, codec, size = self._split, self._compress.codec, len(block.texts.values)
        needs_scores = split.keep_scores is not None or block.scores is not None
        if not needs_scores and size < MOST_BYTES and (direct := split.splitter.direct(codec)):
            kept_scores.drop_scores(block.records)
            with telemetry.span("coding", size):
                symbols = direct.encode_batch(block.texts, 1)
            return self._compress.write(block, symbols, None)
        starts = self._starts(block)
        symbols = codec.encode_joined(block.texts, starts, self.pace.block_threads)
        return self._compress.write(block, symbols, starts)

    def _starts(self, block: Block) -> Ragged | None:
        split, records, texts = self._split, block.records, block.texts
        if split.splitter.is_implied_by(self._compress.codec):
            kept_scores.drop_scores(records)
            return None
        if self.pace.is_timed and block.scores is None and records:
            # Each alone, so that where blocks fall cannot move a cut.
            each = [
                split.cut([fields], texts.part(i, i + 1), None, 1)
                for i, fields in enumerate(records)
            ]
            return Ragged.concatenate(each)
        return split.cut(records, texts, block.scores, self.pace.block_threads)
