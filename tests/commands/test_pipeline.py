import fnmatch
import json
import re
import shlex
import sys

import numpy as np
import pytest

from compressor import Codec, CompressorError, Splitter, Tokenizer, bundled
from compressor.data import CompressedDataset, Schedule
from compressor.outputs import added_fields
from compressor.records import record
from compressor.settings import CUT_SETTINGS
from tests.helpers import (
    ALARM_WORDS,
    DATA,
    NO_MODEL,
    TEXTS,
    python,
    read_jsonl,
    records,
    start,
    succeed,
    without_codes,
    write_jsonl,
)  # fmt: skip

BOTH = ["--iterative_compress", "--force_padding_to_threshold"]


def shards(ew, count, *command):
    return [ew(*command, "--process_id", i, "--num_processes", count) for i in range(count)]


@pytest.mark.parametrize(("splits", "compresses"), [(1, 1), (3, 8), (8, 1), (50, 3)])
def test_every_record_appears_once_and_in_order(splits, compresses, ew, corpus, out, tmp_path):
    shards(ew, splits, "split", "--input_file", corpus, "--output_dir", tmp_path / "s")
    command = ["compress", "--input_file", tmp_path / "s" / corpus.name, "--output_dir", out, *BOTH]
    shards(ew, compresses, *command)
    ew("verify", "--input_file", out / corpus.name)
    names = [str(path.relative_to(out)) for path in out.glob("**/*")]
    assert fnmatch.filter(names, "*chunk.*.jsonl") == [corpus.name] * (compresses == 1)
    assert "world size must be a multiple" in ew("merge", "--output_dir", out)
    rows, codec = read_jsonl(out / corpus.name), Codec.load(out)
    assert [list(row) for row in rows] == [["id", "text", "m1_ac_ow16"]] * 40
    assert without_codes(rows) == records()
    assert all(codec.decode(codec.from_field(row["m1_ac_ow16"])) == row["text"] for row in rows)
    assert "40 records" in ew("verify", "--input_file", out)
    ew("merge", "--output_dir", tmp_path / "s")
    ew("verify", "--input_file", tmp_path / "s")
    assert all("Already done" in log for log in shards(ew, compresses, *command))


@pytest.mark.parametrize("on", [False, True])
def test_the_stages_flags_and_defaults_match_the_library(on, ew, corpus, out):
    exact = ["--precision", "exact", "--base-global-quantile", 0.8, "--chunk_size", 50]
    model = bundled.MODELS["code-v1"]  # by its path, so that the switches are off unless given
    exact += ["--entropy_model_path", model]
    ew(
        "split",
        "--input_file",
        corpus,
        "--output_dir",
        out / "s",
        *exact,
        *["--apply_line_split"] * on,
    )
    ew(
        "compress",
        "--input_file",
        out / "s",
        "--output_dir",
        out / "c",
        "--compression_model_path",
        model,
        *BOTH * on,
    )
    off = ["--no_apply_line_split", "--no_iterative_compress", "--no_force_padding_to_threshold"]
    ew("run", "--input_file", corpus, "--output_dir", out / "r", *exact, *off * (not on))
    assert (out / "r" / corpus.name).read_bytes() == (out / "c" / corpus.name).read_bytes()
    splitter = Splitter.load(
        model, precision="exact", base_global_quantile=0.8, chunk_size=50, apply_line_split=on
    )
    codec = Codec.load(model, iterative_compress=on, force_padding_to_threshold=on)
    for row in read_jsonl(out / "c" / corpus.name):
        assert row["m1_ac_ow16"] == codec.to_field(
            codec.encode(row["text"], splitter.split(row["text"]))
        )


