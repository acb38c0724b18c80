"""Random commands on one folder: whatever verified still does, unless it is being replaced."""

import errno
import os
import random
from contextlib import suppress
from itertools import product

import pytest

from compressor import CompressorError, Tokenizer
from compressor.outputs.kinds import kind_of
from compressor.outputs.output_folder import OutputFolder
from tests.helpers import (
    NO_MODEL,
    Killed,
    read_jsonl,
    records,
    stored_texts,
    swap_lines,
    texts_of,
    write_jsonl,
)

NAMES = ("a.jsonl", "b.jsonl")
SETTINGS = (NO_MODEL, ["--segmentation", "none", "--drop_text"], ["--recipe", "general-v1"])
TRAIN = ["--preset", "tiny", "--steps", 2, "--batch_bytes", 256, "--output_window_size", 8]
KILLED_BEFORE_ITS_CLAIM = 109  # a seed


class Story:
    def __init__(self, seed, ew, root, monkeypatch):
        self.rng, self.ew, self.root, self.out = random.Random(seed), ew, root, root / "out"
        self.monkeypatch, self.steps, self.replaced = monkeypatch, [], 0
        self.verified = {}  # each output's texts, when it last verified
        self.versions = {name: [] for name in NAMES}  # of the input, that some shard may have read
        self.overwritten = set()
        self.job = dict.fromkeys(NAMES, (NO_MODEL, 2))
        for name in NAMES:
            self.rewrite(name)
        self.out.mkdir()
        (self.out / "notes.txt").write_text("mine")

    def rewrite(self, name):
        mark = self.rng.randrange(10)
        rows = [{"text": f"{mark} {i:03} {'word ' * 130}"} for i in range(self.rng.randint(90, 99))]
        write_jsonl(self.root / name, rows)

    def edit(self, name):
        """Its quick hash stays the same."""
        swap_lines(self.root / name, 9, 77)

    def touch(self, name):
        os.utime(self.root / name, (self.rng.randrange(10**6),) * 2)

    def shard(self, name, *flags, index=None):
        settings, count = self.job[name]
        with suppress(ValueError):  # an input with a bad record is no version that may be stored
            self.versions[name].append(texts_of(read_jsonl(self.root / name)))
        self.overwritten |= {name} if "--overwrite" in flags else set()
        index = self.rng.randrange(count) if index is None else index
        where = ["--input_file", self.root / name, "--output_dir", self.out]
        place = ["--process_id", index, "--num_processes", count]
        return self.call("run", *where, "--no_drop_text", *settings, *place, *flags)

    def overwrite(self, name):
        self.shard(name, "--overwrite")

    def other_job(self, name):
        self.job[name] = self.rng.choice(SETTINGS), self.rng.randint(1, 3)
        self.shard(name, *["--overwrite"] * self.rng.randrange(2))

    def wrong_key(self, name):
        self.shard(name, "--overwrite", "--text_key", "nope")

    def bad_record(self, name):
        good = (self.root / name).read_bytes()
        (self.root / name).write_bytes(good + b"not JSON\n")
        self.shard(name, "--overwrite", "--data_batch_size", 8, index=self.job[name][1] - 1)
        (self.root / name).write_bytes(good)

    def whole_job(self, name):
        """Whatever came before, overwriting every shard must give the input as it is now."""
        for index in range(self.job[name][1]):
            assert self.shard(name, "--overwrite", index=index) == 0, self.log
        assert stored_texts(self.out / name) == self.versions[name][-1]

    def merge(self, name):
        flags = [[], [], ["--keep_parts"], ["--num_chunks", 2, "--overwrite"]]
        self.call("merge", "--output_dir", self.out, *self.rng.choice(flags))

    def other_writers(self, name):
        command = self.rng.choice([["train", *TRAIN], ["fit", "--output_window_size", 8]])
        where = ["--input_file", self.root / name, "--output_dir", self.out]
        if self.verified:  # else the folder would be theirs
            assert self.call(*command, *where, "--overwrite")
            assert self.call("export", *where, *SETTINGS[2], "--format", "bin")
            with pytest.raises(CompressorError, match="holds outputs"):
                Tokenizer.load("general-v1").save(self.out, overwrite=True)

    def fault(self, name):
        """A full disk at one change to the folder, or a kill, after which none happens."""
        left, is_kill = self.rng.randrange(14), self.rng.random() < 0.6

        def failing(real):
            def call(*arguments, **options):
                nonlocal left
                if "telemetry" not in str(arguments[0]) and (left := left - 1) < 0:
                    if is_kill:
                        raise Killed
                    if left == -1:
                        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return real(*arguments, **options)

            return call

        with self.monkeypatch.context() as patch:
            for verb in ("rename", "replace", "unlink", "rmdir", "mkdir"):
                patch.setattr(os, verb, failing(getattr(os, verb)))
            self.rng.choice([self.shard, self.overwrite, self.other_job, self.merge])(name)

    def call(self, *arguments):
        try:
            code, self.log = self.ew.call(*arguments)
        except Killed:
            code, self.log = -9, ""
        self.steps.append(" ".join(map(str, [code, *arguments])).replace(str(self.root), "."))
        assert "Traceback" not in self.log, self.log
        return code

    def check(self):
        for name in NAMES:
            code, log = self.ew.call("verify", "--input_file", self.out / name)
            assert code == 0 or name not in self.verified or "is to replace" in log, log
            if code == 0:
                texts = stored_texts(self.out / name)
                if texts != self.verified.get(name):
                    assert texts in self.versions[name]
                    assert name not in self.verified or name in self.overwritten
                    self.replaced += name in self.verified
                self.verified[name] = texts
        assert (self.out / "notes.txt").read_text() == "mine"

    def step(self):
        weights = {
            self.shard: 6, self.merge: 4, self.fault: 6, self.overwrite: 2, self.other_job: 3,
            self.whole_job: 2, self.wrong_key: 1, self.bad_record: 1, self.other_writers: 1,
            self.rewrite: 1, self.edit: 2, self.touch: 1,
        }  # fmt: skip
        (action,), name = self.rng.choices(list(weights), weights.values()), self.rng.choice(NAMES)
        self.steps.append(f"{action.__name__} {name}")
        action(name)
        self.check()


