"""Recipes: named, stored whole, and recovered from outputs."""

import io
import json
import pickle
import shutil
import subprocess
import tarfile

import pytest

from compressor import Codec, CompressorError, Splitter, Tokenizer
from compressor.analysis import Study
from compressor.data import CompressedDataset
from tests.helpers import (
    DATA,
    NO_MODEL,
    ROOT,
    finish,
    flip,
    python,
    read_jsonl,
    records,
    start,
    write_jsonl,
)

FIRST_RELEASE = "2450320"
PLAIN = ["--no_iterative_compress", "--no_force_padding_to_threshold"]


def assert_reproduces(folder, file, **options):
    """Each of the three loaders gives the symbols that are stored."""
    tokenizer, rows = Tokenizer.load(folder, **options), read_jsonl(file)
    splitter, codec = Splitter.load(folder, **options), Codec.load(folder)
    texts = [row["text"] for row in rows]
    stored = [codec.from_field(row[codec.field_name]).tolist() for row in rows]
    assert [s.tolist() for s in codec.encode_batch(texts, splitter.split_batch(texts))] == stored
    ids = tokenizer.encode_batch(texts, add_special_tokens=False)
    assert [(own - 64).tolist() for own in ids] == stored


def test_released_names_never_change():
    assert Tokenizer.load("code-v1").fingerprint[:16] == "5042e6c57af47a30"
    assert Tokenizer.load("general-v1").fingerprint[:16] == "be947ef77185dc00"


def test_fast_v1_is_what_run_does_by_default(ew, corpus, tmp_path):
    for name, flags in (("a", []), ("b", ["--recipe", "fast-v2"])):
        ew("run", "--input_file", corpus, "--output_dir", tmp_path / name, *flags)
    assert read_jsonl(tmp_path / "a" / corpus.name) == read_jsonl(tmp_path / "b" / corpus.name)
    assert Tokenizer.load(tmp_path / "a").fingerprint == Tokenizer.load("fast-v2").fingerprint


@pytest.mark.parametrize("recipe", ["general-v1", "code-v1", "fast-v2"])
def test_the_main_job_takes_a_recipe(recipe, ew, corpus, tmp_path):
    whole, splits, out = (tmp_path / name for name in ("whole", "splits", "out"))
    named = ["--recipe", recipe]
    ew("run", "--input_file", corpus, "--output_dir", whole, *named)
    for shard in range(2):
        log = ew("split", "--input_file", corpus, "--output_dir", splits, *named,
                 "--process_id", shard, "--num_processes", 2)  # fmt: skip
    assert f"--recipe {recipe}" in log.splitlines()[-1]
    for shard in range(3):
        ew("compress", "--input_file", splits, "--output_dir", out, *named,
           "--process_id", shard, "--num_processes", 3)  # fmt: skip
        assert Tokenizer.load(out).fingerprint == Tokenizer.load(recipe).fingerprint
    ew("merge", "--output_dir", out, "--num_chunks", 2)
    assert read_jsonl(out / corpus.name) == read_jsonl(whole / corpus.name)
    assert_reproduces(out / "chunks-2", out / corpus.name)
    ew("verify", "--input_file", out, *named)
    ew("decompress", "--input_file", out, "--output_dir", tmp_path / "back", *named)
    assert read_jsonl(tmp_path / "back" / corpus.name) == records()

    tokenizer = Tokenizer.load(recipe)
    expected = [tokenizer.encode(row["text"]).tolist() for row in records()]
    for path in (out, splits, corpus):
        dataset = CompressedDataset(path, None, recipe=recipe, compression_rate=1, shuffle=False)
        assert [sample["input_ids"].tolist() for sample in dataset] == expected
        assert dataset.vocab_size == tokenizer.vocab_size


