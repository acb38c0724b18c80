"""An output folder is read only if it holds each record of its present corpus once."""

import re
import shlex
import shutil
from itertools import count

import pytest

from compressor import CompressorError
from compressor.data import CompressedDataset
from compressor.jobs import runner
from compressor.outputs import input_log
from compressor.outputs.output_folder import OutputFolder
from tests.helpers import (
    DATA,
    NO_MODEL,
    Killed,
    contents,
    exported_texts,
    killed_after,
    start,
    stored_texts,
    succeed,
    write_jsonl,
)


class Corpus:
    def __init__(self, ew, root):
        self.ew, self.data, self.out = ew, root / "data", root / "out"
        self._exports = (root / f"export-{number}" for number in count())

    def write(self, *names, version=0):
        for name in names:
            write_jsonl(self.data / f"{name}.jsonl", [{"text": t} for t in texts(name, version)])

    def words(self, *flags, name=""):
        return ["run", "--input_file", self.data / name, "--output_dir", self.out, *flags]

    def run(self, *flags, name=""):
        return self.ew(*self.words(*flags, name=name))

    def run_until_file(self, number, *flags, name=""):
        real, calls = runner.Shard.run, count()

        def run(shard):
            if next(calls) == number:
                raise Killed
            return real(shard)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(runner.Shard, "run", run)
            self.run(*flags, name=name)

    def export_words(self, source):
        self.export = next(self._exports)
        where = ["--input_file", source or self.out, "--output_dir", self.export]
        return ["export", *where, "--format", "parquet"]

    def exported(self, source=None):
        self.ew("verify", "--input_file", source or self.out)
        self.ew(*self.export_words(source))
        return sorted(exported_texts(self.export), key=lambda text: (text[10:], text))

    def refusal(self, source=None):
        """That of `export`, once every other reader has given the same cause."""
        message = self.ew.refuses(*self.export_words(source))
        cause = message.removeprefix("Error: ").split(". ")[0]
        assert not self.export.exists()
        assert cause in self.ew.refuses("verify", "--input_file", source or self.out)
        if source is None:
            assert cause in self.ew.refuses("merge", "--output_dir", self.out)
        with pytest.raises(CompressorError, match=re.escape(cause)):
            CompressedDataset(source or self.out)
        return message

    def mend(self, message):
        """Run the command that a message gives."""
        self.ew(*shlex.split(re.search(r"entropy-window (.*?)(\. To give|$)", message)[1]))


def texts(names, version=0):
    return [f"Line {line} of {name}, version {version}." for name in names for line in range(3)]


@pytest.fixture
def corpus(ew, tmp_path):
    found = Corpus(ew, tmp_path)
    found.write(*"abc")
    return found


@pytest.mark.parametrize("done", [0, 1, 2])
def test_a_run_that_is_killed_between_two_files(corpus, done):
    corpus.run_until_file(done)
    message = corpus.refusal()
    assert f"{corpus.out}/c.jsonl is missing" in message
    corpus.mend(message)
    assert corpus.exported() == texts("abc")


def test_a_kill_before_an_added_file(corpus):
    corpus.run()
    corpus.write("d")
    corpus.run_until_file(3)
    assert "d.jsonl is missing" in corpus.refusal()
    assert "d.jsonl is missing" in corpus.ew.refuses(*corpus.export_words(corpus.out / "*.jsonl"))
    assert corpus.exported(corpus.out / "a.jsonl") == texts("a")
    corpus.run()
    assert corpus.exported() == texts("abcd")


def test_the_second_stage_inherits_what_the_first_lacks(corpus, tmp_path):
    splits = tmp_path / "splits"
    split = ["split", "--input_file", corpus.data, "--output_dir", splits]
    compress = ["compress", "--input_file", splits, "--output_dir", corpus.out]
    corpus.ew(*split)
    for path in splits.glob("b.jsonl*"):
        path.unlink()
    assert "b.jsonl is missing" in corpus.ew.refuses(*compress)
    assert "b.jsonl is missing" in corpus.refusal()
    corpus.ew(*split)
    corpus.ew(*compress)
    assert corpus.exported() == texts("abc")
    corpus.ew("withdraw", splits / "a.jsonl")
    corpus.mend(corpus.ew.refuses(*compress))
    corpus.ew(*compress)
    assert corpus.exported() == texts("bc")


