"""Score once, and cut again."""

import base64
import json
import re
import shlex

import numpy as np
import pytest

from compressor import Splitter
from compressor.analysis import Study
from compressor.models import hashed, weights
from tests.helpers import DATA, SAMPLE, contents, read_jsonl, records, write_jsonl

BLT = DATA / "checkpoints" / "blt-entropy"
SCORINGS = [
    {},
    {"score": "entropy"},
    {"entropy_model_path": "code-v1", "precision": "exact", "score": "entropy"},
    {"entropy_model_path": "code-v1", "precision": "fp32", "score": "entropy"},
    {"entropy_model_path": "code-v1", "score": "entropy", "chunk_size": 50},
    {"entropy_model_path": str(BLT)},
]


def words(options):
    return [f"--{name}={value}" for name, value in options.items()]


@pytest.fixture
def stage(ew, tmp_path):
    def run(name, source, target, *flags, call=ew):
        said = call(name, "--input_file", source, "--output_dir", tmp_path / target, *flags)
        return tmp_path / target if call is ew else said

    return run


@pytest.fixture
def forbid_models(monkeypatch):
    def fail(*_):
        pytest.fail("a model was loaded")

    def forbid():
        monkeypatch.setattr(weights, "load", fail)
        monkeypatch.setattr(hashed, "read", fail)

    return forbid


@pytest.mark.parametrize("scoring", SCORINGS)
def test_new_cuts_equal_those_of_a_fresh_run(scoring, stage, ew, corpus, forbid_models):
    kept = stage("split", corpus, "kept", *words(scoring), "--keep_scores", "bytes")
    by_surprisal = Splitter.load(**scoring | {"score": "surprisal"})
    for row, scores in zip(
        read_jsonl(kept / corpus.name),
        by_surprisal.scores_batch(r["text"] for r in records()),
        strict=True,
    ):
        assert row["bits_per_byte"] == (
            pytest.approx(scores.mean(), abs=2e-3) if row["text"] else None
        )
        assert len(base64.b64decode(row["entropy_scores"])) == 4 * len(scores)
    rules = [["--base_global_quantile", 0.7], ["--global_threshold", 3, "--monotonic_threshold", 1]]
    fresh = [
        stage("split", corpus, f"fresh{i}", *words(scoring), *rule, "--keep_scores", "document")
        for i, rule in enumerate(rules)
    ]
    forbid_models()
    for i, rule in enumerate(rules):
        again = stage("split", kept if i else kept / corpus.name, f"again{i}", *rule)
        assert (again / corpus.name).read_bytes() == (fresh[i] / corpus.name).read_bytes()
        ew("verify", "--input_file", again)


def test_the_other_commands_cut_again_too(stage, ew, corpus, forbid_models):
    model = ["--entropy_model_path", "code-v1"]
    rule = ["--base_global_quantile", 0.7, "--base_monotonic_quantile", 0.7]
    kept = stage("split", corpus, "kept", *model, "--keep_scores", "bytes")
    fresh = stage("run", corpus, "fresh", *model, *rule, "--keep_scores", "document")
    ew("calibrate", "--input_file", corpus, *model, "--bytes_per_symbol", 3, "--json")
    calibrated = json.loads(ew.stdout)
    forbid_models()
    assert read_jsonl(stage("run", kept, "again", *rule) / corpus.name) == read_jsonl(
        fresh / corpus.name
    )
    coded = read_jsonl(stage("compress", kept, "coded") / corpus.name)
    assert list(coded[1]) == ["id", "text", "bits_per_byte", "m1_ac_ow16"]
    ew("calibrate", "--input_file", kept, "--bytes_per_symbol", 3, "--json")
    assert json.loads(ew.stdout) == calibrated
    ew("inspect", "--input_file", kept, *rule, "--json")
    found, study = json.loads(ew.stdout), Study.load(fresh)
    ratio = found["overall"]["compressors"]["cut again"]["bytes_per_symbol"]
    assert ratio == study.text_bytes / len(study.symbols)
    assert found["bits_per_byte"]["most_predictable"][0]["bits_per_byte"] == min(
        study.bits_per_byte
    )
    assert Study.load(kept).ratio_by_quantile([0.7]) == {0.7: ratio}


def test_kept_scores_leave_the_other_fields_as_they_come(stage, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"body": "Some text."}])
    coded = stage("run", source, "out", "--text_key", "body", "--keep_scores", "bytes")
    (row,) = read_jsonl(coded / "a.jsonl")
    assert list(row)[-2:] == ["text", "m1_ac_ow16"]
    stored = np.frombuffer(base64.b64decode(row["entropy_scores"]), "<f4")
    assert stored.tolist() == Splitter.load().scores("Some text.").tolist()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"text": "shorter"}, "is not as long as the text"),
        ({"entropy_scores": "?"}, "is not base64"),
        ({"entropy_scored_by": "0" * 12}, "of another model, score or precision"),
        ({"text": "a", "entropy_scores": "AADAfw=="}, "not finite"),
    ],
)
def test_bad_scores_are_refused_by_record(change, said, stage, ew, corpus, tmp_path):
    rows = read_jsonl(stage("split", corpus, "kept", "--keep_scores", "bytes") / corpus.name)
    rows[4] |= change
    edited = write_jsonl(tmp_path / "edited.jsonl", rows)
    for command in ("split", "run"):
        assert re.search(f"line 5: .*{said}", stage(command, edited, command, call=ew.refuses))
    for command in ("calibrate", "inspect"):
        assert "line 5: " in ew.refuses(command, "--input_file", edited)
    skipped = stage("split", edited, "skipped", "--on_bad_record", "skip")
    assert len(read_jsonl(skipped / edited.name)) == 39


