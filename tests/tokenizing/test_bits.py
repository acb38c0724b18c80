"""Bytes for each id, and ids that stand for nothing."""

import math

import numpy as np
import pytest
import torch

from compressor import CompressorError, Tokenizer, bits_per_byte, bundled
from tests.helpers import DATA

TEXT = "def área(r):\n    return 3.14159 * r * r  # 面积\n"
FUZZY, HALVED = {"recipe": DATA / "format-3" / "fuzzy"}, {"recipe": "fast-v2", "pack_bits": 8}


@pytest.mark.parametrize("recipe", bundled.RECIPES)
@pytest.mark.parametrize("raw", [False, True])
def test_the_counts_of_a_texts_ids_add_up_to_its_bytes(recipe, raw):
    tokenizer = Tokenizer.load(recipe, device="cpu")
    counts = tokenizer.byte_counts()
    assert (counts.dtype, len(counts), counts[:64].sum()) == (np.int32, tokenizer.vocab_size, 0)
    assert counts[tokenizer.encode(TEXT, raw=raw)].sum() == len(TEXT.encode())


@pytest.mark.parametrize("options", [FUZZY, HALVED])
def test_ids_with_no_fixed_count_are_refused(options):
    with pytest.raises(CompressorError, match="no fixed text"):
        Tokenizer.load(**options).byte_counts()


def test_only_targets_that_stand_for_text_count():
    tokenizer = Tokenizer.load("fast-v2")
    targets = torch.tensor([[14, *tokenizer.encode("é!", raw=True)[2:-2], 2, -100]])
    nats = torch.tensor([[9, 1, 2, 3, 9, math.nan]], dtype=torch.bfloat16, requires_grad=True)
    assert bits_per_byte(nats, targets, tokenizer) == pytest.approx(2 / math.log(2))
    ids = tokenizer.encode(" the", add_special_tokens=False)
    assert len(ids) == 1 and bits_per_byte([math.log(2)], ids, tokenizer) == pytest.approx(0.25)
    for said, wrong in {
        "one for each": (nats.mean(), targets),
        "outside 0 to": ([1.0], [70_000]),
        "stands for text": ([1.0], [2]),
    }.items():
        with pytest.raises(CompressorError, match=said):
            bits_per_byte(*wrong, tokenizer)


@pytest.mark.parametrize("options", [{"recipe": "fast-v2"}, FUZZY, HALVED])
def test_an_id_past_the_vocabulary_is_replaced(options):
    tokenizer = Tokenizer.load(**options)
    ids = [64 + ord("a"), tokenizer.vocab_size, 64 + ord("b")]
    stream = tokenizer.decode_stream()
    assert tokenizer.decode(ids) == "".join(map(stream.step, ids)) + stream.finish() == "a\ufffdb"
    assert tokenizer.decode(ids, errors="ignore") == "ab"
    for wrong, errors in ((ids, "strict"), ([-100], "replace")):
        with pytest.raises(CompressorError, match="outside 0 to"):
            tokenizer.decode(wrong, errors=errors)
