"""Nothing is deleted before its replacement is complete, and never more than was asked."""

import ast
import json
import os
import shutil

import pytest

from compressor import Codec, CompressorError, Tokenizer
from compressor.data import CompressedDataset
from tests.helpers import (
    NO_MODEL,
    ROOT,
    flip,
    read_jsonl,
    records,
    stored_texts,
    texts_of,
    without_codes,
    write_jsonl,
)

GENERAL = ["--recipe", "general-v1"]
TRAIN = ["--preset", "tiny", "--steps", 2, "--batch_bytes", 256, "--output_window_size", 8]


@pytest.fixture
def run(ew, corpus, out):
    def shards(indexes, count, *flags, call=ew, source=corpus):
        command = ["run", "--input_file", source, "--output_dir", out, "--num_processes", count]
        cuts = [] if "--recipe" in flags else NO_MODEL
        return [call(*command, *cuts, *flags, "--process_id", index) for index in indexes][-1]

    return shards


def files(folder):
    found = (path for path in folder.glob("**/*") if "telemetry" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


def test_only_the_folder_deletes_or_renames():
    verbs = {"unlink", "rmdir", "rmtree", "remove", "removedirs", "rename", "move", "truncate"}
    found = {
        (path.name, node.func.attr)
        for package in ("outputs", "jobs", "cluster", "reporting", "cli", "data", "fitting")
        for path in (ROOT / "compressor" / package).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) in verbs
    }
    # The journal renames its own new file into the folder that it is about to publish.
    assert {name for name, _ in found - {("journal.py", "rename")}} == {"output_folder.py"}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_train_and_fit_leave_a_compressed_folder_alone(flags, run, ew, corpus, out):
    run([0], 1)
    before, command = files(out), ["--input_file", corpus, "--output_dir", out, *flags]
    assert "holds outputs" in ew.refuses("train", *command, *TRAIN)
    assert "holds outputs" in ew.refuses("fit", *command)
    assert files(out) == before


def test_training_again_keeps_the_outputs_in_a_models_folder(run, ew, corpus, out):
    command = ["train", "--input_file", corpus, "--output_dir", out, *TRAIN]
    ew(*command)
    run([0], 1, "--compression_model_path", out, "--output_window_size", 8)
    ew(*command, "--seed", 1, "--overwrite")
    assert ew("verify", "--input_file", out).count("Verified") == 1
    assert stored_texts(out) == texts_of(records())


def test_train_keeps_a_codebook_that_was_put_beside_data(ew, corpus, out, codec):
    out.mkdir()
    kept = shutil.copy(codec.codebook.path, out)
    command = ["train", "--input_file", corpus, "--output_dir", out, *TRAIN]
    assert "already holds a model" in ew.refuses(*command) and os.path.exists(kept)


@pytest.mark.parametrize("keep", [[], ["--keep_parts"]])
def test_one_shard_is_redone_after_a_merge(keep, run, ew, corpus, out):
    corpus.write_text(corpus.read_text().replace('"id": 9,', "").replace('"id": 3', '"id" 3'))
    run(range(3), 3, "--on_bad_record", "skip")
    ew("merge", "--output_dir", out, *keep)
    before = [(out / f"{corpus.name}{suffix}").read_bytes() for suffix in ("", ".rejects")]
    assert "Wrote" in run([1], 3, "--on_bad_record", "skip", "--overwrite")
    for _ in range(2):
        assert "29 records" in ew("verify", "--input_file", out)
        assert [(out / f"{corpus.name}{s}").read_bytes() for s in ("", ".rejects")] == before
        ew("merge", "--output_dir", out)
    assert not list(out.glob("*.parts"))


def test_a_damaged_file_lends_no_records_and_is_mended_by_all_shards(run, ew, corpus, out):
    run(range(2), 2)
    ew("merge", "--output_dir", out)
    flip(out / corpus.name, 30)
    run([1], 2, "--overwrite")
    assert "damaged" in ew.refuses("merge", "--output_dir", out)
    run([0], 2, "--overwrite")
    ew("merge", "--output_dir", out)
    assert without_codes(read_jsonl(out / corpus.name)) == records()