@pytest.mark.slow
def test_processes_started_together_share_one_codebook(ew, corpus, out, make_model, tmp_path):
    # Each process gets its own cache and its own slightly different floats.
    noisy = """
import os, sys, numpy as np
from compressor.models.scorers import TreeScorer
os.environ["ENTROPY_WINDOW_CACHE"] += sys.argv[-1]
real, rng = TreeScorer.next_byte, np.random.default_rng(int(sys.argv[-1]))
TreeScorer.next_byte = lambda *a: (s := real(*a)) + rng.random(s.shape) / 10
from compressor.cli.main import main
main()
"""
    command = ["run", "--input_file", corpus, "--output_dir", out, *NO_MODEL, "--num_processes", 3]
    command += [
        "--compression_model_path",
        make_model(),
        "--output_window_size",
        11,
        "--process_id",
    ]
    for process in [start(*command, i, program=[sys.executable, "-c", noisy]) for i in range(3)]:
        assert not re.search(ALARM_WORDS, succeed(process))
    assert len(list(out.glob("**/*.safetensors"))) == 1
    ew("merge", "--output_dir", out)
    assert "40 records" in ew("verify", "--input_file", out)


def test_the_last_line_is_the_next_command(ew, tmp_path):
    folder = tmp_path / "it's $(here)"
    path = write_jsonl(folder / "a b.jsonl", records())
    log, seen = ew("split", "--input_file", path, "--output_dir", folder / "s", *NO_MODEL), []
    while (last := log.splitlines()[-1]).startswith("Next"):
        program, *words = shlex.split(last.partition(": ")[2])
        seen.append(words[0] if program == "entropy-window" else program)
        log = ew(*["compress"] * (program == "entropy-compress"), *words)
    assert seen == ["entropy-compress", "verify"]