@pytest.mark.slow
def test_launch_takes_a_recipe_folder(ew, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Tokenizer.load("general-v1").save("mine")
    for stage, source, target in (
        ("split", corpus, "s"),
        ("compress", "s", "c"),
        ("run", corpus, "r"),
    ):
        ew("launch", "--stage", stage, "--input_file", source, "--output_dir", target,
           "--recipe", "mine", "--num_processes", 2)  # fmt: skip
    assert read_jsonl(tmp_path / "c" / corpus.name) == read_jsonl(tmp_path / "r" / corpus.name)
    assert_reproduces("general-v1", tmp_path / "r" / corpus.name)
    ew("report", "r")


def test_a_fitted_recipe_loads_no_torch(corpus, out):
    python(
        "import sys\n"
        "from compressor import Tokenizer\n"
        "from compressor.cli import main\n"
        "Tokenizer.load('general-v1').encode('text')\n"
        "assert main.invoke(main.program, '', sys.argv[1:]) == 0\n"
        "assert not {'torch', 'transformers', 'datasets', 'tokenizers'} & sys.modules.keys()",
        "run", "--input_file", corpus, "--output_dir", out, "--recipe", "general-v1",
    )  # fmt: skip


@pytest.mark.parametrize(
    "flags",
    [
        [*PLAIN, "--precision", "exact", "--base_global_quantile", 0.7],
        ["--segmentation", "fixed", "--segment_size", 5, "--no_iterative_compress"],
        ["--recipe", "general-v1"],
    ],
)
def test_an_output_yields_its_recipe(flags, ew, corpus, out, tmp_path):
    ew("run", "--input_file", corpus, "--output_dir", out, *flags)
    assert_reproduces(out, out / corpus.name)
    assert_reproduces(out / corpus.name, out / corpus.name)
    Tokenizer.load(out).save(tmp_path / "saved")
    ew(
        "run",
        "--input_file",
        corpus,
        "--output_dir",
        tmp_path / "again",
        "--recipe",
        tmp_path / "saved",
    )
    assert read_jsonl(tmp_path / "again" / corpus.name) == read_jsonl(out / corpus.name)


@pytest.mark.parametrize("layout", ["ours", "lingua-consolidated", "proxy-fork-dcp", "prior only"])
def test_a_model_and_prior_travel_with_their_outputs(layout, ew, corpus, tmp_path, make_model):
    own, flags = tmp_path / "own", ["--chunk_size", 16, "--precision", "exact"]
    if layout == "prior only":
        own.mkdir()
    else:
        source = make_model() if layout == "ours" else DATA / "checkpoints" / layout / "0000000010"
        flags += ["--entropy_model_path", shutil.copytree(source, own)]
    (own / "counts.json").write_text(json.dumps(list(range(3, 259))))
    flags += ["--firstbyte_prob_path", own / "counts.json"]
    ew("split", "--input_file", corpus, "--output_dir", tmp_path / "splits", *flags)
    shutil.rmtree(own)
    ew("compress", "--input_file", tmp_path / "splits", "--output_dir", tmp_path / "out")
    shutil.rmtree(tmp_path / "splits")
    assert "Left out" not in ew("verify", "--input_file", f"{tmp_path}/out/**/*.json*")
    Tokenizer.load(tmp_path / "out").save(tmp_path / "saved")
    shutil.move(tmp_path / "out" / corpus.name, tmp_path / "kept.jsonl")
    shutil.rmtree(tmp_path / "out")
    assert_reproduces(tmp_path / "saved", tmp_path / "kept.jsonl")


def test_format_1_yields_its_recipe_given_its_model():
    folder = DATA / "format-1"
    with pytest.raises(CompressorError, match="different recipes; name one of the files"):
        Tokenizer.load(folder)
    with pytest.raises(CompressorError, match=r"does not hold.*entropy_model_path"):
        Tokenizer.load(folder / "chunk.1.jsonl")
    tokenizer = Tokenizer.load(folder / "chunk.1.jsonl", entropy_model_path=str(folder / "model"))
    originals = read_jsonl(DATA / "format-1-original.jsonl")
    for row, original in zip(read_jsonl(folder / "chunk.1.jsonl"), originals, strict=True):
        ids = tokenizer.encode(
            original[row["entropy_dropped_text"]["key"]], add_special_tokens=False
        )
        assert tokenizer.codec.to_field(ids - 64) == row["m1_ac_ow12"]


def test_format_2_opens_whole(ew, tmp_path):
    folder = DATA / "format-2"
    assert_reproduces(folder / "recipe", folder / "out" / "text.jsonl")
    assert_reproduces(folder / "out", folder / "out" / "text.jsonl")
    assert_reproduces(folder / "model-recipe", folder / "model-out" / "text.jsonl")
    assert_reproduces(folder / "model-out", folder / "model-out" / "text.jsonl")
    ew("verify", "--input_file", folder / "out")


def test_the_first_release_refuses_a_fitted_codebook_by_name(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST_RELEASE], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(tmp_path, filter="tar")
    code, log = finish(start("verify", "--input_file", DATA / "format-2" / "out", cwd=tmp_path))
    assert code and "codebook.safetensors has format version 2; upgrade entropy-window" in log


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ("general-v1", ["--base_global_quantile", 0.9]),
        ("general-v1", ["--segmentation", "lines"]),
        ("general-v1", ["--entropy_model_path", DATA / "format-1" / "model"]),
        ("general-v1", ["--compression_model_path", DATA / "format-1" / "model"]),
        ("general-v1", ["--no_iterative_compress"]),
        ("general-v1", ["--output_window_size", 12]),
        ("general-v1", ["--codebook", ROOT / "compressor" / "bundled" / "code-v1"]),
        ("code-v1", ["--no_apply_line_split"]),
        ("code-v1", ["--global_threshold", 0]),
        ("code-v1", ["--entropy_model_path", DATA / "format-1" / "model"]),
        ("code-v1", ["--firstbyte_prob_path", DATA / "format-1" / "model" / "prior.json"]),
    ],
)
@pytest.mark.parametrize("command", ["run", "launch"])
def test_a_flag_that_contradicts_the_recipe_is_refused(command, recipe, flags, ew, corpus, out):
    said = ew.refuses(
        command, "--input_file", corpus, "--output_dir", out, "--recipe", recipe, *flags
    )
    assert f"contradicts the recipe {recipe}" in said and flags[0][2:].removeprefix("no_") in said
    assert not out.exists()


