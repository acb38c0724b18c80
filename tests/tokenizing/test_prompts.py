"""Prompts, special tokens, offsets and streaming."""

import pickle
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import CompressorError, Tokenizer
from tests.helpers import DATA, NO_MODEL, TEXTS

JAPANESE = (
    "すべての人間は、生まれながらにして自由であり、かつ、尊厳と権利とについて平等である。𠮷😀"
)
MIXED = [*(text[:3000] for text in TEXTS[:12]), JAPANESE * 3, "l'été d'un x.y_z 1234567 " * 9]
GENERAL = Tokenizer.load("general-v1")


@pytest.fixture(scope="module", params=[("general-v1", None), ("code-v1", None), ("code-v1", 8)])
def tokenizer(request):
    return Tokenizer.load(request.param[0], pack_bits=request.param[1], device="cpu")


def test_a_prompt_is_a_sample_left_open(tokenizer):
    assert [*tokenizer.encode_prompt(TEXTS[0][:99]), 15, 2] == [*tokenizer.encode(TEXTS[0][:99])]
    assert tokenizer.encode_prompt("é", raw=True).tolist() == [1, 12, 64 + 0xC3, 64 + 0xA9]
    assert tokenizer.encode_batch([b"\xff"], raw=True)[0].tolist() == [1, 12, 64 + 255, 13, 2]
    assert tokenizer.encode_prompt("").tolist() == [1, 14]


@pytest.mark.parametrize("flags", [None, NO_MODEL, ["--global_threshold=6", "--precision=exact"]])
def test_a_healed_prompt_leads_to_the_ids_of_the_whole_text(flags, ew, corpus, out):
    """Wherever the text is cut, even inside a character."""
    tokenizer, rng, unhealed, cuts = GENERAL, random.Random(0), 0, 120
    if flags:
        by_level = ["--base_monotonic_quantile=1"] * (flags != NO_MODEL)
        small = ["--entropy_model_path", DATA / "format-1" / "model", "--output_window_size=16"]
        small *= flags != NO_MODEL
        ew("run", "--input_file", corpus, "--output_dir", out, *flags, *by_level, *small)
        tokenizer, cuts = Tokenizer.load(out), 6
    for text in (text.encode() for text in MIXED):
        whole = tokenizer.encode(text)
        for cut in rng.sample(range(len(text)), min(cuts, len(text))):
            prompt = tokenizer.encode_prompt(text[:cut], heal=True)
            assert prompt.ids.tolist() == whole[: len(prompt.ids)].tolist(), text[:cut][-70:]
            kept = tokenizer.codec.decode_bytes(prompt.ids[2:] - 64)
            assert kept + prompt.tail == text[:cut] and len(prompt.tail) <= 64
            for place in range(len(prompt.ids), min(len(prompt.ids) + 3, len(whole))):
                assert whole[place] in prompt.allowed(whole[:place])
            plain = tokenizer.encode_prompt(text[:cut])
            unhealed += plain.tolist() != whole[: len(plain)].tolist()
    assert unhealed > len(MIXED) * cuts / 2


def test_whatever_is_allowed_writes_the_tail_again():
    rng = np.random.default_rng(0)
    for text in ("import nu", "x = self.", JAPANESE[:9], "def f():\n  "):
        prompt = GENERAL.encode_prompt(text, heal=True)
        assert prompt.tail and len(prompt.tail) < 20
        for _ in range(20):
            ids = prompt.ids
            while len(allowed := prompt.allowed(ids)) < GENERAL.vocab_size:
                ids = np.append(ids, rng.choice(allowed))
            assert GENERAL.decode(ids).startswith(text)
    raw = GENERAL.encode_prompt("nu", raw=True, heal=True)
    assert (len(raw.ids), raw.tail, len(raw.allowed(raw.ids))) == (4, b"", GENERAL.vocab_size)
    after_special = GENERAL.encode_prompt("im<|fim_middle|>", allowed_special="all", heal=True)
    assert (after_special.ids[-1], after_special.tail) == (19, b"")
    with pytest.raises(CompressorError, match="raw=True"):
        Tokenizer.load("general-v1", pack_bits=8).encode_prompt("nu", heal=True)


