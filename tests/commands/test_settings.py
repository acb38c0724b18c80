"""The settings' three rules: a starting recipe, the given flags, and the folder's declaration."""

import json
import shutil

import pytest

from compressor import Codec, CompressorError, Splitter, Tokenizer, bundled, storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.data import CompressedDataset
from compressor.models.checkpoint import locate
from compressor.outputs import declaration
from tests.helpers import (
    DATA,
    TEXTS,
    contents,
    read_jsonl,
    records,
    start,
    stored_texts,
    succeed,
    write_jsonl,
)

MODEL = DATA / "format-1" / "model"  # with a prior and a 12-bit codebook
SWITCHES = ("apply_line_split", "iterative_compress", "force_padding_to_threshold")


def job(folder, name="chunk.1.jsonl"):
    return json.loads((folder / f"{name}.manifest.json").read_text())["job"]["settings"]


@pytest.fixture
def both(ew, corpus, tmp_path):
    """Runs both stages, and returns the settings of the second."""

    def run(split=(), compress=()):
        splits, out = tmp_path / "splits", tmp_path / "out"
        ew("split", "--input_file", corpus, "--output_dir", splits, *split)
        ew("compress", "--input_file", splits, "--output_dir", out, *compress)
        return job(out)

    return run


def test_every_command_takes_fast_v2_for_a_new_folder(both, ew, corpus, out, tmp_path):
    expected = Tokenizer.load("fast-v2")
    both()
    for command in ("run", "launch"):
        ew(command, "--input_file", corpus, "--output_dir", tmp_path / command)
        assert read_jsonl(tmp_path / command / corpus.name) == read_jsonl(out / corpus.name)
    ew("export", "--input_file", corpus, "--output_dir", tmp_path / "export", "--format", "bin")
    for folder in ("out", "run", "launch", "export"):
        assert Tokenizer.load(tmp_path / folder).fingerprint == expected.fingerprint
    assert Splitter.load().split(TEXTS[0]).tolist() == expected.splitter.split(TEXTS[0]).tolist()
    assert CompressedDataset(corpus).codec.fingerprint == expected.codec.fingerprint


@pytest.mark.parametrize("flag", ["--recipe", "--entropy_model_path"])
def test_code_v1_by_name_is_what_it_was(both, out, flag):
    both([flag, "code-v1"])
    pinned = json.loads((DATA / "format-3-unfinished" / "code-v1.json").read_text())
    assert Tokenizer.load(out).fingerprint == Tokenizer.load("code-v1").fingerprint == pinned


def test_a_transformers_path_turns_the_switches_off(both, ew, corpus, tmp_path):
    narrow = "--output_window_size", 12
    settings = both(["--entropy_model_path", MODEL], ["--compression_model_path", MODEL, *narrow])
    assert not any(settings[switch] for switch in SWITCHES)
    for command, *flags in (["run"], ["launch", "--stage", "split"]):
        place = "--input_file", corpus, "--output_dir", tmp_path / command
        ew(command, *place, *flags, "--entropy_model_path", MODEL, *narrow)
        assert job(tmp_path / command)["apply_line_split"]


def test_codes_and_prior_follow_the_model(both, ew, corpus, out, tmp_path):
    own, narrow = Codec.load(MODEL).fingerprint, ["--output_window_size", 12]
    settings = both(["--entropy_model_path", MODEL], narrow)
    assert Codec.load(out).fingerprint == own and settings["iterative_compress"]
    for flag in ("--entropy_model_path", "--compression_model_path"):
        ew("run", "--input_file", corpus, "--output_dir", tmp_path / flag, flag, MODEL, *narrow)
        assert Codec.load(tmp_path / flag).fingerprint == own
        assert job(tmp_path / flag)["entropy_model"] == locate(MODEL).fingerprint
    dataset = CompressedDataset(corpus, splitter=Splitter.load("code-v1"))
    assert dataset.codec.fingerprint == Codec.load("code-v1").fingerprint