def test_a_flag_that_agrees_is_accepted(ew, corpus, out):
    ew("run", "--input_file", corpus, "--output_dir", out, "--recipe", "code-v1",
       "--chunk_size", 128, "--iterative_compress", "--output_window_size", 16)  # fmt: skip
    with pytest.raises(CompressorError, match="contradicts"):
        Splitter.load(out, chunk_size=64)
    with pytest.raises(CompressorError, match="contradicts"):
        Codec.load("code-v1", iterative_compress=False)
    with pytest.raises(CompressorError, match="contradicts"):
        Codec.load(out, iterative_compress=False)


def test_stages_and_readers_refuse_another_recipes_output(ew, corpus, tmp_path):
    lines, fitted, out = (tmp_path / name for name in ("lines", "fitted", "out"))
    ew("split", "--input_file", corpus, "--output_dir", lines, *NO_MODEL)
    ew("split", "--input_file", corpus, "--output_dir", fitted, "--recipe", "general-v1")
    said = ew.refuses(
        "compress", "--input_file", lines, "--output_dir", out, "--recipe", "general-v1"
    )
    assert "was not made by the recipe general-v1: its segmentation is lines" in said
    ew("compress", "--input_file", fitted, "--output_dir", tmp_path / "coded")
    general = Tokenizer.load("general-v1")
    assert Tokenizer.load(tmp_path / "coded").fingerprint == general.fingerprint
    assert CompressedDataset(fitted).codec.fingerprint == general.codec.fingerprint
    other_codes = ["--output_dir", out, "--compression_model_path", "fast-v2"]
    assert "the same --recipe" in ew.refuses("compress", "--input_file", fitted, *other_codes)
    ew("compress", "--input_file", lines, "--output_dir", out)
    assert "codebook" in ew.refuses("verify", "--input_file", out, "--recipe", "general-v1")
    for load in (CompressedDataset, Study.load):
        with pytest.raises(CompressorError, match="was not made by the recipe code-v1"):
            load(out, recipe="code-v1")
    assert "no thresholds" in ew.refuses(
        "calibrate", "--input_file", corpus, "--recipe", "general-v1"
    )