def test_another_model_or_score_is_refused(stage, ew, corpus):
    kept = stage("split", corpus, "kept", "--keep_scores", "bytes")
    for i, flags in enumerate([["--score", "entropy"], ["--entropy_model_path", "code-v1"]]):
        assert "are of another model, score" in stage(
            "split", kept, str(i), *flags, call=ew.refuses
        )
    flags = ["--keep_scores", "bytes", "--segmentation", "lines"]
    assert "no effect" in stage("split", corpus, "lines", *flags, call=ew.refuses)


@pytest.mark.parametrize("own", [[0.5, 1], "AAAAAA==", None])
def test_a_records_own_field_of_that_name_passes_through(own, stage, ew, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "entropy_scores": own}])
    for coded in (stage("run", source, "run"), stage("compress", stage("split", source, "s"), "c")):
        assert read_jsonl(coded / "a.jsonl")[0]["entropy_scores"] == own
    ew("inspect", "--input_file", source)
    assert "would replace" in stage("split", source, "kept", "--keep_scores=bytes", call=ew.refuses)


def test_launch_keeps_scores_and_cuts_again(stage, corpus):
    flags = ["--stage", "split", "--num_processes", 2]
    kept = stage("launch", corpus, "kept", *flags, "--score", "entropy", "--keep_scores", "bytes")
    again = stage("launch", kept, "again", *flags, "--keep_scores", "bytes")
    assert contents(again)[corpus.name] == contents(kept)[corpus.name]


def test_the_stored_example_is_cut_again(stage):
    stored = DATA / "format-4" / "kept-scores"
    again = stage("split", stored, "again", "--keep_scores", "bytes")
    assert read_jsonl(again / "a.jsonl") == read_jsonl(stored / "a.jsonl")


@pytest.mark.parametrize(
    "flags",
    [
        "--patch_size 4.5",
        "--patch_size 6 --score word",
        "--patch_size 4.5 --monotonic_threshold 2",
        "--patch_size 4.5 --entropy_model_path MODEL",
        "--patch_size 3 --recipe code-v1",
        "--bytes_per_symbol 3.5 --score entropy --base_monotonic_quantile 1",
        "--bytes_per_symbol 2.2 --score surprisal --output_window_size 12",
        "--bytes_per_symbol 2.2 --output_window_size 32",
    ],
)
def test_what_calibrate_prints_gives_what_it_promises(flags, stage, ew, tmp_path):
    from compressor import bundled

    source = write_jsonl(tmp_path / "a.jsonl", [{"text": r["text"][:800]} for r in SAMPLE[:40]])
    aim, wanted, *rest = flags.replace("MODEL", str(bundled.MODELS["code-v1"])).split()
    said = ew("calibrate", "--input_file", source, aim, wanted, *rest)
    assert " nats" in said and ("quantile 1" in flags) <= ("--base_monotonic_quantile 1" in said)
    result = stage("split", source, "splits", *shlex.split(ew.stdout.splitlines()[-1]))
    if aim == "--bytes_per_symbol":
        coding = re.search("For entropy-compress: (.*)|$", said)[1] or ""
        result = stage("compress", result, "out", *shlex.split(coding))
    counts = json.loads((result / "a.jsonl.manifest.json").read_text())["counts"]
    found = counts["text_bytes"] / counts["segments" if aim == "--patch_size" else "symbols"]
    assert found == pytest.approx(float(wanted), rel=0.02)


@pytest.mark.parametrize("bits", [12, 16, 24, 32])
def test_bytes_per_symbol_has_one_meaning_at_every_width(bits, ew, corpus, out):
    width = ["--output_window_size", bits]
    ew("calibrate", "--input_file", corpus, *width, "--json")
    found = json.loads(ew.stdout)
    said = [ew("run", "--input_file", corpus, "--output_dir", out, *width, *found["flags"])]
    said += [ew("verify", "--input_file", out), ew.call("report", out)[1]]
    assert all(f"{found['bytes_per_symbol']:.2f} bytes per symbol" in text for text in said)
    study = Study.load(out)
    assert study.text_bytes / len(study.symbols) == found["bytes_per_symbol"]
    assert f"{found['bytes_per_symbol']:.2f} (higher" in ew("inspect", "--input_file", out)
