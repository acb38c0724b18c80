import json
import math
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import feather
from transformers import BltConfig, BltForCausalLM
from transformers.models.blt.modeling_blt import BltPatcher, process_patch_lengths

from compressor import CompressorError, Splitter
from tests.helpers import (
    DATA,
    ROOT,
    TEXTS,
    read_jsonl,
    records,
    stored_texts,
    texts_of,
    write_jsonl,
)

STORED = DATA / "checkpoints" / "blt-entropy"
CAUSAL = {"score": "entropy", "global_threshold": 2.5, "base_monotonic_quantile": 1}


def rows(texts, width):
    return torch.tensor([[1, *(b + 4 for b in text), *[3] * width][:width] for text in texts])


@pytest.mark.parametrize("longest", [None, 3])
def test_patches_are_those_of_blts_own_patcher(longest):
    splitter, text = Splitter.load(device="cpu", **CAUSAL), TEXTS[1][:200].encode()
    ends = set()
    for size in range(180, 200):
        entropies = torch.tensor(np.append(splitter.scores(text)[: size + 1], 0))[None]
        theirs = BltPatcher.patch_lengths_from_entropies(entropies, size + 2, threshold=2.5)
        ours = splitter.patch_lengths([text[:size]], max_patch_length=longest)
        assert ours.tolist() == process_patch_lengths(theirs, longest).tolist()
        ends.add(ours[0, -1] == 1)
    assert ends == {True, False}  # the byte after the text opens a patch only sometimes


def new_blt():
    torch.manual_seed(0)
    part = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    part |= {"intermediate_size": 16, "num_key_value_heads": 2}
    local = part | {"hidden_size_global": 32}
    config = BltConfig(
        patch_in_forward=False, encoder_hash_byte_group_vocab=64, encoder_config=local,
        decoder_config=local, global_config=part | {"hidden_size": 32}, use_cache=False,
    )  # fmt: skip
    return BltForCausalLM(config).eval()


def test_blt_sees_no_later_byte_and_no_padding():
    model, splitter = new_blt(), Splitter.load(device="cpu", **CAUSAL)

    def logits(texts, width):
        lengths = torch.tensor(splitter.patch_lengths(texts, width))
        assert lengths.sum(1).tolist() == [width + 1] * len(texts)
        return model(rows(texts, width), patch_lengths=lengths, use_cache=False).logits

    long = TEXTS[1][:90].encode()
    batch = logits([long, long[:41], b""], 80)
    torch.testing.assert_close(batch[0], logits([long], 91)[0, :80], atol=1e-5, rtol=0)
    torch.testing.assert_close(batch[1, :41], batch[0, :41], atol=1e-5, rtol=0)
    torch.testing.assert_close(batch[1, :42], logits([long[:41]], 42)[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"score": "entropy"}, {"path": "general-v2"}])
def test_cuts_that_give_bytes_away_are_refused(options):
    assert Splitter.load(segmentation="lines").patch_lengths(["a\nb"]).tolist() == [[1, 2, 2]]
    splitter = Splitter.load(device="cpu", **options)
    for use in (lambda: splitter.patch_lengths(["a"]), splitter.stream):
        with pytest.raises(CompressorError, match="score='entropy'"):
            use()


@pytest.mark.parametrize(
    "options",
    [
        CAUSAL,
        CAUSAL | {"global_threshold": 4, "monotonic_threshold": 0.5},
        pytest.param(
            CAUSAL | {"entropy_model_path": "code-v1", "precision": "exact", "chunk_size": 20},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            CAUSAL
            | {"entropy_model_path": "code-v1", "precision": "fp32", "apply_line_split": False},
            marks=pytest.mark.slow,
        ),
        {"entropy_model_path": STORED, "global_threshold": 5.5, "monotonic_threshold": 1},
        {"segmentation": "lines"},
        {"segmentation": "fixed", "segment_size": 3},
    ],
)
def test_a_stream_gives_the_cuts_of_the_whole_text(options):
    splitter, text = Splitter.load(device="cpu", **options), f"{TEXTS[1][:280]}é面\n\n".encode()
    starts = splitter.split(text + b"a").tolist()
    assert 3 < len(starts) < len(text)
    for step in (1, 7, 150):
        stream, ends = splitter.stream(), [*range(step, len(text), step), len(text)]
        assert stream.push(b"")
        found = [stream.push(text[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        assert found == [end in starts for end in ends]


def test_the_documented_way_to_generate():
    page = (ROOT / "docs" / "blt.md").read_text()
    names = {"model": new_blt(), "splitter": Splitter.load(device="cpu", **CAUSAL)}
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)
    written = bytes((names["ids"][0, 1:] - 4).tolist())
    assert len(written) > 20
    assert names["lengths"] == names["splitter"].patch_lengths([written[:-1]])[0].tolist()


def test_a_checkpoint_scores_as_in_blts_own_code(ew, tmp_path, out):
    """`expected.json` is from its calculate_entropies and Patcher, on this random model."""
    expected = json.loads((STORED / "expected.json").read_text())
    model, text = shutil.copytree(STORED, tmp_path / "model"), expected["text"]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text}, {"text": ""}, {"text": text[:9]}])
    ew("split", "--input_file", source, "--output_dir", out, "--entropy_model_path", model)
    shutil.rmtree(model)
    splitter = Splitter.load(out)
    assert splitter.settings.global_threshold == pytest.approx(1.9266, abs=1e-4)
    nats = splitter.scores(text) * math.log(2)
    np.testing.assert_allclose(nats, expected["entropies"][:-2], atol=1e-4)
    assert splitter.patch_lengths([text]).tolist() == [expected["patch_lengths"]]


