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

    def run_until_file(self, number, *flags):
        real, calls = runner._Shard.run, count()

        def run(shard):
            if next(calls) == number:
                raise Killed
            return real(shard)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
            patch.setattr(runner._Shard, "run", run)
            self.run(*flags)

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
    (corpus.data / "a.jsonl").unlink()
    corpus.ew(*split)
    corpus.ew(*compress)
    assert corpus.exported() == texts("bc")


@pytest.mark.parametrize("named", ["", "z.jsonl"])
def test_a_renamed_input_counts_once(corpus, named):
    corpus.run()
    (corpus.data / "a.jsonl").rename(corpus.data / "z.jsonl")
    assert "Withdrew" in corpus.run(name=named)
    assert corpus.exported() == texts("abc")


def test_a_moved_corpus_is_the_same_corpus(corpus, tmp_path):
    corpus.run()
    corpus.data = corpus.data.rename(tmp_path / "moved")
    (corpus.data / "b.jsonl").unlink()
    corpus.run()
    assert corpus.exported() == texts("ac")


def test_a_withdrawn_input_leaves_the_corpus_and_is_not_deleted(corpus):
    corpus.run()
    (corpus.data / "b.jsonl").unlink()
    place = re.search(r"It is now (\S+)", corpus.run())[1]
    assert corpus.exported() == texts("ac")
    assert corpus.exported(corpus.out / "**") == texts("ac")
    assert stored_texts(place) == texts("b")
    corpus.write("b")
    corpus.run()
    assert corpus.exported() == texts("abc")
    corpus.run("--exclude", "c.*")
    assert corpus.exported() == texts("ab")


def test_withdrawing_by_name(corpus):
    for name in "abc":
        corpus.run(name=f"{name}.jsonl")
    assert "it is now" in corpus.ew("withdraw", corpus.out / "b.jsonl")
    assert corpus.exported() == texts("ac")
    assert "is not an output" in corpus.ew.refuses("withdraw", corpus.out / "b.jsonl")
    assert "is not an output" in corpus.ew.refuses("withdraw", corpus.data / "a.jsonl")


@pytest.mark.parametrize("changes", range(12))
def test_a_kill_while_withdrawing(corpus, changes):
    corpus.run()
    (corpus.data / "b.jsonl").unlink()
    with killed_after(changes):
        corpus.run()
    if corpus.ew.call(*corpus.export_words(None))[0] == 0:
        has_begun = len(input_log.file_names(corpus.out)) > 1
        assert corpus.exported() == texts("ac" if has_begun else "abc")
    corpus.run()
    assert corpus.exported() == texts("ac")


def test_a_scratch_folder_with_the_next_batch_withdraws_nothing_unasked(corpus):
    corpus.run()
    shutil.rmtree(corpus.data)
    corpus.write(*"de")
    before = contents(corpus.out)
    assert "has none of the files that it had" in corpus.ew.refuses(*corpus.words())
    assert contents(corpus.out) == before
    corpus.run(name="d.jsonl")
    assert corpus.exported() == texts("abcd")
    corpus.run("--overwrite")
    assert corpus.exported() == texts("de")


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


@pytest.mark.parametrize("change", ["add", "withdraw", "edit", "delete a chunk"])
def test_chunks_must_be_whole_and_current(corpus, change):
    corpus.run()
    corpus.ew("merge", "--output_dir", corpus.out, "--num_chunks", 2)
    chunks = corpus.out / "chunks-2"
    assert corpus.exported(chunks) == texts("abc")
    if change == "add":
        corpus.write("d")
    elif change == "withdraw":
        (corpus.data / "a.jsonl").unlink()
    elif change == "edit":
        corpus.write("a", version=1)
    else:
        for path in chunks.glob("data.chunk.01.*"):
            path.unlink()
    corpus.run("--overwrite")
    corpus.mend(corpus.refusal(chunks))
    assert corpus.exported(chunks) == corpus.exported()


def test_chunks_outlive_deleted_outputs_but_not_withdrawn_ones(corpus):
    corpus.run()
    corpus.ew("merge", "--output_dir", corpus.out, "--num_chunks", 2)
    for path in corpus.out.glob("*.jsonl*"):
        path.unlink()
    assert corpus.exported(corpus.out / "chunks-2") == texts("abc")
    corpus.run()
    corpus.ew("withdraw", *corpus.out.glob("*.jsonl"))
    assert "is stale" in corpus.refusal(corpus.out / "chunks-2")


def test_an_overwrite_of_some_outputs_with_another_recipe(corpus):
    corpus.run()
    corpus.run("--overwrite", "--recipe", "general-v2", name="a.jsonl")
    for _ in "bc":
        message = corpus.refusal()
        assert "have different recipes" in message
        corpus.mend(message)
    assert corpus.exported() == texts("abc")


def test_an_overwrite_that_lacks_a_shard(corpus):
    corpus.run()
    corpus.write("a", version=1)
    corpus.run("--overwrite", "--num_processes", 2, name="a.jsonl")
    assert "lacks shard(s) 1 of 2" in corpus.refusal()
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


def test_a_folder_from_before_the_log_learns_its_corpus(corpus):
    corpus.run()
    shutil.rmtree(corpus.out / ".inputs")
    assert corpus.exported() == texts("abc")
    (corpus.data / "a.jsonl").rename(corpus.data / "z.jsonl")
    corpus.run(name="z.jsonl")
    assert "has the records of" in corpus.refusal()
    (corpus.data / "b.jsonl").unlink()
    corpus.run()
    assert corpus.exported() == texts("ac")


def test_the_stored_log_and_withdrawn_output(ew, tmp_path):
    """Its command was given a, b and c. Then b was withdrawn, and c's output was lost."""
    out = shutil.copytree(DATA / "format-4" / "logged", tmp_path / "out")
    message = ew.refuses("verify", "--input_file", out)
    assert "c.jsonl is missing" in message and "run --input_file=/tmp/corpus" in message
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
        patch.setattr("compressor.jobs.assigning._refuse_empty_chunk", lambda source: None)
        corpus.run()
    corpus.mend(corpus.ew.refuses("merge", "--output_dir", corpus.out))
    assert [path.name for path in corpus.out.glob("*chunk.*.jsonl")] == ["chunk.1.jsonl"]