def test_splits_that_lack_their_model_are_not_given_other_codes(ew, corpus, out, tmp_path):
    splits = tmp_path / "splits"
    ew("split", "--input_file", corpus, "--output_dir", splits, "--entropy_model_path", MODEL)
    shutil.rmtree(next(splits.glob("model-*")))
    said = ew.refuses("compress", "--input_file", splits, "--output_dir", out)
    assert "a model that it does not hold" in said and "compression_model_path" in said


def test_a_missing_prior_is_derived_from_the_model(tmp_path):
    for name in bundled.MODELS:
        skipped = shutil.ignore_patterns("prior.json", "codebook*")
        bare = shutil.copytree(bundled.MODELS[name], tmp_path / name, ignore=skipped)
        counted, derived = (
            Codec.load(compression_model_path=model, output_window_size=10)
            for model in (name, bare)
        )
        assert derived.codebook.about["source"]["prior"] == storage.digest(None)
        usual, found = (sum(map(len, c.encode_batch(TEXTS[::4]))) for c in (counted, derived))
        assert found < 1.15 * usual


@pytest.mark.parametrize(
    "flags",
    [
        ["--recipe", "general-v2"],
        ["--recipe", "code-v1"],
        ["--score", "entropy", "--base_global_quantile", 0.8, "--no_iterative_compress"],
        ["--segmentation", "fixed", "--segment_size", 5, "--output_window_size", 9, "--fuzzy"],
        ["--entropy_model_path", MODEL, "--chunk_size", 50, "--output_window_size", 12],
    ],
    ids=["fitted", "recipe", "rules", "fuzzy", "model"],
)
def test_a_folder_keeps_its_flags_for_the_next_shard_and_file(ew, corpus, out, flags):
    place = "--input_file", corpus, "--output_dir", out, "--num_processes", 2
    ew("run", *place, *flags)
    ew("run", *place, "--process_id", 1)
    ew("merge", "--output_dir", out)
    other = write_jsonl(corpus.with_name("b.jsonl"), records(3))
    ew("run", "--input_file", other, "--output_dir", out)
    assert job(out) == job(out, other.name)


def test_a_given_flag_wins_over_the_held_ones_that_would_undo_it(ew, corpus, out):
    def overwrite(*flags):
        ew("run", "--input_file", corpus, "--output_dir", out, "--overwrite", *flags)
        return job(out)

    overwrite("--output_window_size", 9, "--fuzzy")
    settings = overwrite("--base_global_quantile", 0.8, "--no_fuzzy")
    assert settings["global_threshold"] is None and Codec.load(out).coder.is_lossless
    assert settings["output_window_size"] == 9
    assert overwrite("--score", "entropy")["base_monotonic_quantile"] == 0.9
    overwrite("--recipe", "general-v2")
    overwrite("--entropy_model_path", "code-v1")
    assert Tokenizer.load(out).fingerprint == Tokenizer.load("code-v1").fingerprint
    overwrite("--drop_text", "--keep_scores", "document", "--text_key", "text")
    settings = overwrite("--no_drop_text", "--keep_scores", "none", "--text_key", "")
    assert not (settings["drop_text"] or settings["text_key"] or "keep_scores" in settings)


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        ("split", "split"),
        ("compress", "compress"),
        ("run", "run"),
        ("run", "run --recipe code-v1"),
        ("bundled-codes", "run --recipe bundled-codes --entropy_model_path model"),
        ("bundled-prior", "run --recipe bundled-prior --entropy_model_path model"),
    ],
)
def test_a_half_done_job_of_format_3_finishes(ew, tmp_path, monkeypatch, folder, command):
    monkeypatch.chdir(shutil.copytree(DATA / "format-3-unfinished", tmp_path / "old"))
    if folder in ("compress", "run"):  # left out of the stored example, for its size
        place = codebooks.in_output(tmp_path / "old" / folder, 16)
        place.parent.mkdir()
        shutil.copy(codebooks.in_model(bundled.MODELS["code-v1"], 16), place)
    source = "splits" if command == "compress" else "a.jsonl"
    flags = *command.split(), "--input_file", source, "--output_dir", folder, "--num_processes", 2
    assert "Already done" in ew(*flags)
    assert "Wrote" in ew(*flags, "--process_id", 1)
    ew("merge", "--output_dir", folder)
    assert "6 records" in ew("verify", "--input_file", folder)


