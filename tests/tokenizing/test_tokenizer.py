import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from compressor import Codec, CompressorError, Tokenizer
from tests.helpers import NO_MODEL, TEXTS

TEXT = "def área(r):\n    return '面积 😀'\n"


@pytest.fixture(scope="module", params=["general-v1", "code-v1"])
def tokenizer(request):
    return Tokenizer.load(request.param, device="cpu")


def test_ids_are_the_trainers(tokenizer):
    symbols = tokenizer.codec.encode(TEXT, tokenizer.splitter.split(TEXT))
    bare = tokenizer.encode(TEXT, add_special_tokens=False)
    assert bare.tolist() == (symbols + 64).tolist()
    assert tokenizer.encode(TEXT).tolist() == [1, 14, *bare, 15, 2]
    assert tokenizer.encode("").tolist() == [1, 14, 15, 2]
    assert tokenizer.vocab_size == (65_856 if tokenizer.codec.coder.suits_any_cuts else 65_536)


@given(st.lists(st.text(max_size=50), max_size=3))
def test_any_text_round_trips(tokenizer, texts):
    batch = tokenizer.encode_batch(texts)
    assert tokenizer.decode_batch(batch) == texts
    assert [ids.tolist() for ids in batch] == [tokenizer.encode(text).tolist() for text in texts]


def test_decoding_what_a_model_writes(tokenizer):
    raw = [1, 12, *(64 + byte for byte in "é!".encode()), 13, 40]
    ids = torch.tensor([*raw, *tokenizer.encode("ok"), 0])
    assert tokenizer.decode(ids) == "é!ok" and tokenizer.decode([]) == ""
    shown = "<bos><raw>é!</raw><special_40><bos><compressed>ok</compressed><eos><pad>"
    assert tokenizer.decode(ids, skip_special_tokens=False) == shown
    assert tokenizer.decode(raw[:3]) == "\ufffd"
    with pytest.raises(CompressorError, match="not UTF-8"):
        tokenizer.decode(raw[:3], errors="strict")
    for wrong in (-100, tokenizer.vocab_size):
        with pytest.raises(CompressorError, match=f"id {wrong} at index 1 is outside"):
            tokenizer.decode([70, wrong], errors="strict")


def test_saved_and_pickled_copies_agree(tokenizer, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')  # a checkpoint's folder
    tokenizer.save(tmp_path)
    tokenizer.save(tmp_path)
    for copy in (Tokenizer.load(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert copy.fingerprint == tokenizer.fingerprint
        assert np.array_equal(copy.encode(TEXTS[0]), tokenizer.encode(TEXTS[0]))
    assert Codec.load(tmp_path).fingerprint == tokenizer.codec.fingerprint


def test_saving_replaces_nothing_unasked(ew, corpus, out, tmp_path):
    general, folder = Tokenizer.load("general-v1"), tmp_path / "saved"
    Tokenizer.load("code-v1").save(folder)
    with pytest.raises(CompressorError, match="already holds a recipe"):
        general.save(folder)
    general.save(folder, overwrite=True)
    assert Tokenizer.load(folder).fingerprint == general.fingerprint
    ew("run", "--input_file", corpus, "--output_dir", out, *NO_MODEL)
    with pytest.raises(CompressorError, match="holds outputs"):
        general.save(out, overwrite=True)
