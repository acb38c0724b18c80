import json
import math
import os
import pickle
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

from compressor import CompressorError, Splitter, bundled
from tests.helpers import DATA, TEXTS

FORK = DATA / "checkpoints" / "proxy-fork-dcp" / "0000000010"
LINGUA = DATA / "checkpoints" / "lingua-consolidated" / "0000000010"
WHOLE = {"precision": "fp32", "apply_line_split": False}
BLT = {
    "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48,
    "max_position_embeddings": 1024, "initializer_range": 0.2,
}  # fmt: skip


@pytest.mark.parametrize(
    "path", [FORK, LINGUA, LINGUA / "consolidated"], ids=["fork", "step", "inner"]
)
@pytest.mark.parametrize("kind", ["surprisal", "entropy"])
def test_scores_match_the_original_classes(path, kind):
    expected = json.loads(((FORK if path == FORK else LINGUA).parent / "expected.json").read_text())
    scores = Splitter.load(path, score=kind, **WHOLE).scores(expected["text"])
    np.testing.assert_allclose(scores[1:], expected[f"{kind}_bits"], atol=0.01)
    assert scores[0] == 8  # they have no prior


def assert_matches_patcher(folder, patcher):
    data = "".join(TEXTS[:3]).encode()[:1300]  # longer than the window, and than a block of 1,024
    ids = torch.tensor([1, *(byte + 4 for byte in data)])
    with torch.no_grad():
        blocks = [patcher.eval()(block[None]) for block in ids[:-1].split(1024)]
        logits = patcher(ids[None, 1:700])[2][0, :, 4:260]
    entropies = torch.cat([block[0][0] for block in blocks]) / math.log(2)
    np.testing.assert_allclose(Splitter.load(folder).scores(data), entropies, atol=0.001)
    expected = -logits.log_softmax(-1)[range(699), ids[2:701] - 4] / math.log(2)
    in_chunks = Splitter.load(folder, scorer="model", chunk_size=1024, **WHOLE)
    np.testing.assert_allclose(in_chunks.scores(data[:700])[1:], expected, atol=0.01)


def new_patcher(**options):
    from transformers.models.blt import BltPatcher, BltPatcherConfig

    torch.manual_seed(0)
    patcher = BltPatcher(BltPatcherConfig(**BLT, **options))
    for parameter in patcher.parameters():
        parameter.data.normal_(1 if parameter.ndim == 1 else 0, 0.2)
    return patcher


@pytest.mark.parametrize("window", [16, 512])
def test_blt_patcher_from_transformers(tmp_path, window):
    patcher = new_patcher(sliding_window=window)
    patcher.save_pretrained(tmp_path)
    assert_matches_patcher(tmp_path, patcher)


def test_the_patcher_inside_a_whole_sharded_blt(tmp_path):
    from transformers import BltConfig, BltForCausalLM

    small = {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 32,
    }
    local = small | {"hidden_size_global": 32}
    config = BltConfig(
        patcher_config=BLT, encoder_config=local, decoder_config=local, global_config=small,
        encoder_hash_byte_group_vocab=8,
    )  # fmt: skip
    whole = BltForCausalLM(config)
    whole.model.patcher.load_state_dict(new_patcher().state_dict())
    whole.save_pretrained(tmp_path, max_shard_size="60KB")
    assert_matches_patcher(tmp_path, whole.model.patcher)


def test_blt_in_its_own_layouts(tmp_path, monkeypatch):
    patcher = new_patcher()
    names = {
        "embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention",
        "post_attention_layernorm": "ffn_norm", "input_layernorm": "attention_norm",
        "mlp": "feed_forward", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3",
    } | {f"{part}_proj": f"w{part}" for part in "qkvo"}  # fmt: skip
    state = {
        ".".join(names.get(p, p) for p in k.split(".")): v for k, v in patcher.state_dict().items()
    }
    (folder := tmp_path / "entropy_model").mkdir()
    torch.save({"model": state}, folder / "consolidated.pth")
    section = {"dim": 32, "n_layers": 2, "n_heads": 4, "max_seqlen": 1024, "sliding_window": 512}
    (folder / "params.json").write_text(json.dumps({"model": None, "entropy_model": section}))
    assert_matches_patcher(folder, patcher)
    assert_matches_patcher(tmp_path, patcher)

    (hub := tmp_path / "hub").mkdir()
    (fetched := tmp_path / "fetched").mkdir()
    unset = dict.fromkeys(("head_dim", "n_kv_heads", "init_base_std"))
    (hub / "config.json").write_text(json.dumps({"args": section | unset | {"vocab_size": 260}}))
    safetensors.torch.save_file(state, hub / "model.safetensors")

    def download(name, allow_patterns):
        for file in (file for pattern in allow_patterns for file in hub.glob(pattern)):
            shutil.copy(file, fetched)
        return str(fetched)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert_matches_patcher("facebook/blt-entropy", patcher)


def test_a_repository_id_fetches_only_what_it_needs(tmp_path, monkeypatch, splitter):
    def download(name, allow_patterns):
        assert name == "someone/byte-model"
        for pattern in allow_patterns:
            for file in bundled.MODELS["fast-v2"].glob(pattern):
                shutil.copy(file, tmp_path)
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    fetched = Splitter.load("someone/byte-model", device="cpu")
    assert np.array_equal(fetched.scores(TEXTS[0]), splitter.scores(TEXTS[0]))


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_runs_from_a_checkpoint(tmp_path):
    fork, lingua = shutil.copytree(FORK, tmp_path / "f"), shutil.copytree(LINGUA, tmp_path / "l")
    (fork / ".metadata").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    torch.save({"model": Payload(tmp_path / "ran")}, lingua / "consolidated" / "consolidated.pth")
    for folder, reason in ((fork, "mkdir, which is not allowed"), (lingua, "other than tensors")):
        with pytest.raises(CompressorError, match=reason):
            Splitter.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tok_embeddings.weight": torch.zeros(32_000, 24)}, "not byte-level"),
        ({"layers.0.attention.wq.bias": torch.zeros(24)}, "tensors this architecture lacks"),
        ({"norm.weight": None}, "lacks 'norm.weight'"),
        ({"norm.weight": torch.zeros(5)}, "has shape"),
        ({"norm.weight": torch.full([24], torch.nan)}, "not finite"),
    ],
)
def test_loading_is_strict(make_model, change, reason):
    file = make_model() / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes()) | change
    safetensors.torch.save_file({k: v for k, v in tensors.items() if v is not None}, file)
    with pytest.raises(CompressorError, match=reason):
        Splitter.load(file.parent)


def test_other_clear_refusals(tmp_path):
    with pytest.raises(CompressorError, match=r"longer than the context.*256 or less"):
        Splitter.load(FORK, chunk_size=257)
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(CompressorError, match="gpt2 model, which is not a byte-level"):
        Splitter.load(tmp_path)