@pytest.mark.parametrize("command", ["split", "compress", "run"])
def test_a_folder_of_fast_v1_goes_on_with_no_model_named(ew, corpus, out, tmp_path, command):
    earlier = ["--entropy_model_path", "fast-v1"]
    if command == "compress":
        ew("split", "--input_file", corpus, "--output_dir", corpus := tmp_path / "splits", *earlier)
    place = "--input_file", corpus, "--output_dir", out, "--num_processes", 2
    ew(command, *place, *earlier * (command != "compress"))
    ew(command, *place, "--process_id", 1)
    ew("merge", "--output_dir", out)
    assert (
        job(out)["entropy_model"] == locate("fast-v1").fingerprint and job(out)["score"] == "word"
    )
    assert command == "split" or Codec.load(out).fingerprint == Codec.load("fast-v1").fingerprint


def test_so_does_an_export_that_has_not_saved_its_tokenizer_yet(ew, corpus, out):
    place = "--input_file", corpus, "--output_dir", out, "--format", "bin", "--num_processes", 2
    ew("export", *place, "--process_id", 1, "--recipe", "fast-v1")
    assert not (out / "recipe.json").exists()
    ew("export", *place)
    assert Tokenizer.load(out).fingerprint == Tokenizer.load("fast-v1").fingerprint


def test_format_4_opens(ew):
    stored, originals = DATA / "format-4", read_jsonl(DATA / "format-1-original.jsonl")
    for name in ("out", "wide"):
        ew("verify", "--input_file", stored / name)
        assert stored_texts(stored / name) == [r.get("text", r.get("content")) for r in originals]
    tokenizer = Tokenizer.load(stored / "model")
    for row in read_jsonl(stored / "out" / "format-1-original.jsonl"):
        symbols = (
            tokenizer.encode(row.get("text", row.get("content")), add_special_tokens=False) - 64
        )
        assert tokenizer.codec.to_field(symbols) == row["m1_ac_ow16"]


@pytest.mark.parametrize("options", [{}, {"output_window_size": 32}, {"fuzzy": True}])
def test_a_codec_must_be_named(options):
    with pytest.raises(CompressorError, match=r"fast-v2.*code-v1"):
        Codec.load(**options)


def test_a_hashed_model_gives_the_same_by_path_and_by_name(both, out, tmp_path):
    copy = shutil.copytree(bundled.MODELS["fast-v1"], tmp_path / "copy")
    named = ["--entropy_model_path", copy, "--compression_model_path", copy]
    both(named, named)
    assert Tokenizer.load(out).fingerprint == Tokenizer.load("fast-v1").fingerprint


def test_a_named_model_brings_its_own_width(ew, corpus, out):
    ew("run", "--input_file", corpus, "--output_dir", out, "--entropy_model_path", MODEL)
    assert Tokenizer.load(out).fingerprint == Tokenizer.load(MODEL).fingerprint