@pytest.mark.parametrize("named", ["", "z.jsonl"])
def test_a_renamed_input_counts_once(corpus, named):
    corpus.run()
    (corpus.data / "a.jsonl").rename(corpus.data / "z.jsonl")
    for flags in ([], ["--keep_missing"], ["--overwrite"]):
        said = corpus.ew.refuses(*corpus.words(*flags, name=named))
        assert "under a new name" in said
    corpus.mend(said)
    corpus.run(name=named)
    assert corpus.exported() == texts("abc")


def test_a_moved_corpus_is_the_same_corpus(corpus, tmp_path):
    corpus.run()
    corpus.data = corpus.data.rename(tmp_path / "moved")
    assert corpus.run().count("Already done") == 3
    assert corpus.exported() == texts("abc")


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
@pytest.mark.parametrize("how", ["deleted", "excluded"])
def test_only_withdraw_takes_an_output_out(corpus, how, overwrite):
    corpus.run()
    if how == "deleted":
        (corpus.data / "b.jsonl").unlink()
    flags, before = [*overwrite, *["--exclude=b.*"] * (how == "excluded")], contents(corpus.out)
    said = corpus.ew.refuses(*corpus.words(*flags))
    assert "--keep_missing" in said and f"withdraw {corpus.out}/b.jsonl" in said
    assert contents(corpus.out) == before
    corpus.run(*flags, "--keep_missing")
    corpus.run()
    assert corpus.exported() == texts("abc")


def test_reading_flags_are_used_again_and_excludes_add_up(corpus):
    corpus.write("t", "v")
    (corpus.data / "a.jsonl").write_bytes('{"text": "é"}'.encode("cp1252"))
    corpus.run("--exclude", "t.jsonl", "--exclude", "v.jsonl", "--encoding", "cp1252")
    corpus.write("d", "x")
    corpus.run("--exclude", "x.jsonl")
    assert corpus.run().count("Already done") == 4
    assert corpus.exported() == ["é", *texts("bcd")]


def test_includes_add_up_too(corpus):
    corpus.run("--include", "a*")
    assert "a.jsonl" not in corpus.run("--include", "b*")
    assert corpus.run().count("Already done") == 2
    assert corpus.exported() == texts("ab")


def test_excluding_an_unfinished_input_only_takes_it_off_the_log(corpus):
    corpus.run_until_file(2)
    corpus.run("--exclude", "c.jsonl")
    assert corpus.exported() == texts("ab")


def test_a_withdrawn_input_leaves_the_corpus_and_is_not_deleted(corpus):
    corpus.run()
    place = re.search(r"it is now (\S+)", corpus.ew("withdraw", corpus.out / "b.jsonl"))[1]
    assert corpus.exported() == texts("ac")
    assert corpus.exported(corpus.out / "**") == texts("ac")
    assert stored_texts(place) == texts("b")
    corpus.write("b")
    corpus.run()
    assert corpus.exported() == texts("abc")


def test_withdrawing_by_name(corpus):
    for name in "abc":
        corpus.run(name=f"{name}.jsonl")
    assert "it is now" in corpus.ew("withdraw", corpus.out / "b.jsonl")
    assert corpus.exported() == texts("ac")
    assert "is not an output" in corpus.ew.refuses("withdraw", corpus.out / "b.jsonl")
    assert "is not an output" in corpus.ew.refuses("withdraw", corpus.data / "a.jsonl")


@pytest.mark.parametrize("changes", range(14))
def test_a_kill_while_withdrawing(corpus, changes):
    corpus.run()
    with killed_after(changes):
        corpus.ew.call("withdraw", corpus.out / "b.jsonl")
    if corpus.ew.call(*corpus.export_words(None))[0] == 0:
        is_logged = len(input_log.file_names(corpus.out)) > 1
        assert corpus.exported() == texts("ac" if is_logged else "abc")
    corpus.ew.call("withdraw", corpus.out / "b.jsonl")
    assert corpus.exported() == texts("ac")


def test_a_scratch_folder_takes_one_batch_after_another(corpus):
    corpus.run()
    shutil.rmtree(corpus.data)
    corpus.write(*"de")
    assert "no longer gives 3 input(s)" in corpus.ew.refuses(*corpus.words())
    corpus.run("--keep_missing")
    assert corpus.exported() == texts("abcde")


def test_several_folders_add_up(corpus, tmp_path):
    corpus.run()
    corpus.data = tmp_path / "more"
    corpus.write("d")
    corpus.run()
    assert corpus.exported() == texts("abcd")


