"""A Llama-shaped model and its byte-level BPE, as the one file that llama.cpp loads."""

import json
from pathlib import Path

import gguf
from transformers import GenerationConfig, PreTrainedModel

from compressor import ids, storage
from compressor.coding.vocabulary import LLAMA_CPP_CONTROLS
from compressor.errors import require
from compressor.integrations.converted_tokenizer import MORE_TEMPLATES
from compressor.recipes.recipe_folder import CONFIG, STOCK, TEMPLATE
from compressor.storage import JsonObject

# llama.cpp wants at least one merge. This one never applies, since no merge makes its parts.
_IDLE_MERGE = "<pad> <pad>"


def write(path: Path, tokenizer: Path, model: PreTrainedModel | None) -> None:
    """`tokenizer` is the folder of a portable or raw one. With no model, only the vocabulary."""
    writer = gguf.GGUFWriter(path, "llama")
    _add_vocabulary(writer, tokenizer, model)
    if model is not None:
        _add_shape(writer, model)
        _add_sampling(writer, model.generation_config)
        _add_weights(writer, model)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, model: PreTrainedModel | None) -> None:
    stock, config = (json.loads((folder / name).read_bytes()) for name in (STOCK, CONFIG))
    kind = gguf.TokenType
    known = {number: (token, kind.NORMAL) for token, number in stock["model"]["vocab"].items()}
    for added in stock["added_tokens"]:
        known[added["id"]] = (
            added["content"],
            kind.CONTROL if added["special"] else kind.USER_DEFINED,
        )
    rows = model.config.vocab_size if model else 0
    listed = [known.get(i, (f"<unused_{i}>", kind.UNUSED)) for i in range(max(rows, len(known)))]
    tokens, kinds = map(list, zip(*listed, strict=True))
    eos, merges = tokens.index(config["eos_token"]), stock["model"]["merges"]
    stops = set(model.generation_config.eos_token_id if model else (ids.EOS, ids.TURN_END))
    _refuse_what_is_lost(stock, folder, {tokens[number] for number in stops})
    writer.add_tokenizer_model("gpt2")
    # With no merges any pre-tokenizer gives the same ids, and this one takes text of any length.
    writer.add_tokenizer_pre("superbpe" if merges else "qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([" ".join(pair) for pair in merges] or [_IDLE_MERGE])
    writer.add_pad_token_id(ids.PAD)
    writer.add_bos_token_id(ids.BOS)
    writer.add_eos_token_id(eos)
    others = sorted(stops - {eos, ids.TURN_END})  # llama.cpp knows that one by its name
    require(len(others) <= 2, f"a GGUF has no room for all the ids that stop: {sorted(stops)}")
    *first, last = others or [ids.TURN_END]
    writer.add_eot_token_id(first[0] if first else ids.TURN_END)
    writer.add_eom_token_id(last)
    writer.add_add_bos_token(True)
    if template := storage.read_if_there(folder / TEMPLATE):
        writer.add_chat_template(template.decode())


def _refuse_what_is_lost(stock: JsonObject, folder: Path, stops: set[str]) -> None:
    controls = {token["content"] for token in stock["added_tokens"] if token["special"]}
    spelled = {*stock["model"]["vocab"], *(token["content"] for token in stock["added_tokens"])}
    taken = ", ".join(sorted(LLAMA_CPP_CONTROLS & spelled - controls - stops))
    require(not taken, f"llama.cpp would take these tokens of the vocabulary for controls: {taken}")
    for token in stock["added_tokens"]:
        is_plain = not (token["lstrip"] or token["rstrip"] or token["single_word"])
        require(is_plain, f"a GGUF cannot say that {token['content']} strips spaces or is a word")
    framing = [step.get("SpecialToken", {}).get("id") for step in stock["post_processor"]["single"]]
    require(
        framing in (["<bos>", None], ["<bos>", "<raw>", None]),
        "a GGUF's texts open with bos and are left open; this tokenizer frames them otherwise",
    )
    require(not (folder / MORE_TEMPLATES).exists(), "llama.cpp would use only one chat template")


def _add_sampling(writer: gguf.GGUFWriter, settings: GenerationConfig) -> None:
    require(not settings.stop_strings, "a GGUF cannot hold the stop_strings of generation")
    adders: JsonObject = {"repetition_penalty": writer.add_sampling_penalty_repeat}
    if settings.do_sample:
        adders |= {"temperature": writer.add_sampling_temp, "top_k": writer.add_sampling_top_k}
        adders |= {"top_p": writer.add_sampling_top_p, "min_p": writer.add_sampling_min_p}
    for name, add in adders.items():
        if (value := getattr(settings, name)) is not None:
            add(value)


def _add_shape(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    config = model.config
    require(
        config.model_type == "llama",
        f"--format gguf takes the architecture llama, and not {config.model_type}",
    )
    rope = config.rope_parameters
    for name, value, taken in (
        ("hidden_act", config.hidden_act, ("silu",)),
        ("rope_type", rope["rope_type"], ("default", "linear", "llama3")),
    ):
        require(value in taken, f"--format gguf takes the {name} {' or '.join(taken)}, not {value}")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(rope["rope_theta"])


def _add_weights(writer: gguf.GGUFWriter, model: PreTrainedModel) -> None:
    """Matrices keep their precision."""
    import torch

    config = model.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():  # a tied head is left out, as llama.cpp wants
        weight = parameter.detach()
        if "q_proj" in name or "k_proj" in name:
            # transformers rotates a head's two halves together, and llama.cpp its neighbours.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weight = halves.transpose(1, 2).reshape(weight.shape)
        stored = names.get_name(name, (".weight", ".bias")) or name
        if weight.ndim == 2 and weight.dtype == torch.bfloat16:
            bits = weight.view(torch.uint8).numpy()
            writer.add_tensor(stored, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(stored, (weight if weight.ndim == 2 else weight.float()).numpy())
    if config.rope_parameters["rope_type"] != "default":
        steps = torch.arange(0, config.head_dim, 2) / config.head_dim
        slowing = config.rope_parameters["rope_theta"] ** -steps / model.model.rotary_emb.inv_freq
        writer.add_tensor("rope_freqs.weight", slowing.float().numpy())
