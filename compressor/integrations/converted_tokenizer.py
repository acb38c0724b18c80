"""The stock tokenizer of a converted checkpoint, from the one that was saved with the model."""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jinja2
import tokenizers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from compressor import bundled, ids, storage
from compressor.coding import tokenizer_json, vocabulary
from compressor.errors import CompressorError, first_line, require
from compressor.integrations.transformers import EntropyWindowTokenizer
from compressor.recipes import recipe_folder
from compressor.recipes.recipe_folder import CONFIG, STOCK, TEMPLATE
from compressor.tokenizing import templates, tokenizer_folder
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.tokenizer import Tokenizer

RAW_IDS = ids.FIRST_SYMBOL + 256
MORE_TEMPLATES = "additional_chat_templates"
_SIDE_FILES = ("special_tokens_map.json", "added_tokens.json")
_TRIAL_CHAT = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]


class Converted(NamedTuple):
    old_ids: list[int]  # for each id, the one that it had
    eos: int
    is_raw: bool


def is_saved_in(name: str) -> bool:
    return name not in bundled.RECIPES and Path(name, CONFIG).is_file()


def write(source: Path, name: str, target: Path, raw: bool) -> Converted:
    _check_json(source)
    if (saved := recipe_folder.saved_options(source)) is None:
        raise CompressorError(
            f"{name} holds a model and no tokenizer of ours; save the one that it was trained with "
            "there first, by Tokenizer.load(RECIPE).save(FOLDER)"
        )
    require(
        saved.fingerprint or raw,
        f"the recipe of {name} is not portable, so stock tools cannot encode text with it. If the "
        "model was also trained on raw bytes, add --raw; else train with general-v2",
    )
    names = ids.special_names(saved.special_tokens)
    if saved.fingerprint:
        _check_stock(source)
    kind = PreTrainedTokenizerFast if saved.fingerprint else EntropyWindowTokenizer
    loaded = kind.from_pretrained(source)
    chats = _templates(loaded, source, names, raw)
    if raw:
        old_ids = _write_raw(loaded, names, target)
    else:
        target.mkdir(exist_ok=True)
        for file in {*recipe_folder.FILES, *_SIDE_FILES}.intersection(storage.names_in(source)):
            shutil.copyfile(source / file, target / file)
        old_ids = list(range(len(loaded)))
    for purpose, template in chats.items():
        path = target / (TEMPLATE if purpose == "default" else f"{MORE_TEMPLATES}/{purpose}.jinja")
        path.parent.mkdir(exist_ok=True)
        path.write_text(template, "utf-8")
    require(loaded.eos_token_id in old_ids, f"the eos of {name} is a code, which --raw drops")
    return Converted(old_ids, old_ids.index(loaded.eos_token_id), raw)


def _check_json(source: Path) -> None:
    """Refuse damaged JSON files, some of which `transformers` would ignore."""
    for name in (CONFIG, STOCK, "config.json", "generation_config.json", *_SIDE_FILES):
        try:
            if (content := storage.read_if_there(source / name)) is not None:
                require(isinstance(json.loads(content), dict), "it is no JSON object")
        except ValueError as problem:
            raise CompressorError(f"{source / name} is damaged: {problem}") from None


def _check_stock(source: Path) -> None:
    """Refuse a tokenizer.json that would not give the ids that the model was trained on."""
    require((source / STOCK).is_file(), f"{source} has no {STOCK}")
    found = json.loads(_read_stock(source).to_str())
    usual = tokenizer_json.bpe(())
    steps = (found["pre_tokenizer"] or {}).get("pretokenizers") or [{}]
    patterns = tuple(step.get("pattern", {}).get("Regex") for step in steps[:-1])
    found_hash = tokenizer_folder.vocabulary_hash((source / STOCK).read_bytes())
    agrees = {
        "vocabulary": _expected_hash(source) in (None, found_hash),
        "normalizer": found["normalizer"] is None,
        "pre-tokenizer": patterns in (vocabulary.NUMBER_PATTERNS, vocabulary.FORMAT_3_PATTERNS)
        and steps[-1] == usual["pre_tokenizer"]["pretokenizers"][-1],
        "model": all(
            found["model"].get(key) == value
            for key, value in usual["model"].items()
            if key not in ("vocab", "merges")
        ),
    }
    for part, is_same in agrees.items():
        require(is_same, f"{source / STOCK} is not that of its recipe: its {part} differs")


