"""A step for datatrove's pipelines."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from datatrove.data import Document
from datatrove.pipeline.base import PipelineStep

from compressor.errors import CompressorError, require
from compressor.settings import check_at_least
from compressor.storage import StrPath
from compressor.text import as_bytes
from compressor.tokenizing.splitter import encode_texts
from compressor.tokenizing.tokenizer import Tokenizer


class AddSymbols(PipelineStep):  # type: ignore[misc]
    """A datatrove step that puts each document's symbols in its metadata, as `run` writes them.

    It must follow every step that changes the text. Each task loads `recipe` on `device`, and codes
    `batch_size` documents at a time.
    """

    type = "🔢 - TOKENIZER"
    name = "entropy-window"

    def __init__(self, recipe: StrPath, *, batch_size: int = 256, device: str = "auto") -> None:
        super().__init__()
        check_at_least(1, batch_size=batch_size)
        self.recipe, self.batch_size, self.device = os.fspath(recipe), batch_size, device
        tokenizer = Tokenizer.load(recipe, device=device)
        require(tokenizer.codec.coder.is_lossless, "for a fuzzy recipe, use `entropy-window run`")
        self.fingerprint = tokenizer.fingerprint

    def run(
        self, data: Iterable[Document], rank: int = 0, world_size: int = 1
    ) -> Iterator[Document]:
        """Called by datatrove."""
        tokenizer, documents = Tokenizer.load(self.recipe, device=self.device), iter(data)
        require(
            tokenizer.fingerprint == self.fingerprint,
            f"the recipe {self.recipe} has changed since the pipeline was made",
        )
        codec = tokenizer.codec
        while batch := list(islice(documents, self.batch_size)):
            with self.track_time("batch"):
                coded = encode_texts(tokenizer.splitter, codec, list(map(_text, batch)), threads=1)
                for document, symbols in zip(batch, coded, strict=True):
                    document.metadata[codec.field_name] = codec.to_field(symbols)
                    self.stat_update("symbols", value=len(symbols))
            yield from batch


def _text(document: Document) -> bytes:
    try:
        return as_bytes(document.text)
    except CompressorError as problem:
        raise CompressorError(f"document {document.id}: {problem}") from None
