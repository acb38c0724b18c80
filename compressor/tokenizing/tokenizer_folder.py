"""A tokenizer's folder: the recipe, and the files by which `transformers` loads it."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from compressor import ids, storage
from compressor.coding import tokenizer_json, vocabulary
from compressor.coding.vocabulary import BYTES
from compressor.errors import require
from compressor.file_set import files_of, was_interrupted
from compressor.outputs import kinds, layout
from compressor.outputs.kinds import FolderKind
from compressor.permissions import EVERYONE, Readers, common
from compressor.recipes import recipe_folder
from compressor.recipes.recipe_folder import CONFIG, LOADER, STOCK, TEMPLATE, SavedOptions
from compressor.storage import JsonObject
from compressor.tokenizing import templates
from compressor.tokenizing.id_map import IdMap

_MODULE, _CLASS = LOADER.removesuffix(".py"), "EntropyWindowTokenizer"
_OUR_CLASS = {
    "tokenizer_class": _CLASS,
    "auto_map": {"AutoTokenizer": [f"{_MODULE}.{_CLASS}", None]},
    "split_special_tokens": True,
}
VOCABULARY_HASH = "entropy_window_vocabulary"  # a key of CONFIG
RAW_OPENING = (ids.BOS, ids.RAW_OPEN)
# Checkpoints keep this for good, so the name that it imports must stay. Outside a `try`,
# `transformers` would answer a missing import by advising `pip install compressor`.
_LOADER_TEXT = f'''"""Lets `transformers` load this folder, through the package entropy-window."""

try:
    from compressor.integrations import transformers as _package
except ImportError as problem:
    raise ImportError("this tokenizer needs the package entropy-window") from problem


class {_CLASS}(_package.{_CLASS}):
    pass
'''


def save(tokenizer: IdMap, folder: Path, overwrite: bool, readers: Readers = EVERYONE) -> None:
    """Write the recipe and the files of `transformers`. A config of this same tokenizer is kept,
    since the user may have added to it."""
    recipe, needs_our_class = tokenizer.recipe, tokenizer.codec.usage.needs_our_class
    fingerprint = None if needs_our_class else recipe.fingerprint
    options = SavedOptions(list(recipe.special_tokens), recipe.pack_bits, fingerprint)
    _require_room(tokenizer, folder)
    kept = set()
    if not overwrite and not was_interrupted(folder, recipe_folder.FILE_NAME):
        recipe_folder.refuse_another(folder, recipe)
        if recipe_folder.saved_options(folder) == options:
            kept = {CONFIG, TEMPLATE}
        else:
            _refuse_a_tokenizer(folder)
            kept = {TEMPLATE} if (folder / TEMPLATE).exists() else set()
    if templates.is_standard(os.fsdecode(storage.read_if_there(folder / TEMPLATE) or b"")):
        kept.discard(TEMPLATE)
    names = list(tokenizer.special_tokens)
    config = _config(names)
    config["entropy_window"] = msgspec.to_builtins(options)
    readers = common([readers, tokenizer.codec.codebook.readers()])  # its strings are the text's
    with recipe_folder.replacing(folder, kept, readers) as staged:
        _write_vocabulary(tokenizer, staged)
        if needs_our_class:
            storage.write_bytes(staged / LOADER, _LOADER_TEXT.encode())
            config |= _OUR_CLASS
        else:
            config[VOCABULARY_HASH] = vocabulary_hash((staged / STOCK).read_bytes())
        if TEMPLATE not in kept:
            template = templates.standard(_opening(tokenizer), names)
            storage.write_bytes(staged / TEMPLATE, template.encode())
        if CONFIG not in kept:
            storage.write_json(staged / CONFIG, config)


def save_raw(names: list[str], folder: Path, overwrite: bool) -> None:
    """A stock tokenizer of bytes alone, with these special tokens. It is no recipe."""
    kinds.require_room(folder, FolderKind.RECIPE)
    require(
        not recipe_folder.holds_recipe(folder),
        f"{folder} holds a recipe, which data may need; give the raw tokenizer another folder",
    )
    if not overwrite and not was_interrupted(folder, CONFIG):
        _refuse_a_tokenizer(folder)
    stock = tokenizer_json.bpe(vocabulary.tokens(BYTES, 256, names))
    with files_of(folder, lambda name: name in (CONFIG, STOCK, TEMPLATE), CONFIG) as staged:
        storage.write_bytes(staged / STOCK, _as_json(stock, names, RAW_OPENING))
        storage.write_bytes(staged / TEMPLATE, templates.standard(RAW_OPENING, names).encode())
        storage.write_json(staged / CONFIG, _config(names))


def vocabulary_hash(stock: str | bytes) -> str:
    """A hash of a tokenizer.json's vocabulary and merges. The rest of the file differs between
    versions of `tokenizers`."""
    model = msgspec.json.decode(stock)["model"]
    listed = msgspec.json.encode([model["vocab"], model.get("merges")], order="sorted")
    return hashlib.sha256(listed).hexdigest()


def save_vocabulary(tokenizer: IdMap, folder: Path) -> None:
    """The files that decide the ids. Another tokenizer.json would be believed by servers."""
    _require_room(tokenizer, folder)
    readers = tokenizer.codec.codebook.readers()
    with recipe_folder.replacing(folder, (CONFIG, TEMPLATE, LOADER), readers) as staged:
        _write_vocabulary(tokenizer, staged)


def _write_vocabulary(tokenizer: IdMap, staged: Path) -> None:
    recipe_folder.write(staged, replace(tokenizer.recipe, codebook=tokenizer.codec.codebook))
    if (stock := stock_json(tokenizer)) is not None:
        storage.write_bytes(staged / STOCK, stock.encode())


def stock_json(tokenizer: IdMap) -> str | None:
    """A tokenizer.json that gives the same ids with none of our code, where there is one."""
    coder, names = tokenizer.codec.listed, list(tokenizer.special_tokens)
    if coder is None or {vocabulary.TWIN + name for name in names}.intersection(tokenizer.tokens):
        return None  # in the second case, a code and a special token would be one token
    if (stock := coder.stock_tokenizer(tokenizer.recipe.cuts, tokenizer.tokens)) is None:
        return None
    return _as_json(stock, names, _opening(tokenizer)).decode()


def _opening(tokenizer: IdMap) -> list[int]:
    return tokenizer.codec.usage.frame.opening.tolist()


def _as_json(parts: JsonObject, names: list[str], opening: Sequence[int]) -> bytes:
    return msgspec.json.encode(tokenizer_json.completed(parts, names, opening))


def _refuse_a_tokenizer(folder: Path) -> None:
    require(
        not any((folder / name).exists() for name in (CONFIG, STOCK)),
        f"{folder} already holds another tokenizer; use another folder, or overwrite it",
    )


def _require_room(tokenizer: IdMap, folder: Path) -> None:
    """Refuse a folder that holds something else. An export takes the tokenizer that made it, to
    mend its copy."""
    if kinds.kind_of(folder) is FolderKind.EXPORT and storage.is_local(folder):
        names = [f"{layout.PROGRESS}/{name}" for name in kinds.export_claims(folder)]
        work = json.loads((folder / min(names, default=layout.EXPORT_MANIFEST)).read_bytes())
        settings = work["job"]["settings"]
        written_for = settings.get("recipe"), settings.get("vocab_size")
        if written_for == (tokenizer.fingerprint, tokenizer.vocab_size):
            return
    kinds.require_room(folder, FolderKind.RECIPE)


def _config(names: list[str]) -> JsonObject:
    roles = {"pad": ids.PAD, "bos": ids.BOS, "eos": ids.EOS}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{f"{role}_token": names[number] for role, number in roles.items()},
        "added_tokens_decoder": {
            number: {"content": name, "special": True, "normalized": False}
            for number, name in enumerate(names)
        },
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }
