"""A tokenizer's folder: the recipe, and the files by which `transformers` loads it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from compressor import ids, storage
from compressor.errors import CompressorError, require
from compressor.recipes import folder as recipe_folder
from compressor.recipes.recipe import Recipe
from compressor.tokenizing import plain_json

if TYPE_CHECKING:
    from compressor.tokenizing.tokenizer import Tokenizer

CONFIG, PLAIN, TEMPLATE = "tokenizer_config.json", "tokenizer.json", "chat_template.jinja"
_MODULE, _CLASS = "tokenization_entropy_window", "EntropyWindowTokenizer"
# Checkpoints keep this for good, so the name that it imports must stay. Outside a `try`,
# `transformers` would answer a missing import by advising `pip install compressor`.
_LOADER = f'''"""Lets `transformers` load this folder, through the package entropy-window."""

try:
    from compressor.integrations import transformers as _package
except ImportError as problem:
    raise ImportError("this tokenizer needs the package entropy-window") from problem


class {_CLASS}(_package.{_CLASS}):
    pass
'''
_CHAT = (
    "{{- bos_token + opening_token -}}\n"
    "{%- for message in messages -%}\n"
    "{{- '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' -}}\n"
    "{%- endfor -%}\n"
    "{%- if add_generation_prompt -%}{{- '<|im_start|>assistant\\n' -}}{%- endif -%}\n"
)


class Options(msgspec.Struct):
    """What a tokenizer has besides its recipe."""

    special_tokens: list[str] = []
    pack_bits: int | None = None


class _Config(msgspec.Struct):
    entropy_window: Options | None = None


def saved_options(recipe: Recipe) -> Options:
    """Those beside the recipe's codebook, if it was saved with a tokenizer."""
    return (recipe.codebook and _options_in(recipe.codebook.parent)) or Options()


def save(tokenizer: "Tokenizer", folder: Path, overwrite: bool) -> None:
    """A config of this same tokenizer is kept, since the user may have added to it."""
    options = Options(tokenizer._own_tokens, tokenizer.codec.pack_bits)
    recipe_folder.check_writable(folder, overwrite, tokenizer._recipe)
    is_saved = not overwrite and _options_in(folder) == options
    require(
        overwrite or is_saved or not any((folder / name).exists() for name in (CONFIG, PLAIN)),
        f"{folder} already holds another tokenizer; use another folder, or overwrite it",
    )
    save_vocabulary(tokenizer, folder)
    storage.write_bytes(folder / f"{_MODULE}.py", _LOADER.encode())
    if overwrite or not (is_saved or (folder / TEMPLATE).exists()):
        storage.write_bytes(folder / TEMPLATE, _CHAT.encode())
    if not is_saved:
        storage.write_json(folder / CONFIG, _config(tokenizer, options))


def save_vocabulary(tokenizer: "Tokenizer", folder: Path) -> None:
    """The files that decide the ids. Another tokenizer.json would be believed by servers."""
    codebook, settings = tokenizer.codec._codebook, tokenizer.splitter.settings
    plain = plain_json.render(tokenizer)
    recipe_folder.write(folder, tokenizer._recipe, codebook, settings, overwrite=True)
    if plain is None:
        (folder / PLAIN).unlink(missing_ok=True)
    else:
        storage.write_bytes(folder / PLAIN, plain.encode())


def _config(tokenizer: "Tokenizer", options: Options) -> dict[str, Any]:
    names = list(tokenizer.special_tokens)
    roles = {"pad": ids.PAD, "bos": ids.BOS, "eos": ids.EOS, "opening": ids.COMPRESSED_OPEN}
    return {
        "tokenizer_class": _CLASS,
        "auto_map": {"AutoTokenizer": [f"{_MODULE}.{_CLASS}", None]},
        "entropy_window": msgspec.to_builtins(options),
        **{f"{role}_token": names[number] for role, number in roles.items()},
        "added_tokens_decoder": {
            number: {"content": name, "special": True, "normalized": False}
            for number, name in enumerate(names)
        },
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def _options_in(folder: Path) -> Options | None:
    path = folder / CONFIG
    try:
        data = path.read_bytes() if path.is_file() else b""
        is_ours = b'"entropy_window"' in data
        return msgspec.json.decode(data, type=_Config).entropy_window if is_ours else None
    except msgspec.DecodeError as problem:
        raise CompressorError(f"{path} is damaged: {problem}") from None