def _expected_hash(source: Path) -> str | None:
    """The hash that the vocabulary must have. None only for a folder of format 3 that lacks its
    recipe."""
    if stated := json.loads((source / CONFIG).read_bytes()).get(tokenizer_folder.VOCABULARY_HASH):
        return str(stated)
    try:
        recipe = resolve({"recipe": source})
    except CompressorError:
        if recipe_folder.holds_recipe(source):
            raise
        return None
    tokenizer = Tokenizer(recipe, None, Codec.of(recipe, {}))
    return tokenizer_folder.vocabulary_hash(tokenizer_folder.stock_json(tokenizer) or "")


def _templates(
    loaded: PreTrainedTokenizerBase, source: Path, names: list[str], raw: bool
) -> dict[str, str]:
    """The chat templates to write, by purpose. The standard one is renewed, and the user's own are
    kept."""
    saved = loaded.chat_template
    found = {"default": saved} if isinstance(saved, str) else dict(saved or {})
    newest = templates.standard(tokenizer_folder.RAW_OPENING if raw else (ids.BOS,), names)
    for purpose, template in found.items():
        if templates.is_standard(template):
            found[purpose] = newest
            continue
        is_cut = newest.partition("\n")[2].startswith(template.partition("\n")[2] or "none")
        try:
            require(template.strip() and not is_cut, "it is cut off")
            rendered = _rendered(loaded, template)
        except (jinja2.TemplateSyntaxError, CompressorError) as problem:
            raise CompressorError(
                f"the chat template of {source} is damaged: {first_line(problem)}"
            ) from None
        if raw:
            found[purpose] = _opening_raw(loaded, template, rendered)
    return found


def _rendered(loaded: PreTrainedTokenizerBase, template: str) -> str | None:
    """None if the template does not take the trial chat."""
    try:
        return str(loaded.apply_chat_template(_TRIAL_CHAT, chat_template=template, tokenize=False))
    except jinja2.TemplateSyntaxError:
        raise
    except (jinja2.TemplateError, TypeError):
        return None


def _opening_raw(loaded: PreTrainedTokenizerBase, template: str, rendered: str | None) -> str:
    """The same template, but that its chats open with <bos><raw>."""
    template = re.sub(r"\bopening_token\b", "'<compressed>'", template)
    wanted = "<bos><raw>" + re.sub("^(<bos>)?(<compressed>|<raw>)?", "", rendered or "")
    for attempt in (
        template.replace("<compressed>", "<raw>"),
        template.replace("<bos>", "<bos><raw>"),
        re.sub(r"\bbos_token\b", "(bos_token + '<raw>')", template),
        "{{- '<bos><raw>' -}}" + template,
    ):
        with suppress(jinja2.TemplateSyntaxError):
            if _rendered(loaded, attempt) == wanted:
                return attempt
    raise CompressorError(
        "the chat template is one of your own, and --raw cannot make it open with <bos><raw>; "
        "edit it so that it does"
    )


def _write_raw(loaded: PreTrainedTokenizerBase, names: list[str], target: Path) -> list[int]:
    """Added tokens follow the bytes. Returns the id that each had."""
    added = {n: token for n, token in sorted(loaded.added_tokens_decoder.items()) if n >= RAW_IDS}
    tokenizer_folder.save_raw(names, target, overwrite=False)
    (target / TEMPLATE).unlink()
    if added:
        stock = _read_stock(target)
        stock.add_tokens(list(added.values()))
        (target / STOCK).write_text(stock.to_str(), "utf-8")
    config = json.loads((target / CONFIG).read_bytes()) | {"eos_token": str(loaded.eos_token)}
    storage.write_json(target / CONFIG, config)
    return [*range(RAW_IDS), *added]


def _read_stock(folder: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_buffer((folder / STOCK).read_bytes())
    except ValueError as problem:
        raise CompressorError(f"{STOCK} is damaged: {first_line(problem)}") from None