@pytest.mark.parametrize("bits", [12, 24])
def test_decompress_restores_dropped_text(bits, ew, tmp_path, out):
    rows = [{"a": 1, "content": row["text"], "z": [2]} for row in records(12)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    command = ["run", "--input_file", path, "--output_dir", out, "--output_window_size", bits]
    assert "trainer needs the text" in shards(ew, 2, *command, "--drop_text")[0]
    shards(ew, 3, "decompress", "--input_file", out / "a.jsonl", "--output_dir", tmp_path / "back")
    for folder in (out, tmp_path / "back"):
        ew("merge", "--output_dir", folder)
        ew("verify", "--input_file", folder)
    assert all("content" not in row for row in read_jsonl(out / "a.jsonl"))
    assert [list(r.items()) for r in read_jsonl(tmp_path / "back" / "a.jsonl")] == [
        list(r.items()) for r in rows
    ]


def test_one_codebook_across_folders(ew, corpus, out):
    ew(
        "run",
        "--input_file",
        corpus,
        "--output_dir",
        out / "a",
        "--output_window_size",
        10,
        *NO_MODEL,
    )
    ew("run", "--input_file", corpus, "--output_dir", out / "b", "--codebook", out / "a", *NO_MODEL)
    assert (out / "a" / corpus.name).read_bytes() == (out / "b" / corpus.name).read_bytes()


def test_each_stage_ignores_the_other_stages_model(ew, corpus, out):
    ew(
        "split",
        "--input_file",
        corpus,
        "--output_dir",
        out / "s",
        "--compression_model_path",
        "gone",
    )
    ew(
        "compress",
        "--input_file",
        out / "s",
        "--output_dir",
        out / "c",
        "--entropy_model_path",
        "gone",
    )
    assert "run entropy-split first" in ew.refuses(
        "compress", "--input_file", corpus, "--output_dir", out
    )


def test_an_empty_input_and_one_long_document(ew, tmp_path, out):
    write_jsonl(tmp_path / "in" / "empty.jsonl", [])
    write_jsonl(
        tmp_path / "in" / "long.jsonl", [{"text": TEXTS[0].replace("\n", " ")[:1024] * 9000}]
    )
    ew("run", "--input_file", tmp_path / "in", "--output_dir", out)
    assert "empty.jsonl: 0 records" in ew("merge", "--output_dir", out)
    assert ew("verify", "--input_file", out).count("Verified") == 2


@pytest.mark.parametrize(
    ("stage", "flags", "words"),
    [
        ("split", ["--process_id", 4, "--num_processes", 4], "--process_id must be from 0 to 3"),
        ("split", ["--base_global_quantile", 90], "did you mean 0.9"),
        ("split", ["--base_monotonic_quantile", "nan"], "between 0 and 1"),
        ("split", ["--entropy_model_path", "/no/such/model"], "does not exist"),
        (
            "split",
            ["--entropy_model_path", "code-v1", "--chunk_size", 4096],
            "longer than the context",
        ),
        ("split", ["--device", "cuda:99"], "torch sees"),
        ("split", ["--device", "tpu"], "--device must be"),
        ("split", ["--process_id", "auto"], "no variables"),
        ("split", ["--bogus"], "No such option"),
        ("compress", ["--firstbyte_prob_path", "short.json"], "has 255 entries"),
        ("compress", ["--output_window_size", 7], "from 8 to 64"),
        ("compress", ["--compression_model_path", "gone"], "does not exist"),
        ("compress", ["--codebook", "short.json"], "damaged"),
        ("run", ["--output_dir", "in"], "would overwrite the input"),
        ("run", ["--input_file", "gone.jsonl"], "does not exist"),
        ("run", ["--encoding", "klingon"], "not a text encoding"),
        ("launch", ["--executor", "ray"], "never starts one"),
        ("launch", ["--node_id", 1], "--node_offset must be"),
        ("train", ["--weight", 1, "--weight", 2], "once for each"),
    ],
)
def test_bad_flags_get_one_line_and_write_nothing(
    stage, flags, words, ew, corpus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.json").write_text(json.dumps([1] * 255))
    before = sorted(tmp_path.glob("**/*"))
    assert words in ew.refuses(stage, "--input_file", corpus, "--output_dir", "out", *flags)
    assert len(ew.log.splitlines()) == 1 and sorted(tmp_path.glob("**/*")) == before


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"RANK": 2, "WORLD_SIZE": 3, "SLURM_PROCID": 0}, "2 of 3"),
        ({"SLURM_PROCID": 1, "SLURM_NTASKS": 4}, "1 of 4"),
        ({"SLURM_ARRAY_TASK_ID": 5, "SLURM_ARRAY_TASK_COUNT": 8, "SLURM_PROCID": 0}, "5 of 8"),
        (
            {
                f"SLURM_ARRAY_TASK_{k}": v
                for k, v in {"ID": 8, "COUNT": 8, "MIN": 1, "MAX": 8}.items()
            },
            "7 of 8",
        ),
    ],
)
def test_process_id_auto(variables, place, ew, corpus, out, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    log = ew(
        "split", "--input_file", corpus, "--output_dir", out, *NO_MODEL, "--process_id", "auto"
    )
    assert f"shard {place}" in log


def test_no_command_prints_a_files_control_bytes(ew, tmp_path):
    name = "\x1b]0;title\x07\x9b2J"
    path, out = write_jsonl(tmp_path / name / f"{name}.jsonl", records(4)), tmp_path / f"o{name}"
    (path.parent / f"{name}.md").write_text("not data")
    job = ["--input_file", path.parent, "--output_dir", out, *NO_MODEL]
    logs = [
        ew("launch", *job, "--executor", "slurm"),
        ew.call("launch", *job, "--text_key", "nope", "--retries", 0)[1],
        ew("run", *job),
        ew("merge", "--output_dir", out, "--num_chunks", 1),
        ew("verify", "--input_file", out),
        ew("report", out),
        ew("prior", "--input_file", path, "--output_file", tmp_path / f"{name}.json"),
    ]
    for log in logs:
        assert "\\x1b]0;title" in log and not re.search("[\x07\x1b\x9b]", log)


def test_mistaken_arguments_get_plain_errors(codec, splitter, corpus):
    for load in (Codec.load, Splitter.load, Tokenizer.load, CompressedDataset.__init__):
        with pytest.raises(
            TypeError, match=rf"{load.__qualname__}\(\) got an unexpected .*'chunk'"
        ):
            load(corpus, chunk=1)
    ragged = [[1], [2, 3]]
    for call in (
        lambda: codec.decode(ragged),
        lambda: codec.decode_batch([ragged]),
        lambda: codec.encode("text", ragged),
        lambda: splitter.cut(ragged),
        lambda: splitter.cut(["a"]),
        lambda: Tokenizer.load("code-v1").decode(ragged),
        lambda: Schedule([(0, 0.5)]),
        lambda: Splitter.load(chunk_size="64"),
        lambda: Splitter.load(base_global_quantile="high"),
        lambda: Codec.load(compression_model_path="fast-v1", output_window_size="16"),
    ):
        with pytest.raises(CompressorError, match="must"):
            call()


def test_help_and_import_load_no_torch():
    python(
        "import sys, compressor; from compressor.cli import main\n"
        "for name in main.program.commands:\n"
        "    assert main.invoke(main.program, '', [name, '-h']) == 0\n"
        "assert not {'torch', 'datasets', 'numba'} & set(sys.modules)"
    )


def test_prior(ew, tmp_path, codec):
    path, target = (
        write_jsonl(tmp_path / "a.jsonl", [{"text": "aab"}, {"text": "self"}]),
        tmp_path / "p.json",
    )
    ew("prior", "--input_file", path, "--output_file", target)
    assert json.loads(target.read_text())[97] == pytest.approx(2.1 / (7 + 25.6))
    ew(
        "prior",
        "--input_file",
        path,
        "--output_file",
        target,
        "--at",
        "window_starts",
        "--smoothing",
        0,
        *NO_MODEL,
    )
    openers = [codec.decode_bytes([s])[0] for text in ("aab", "self") for s in codec.encode(text)]
    assert json.loads(target.read_text()) == pytest.approx(
        np.bincount(openers, minlength=256) / len(openers)
    )


def test_calibrate(ew, corpus, out, splitter):
    ew("calibrate", "--input_file", corpus, "--json", "--base_monotonic_quantile", 0.8)
    found, scores = json.loads(ew.stdout), splitter.scores_batch(r["text"] for r in records())
    assert np.mean(np.concatenate(scores) > found["global_threshold"]) == pytest.approx(
        0.1, abs=0.005
    )
    rises = np.concatenate([np.diff(own) for own in scores])
    assert np.mean(rises > found["monotonic_threshold"]) == pytest.approx(0.2, abs=0.005)
    flags = (
        ew("calibrate", "--input_file", corpus, "--bytes_per_symbol", 4).splitlines()[-1].split()
    )
    said = ew("run", "--input_file", corpus, "--output_dir", out, *flags)
    assert re.search(r"(3\.99|4\.0[01]) bytes per symbol", said)
    assert "out of reach" in ew.refuses(
        "calibrate", "--input_file", corpus, "--bytes_per_symbol", 50
    )


@pytest.mark.parametrize("name", ["chunk.1.jsonl", "wide.jsonl"])
def test_format_version_1_still_decodes(name, ew, out):
    stored = DATA / "format-1"
    ew("verify", "--input_file", stored / name)
    ew("decompress", "--input_file", stored / name, "--output_dir", out)
    assert read_jsonl(out / name) == read_jsonl(DATA / "format-1-original.jsonl")


def test_format_version_1_splits_models_and_the_bundled_codebook(ew, out):
    stored = DATA / "format-1"
    model = ["--compression_model_path", stored / "model", "--output_window_size", 12]
    ew(
        "compress",
        "--input_file",
        stored / "splits",
        "--output_dir",
        out,
        *model,
        *BOTH,
        "--drop_text",
    )
    assert (out / "chunk.1.jsonl").read_bytes() == (stored / "chunk.1.jsonl").read_bytes()
    made = json.loads(next(stored.glob("splits/*/job.*.json")).read_text())["settings"]
    flags = {key: made[key] for key in CUT_SETTINGS}
    rows = [
        row
        for part in sorted(stored.glob("splits/*/*.part"))
        for row in part.read_bytes().splitlines()
    ]
    splitter, cuts = Splitter.load(stored / "model", **flags), 0
    for row in map(record.parse, rows):
        text = record.text_of(row, None)
        starts = added_fields.read_segments(row, len(text)).tolist()
        assert splitter.split(text).tolist() == starts
        cuts += len(starts[1:])
    assert cuts > 20
    codec = Codec.load("code-v1")
    assert codec.fingerprint == "c2d1f77daed003f0fa65dd8d957502f9c22ef3055f61af0b708f45a16e451ce8"
