"""Other ways to shrink the same documents, each document by itself."""

import gzip
from typing import NamedTuple

from compressor import bundled
from compressor.analysis.study import Study
from compressor.records.streams import zstd


class Size(NamedTuple):
    bytes_per_symbol: float | None  # None for a byte stream, which has no symbols
    bits_per_byte: float


def compare(study: Study) -> dict[str, Size]:
    """The BPE has 65,536 entries, and was trained on the bundled model's training text."""
    from tokenizers import Tokenizer

    texts, size = [item.text for item in study.items], study.text_bytes
    bpe = Tokenizer.from_str(gzip.decompress(bundled.REFERENCE_BPE.read_bytes()).decode())
    tokens = sum(len(bpe.encode(text.decode()).ids) for text in texts)
    symbols = len(study.symbols)
    return {
        "entropy-window": Size(size / symbols, study.codec.pack_bits * symbols / size),
        "BPE": Size(size / tokens, 16 * tokens / size),
        "gzip -6": Size(None, 8 * sum(len(gzip.compress(text, 6)) for text in texts) / size),
        "zstd -3": Size(None, 8 * sum(len(zstd.compress(text, 3)) for text in texts) / size),
    }