@pytest.mark.parametrize(
    "seed",
    [
        0,
        1,
        KILLED_BEFORE_ITS_CLAIM,
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12)),
    ],
)
def test_whatever_verified_still_verifies(seed, ew, tmp_path, monkeypatch):
    story = Story(seed, ew, tmp_path, monkeypatch)
    try:
        for _ in range(50):
            story.step()
        for name in NAMES:
            story.job[name] = SETTINGS[2], story.job[name][1]  # one recipe for the whole folder
            story.rewrite(name)
            story.whole_job(name)
        story.check()
        assert story.call("merge", "--output_dir", story.out) == 0, story.log
    except AssertionError as problem:
        problem.add_note("\n".join(story.steps))
        raise
    assert story.replaced and not list(story.out.glob("*.parts"))
    assert [output.path.name for output in OutputFolder(story.out).outputs()] == list(NAMES)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_writer_aimed_at_every_kind_of_folder(seed, ew, tmp_path):
    """A refusal changes nothing, and what a folder held goes on giving the same ids."""
    rng, data = random.Random(seed), write_jsonl(tmp_path / "in" / "a.jsonl", records(30))
    bundled, text = ["--recipe", "general-v1"], records()[9]["text"]

    def command(name, *flags):
        return lambda to: ew.call(name, "--input_file", data, "--output_dir", to, *flags)

    def save(recipe, **options):
        def call(to):
            try:
                return Tokenizer.load(recipe, **options).save(to, overwrite=True) or (0, "")
            except CompressorError as problem:
                return 1, str(problem)

        return call

    writers = {
        "run": command("run", *bundled, "--overwrite"),
        "export": command("export", *bundled, "--format", "bin"),
        "another export": command("export", *bundled, "--format", "megatron"),
        "fit": command("fit", "--output_window_size", 8, "--overwrite"),
        "train": command("train", *TRAIN, "--overwrite"),
        "save": save("code-v1"),
        "save halves": save("general-v1", pack_bits=8),
    }
    firsts = {"run": "OUTPUT", "export": "EXPORT", "fit": "RECIPE", "train": "CHECKPOINT"}
    for first, kind in firsts.items():
        assert writers[first](tmp_path / first)[0] == 0
        assert kind_of(tmp_path / first).name == kind
    ids = Tokenizer.load("general-v1").encode(text).tolist()
    places = [*firsts, "run/codebook-ow16", "export/train", "export/progress"]
    steps, refused = rng.sample(list(product(writers, places)), 7 * len(places)), set()
    for writer, place in steps:
        before = files_in(tmp_path)
        code, log = writers[writer](tmp_path / place)
        assert "Traceback" not in log and "delet" not in log, (writer, place, log)
        if code:
            assert files_in(tmp_path) == before, (writer, place)
            refused.add((writer, place))
        for holder in ("run", "export"):
            ew("verify", "--input_file", tmp_path / holder)
            assert Tokenizer.load(tmp_path / holder).encode(text).tolist() == ids, (writer, place)
        recipe = Tokenizer.load(tmp_path / "fit")
        assert recipe.decode(recipe.encode(text)) == text
    guarded = {step for step in steps if step[1].startswith(("run", "export"))}
    assert guarded - refused == {("run", "run"), ("export", "export")}