def test_kept_parts_mend_the_merged_file(run, ew, corpus, out):
    run(range(2), 2)
    ew("merge", "--output_dir", out, "--keep_parts")
    flip(out / corpus.name, 30)
    ew("merge", "--output_dir", out)
    assert "40 records" in ew("verify", "--input_file", out)


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("flags", [[], GENERAL])
def test_an_overwrite_that_fails_at_once_changes_nothing(flags, count, merged, run, ew, out):
    run(range(count), count)
    if merged:
        ew("merge", "--output_dir", out)
    before = files(out)
    said = run(range(count), count, *flags, "--overwrite", "--text_key", "nope", call=ew.refuses)
    assert "no 'nope' field" in said and before.items() <= files(out).items()
    assert "Warning" not in ew("verify", "--input_file", out)
    assert "Already done" in run([0], count)
    ew("merge", "--output_dir", out)
    assert stored_texts(out) == texts_of(records()) and not list(out.glob("*.parts"))


def test_a_failed_overwrite_keeps_unfinished_work_too(run, ew, out):
    run([0], 2)
    run([0], 2, "--overwrite", "--text_key", "nope", call=ew.refuses)
    run([1], 2)
    assert "40 records" in ew("merge", "--output_dir", out)


@pytest.mark.parametrize("merged", [False, True])
def test_the_old_output_stands_until_the_last_new_shard(merged, run, ew, corpus, out):
    run(range(2), 2)
    if merged:
        ew("merge", "--output_dir", out)
    write_jsonl(corpus, records(20))
    old = files(out)
    run([0], 3, *GENERAL, "--overwrite")
    run([2], 3, *GENERAL)  # joins the job that replaces, with no flag
    assert "missing part(s) 1 of 3" in ew.refuses("verify", "--input_file", out)
    assert all((out / name).read_bytes() == old[name] for name in old if "codebook" not in name)
    assert "missing part(s) 1 of 3" in ew.refuses("merge", "--output_dir", out)
    assert "2 done, 1 missing" in ew("report", out)
    run([1], 3, *GENERAL)
    assert "20 records" in ew("verify", "--input_file", out)
    assert stored_texts(out) == texts_of(records(20)) and not list(out.glob("*/*-of-00002*"))
    ew("merge", "--output_dir", out)
    general = Codec.load("general-v1").fingerprint
    assert Codec.load(out).fingerprint == Codec.load(out / "codebook-ow16").fingerprint == general


def test_compress_waits_for_splits_that_are_being_replaced(ew, corpus, out):
    command = ["split", "--input_file", corpus, "--output_dir", out, *NO_MODEL]
    ew(*command)
    ew(*command, "--num_processes", 2, "--overwrite")
    said = ew.refuses("compress", "--input_file", out, "--output_dir", out / "c")
    assert "missing part(s) 1 of 2" in said


def test_overwriting_one_file_leaves_the_others_their_codebook(run, ew, corpus, out, tmp_path):
    other = write_jsonl(tmp_path / "other.jsonl", records(5))
    run([0], 1)
    run([0], 1, source=other)
    run([0], 1, *GENERAL, "--overwrite")
    assert "other.jsonl is out of date" in ew.refuses("verify", "--input_file", out)
    assert stored_texts(out / other.name) == texts_of(records(5))
    assert stored_texts(out / corpus.name) == texts_of(records())
    for load in (Codec.load, CompressedDataset, Tokenizer.load):
        with pytest.raises(CompressorError, match=r"out of date|different recipes"):
            load(out)
    assert "Wrote" in ew("run", "--input_file", other, "--output_dir", out)
    assert ew("verify", "--input_file", out).count("Verified") == 2
    assert Codec.load(out / "codebook-ow16").fingerprint == Codec.load("general-v1").fingerprint