def test_commands_that_start_at_once_each_add_their_file(corpus):
    corpus.write("d")
    places = [(name, shard) for name in "abcd" for shard in range(2) if (name, shard) != ("d", 1)]
    flags = [*NO_MODEL, "--num_processes", 2, "--process_id"]
    started = [start(*corpus.words(*flags, i, name=f"{name}.jsonl")) for name, i in places]
    for process in started:
        succeed(process)
    assert "for each --process_id" in corpus.refusal()
    corpus.run(*flags, 1, name="d.jsonl")
    assert corpus.exported() == texts("abcd")


@pytest.mark.slow
def test_hundreds_that_have_all_seen_an_empty_log(corpus, monkeypatch):
    names = [f"{number:03}" for number in range(200)]
    for name in names:
        write_jsonl(corpus.data / f"{name}.jsonl", [{"text": name}])
        with monkeypatch.context() as patch:
            patch.setattr(input_log, "file_names", lambda folder: [])
            corpus.run(*NO_MODEL, name=f"{name}.jsonl")
    assert corpus.exported() == names
    for path in corpus.out.glob("123.jsonl*"):
        path.unlink()
    corpus.mend(corpus.refusal())
    assert corpus.exported() == names


@pytest.mark.parametrize("change", ["add", "withdraw", "edit", "recipe"])
def test_a_change_moves_the_chunks_out_of_the_trainers_way(corpus, change):
    corpus.run()
    corpus.ew("merge", "--output_dir", corpus.out, "--num_chunks", 2)
    corpus.run()
    assert corpus.exported(chunks := corpus.out / "chunks-2") == texts("abc")
    if change == "withdraw":
        corpus.ew("withdraw", corpus.out / "a.jsonl")
    else:
        corpus.write(*{"add": "d", "edit": "a", "recipe": ""}[change], version=1)
        corpus.run_until_file(0, "--overwrite", *NO_MODEL * (change == "recipe"))
    assert not chunks.exists()
    assert corpus.exported(next(corpus.out.glob(".withdrawn/chunks-2.*"))) == texts("abc")


@pytest.mark.parametrize("change", ["stale", "cut"])
def test_chunks_must_be_whole_and_current(corpus, change, monkeypatch):
    corpus.run()
    corpus.ew("merge", "--output_dir", corpus.out, "--num_chunks", 2)
    chunks = corpus.out / "chunks-2"
    if change == "stale":
        corpus.write("d")
        with monkeypatch.context() as patch:  # as formats 1 to 4 were written
            patch.setattr(OutputFolder, "set_chunks_aside", lambda folder: None)
            corpus.run()
    else:
        for path in chunks.glob("data.chunk.01.*"):
            path.unlink()
    assert "chunks-2" in corpus.ew.refuses("verify", "--input_file", corpus.out)
    corpus.mend(corpus.refusal(chunks))
    assert corpus.exported(chunks) == corpus.exported()


def test_chunks_outlive_deleted_outputs(corpus):
    corpus.run()
    corpus.ew("merge", "--output_dir", corpus.out, "--num_chunks", 2)
    for path in corpus.out.glob("*.jsonl*"):
        path.unlink()
    assert corpus.exported(corpus.out / "chunks-2") == texts("abc")


def test_an_overwrite_of_some_outputs_with_another_recipe(corpus):
    corpus.run()
    corpus.run("--overwrite", "--recipe", "general-v2", name="a.jsonl")
    message = corpus.refusal()
    assert "b.jsonl is out of date (segmentation was entropy" in message
    corpus.mend(message)
    assert corpus.exported() == texts("abc")


def test_an_overwrite_that_lacks_a_shard(corpus):
    corpus.run()
    corpus.write("a", version=1)
    corpus.run("--overwrite", "--num_processes", 2, name="a.jsonl")
    assert "missing part(s) 1 of 2" in corpus.refusal()
    corpus.run("--overwrite", "--num_processes", 2, "--process_id", 1, name="a.jsonl")
    assert corpus.exported() == texts("a", 1) + texts("bc")


@pytest.mark.parametrize("flags", [[], NO_MODEL])
def test_an_overwrite_that_is_killed_between_two_files(corpus, flags):
    corpus.run()
    version = 0 if flags else 1
    corpus.write(*"abc", version=version)
    corpus.run_until_file(1, "--overwrite", *flags)
    corpus.mend(corpus.refusal())
    assert corpus.exported() == texts("abc", version)


def test_so_is_one_that_has_not_reached_a_subfolder_by_any_name(corpus, monkeypatch):
    (corpus.data / "c.jsonl").unlink()
    corpus.write("s/a")
    corpus.run(name="**")
    corpus.run_until_file(2, "--overwrite", *NO_MODEL, name="**")
    monkeypatch.chdir(corpus.out.parent)
    for name in ("out", "./out/", "out/s", "out/**"):
        assert "s/a.jsonl is out of date" in corpus.ew.refuses("verify", "--input_file", name)


def test_an_output_without_its_manifest(corpus, tmp_path):
    corpus.run()
    cut = corpus.out / "b.jsonl"
    cut.write_bytes(b"".join(cut.read_bytes().splitlines(keepends=True)[:2]))
    (corpus.out / "b.jsonl.manifest.json").unlink()
    assert "cannot tell whether records are missing" in corpus.refusal()
    assert "cannot tell" in corpus.ew.refuses("verify", "--input_file", cut)
    assert "Verified" not in corpus.ew.log
    assert stored_texts(cut) == texts("b")[:2]  # named by itself, it is the user's own file


def test_a_damaged_log_is_named(corpus):
    corpus.run()
    (log_file,) = (corpus.out / ".inputs").iterdir()
    log_file.write_text(log_file.read_text().replace("b.jsonl", "x.jsonl"))
    assert str(log_file) in corpus.refusal()
    log_file.unlink()
    corpus.run()
    assert corpus.exported() == texts("abc")


def test_the_stored_log_and_withdrawn_output(ew, tmp_path):
    """Its command was given a, b and c. Then b was withdrawn, and c's output was lost."""
    out = shutil.copytree(DATA / "format-4" / "logged", tmp_path / "out")
    message = ew.refuses("verify", "--input_file", out)
    assert "c.jsonl is missing" in message and "run --input_file /tmp/corpus" in message
    ew("withdraw", out / "c.jsonl")
    assert stored_texts(out) == texts("a")
    assert stored_texts(out / ".withdrawn" / "1" / "b.jsonl") == texts("b")


def test_no_empty_chunk_is_left_for_the_trainer(corpus):
    corpus.write("chunk.1")
    (corpus.data / "chunk.2.jsonl").write_text("\n")
    assert "hangs on an empty chunk" in corpus.ew.refuses(*corpus.words())
    assert [path.name for path in corpus.out.glob("*chunk.*.jsonl")] == ["chunk.1.jsonl"]
    corpus.run("--exclude", "chunk.2.*")
    corpus.ew("merge", "--output_dir", corpus.out)

    with pytest.MonkeyPatch.context() as patch:  # as formats 1 to 3 were written
        patch.setattr("compressor.jobs.command._refuse_empty_chunk", lambda source: None)
        corpus.run(name="chunk.2.jsonl")
    corpus.mend(corpus.ew.refuses("merge", "--output_dir", corpus.out))
    assert [path.name for path in corpus.out.glob("*chunk.*.jsonl")] == ["chunk.1.jsonl"]


def test_an_earlier_folder_of_two_codings_is_read_but_not_added_to(corpus, tmp_path):
    """Without its declaration and log, a folder is as formats 1 to 3 wrote it."""
    corpus.write(*"abc")
    corpus.run(name="a.jsonl")
    other = tmp_path / "other"
    flags = ["--input_file", corpus.data / "b.jsonl", "--output_dir", other, *NO_MODEL]
    corpus.ew("run", *flags, "--output_window_size", 10)
    shutil.copytree(other, corpus.out, dirs_exist_ok=True)
    for name in (".declared", ".inputs"):
        shutil.rmtree(corpus.out / name)
    assert corpus.ew("verify", "--input_file", corpus.out).count("Verified") == 2
    assert "none can be added" in corpus.ew.refuses(*corpus.words(name="c.jsonl"))
    corpus.run("--overwrite", "--recipe", "general-v2")
    assert corpus.exported() == texts("abc")


def test_an_output_that_was_never_begun_is_withdrawn(corpus):
    corpus.write("y/a")
    corpus.run_until_file(3, name="**")
    corpus.ew("withdraw", corpus.out / "y" / "a.jsonl")
    assert corpus.exported() == texts("abc")
