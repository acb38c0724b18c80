"""Random commands while the corpus changes: an export is refused, or has each record once.

SEQUENCES=1000 in the environment runs that many.
"""

import os
import random
import shutil
from collections import Counter

import pytest

from compressor.outputs import input_log
from tests.helpers import NO_MODEL, exported_texts, killed_after, write_jsonl

NAMES = [f"{folder}{name}.jsonl" for folder in ("x/", "y/") for name in "abcd"]
RECIPES = (["--recipe", "fast-v2"], NO_MODEL, ["--recipe", "general-v2"])
QUICK, ALL = 6, int(os.environ.get("SEQUENCES", 30))


class Story:
    """The corpus is what the latest command on the whole folder was given. One that was killed may
    have left no trace yet, so until a command ends, an earlier corpus is right too, but no mix."""

    def __init__(self, seed, ew, root):
        self.rng, self.ew, self.root = random.Random(seed), ew, root
        self.data, self.out = root / "data", root / "out"
        self.files, self.possible, self.steps, self.seen = {}, [], [], Counter()
        self.recipe, self.shards, self.written = RECIPES[0], self.rng.randint(1, 2), 0
        for _ in range(3):
            self.add()

    def texts(self):
        return sorted(text for texts in self.files.values() for text in texts)

    def write(self, name):
        self.written += 1
        lines = range(self.rng.randint(2, 5))
        self.files[name] = [f"Line {line} of file {self.written}." for line in lines]
        write_jsonl(self.data / name, [{"text": text} for text in self.files[name]])

    def present(self):
        return self.rng.choice(sorted(self.files))

    def absent(self):
        return self.rng.choice([name for name in NAMES if name not in self.files])

    def add(self):
        if len(self.files) < len(NAMES) - 1:
            self.write(self.absent())

    def edit(self):
        self.write(self.present())

    def rename(self):
        old, new = self.present(), self.absent()
        (self.data / new).parent.mkdir(exist_ok=True)
        (self.data / old).rename(self.data / new)
        self.files[new] = self.files.pop(old)

    def withdraw(self):
        if len(self.files) > 1:
            (self.data / (name := self.present())).unlink()
            del self.files[name]

    def other_recipe(self):
        self.recipe = self.rng.choice(RECIPES)

    def call(self, *words):
        self.steps.append(" ".join(map(str, words)).replace(str(self.root), "."))
        code, self.log = self.ew.call(*words)
        self.steps[-1] += f" -> {code}"
        assert "Traceback" not in self.log, self.log
        return code

    def shard(self, index, *flags):
        where = ["--input_file", self.data, "--output_dir", self.out]
        place = ["--process_id", index, "--num_processes", self.shards]
        self.possible.append(self.texts())
        code = self.call("run", *where, *self.recipe, *place, *flags)
        if code == 0:
            self.possible = [self.texts()]
        else:  # it was refused, which changes nothing
            self.possible.pop()
        return code

    def one_shard(self):
        self.shard(self.rng.randrange(self.shards), *self.rng.choice([[], ["--overwrite"]]))

    def whole_run(self):
        flags = self.rng.choice([[], ["--overwrite"]])
        codes = [self.shard(index, *flags) for index in range(self.shards)]
        assert not (flags and any(codes)), self.log
        if flags:
            assert self.export(self.out) == self.texts(), self.log

    def merge(self):
        chunks = self.rng.choice([[], ["--num_chunks", 2, "--overwrite"]])
        self.call("merge", "--output_dir", self.out, *chunks)

    def kill(self):
        logged = input_log.file_names(self.out)
        with killed_after(self.rng.randrange(45)):
            self.rng.choice([self.one_shard, self.one_shard, self.merge])()
        if "->" not in self.steps[-1]:
            self.seen["killed"] += 1
            if input_log.file_names(self.out) != logged:
                self.possible = [self.texts()]

    def export(self, source):
        target = self.root / "export"
        shutil.rmtree(target, ignore_errors=True)
        where = ["--input_file", source, "--output_dir", target]
        if self.call("export", *where, "--format", "parquet"):
            return None
        return sorted(exported_texts(target))

    def check(self):
        for source in filter(os.path.exists, [self.out, self.out / "chunks-2"]):
            found = self.export(source)
            self.seen["refused" if found is None else "exported"] += 1
            assert found is None or found in self.possible, (source, found, self.possible)

    def step(self):
        changes = {self.add: 2, self.rename: 2, self.withdraw: 2, self.edit: 1}
        commands = {self.whole_run: 3, self.one_shard: 2, self.kill: 5, self.merge: 2}
        weights = changes | commands | {self.other_recipe: 1}
        (action,) = self.rng.choices(list(weights), list(weights.values()))
        action()
        self.steps.append(f"{action.__name__}: {sorted(self.files)}")
        if action in commands:
            self.check()


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, ALL))]
)
def test_an_export_is_refused_or_has_each_current_record_once(seed, ew, tmp_path):
    story = Story(seed, ew, tmp_path)
    try:
        while len(story.steps) < 40 or not (story.seen["killed"] and story.seen["refused"]):
            story.step()
        for index in range(story.shards):
            assert story.shard(index, "--overwrite") == 0, story.log
        assert story.export(story.out) == story.texts(), story.log
    except AssertionError as problem:
        problem.add_note("\n".join(story.steps))
        raise
    shutil.rmtree(tmp_path)
