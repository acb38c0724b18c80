"""Checkpoints to ByteModel and back. Loading is strict, and all renaming happens here."""

import pickle
import re
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from compressor import storage
from compressor.errors import CompressorError, first_line, require
from compressor.models import distributed_format
from compressor.models.checkpoint import (
    CONFIG,
    COPY_VERSION,
    FORMAT,
    TRAINED_VERSION,
    WEIGHTS,
    Checkpoint,
    locate,
)
from compressor.models.config import ModelConfig
from compressor.models.transformer import ByteModel

_RENAMES = (
    (r"_orig_mod\.|_checkpoint_wrapped_module\.|^(model\.|module\.)+", ""),
    (r"^output\.tied_module\.", "output."),
    (r"^embed_tokens\.", "tok_embeddings."),
    (r"^lm_head\.", "output."),
    (r"self_attn\.([qkvo])_proj", r"attention.w\1"),
    (r"mlp\.gate_proj", "feed_forward.w1"),
    (r"mlp\.down_proj", "feed_forward.w2"),
    (r"mlp\.up_proj", "feed_forward.w3"),
    (r"input_layernorm", "attention_norm"),
    (r"post_attention_layernorm", "ffn_norm"),
)
_MOST_SPECIAL_TOKENS = 64


def load(checkpoint: Checkpoint, all_ids: bool = False) -> ByteModel:
    """The model in fp32 on the CPU. Of its vocabulary it has the 256 bytes, or `all_ids`."""
    require(
        not checkpoint.is_hashed, f"{checkpoint.folder} holds a hashed model, not a transformer"
    )
    try:
        tensors = {_rename(name, checkpoint): t for name, t in _read(checkpoint).items()}
        return _assemble(tensors, checkpoint, all_ids)
    except pickle.UnpicklingError:
        reason = "it is damaged, or holds objects other than tensors, which are never loaded"
    except KeyError as problem:
        reason = f"it lacks {problem}"
    except Exception as problem:  # each reader has its own ways to report a damaged file
        reason = first_line(problem)
    raise CompressorError(f"cannot load the model in {checkpoint.folder}: {reason}")


def save(model: ByteModel, folder: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    storage.write_bytes(folder / WEIGHTS, safetensors.torch.save(tensors))
    config = {"format": FORMAT, "version": TRAINED_VERSION, "model": asdict(model.config)}
    storage.write_json(folder / CONFIG, config)


def save_copy(original: Checkpoint, folder: Path) -> None:
    """The model alone, without the optimiser's state and the settings of its training run."""
    model = load(original, all_ids=original.is_blt)
    save(model, folder)
    config = {"format": FORMAT, "version": COPY_VERSION, "model": asdict(model.config)}
    config["first_byte_id"] = original.first_byte_id
    hashes = {"original": original.fingerprint, "hash": locate(folder).fingerprint}
    storage.write_json(folder / CONFIG, config | hashes)


def _read(checkpoint: Checkpoint) -> dict[str, Tensor]:
    def wanted(name: str) -> bool:
        return checkpoint.prefix in name and not name.startswith("optim")

    if checkpoint.is_ours:  # safe_open would refuse a path that is not UTF-8
        return safetensors.torch.load(checkpoint.weights[0].read_bytes())
    if checkpoint.weights[0].name == ".metadata":
        return distributed_format.read(checkpoint.folder, wanted)
    tensors: dict[str, Tensor] = {}
    for path in checkpoint.weights:
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                tensors |= {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
        else:
            state = torch.load(path, "cpu", weights_only=True)
            tensors |= state.get("model", state)
    return tensors


def _rename(name: str, checkpoint: Checkpoint) -> str:
    if checkpoint.prefix:
        name = name.partition(checkpoint.prefix)[2]
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _assemble(tensors: dict[str, Tensor], checkpoint: Checkpoint, all_ids: bool) -> ByteModel:
    settings, first = checkpoint.config, checkpoint.first_byte_id
    vocabulary, dim = tensors["tok_embeddings.weight"].shape
    require(
        first + 256 <= vocabulary <= 256 + _MOST_SPECIAL_TOKENS,
        f"it is not byte-level: its vocabulary has {vocabulary:,} entries",
    )
    if settings.get("weight_tying"):
        tensors.setdefault("output.weight", tensors["tok_embeddings.weight"])
    if not all_ids:
        for name in ("tok_embeddings.weight", "output.weight"):
            tensors[name] = tensors[name][first : first + 256]
    head_dim = len(tensors["layers.0.attention.wq.weight"]) // settings["n_heads"]
    config = ModelConfig(
        dim=dim,
        n_layers=settings["n_layers"],
        n_heads=settings["n_heads"],
        n_kv_heads=len(tensors["layers.0.attention.wk.weight"]) // head_dim,
        head_dim=head_dim,
        ffn_dim=len(tensors["layers.0.feed_forward.w1.weight"]),
        max_seqlen=settings["max_seqlen"],
        **{k: settings[k] for k in ("norm_eps", "rope_theta", "sliding_window") if k in settings},
    )
    with torch.random.fork_rng(devices=[]):  # loading must not disturb the caller's seed
        model = ByteModel(config, vocabulary if all_ids else 256)
    expected = model.state_dict()
    extra = sorted(tensors.keys() - expected.keys())
    require(not extra, f"it has tensors this architecture lacks: {', '.join(extra[:3])}")
    for name, blank in expected.items():
        shape = tuple(tensors[name].shape)
        require(shape == blank.shape, f"{name} has shape {shape}, not {tuple(blank.shape)}")
        require(tensors[name].isfinite().all(), f"{name} has values that are missing or not finite")
    model.load_state_dict(tensors)
    return model.eval().requires_grad_(False)
