"""`entropy-window convert`: a checkpoint for tools that have none of our code.

Whatever changes how the model behaves is carried over, or the conversion is refused.
"""

import tempfile
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, PreTrainedModel

from compressor import bundled, ids, storage
from compressor.coding import codebooks
from compressor.errors import CompressorError, first_line, require
from compressor.integrations import converted_tokenizer
from compressor.integrations.converted_tokenizer import Converted
from compressor.outputs import kinds
from compressor.outputs.kinds import FolderKind
from compressor.tokenizing.tokenizer import Tokenizer

GGUF_FILE = "model.gguf"
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".gguf")
# Settings of generation that name ids, apart from those that stop it.
_BY_ID = (
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "sequence_bias",
    "forced_bos_token_id",
    "forced_eos_token_id",
)


def convert(input_file: str, output_dir: str, format: str, raw: bool) -> bool:
    """The output appears whole or not at all. Returns whether it has weights."""
    source, target = storage.path_of(input_file), storage.path_of(output_dir)
    has_model = input_file not in bundled.RECIPES and _has_model(source)
    require(storage.is_local(source) or not has_model, f"{source} is a URL; download it first")
    kinds.require_room(target, FolderKind.CHECKPOINT)
    require(not storage.names_in(target), f"{target} is not empty; use another --output_dir")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, storage.first_folder(target) as staged:
        if not has_model and not converted_tokenizer.is_saved_in(input_file):
            Tokenizer.load(input_file, device="cpu").save(source := Path(scratch, "recipe"))
        folder = staged if format == "hf" else Path(scratch, "tokenizer")
        tokenizer = converted_tokenizer.write(source, input_file, folder, raw)
        model = _load_model(source, tokenizer) if has_model else None
        if model is not None and (raw or format == "gguf"):
            for name in _BY_ID:
                is_set = getattr(model.generation_config, name, None) is not None
                require(not is_set, f"generation_config.json sets {name}, which would be lost")
        if format == "gguf":
            from compressor.integrations import gguf

            gguf.write(staged / GGUF_FILE, folder, model)
        elif model is not None:
            try:
                model.save_pretrained(staged)
            except SafetensorError as problem:
                raise CompressorError(f"cannot write {target}: {first_line(problem)}") from None
    return has_model


def _has_model(source: Path) -> bool:
    names = set(storage.names_in(source)) - {codebooks.FILE_NAME}
    require(
        "adapter_config.json" not in names,
        f"{source} holds an adapter, such as LoRA; merge it into its model with merge_and_unload",
    )
    if "config.json" in names:
        return True
    for name in sorted(names):
        require(not name.endswith(_WEIGHTS), f"{source} has {name}, but no config.json")
        require(not name.startswith("checkpoint-"), f"{source} has no model; name {source / name}")
    return False


def _load_model(source: Path, tokenizer: Converted) -> PreTrainedModel:
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            source, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    except (ValueError, OSError, RuntimeError, SafetensorError) as problem:
        raise CompressorError(
            f"{source} is no language model that transformers has built in: {first_line(problem)}"
        ) from None
    for fault in ("missing", "unexpected"):
        names = ", ".join(sorted(report[f"{fault}_keys"])[:3])
        require(
            not names, f"{source} does not fit its config.json: it has {fault} weights, {names}"
        )
    rows, needed = model.get_input_embeddings().num_embeddings, max(tokenizer.old_ids) + 1
    require(rows >= needed, f"the model in {source} has {rows:,} ids, and its tokenizer {needed:,}")
    stops = _stop_ids(model) | {tokenizer.old_ids[tokenizer.eos], ids.EOS, ids.TURN_END}
    if lost := stops - set(tokenizer.old_ids):
        raise CompressorError(f"the model stops at id {min(lost)}, which its new tokenizer lacks")
    if tokenizer.is_raw:
        _keep_rows(model, tokenizer.old_ids)
    for settings in (model.config, model.generation_config):
        settings.pad_token_id, settings.bos_token_id = ids.PAD, ids.BOS
    model.config.eos_token_id = tokenizer.eos
    model.generation_config.eos_token_id = sorted(map(tokenizer.old_ids.index, stops))
    return model


def _stop_ids(model: PreTrainedModel) -> set[int]:
    """The ids that stop generation, less the model class's default, which is another
    tokenizer's."""

    def as_set(value: int | list[int] | None) -> set[int]:
        return {value} if isinstance(value, int) else set(value or ())

    found = as_set(model.generation_config.eos_token_id) | as_set(model.config.eos_token_id)
    return found - as_set(type(model.config)().eos_token_id)


def _keep_rows(model: PreTrainedModel, kept: list[int]) -> None:
    embeddings = model.get_input_embeddings(), model.get_output_embeddings()
    with torch.no_grad():
        for weight in torch.nn.ModuleList(embeddings).parameters():  # a tied one comes once
            weight[: len(kept)] = weight[kept]
    model.resize_token_embeddings(len(kept))
