"""The parts of a tokenizer.json. Writing one needs no version of the `tokenizers` library."""

from collections.abc import Iterable, Sequence

from compressor.coding.vocabulary import NUMBER_PATTERNS, TWIN
from compressor.storage import JsonObject

_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": True,
    "trim_offsets": True,
    "use_regex": True,
}


def bpe(tokens: Sequence[str], merges: Sequence[Sequence[str]] = ()) -> JsonObject:
    """A byte-level BPE that only sets numbers apart."""
    spelling = _BYTE_LEVEL | {"add_prefix_space": False, "use_regex": False}
    unset = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")
    off = ("fuse_unk", "byte_fallback", "ignore_merges")
    options = dict.fromkeys(unset) | dict.fromkeys(off, False)
    return {
        "normalizer": None,
        "pre_tokenizer": _in_turn([*_splits(NUMBER_PATTERNS), spelling]),
        "decoder": _BYTE_LEVEL,
        "model": {"type": "BPE", **options, "vocab": _numbered(tokens), "merges": list(merges)},
    }


def word_level(tokens: Sequence[str], patterns: Iterable[str]) -> JsonObject:
    """The patterns divide the bytes, one after another, and each part is one token."""
    untwinned = {"type": "Replace", "pattern": {"String": TWIN}, "content": ""}
    return {
        "normalizer": {"type": "ByteLevel"},  # tokenizers 1.0 refuses it as a step before a Split
        "pre_tokenizer": _in_turn(_splits(patterns)),
        "decoder": {"type": "Sequence", "decoders": [untwinned, _BYTE_LEVEL]},
        "model": {"type": "WordLevel", "vocab": _numbered(tokens), "unk_token": tokens[0]},
    }


def completed(parts: JsonObject, names: Sequence[str], opening: Sequence[int]) -> JsonObject:
    """The whole file, with the special tokens of these names. Each text gets the opening ids."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [{"id": i, "content": name, **flags, "special": True} for i, name in enumerate(names)]
    single = [{"SpecialToken": {"id": names[i], "type_id": 0}} for i in opening]
    single.append({"Sequence": {"id": "A", "type_id": 0}})
    used = {names[i]: {"id": names[i], "ids": [i], "tokens": [names[i]]} for i in opening}
    framing = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": used,
    }
    header = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": added}
    return {**header, "post_processor": framing, **parts}


def _numbered(tokens: Sequence[str]) -> dict[str, int]:
    return dict(zip(tokens, range(len(tokens)), strict=True))


def _splits(patterns: Iterable[str]) -> list[JsonObject]:
    return [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in patterns
    ]


def _in_turn(steps: list[JsonObject]) -> JsonObject:
    return {"type": "Sequence", "pretokenizers": steps}
