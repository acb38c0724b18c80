import numpy as np
import pytest
import torch
from transformers import BltConfig, BltForCausalLM
from transformers.models.blt.modeling_blt import BltPatcher, process_patch_lengths

from compressor import Splitter
from tests.helpers import TEXTS

CAUSAL = {"score": "entropy", "global_threshold": 2.5, "base_monotonic_quantile": 1}


def rows(texts, width):
    return torch.tensor([[1, *(b + 4 for b in text), *[3] * width][:width] for text in texts])


@pytest.mark.parametrize("longest", [None, 3])
def test_patches_are_those_of_blts_own_patcher(longest, caplog):
    splitter, text = Splitter.load(device="cpu", **CAUSAL), TEXTS[1][:200].encode()
    entropies = torch.tensor(np.append(splitter.scores(text), 0))[None]  # at each id, of the next
    theirs = BltPatcher.patch_lengths_from_entropies(entropies, len(text) + 1, threshold=2.5)
    ours = splitter.patch_lengths([text], max_patch_length=longest)
    assert ours.tolist() == [[*process_patch_lengths(theirs, longest)[0].tolist(), 1]]
    assert ours.shape[1] > 20 and not caplog.text


def test_blt_sees_no_later_byte_and_no_padding():
    torch.manual_seed(0)
    part = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    part |= {"intermediate_size": 16, "num_key_value_heads": 2}
    local = part | {"hidden_size_global": 32}
    config = BltConfig(
        patch_in_forward=False, encoder_hash_byte_group_vocab=64, encoder_config=local,
        decoder_config=local, global_config=part | {"hidden_size": 32}, use_cache=False,
    )  # fmt: skip
    model, splitter = BltForCausalLM(config).eval(), Splitter.load(device="cpu", **CAUSAL)

    def logits(texts, width):
        lengths = torch.tensor(splitter.patch_lengths(texts, width))
        assert lengths.sum(1).tolist() == [width + 1] * len(texts)
        return model(rows(texts, width), patch_lengths=lengths, use_cache=False).logits

    long = TEXTS[1][:90].encode()
    batch = logits([long, long[:41], b""], 80)
    torch.testing.assert_close(batch[0], logits([long], 91)[0, :80], atol=1e-5, rtol=0)
    torch.testing.assert_close(batch[1, :41], batch[0, :41], atol=1e-5, rtol=0)
    torch.testing.assert_close(batch[1, :42], logits([long[:41]], 42)[0], atol=1e-5, rtol=0)


def test_cuts_that_give_bytes_away_are_warned_of(caplog):
    assert Splitter.load(segmentation="lines").patch_lengths(["a\nb"]).tolist() == [[1, 2, 1, 1]]
    assert not caplog.text
    Splitter.load(device="cpu").patch_lengths(["a"])
    assert "score='entropy'" in caplog.text
