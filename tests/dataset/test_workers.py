import os
import pickle
import shutil
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

from compressor import Codec, CompressorError, Splitter
from compressor.data import CompressedDataset
from compressor.models import devices, weights
from tests.helpers import ROOT, TEXTS, python, start, succeed

IN_WORKERS = """
import sys, numpy as np, torch
from compressor import Codec, Splitter, threads
from torch.utils.data import DataLoader, default_collate

class Texts(torch.utils.data.Dataset):
    def __init__(self):
        self.codecs = [
            Codec.load(compression_model_path=model, output_window_size=bits, device="cpu")
            for model, bits in (("code-v1", 16), ("code-v1", 24), ("fast-v2", 24))
        ]
        self.splitter = Splitter.load("code-v1", device="cpu")
    def __len__(self):
        return 2
    def __getitem__(self, index):
        text = f"def f{index}(x):\\n    return x + {index}\\n" * 9
        for codec in self.codecs:
            assert codec.decode(codec.encode(text, self.splitter.split(text))) == text
        mapped = "codebook-ow16.safetensors" in open("/proc/self/maps").read()
        return threads.default_threads(), torch.get_num_threads(), mapped

if __name__ == "__main__":
    data = Texts()
    torch.set_num_threads(2)
    data[0], torch.ones(999, 999).exp()  # the parent has used them, and OpenMP
    loader = DataLoader(data, None, num_workers=2, multiprocessing_context=sys.argv[1])
    assert list(loader) == [[1, 1, True]] * 2
"""
MAP = """
import sys, datasets, torch
from compressor import Codec, Splitter
codec, splitter = Codec.load("fast-v2"), Splitter.load(device="cpu")
if sys.argv[2] == "used":
    splitter.split("some text"), torch.ones(999, 999).exp()
def encode(batch):
    return {"symbols": codec.encode_batch(batch["text"], splitter.split_batch(batch["text"]))}
data = datasets.load_from_disk(sys.argv[1]).map(encode, batched=True, num_proc=2)
assert codec.decode_batch(data["symbols"]) == list(data["text"])
print(data._fingerprint, data.cache_files)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_dataloader_workers(method, tmp_path):
    (tmp_path / "script.py").write_text(IN_WORKERS)
    succeed(start(tmp_path / "script.py", method, program=[sys.executable]))


def test_a_child_process_keeps_its_own_thread_count(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "in_worker_process", lambda: True)
    monkeypatch.setenv("ENTROPY_WINDOW_CACHE", str(tmp_path))
    real, while_loading = weights.load, []
    monkeypatch.setattr(
        weights, "load", lambda c: while_loading.append(torch.get_num_threads()) or real(c)
    )
    with devices.limit_threads(3):
        Splitter.load("code-v1", device="cpu").split("some text")
        Codec.load(compression_model_path="code-v1", output_window_size=8, device="cpu")
        assert torch.get_num_threads() == 3 and while_loading == [1, 1]


@pytest.mark.slow
def test_dataset_map_finds_its_cache_again(tmp_path):
    import datasets

    datasets.Dataset.from_dict({"text": [t[:300] for t in TEXTS[:8]]}).save_to_disk(tmp_path)
    first, second = (python(MAP, tmp_path, state).splitlines()[-1] for state in ("used", "fresh"))
    assert first == second and "cache-" in first


def test_pickles_are_small_and_keep_their_options():
    codec = Codec.load(compression_model_path="fast-v2", pack_bits=8, iterative_compress=False)
    splitter = Splitter.load(base_global_quantile=0.5)
    stored = pickle.dumps((codec, splitter))
    new_codec, new_splitter = pickle.loads(stored)
    assert len(stored) < 4000
    expected = codec.encode(TEXTS[0], splitter.split(TEXTS[0]))
    assert np.array_equal(new_codec.encode(TEXTS[0], new_splitter.split(TEXTS[0])), expected)


def test_a_pickle_notices_a_changed_model(make_model):
    folder = make_model()
    stored = pickle.dumps(Splitter.load(folder))
    shutil.copy(make_model(seed=1) / "model.safetensors", folder)
    with pytest.raises(CompressorError, match="has changed"):
        pickle.loads(stored)


@pytest.mark.slow
def test_with_no_writable_install_or_home(tmp_path):
    """Files stand where the cache folders would go, which stops root too."""
    shutil.copytree(
        ROOT / "compressor", tmp_path / "compressor", ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in (tmp_path / "compressor" / "kernels" / "__pycache__", tmp_path / "home"):
        folder.write_text("")
    cleared = ("ENTROPY_WINDOW_CACHE", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR")
    env = {k: v for k, v in os.environ.items() if k not in cleared} | {
        "HOME": str(tmp_path / "home")
    }
    code = (
        "import pickle, compressor as c; print(c.__file__)\n"
        "codec = c.Codec.load(compression_model_path='fast-v2', output_window_size=8)\n"
        "codec = pickle.loads(pickle.dumps(codec))\n"
        "assert codec.decode(codec.encode('abc', c.Splitter.load().split('abc'))) == 'abc'"
    )
    assert str(tmp_path) in python(code, env=env, cwd=tmp_path)


def test_cuda_after_a_fork_names_the_remedies(monkeypatch):
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    with pytest.raises(CompressorError, match=r"spawn.*num_workers=0.*device='cpu'"):
        devices.choose_device("cuda")


@pytest.mark.gpu
def test_cuda_in_a_really_forked_worker():
    splitter = Splitter.load("code-v1", device="cuda")
    loader = torch.utils.data.DataLoader(
        ["text"], num_workers=1, collate_fn=splitter.split_batch, multiprocessing_context="fork"
    )
    with pytest.raises(CompressorError, match="spawn"):
        list(loader)


def _with_extras(samples):
    for sample in samples:
        sample["name"], sample["large"] = "a", sample["input_ids"] << 40
    return default_collate(samples)


def _edited(samples):
    """Labels that differ from the ids, and ids that fit neither 16 nor 32 bits."""
    batch = default_collate(samples)
    batch["labels"] = batch["labels"].roll(-1, 1)
    batch["position_ids"][:, 5:] += 3
    batch["input_ids"][0, 1:4] = torch.tensor([-1, 1 << 16, 1 << 40])
    return batch


def _with_other_shapes(samples):
    batch = default_collate(samples)
    batch["labels"] = batch["labels"][:, 1:].float()
    del batch["document_ids"]
    return batch


@pytest.mark.parametrize("collate", [None, _with_extras, _edited, _with_other_shapes])
def test_a_worker_hands_over_plain_batches_and_ours_without_shared_memory(collate, corpus):
    dataset = CompressedDataset(corpus, 32, recipe="general-v2")
    direct, handed = (DataLoader(dataset, 4, num_workers=n, collate_fn=collate) for n in (0, 1))
    for expected, batch in zip(direct, handed, strict=True):
        assert type(batch) is dict
        assert batch["labels"].is_shared() == (collate is _with_other_shapes)
        assert batch.pop("name", None) == expected.pop("name", None)
        torch.testing.assert_close(batch, dict(expected))
