import json
import math

import numpy as np
import pytest
import torch

from compressor import Codec, CompressorError, Splitter, Tokenizer
from compressor.models import tuned, weights
from compressor.models.checkpoint import locate
from compressor.splitting import scoring
from tests.helpers import DATA, TEXTS, exported_texts, stored_texts

SHORT = [text[:900] for text in TEXTS[::5]]
ODD = ["", "x", "\n", "\n\n\na", "é" * 200, "ab\n" * 50, "z" * 128, "z" * 129]


def by_the_book(model, data, size, lines, kind):
    """Scores for bytes 1 onward, one chunk at a time."""
    scores, start = [], 0
    while start < len(data):
        chunk = data[start : start + size]
        end = start + (chunk.index(b"\n") + 1 if lines and b"\n" in chunk else len(chunk))
        ids = torch.tensor(list(data[max(0, start - 1) : end]))
        if len(ids) > 1:
            log_p = model(ids[None, :-1])[0].log_softmax(-1) / math.log(2)
            entropy = -(log_p.exp2() * log_p).sum(-1)
            scores += (
                -log_p[range(len(ids) - 1), ids[1:]] if kind == "surprisal" else entropy
            ).tolist()
        start = end
    return scores


def f1(found, expected):
    shared = sum(len(np.intersect1d(a[1:], b[1:])) for a, b in zip(found, expected, strict=True))
    return 2 * shared / sum(len(starts) - 1 for starts in [*found, *expected])


@pytest.mark.parametrize("precision", ["auto", "fp32", "exact"])
@pytest.mark.parametrize(
    ("size", "lines", "kind", "window"),
    [(128, True, "surprisal", None), (128, False, "entropy", 37), (7, True, "entropy", None),
     (1, False, "surprisal", None)],
)  # fmt: skip
def test_scores_follow_the_definition(
    make_model, monkeypatch, precision, size, lines, kind, window
):
    monkeypatch.setattr(tuned, "has_bf16", lambda device: False)
    monkeypatch.setattr(scoring, "SLAB_BYTES", 1500)
    folder = make_model(sliding_window=window, head_dim=40)
    options = {"chunk_size": size, "apply_line_split": lines, "score": kind, "device": "cpu"}
    texts = [*ODD, *SHORT[:3]]
    found = Splitter.load(folder, precision=precision, **options).scores_batch(texts)
    model = weights.load(locate(folder))
    for text, scores in zip(texts, found, strict=True):
        assert scores.dtype == np.float32 and len(scores) == len(text.encode())
        expected = by_the_book(model, text.encode(), size, lines, kind)
        np.testing.assert_allclose(
            scores[1:], expected, atol=0.03 if precision == "exact" else 1e-3
        )


def test_the_first_byte_is_scored_by_the_floored_prior(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps({"97": 1, "98": 3}))
    splitter = Splitter.load(score="surprisal", firstbyte_prob_path=tmp_path / "p.json")
    assert [s[0] for s in splitter.scores_batch(["ab", "zb"])] == [2, 24]


def test_neighbours_and_threads_do_not_matter(monkeypatch):
    monkeypatch.setattr(tuned, "has_bf16", lambda device: False)
    one, three = (
        Splitter.load(entropy_model_path="code-v1", device="cpu", num_threads=n) for n in (1, 3)
    )
    together = three.scores_batch(SHORT)
    assert all(map(np.array_equal, together, one.scores_batch(SHORT)))
    for text, scores in zip(SHORT, together, strict=True):
        np.testing.assert_allclose(one.scores(text), scores, atol=1e-3)


@pytest.fixture(scope="module")
def reference():
    return Splitter.load(entropy_model_path="code-v1", precision="fp32", device="cpu").split_batch(
        SHORT
    )


@pytest.mark.parametrize("precision", ["auto", "bf16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_tuned_path_cuts_where_the_plain_one_does(reference, precision, device):
    splitter = Splitter.load(entropy_model_path="code-v1", precision=precision, device=device)
    assert f1(splitter.split_batch(SHORT), reference) >= 0.97


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_scores_that_are_not_finite(make_model, precision):
    folder = make_model(lambda model: model.output.weight.fill_(3e38))
    with pytest.raises(CompressorError, match="not finite"):
        Splitter.load(folder, precision=precision).scores("some text")


def test_what_the_removed_table_cut_still_opens(ew, tmp_path):
    folder = DATA / "format-3" / "table"
    texts = [f"Line {i} of a, version 0." for i in range(3)]
    assert "Verified" in ew("verify", "--input_file", folder)
    assert stored_texts(folder) == texts
    ew("export", "--input_file", folder, "--output_dir", tmp_path / "export", "--format", "parquet")
    assert sorted(exported_texts(tmp_path / "export")) == texts
    with pytest.raises(CompressorError, match="its scorer was removed"):
        Tokenizer.load(folder).encode("new text")


def test_size_and_density_on_unseen_code():
    splitter, codec = Splitter.load("code-v1"), Codec.load("code-v1")
    assert splitter.num_parameters == sum(
        p.numel() for p in weights.load(locate("code-v1")).parameters()
    )
    code = TEXTS[:40]
    starts = [splitter.cut(scores, 0.95) for scores in splitter.scores_batch(code)]
    assert len("".join(code).encode()) / sum(map(len, codec.encode_batch(code, starts))) > 4