def test_an_edited_output_is_read_only_if_it_is_asked_for(run, ew, corpus, out):
    run([0], 1)
    edited = write_jsonl(out / "edited.jsonl", read_jsonl(out / corpus.name)[:7])
    ew("withdraw", out / corpus.name)
    assert "--include edited.jsonl" in ew.refuses("verify", "--input_file", out)
    assert "The 7 that it has are sound" in ew.refuses("verify", "--input_file", edited)
    assert stored_texts(edited) == stored_texts(out, include="*.jsonl") == texts_of(records(7))


def test_overwrite_mends_a_damaged_codebook_and_manifest(run, ew, corpus, out):
    run([0], 1)
    flip(out / "codebook-ow16" / "codebook.safetensors", -9)
    flip(out / f"{corpus.name}.manifest.json", 99)
    assert "damaged" in run([0], 2, call=ew.refuses)
    run(range(2), 2, "--overwrite")
    ew("merge", "--output_dir", out)
    assert Codec.load(out / "codebook-ow16") and "40 records" in ew("verify", "--input_file", out)


def test_launch_replaces_nothing_before_its_shards_succeed(ew, corpus, out):
    command = ["launch", "--input_file", corpus, "--output_dir", out, *NO_MODEL, "--retries", 0]
    ew("run", *command[1:-2])
    code, log = ew.call(*command, "--overwrite", "--text_key", "nope")
    assert code and "no 'nope' field" in log
    assert "40 records" in ew("verify", "--input_file", out)


def test_chunks_are_replaced_whole_and_none_is_deleted(run, ew, corpus, out, monkeypatch):
    run([0], 1)
    ew("merge", "--output_dir", out, "--num_chunks", 2)
    (out / "chunks-2" / "notes.txt").write_text("mine")
    command, before = ["merge", "--output_dir", out, "--num_chunks", 2, "--overwrite"], files(out)
    with monkeypatch.context() as patch:
        patch.setattr("compressor.outputs.checksums.Sink.finish", lambda _: os.mkdir("/no/room"))
        ew.refuses(*command)
    assert files(out) == before
    ew(*command)
    (old,) = out.glob(".withdrawn/chunks-2.*")
    assert stored_texts(out / "chunks-2") == stored_texts(old) == texts_of(records())
    assert (old / "notes.txt").read_text() == "mine"


def test_strangers_files_among_the_parts_stay(run, ew, corpus, out):
    run(range(2), 2)
    (notes := out / f"{corpus.name}.parts" / "notes.txt").write_text("mine")
    (out / corpus.name).write_text("mine")
    assert "has no manifest" in ew.refuses("merge", "--output_dir", out)
    assert (out / corpus.name).read_text() == "mine"
    run([0], 1, "--overwrite")
    assert os.listdir(notes.parent) == ["notes.txt"]
    assert "40 records" in ew("verify", "--input_file", out)


def test_old_rejects_go_with_their_output(run, corpus, out):
    corpus.write_text(corpus.read_text() + "not JSON\n")
    run([0], 1, "--on_bad_record", "skip")
    write_jsonl(corpus, records())
    run([0], 1, "--overwrite")
    assert not list(out.glob("*.rejects"))


def test_a_named_file_never_replaces_an_output(run, ew, corpus, out):
    run([0], 1)
    before = files(out)
    for name in before:
        assert "belongs to" in ew.refuses("report", out, "--html", out / name)
        ew.refuses("prior", "--input_file", corpus, "--output_file", out / name)
    assert files(out) == before


def test_a_recipes_folder_takes_no_outputs(run, ew, out):
    Tokenizer.load("general-v1").save(out)
    assert "holds a recipe" in run([0], 1, call=ew.refuses)


def test_another_programs_manifest_is_not_ours(run, ew, corpus, out):
    corpus.with_name(f"{corpus.name}.manifest.json").write_text(json.dumps({"version": 1}))
    assert "40 records" in run([0], 1)
    (out / f"{corpus.name}.manifest.json").write_bytes(b"")
    assert "damaged" in ew.refuses("verify", "--input_file", out)