def test_splits_that_were_scored_in_chunks_go_on(ew, corpus, tmp_path, out):
    splits = tmp_path / "splits"
    split = ["split", "--input_file", corpus, "--output_dir", splits, "--num_processes", 2]
    ew(*split, "--entropy_model_path", STORED, "--scorer", "model")  # as in formats 1 to 3
    said = ew.refuses(*split, "--entropy_model_path", STORED, "--process_id", 1)
    assert "scorer was model and is now blt" in said and "leave out the flags" in said
    ew(*split, "--process_id", 1)
    ew("compress", "--input_file", splits, "--output_dir", out, "--output_window_size", 9)
    ew("verify", "--input_file", splits)
    assert stored_texts(out) == texts_of(records())
    assert Splitter.load(out).settings.scorer == "model"


def test_each_chunk_has_a_part_of_each_shard(ew, corpus, tmp_path, out):
    splits = tmp_path / "splits"
    ew(
        "split",
        "--input_file",
        corpus,
        "--output_dir",
        splits,
        "--score=entropy",
        "--keep_scores=bytes",
    )
    export = ["export", "--input_file", splits, "--format=blt", "--shard_size=5000"]
    assert "a multiple of 4" in ew(*export, "--output_dir", out, "--num_chunks=4")
    chunks = [
        [
            text
            for path in out.glob(f"train/*/{chunk.name}.shard_*.arrow")
            for text in feather.read_table(path)["text"].to_pylist()
        ]
        for chunk in out.glob("train/*.chunk.*.jsonl")
    ]
    assert sorted(text for texts in chunks for text in texts) == sorted(texts_of(records()))
    assert len(chunks) == 4 and all(8 <= len(texts) <= 12 for texts in chunks)
    ew("verify", "--input_file", out)
    assert "chunks are missing" in ew.refuses(
        *export, "--output_dir", tmp_path / "x", "--num_chunks=64"
    )


def test_the_export_is_what_blts_iterators_read(ew, tmp_path, out):
    """`iterated.json` is from its ArrowFileIterator and PreprocessIterator, on this export."""
    expected, splits = json.loads((STORED / "iterated.json").read_text()), tmp_path / "splits"
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in expected])
    split = ["split", "--input_file", source, "--output_dir", splits, "--overwrite"]
    split += [
        "--entropy_model_path=fast-v1",
        *(f"--{name}={value}" for name, value in CAUSAL.items()),
    ]
    export = ["export", "--input_file", splits, "--output_dir", out, "--format", "blt"]
    ew(*split)
    assert "--score entropy --keep_scores bytes" in ew.refuses(*export)
    ew(*split, "--keep_scores", "bytes")
    threshold = float(re.search(r"threshold is (\S+)", ew(*export, "--shard_size", 900))[1])
    ew("verify", "--input_file", out)

    shards = sorted(out.glob("train/transformer_100m/train.chunk.00.jsonl.shard_*.arrow"))
    assert shards[1:] and (out / "train" / "train.chunk.00.jsonl").exists()
    assert all(shard.with_name(f"{shard.name}.complete").exists() for shard in shards)
    table = pa.concat_tables(pa.ipc.open_file(shard).read_all() for shard in shards)
    assert not any(field.nullable for field in table.schema)
    assert table.schema.field("entropies").type == pa.list_(pa.float16())
    assert len(set(table["sample_id"].to_pylist())) == len(table) == len(read_jsonl(source))
    for row in table.to_pylist():
        starts = Splitter.load(splits).split(row["text"])
        is_cut = np.array(row["entropies"], np.float32) > np.float32(threshold)
        assert (1 + np.flatnonzero(is_cut[1:])).tolist() == starts[1:].tolist()
        assert len(is_cut) == len(row["text"].encode()) + 2
        assert np.diff([0, *(1 + starts), len(is_cut)]).tolist() == expected[row["text"]]
