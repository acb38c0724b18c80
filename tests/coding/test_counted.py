"""The counted codebook follows the coding flags as a table of likeliest strings does."""

import numpy as np
import pytest

from compressor import Codec
from tests.helpers import TEXTS


@pytest.mark.parametrize(("iterative", "padding"), [(False, False), (False, True), (True, False)])
def test_windows_stay_raw_as_the_flags_say(codec, splitter, iterative, padding):
    flags = {"iterative_compress": iterative, "force_padding_to_threshold": padding}
    flagged = Codec.load(compression_model_path="fast-v2", **flags)
    texts = [b"", *(text[:900].encode() for text in TEXTS[::8]), b""]
    starts, expected = splitter.split_batch(texts), []
    for text, cuts in zip(texts, starts, strict=True):
        expected.append([])
        symbols = codec.encode(text, cuts)
        for symbol, (start, end) in zip(symbols, codec.offsets(symbols), strict=True):
            is_coded = (iterative or start in cuts) and (padding or end - start > 2)
            expected[-1] += [symbol] if is_coded else text[start:end]
    assert [symbols.tolist() for symbols in flagged.encode_batch(texts, starts)] == expected
    assert flagged.encode(texts[1], starts[1]).tolist() == expected[1]
    assert not np.array_equal(codec.encode(texts[1], starts[1]), expected[1])
    assert splitter.direct(flagged) is None and flagged.decode_bytes_batch(expected) == texts
