import json

import numpy as np
import pytest

from compressor import Codec, Splitter, bundled
from compressor.corpus import inputs
from compressor.fitting import sample
from compressor.records.source import ReadSettings
from compressor.training import corpus, trainer
from compressor.training.settings import PRESETS
from tests.helpers import SAMPLE, write_jsonl

FILES = ("model.safetensors", "prior.json", "codebook-ow10.safetensors")
QUICK = ["--preset", "tiny", "--steps", 40, "--checkpoint_steps", 10, "--output_window_size", 10]


@pytest.fixture
def command(tmp_path):
    prose = write_jsonl(tmp_path / "prose.jsonl", [r for r in SAMPLE if r["language"] == "English"])
    return ["train", "--input_file", bundled.SAMPLE_TEXT, "--weight", 3, "--input_file", prose,
            "--weight", 1, "--batch_bytes", 1024, *QUICK, "--output_dir"]  # fmt: skip


def held_out(folder):
    history = json.loads((folder / "training.json").read_text())["history"]
    return [entry["held_out"][str(bundled.SAMPLE_TEXT)] for entry in history]


@pytest.mark.parametrize(
    "flags",
    [
        ["--precision", "fp32"],
        ["--precision", "bf16"],
        pytest.param(["--device", "cuda"], marks=pytest.mark.gpu),
    ],
)
def test_training_ends_with_a_folder_that_every_command_takes(flags, command, ew, corpus, out):
    assert "Step 40, held-out bits per byte" in ew(*command, out, *flags)
    assert held_out(out)[-1] < held_out(out)[0] - 0.5
    models = [
        "--entropy_model_path",
        out,
        "--compression_model_path",
        out,
        "--output_window_size",
        10,
    ]
    assert "Building" not in ew("run", "--input_file", corpus, "--output_dir", out / "o", *models)
    ew("verify", "--input_file", out / "o")
    assert Codec.load(out).fingerprint == Codec.load(out / "o").fingerprint
    assert Splitter.load(out).num_parameters == PRESETS["tiny"].num_parameters
    assert "(held out)" in ew("report", out)


@pytest.mark.slow
def test_resuming_is_exact(command, ew, tmp_path, monkeypatch):
    command = [*command[:-1], "--device", "cpu", "--output_dir"]
    ew(*command, tmp_path / "calm")
    real = trainer.rate_factor

    def cut_short(step, steps):
        if step == 25:
            raise OSError("the node is lost")
        return real(step, steps)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "rate_factor", cut_short)
        ew.refuses(*command, tmp_path / "cut")
    assert "seed was 0 and is now 1" in ew.refuses(*command, tmp_path / "cut", "--seed", 1)
    assert "Resuming at step 20" in ew(*command, tmp_path / "cut")
    for name in FILES:
        assert (tmp_path / "cut" / name).read_bytes() == (tmp_path / "calm" / name).read_bytes()


def test_tuning_starts_from_the_given_model(command, ew, out):
    command = [word for word in command if word not in ("--preset", "tiny")]
    said = ew(*command, out, "--init_from", "code-v1", "--steps", 2, "--learning_rate", 0.0001)
    before = float(said.partition("Step 0, held-out bits per byte: ")[2].split()[1].strip(","))
    assert before == pytest.approx(held_out(out)[0], abs=0.1)
    assert held_out(out)[0] < 3.5
    assert "would overwrite" in ew.refuses(*command, out, "--init_from", out)


def test_sources_mix_by_weight_and_held_out_text_is_never_drawn(tmp_path):
    found = []
    for letter, count, share in (("a", 300, 0.75), ("b", 3000, 0.25)):
        rows = [{"text": f"{letter}{i:09}"} for i in range(count)]
        path = write_jsonl(tmp_path / f"{letter}.jsonl", rows)
        found.append((letter, inputs.find(str(path), ReadSettings()), share))
    rng = np.random.default_rng(0)
    samples = [sample.gather(found, 16_000, rng) for _ in range(9)]
    drawn = [passage for one in samples for passage in corpus.passages(one, 4000, rng)]
    assert np.mean([text.startswith(b"a") for text in drawn]) == pytest.approx(0.75, abs=0.02)
    kept = {
        passage for one in samples for some in corpus.held_out(one).values() for passage in some
    }
    assert kept and not kept & set(drawn) and max(drawn) > b"b000002900"


def test_the_papers_shape():
    assert 40e6 < PRESETS["paper"].num_parameters < 42e6