def test_quantile_cuts_warn_once_for_prompts(caplog):
    by_quantiles = Tokenizer.load("code-v1", device="cpu")
    GENERAL.encode_prompt("a"), by_quantiles.encode("a"), by_quantiles.encode_prompt("a", raw=True)
    assert not caplog.text
    by_quantiles.encode_prompt("a"), by_quantiles.encode_prompt("b")
    (said,) = caplog.messages
    assert all(remedy in said for remedy in ("raw=True", "general-v2", "calibrate"))


def test_text_that_spells_a_special_token_stays_text(tokenizer):
    text = "<|fim_prefix|>é(<|fim_suffix|>)<eos><|fim_middle|>"
    for raw in (False, True):
        plain = tokenizer.encode(text, add_special_tokens=False, raw=raw)
        assert plain.min() >= 64 and tokenizer.decode(plain) == text
    fim = {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}
    ids = tokenizer.encode_prompt(text, allowed_special=fim)
    assert ids[ids < 64].tolist() == [1, 14, 18, 20, 19] and tokenizer.decode(ids) == "é()<eos>"
    assert tokenizer.decode(ids[2:], skip_special_tokens=False) == text
    (every,) = tokenizer.encode_batch([text], allowed_special="all", add_special_tokens=False)
    assert every[every < 64].tolist() == [18, 20, 2, 19]
    for wrong in ("<eos>", ["<nope>"]):
        with pytest.raises(CompressorError, match="special"):
            tokenizer.encode(text, allowed_special=wrong)


def test_own_special_tokens_and_pack_bits_are_saved(tmp_path):
    tokenizer = Tokenizer.load("general-v1", special_tokens=["<tool>", "«é»"], pack_bits=8)
    tokenizer.save(tmp_path)
    for copy in (Tokenizer.load(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert copy.encode("«é»<tool>", allowed_special="all").tolist() == [1, 14, 23, 22, 15, 2]
        assert copy.vocab_size == 576
    with pytest.raises(CompressorError, match="another tokenizer"):
        GENERAL.save(tmp_path)
    for wrong in ("<tool>", ["<eos>"], ["ab", "ab"], [""], [f"<{i}>" for i in range(43)]):
        with pytest.raises(CompressorError, match="special"):
            Tokenizer.load("general-v1", special_tokens=wrong)


def test_a_stream_holds_back_what_is_not_whole(tokenizer):
    ids = [*tokenizer.encode(JAPANESE), *tokenizer.encode(JAPANESE, raw=True)]
    assert "\ufffd" in "".join(tokenizer.decode([number]) for number in ids)
    stream = tokenizer.decode_stream()
    assert "".join(map(stream.step, ids)) == JAPANESE * 2 and stream.finish() == ""
    assert stream.step(ids[-8:-3]) == "\ufffd" * 2 and stream.finish() == "\ufffd"
    strict = tokenizer.decode_stream(errors="strict")
    assert strict.step(64 + 0xE3) == ""
    with pytest.raises(CompressorError, match="not UTF-8"):
        strict.finish()


@given(st.lists(st.integers(0, 65_535), max_size=12), st.booleans())
def test_a_stream_gives_what_decode_does(ids, skip):
    ids = [number % 330 if number % 2 else number for number in ids]
    stream = GENERAL.decode_stream(skip_special_tokens=skip)
    streamed = "".join(map(stream.step, ids)) + stream.finish()
    assert streamed == GENERAL.decode(ids, skip_special_tokens=skip)


@pytest.mark.parametrize("skip", [True, False])
def test_offsets_point_into_the_decoded_text(tokenizer, skip):
    ids = tokenizer.encode(f"def área(r):<|im_end|>{JAPANESE}", allowed_special="all")
    text = tokenizer.decode(ids, skip_special_tokens=skip)
    spans = tokenizer.offsets(ids, skip_special_tokens=skip, in_bytes=True)
    windows = dict.fromkeys(map(tuple, spans.tolist()))
    assert b"".join(text.encode()[start:end] for start, end in windows) == text.encode()
    owners = [i for i, character in enumerate(text) for _ in character.encode()] + [len(text)]
    expected = [[owners[a], owners[b - 1] + 1 if b > a else owners[a]] for a, b in spans]
    assert tokenizer.offsets(ids, skip_special_tokens=skip).tolist() == expected
    assert text[slice(*expected[ids.tolist().index(17)])] == ("" if skip else "<|im_end|>")
    assert tokenizer.offsets([]).shape == (0, 2)
    with pytest.raises(CompressorError, match="in_bytes"):
        tokenizer.offsets([64 + 0xE3])