@pytest.mark.parametrize(
    "flags", [["--text_key", "body"], ["--drop_text"], ["--keep_scores=document"]]
)
def test_a_forgotten_flag_comes_from_the_declaration(flags, ew, tmp_path, out):
    for name, given in (("a.jsonl", flags), ("b.jsonl", [])):
        path = write_jsonl(tmp_path / name, [{"body": "Its body.", "content": "Its content."}])
        ew("run", "--input_file", path, "--output_dir", out, *given)
    assert (out / "a.jsonl").read_bytes() == (out / "b.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("run --output_window_size 32", "output_window_size was 16 and is now 32"),
        ("run --segmentation lines", "segmentation was entropy and is now lines"),
        ("run --fuzzy", "fuzzy was False and is now True"),
        ("run --recipe general-v2", "segmentation was entropy"),
        ("run --drop_text", "drop_text was False and is now True"),
        ("run --text_key id", "text_key was None and is now id"),
        ("split", "stage was run and is now split"),
        ("launch --global_threshold 3", "global_threshold was 10.0 and is now 3.0"),
    ],
)
def test_other_settings_are_refused_and_named(command, said, ew, corpus, out):
    ew("run", "--input_file", corpus, "--output_dir", out)
    before, other = contents(out), write_jsonl(corpus.with_name("b.jsonl"), records(3))
    assert said in ew.refuses(*command.split(), "--input_file", other, "--output_dir", out)
    assert contents(out) == before


def test_a_first_command_that_finds_no_text_binds_nothing(ew, tmp_path, out):
    place = "--input_file", write_jsonl(tmp_path / "a.jsonl", [{"body": "A"}]), "--output_dir", out
    assert "--text_key" in ew.refuses("run", *place) and not out.exists()
    ew("run", *place, "--text_key", "body")


@pytest.mark.parametrize("flags", [[], ["--global_threshold", 3]])
def test_of_commands_that_start_together_the_first_declares(flags, ew, corpus, out, monkeypatch):
    """Both have seen an empty folder, and their builds of the codebook differ."""
    narrow = ["--output_dir", out, "--output_window_size", 9]
    other, real = write_jsonl(corpus.with_name("b.jsonl"), records(3)), declaration.publish
    built = Codec.load(compression_model_path="fast-v2", output_window_size=9).codebook
    rounded = ArrayFile.of(built.about | {"rounding": 1}, built.arrays)

    def after_another(*arguments):
        monkeypatch.setattr(declaration, "publish", real)
        succeed(start("run", "--input_file", other, *narrow))
        return real(*arguments)

    monkeypatch.setattr(codebooks.Request, "obtain", lambda _: rounded)
    monkeypatch.setattr(declaration, "publish", after_another)
    if flags:
        assert "global_threshold was" in ew.refuses("run", "--input_file", corpus, *narrow, *flags)
    else:
        ew("run", "--input_file", corpus, *narrow)
    assert codebooks.named(out, 9).fingerprint == built.fingerprint != rounded.fingerprint
    assert ew("verify", "--input_file", out).count("Verified") == 2 - bool(flags)


def test_a_shard_joins_one_that_ran_while_it_built_its_codebook(ew, corpus, out, monkeypatch):
    command = ["run", "--input_file", corpus, "--output_dir", out, "--output_window_size", 9]
    command += ["--num_processes", 2, "--process_id"]
    built = Codec.load(compression_model_path="fast-v2", output_window_size=9).codebook

    def slow_build(_):
        succeed(start(*command, 0))
        return ArrayFile.of(built.about | {"rounding": 1}, built.arrays)

    with monkeypatch.context() as patch:
        patch.setattr(codebooks.Request, "obtain", slow_build)
        ew(*command, 1)
    assert "40 records" in ew("verify", "--input_file", out)
    assert Codec.load(out).fingerprint == built.fingerprint


def test_the_removed_scorer_and_alias_are_refused():
    with pytest.raises(CompressorError, match="scorer must be one of model, blt"):
        Splitter.load(scorer="table")
    with pytest.raises(CompressorError, match="the model bundled does not exist"):
        Splitter.load(entropy_model_path="bundled")


@pytest.mark.parametrize("model", [[], ["--compression_model_path", "fast-v2"]])
def test_the_splits_prior_is_the_codes(both, tmp_path, out, model):
    (prior := tmp_path / "prior.json").write_text(json.dumps(list(range(256))))
    settings = both(["--firstbyte_prob_path", prior], [*model, "--output_window_size", 9])
    assert Codec.load(out).codebook.about["source"]["prior"] == settings["entropy_prior"]