def test_plain_text_beside_a_fitted_output_is_coded_by_its_recipe(ew, corpus, out):
    ew("run", "--input_file", corpus, "--output_dir", out, "--recipe", "general-v1")
    with pytest.raises(CompressorError, match="would be read twice"):
        CompressedDataset([out, corpus])
    plain = write_jsonl(corpus.with_name("more.jsonl"), records())
    dataset = CompressedDataset([out, plain], None, compression_rate=1, shuffle=False)
    samples = [sample["input_ids"].tolist() for sample in pickle.loads(pickle.dumps(dataset))]
    assert len(samples) == 80 and samples[:40] == samples[40:]


def test_a_fitted_codec_alone_gets_no_foreign_cuts(corpus):
    def ids(**options):
        dataset = CompressedDataset(corpus, None, compression_rate=1, shuffle=False, **options)
        return [sample["input_ids"].tolist() for sample in dataset]

    assert ids(codec=Codec.load("general-v1")) == ids(recipe="general-v1")
    with pytest.raises(CompressorError, match="pass a whole recipe"):
        ids(codec=Codec.load(DATA / "format-2" / "model-recipe"))


def test_names_and_folders_of_the_same_name(ew, corpus, tmp_path, monkeypatch, make_model):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(make_model(), "code-v1")
    bundled = Splitter.load(entropy_model_path="code-v1").num_parameters
    assert Splitter.load("code-v1").num_parameters == bundled
    assert Tokenizer.load("code-v1").splitter.num_parameters == bundled
    assert Splitter.load("./code-v1").num_parameters != bundled
    said = ew.refuses("run", "--input_file", corpus, "--output_dir", "o", "--recipe", "general")
    assert "does not exist; the bundled ones are fast-v2, fast-v1, code-v1, general-v1" in said


@pytest.mark.parametrize("is_pinned", [True, False])
@pytest.mark.parametrize("harm", ["digit", "prior.json", "codebook-ow8.safetensors"])
def test_a_trained_folder_needs_all_its_files(harm, is_pinned, ew, corpus, out):
    tiny = ["--preset", "tiny", "--steps", 2, "--batch_bytes", 256, "--output_window_size", 8]
    ew("train", "--input_file", corpus, "--output_dir", out, *tiny)
    config = json.loads((out / "config.json").read_text())
    assert config.pop("codebook") == Codec.load(out).fingerprint
    if is_pinned:
        (out / "training.json").unlink()
    else:  # as release 2.0 wrote it
        (out / "config.json").write_text(json.dumps(config))
    if harm == "digit":
        prior = json.loads((out / "prior.json").read_text())
        (out / "prior.json").write_text(json.dumps([prior[0] * 1.1, *prior[1:]]))
    else:
        (out / harm).unlink()
    for load in (Tokenizer.load, Codec.load, Splitter.load):
        with pytest.raises(CompressorError, match="is damaged: its codebook is missing, or"):
            load(out)


def test_a_damaged_edited_or_later_recipe_is_refused(tmp_path):
    Tokenizer.load("code-v1").save(tmp_path)
    path = tmp_path / "recipe.json"
    good = path.read_text()
    for text, said in (
        (good.replace("0.9", "0.8"), "damaged or edited"),
        (good[:-20], "damaged or edited"),
        (good.replace('"version": 1', '"version": 7'), "format version 7; upgrade"),
    ):
        path.write_text(text)
        with pytest.raises(CompressorError, match=said):
            Tokenizer.load(tmp_path)
    path.write_text(good)
    flip(tmp_path / "codebook.safetensors", -99)
    with pytest.raises(CompressorError, match="damaged"):
        Tokenizer.load(tmp_path)
    shutil.copy(DATA / "format-2" / "recipe" / "codebook.safetensors", tmp_path)
    with pytest.raises(CompressorError, match="was made with the codebook"):
        Tokenizer.load(tmp_path)
