"""Random commands while the corpus changes: an export is refused, or has each record once.

Flags are forgotten, processes are killed and stored bytes are flipped. SEQUENCES=1000 in the
environment runs that many.
"""

import os
import random
import re
import shlex
import shutil
from collections import Counter

import pytest

from compressor.outputs import input_log
from tests.helpers import NO_MODEL, exported_texts, flip, killed_after, read_jsonl, write_jsonl

NAMES = [f"{folder}{name}.jsonl" for folder in ("x/", "y/") for name in "abcd"]
RECIPES = (["--recipe", "fast-v2"], NO_MODEL, ["--recipe", "general-v2"])
QUICK, ALL = 6, int(os.environ.get("SEQUENCES", 30))


class Story:
    """The corpus is all that commands were given, less what was withdrawn. A command that was
    killed may have left no trace, so several corpora can be right, but no mix of them."""

    def __init__(self, seed, ew, root):
        self.rng, self.ew, self.root = random.Random(seed), ew, root
        self.data, self.out = root / "data", root / "out"
        self.files, self.possible, self.steps, self.seen = {}, [{}], [], Counter()
        self.recipe, self.shards, self.written = RECIPES[0], self.rng.randint(1, 2), 0
        self.has_told_flags = False
        write_jsonl(self.data / "x" / "test.jsonl", [{"body": "Never for training."}])
        for _ in range(3):
            self.add()

    def write(self, name):
        self.written += 1
        lines = range(self.rng.randint(2, 5))
        self.files[name] = [f"Line {line} of file {self.written}." for line in lines]
        rows = [{"body": text, "content": "Another field."} for text in self.files[name]]
        write_jsonl(self.data / name, rows)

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

    def delete(self):
        if len(self.files) > 1:
            (self.data / (name := self.present())).unlink()
            del self.files[name]

    def other_recipe(self):
        self.recipe, self.has_told_flags = self.rng.choice(RECIPES), False

    def call(self, *words):
        self.steps.append(" ".join(map(str, words)).replace(str(self.root), "."))
        code, self.log = self.ew.call(*words)
        self.steps[-1] += f" -> {code}"
        assert "Traceback" not in self.log, self.log
        return code

    def shard(self, index, *flags):
        """Once the folder has been told, flags may be forgotten. A refusal that names outputs to
        withdraw is followed, and sometimes they are kept instead."""
        where = ["--input_file", self.data, "--output_dir", self.out]
        where += ["--process_id", index, "--num_processes", self.shards]
        told = [["--text_key", "body"], ["--exclude", "test.jsonl"], self.recipe]
        words = [
            w for one in told if not self.has_told_flags or self.rng.random() < 0.5 for w in one
        ]
        while True:
            self.possible += [corpus | self.files for corpus in self.possible]
            code = self.call("run", *where, *words, *flags)
            half = len(self.possible) // 2
            self.possible = unique(self.possible[:half] if code else self.possible[half:])
            self.has_told_flags |= code == 0
            if not code or not (advice := re.search("entropy-window withdraw (.*)", self.log)):
                return code
            if "--keep_missing" in self.log and self.rng.random() < 0.3:
                flags = *flags, "--keep_missing"
                continue
            for path in shlex.split(advice[1]):
                self.withdraw(os.path.relpath(path, self.out))

    def withdraw(self, name):
        without = [{n: texts for n, texts in one.items() if n != name} for one in self.possible]
        self.possible += without
        assert self.call("withdraw", self.out / name) == 0, self.log
        self.possible = unique(without)

    def one_shard(self):
        self.shard(self.rng.randrange(self.shards), *self.rng.choice([[], ["--overwrite"]]))

    def whole_run(self):
        flags = self.rng.choice([[], ["--overwrite"]])
        codes = [self.shard(index, *flags) for index in range(self.shards)]
        assert not (flags and any(codes)), self.log
        if flags and self.possible == [self.files]:
            assert self.export(self.out) == texts_in(self.files), self.log

    def merge(self):
        chunks = self.rng.choice([[], ["--num_chunks", 2, "--overwrite"]])
        self.call("merge", "--output_dir", self.out, *chunks)

    def kill(self):
        with killed_after(self.rng.randrange(45)):
            self.rng.choice([self.one_shard, self.one_shard, self.merge])()
        self.seen["killed"] += "->" not in self.steps[-1]

    def damage(self):
        """One bit of any stored file is flipped while the folder is read."""
        stored = (path for path in self.out.rglob("*") if path.is_file() and path.stat().st_size)
        if files := sorted(path for path in stored if "telemetry" not in path.parts):
            path = self.rng.choice(files)
            place = self.rng.randrange(path.stat().st_size), 1 << self.rng.randrange(8)
            flip(path, *place)
            self.check(trainer_too=False)
            flip(path, *place)

    def export(self, source):
        target = self.root / "export"
        shutil.rmtree(target, ignore_errors=True)
        where = ["--input_file", source, "--output_dir", target]
        if self.call("export", *where, "--format", "parquet"):
            return None
        return sorted(exported_texts(target))

    def check(self, trainer_too=True):
        possible = list(map(texts_in, self.possible))
        for source in filter(os.path.exists, [self.out, self.out / "chunks-2"]):
            found = self.export(source)
            self.seen["refused" if found is None else "exported"] += 1
            assert found is None or found in possible, (source, found, possible)
        if trainer_too and (chunks := list(self.out.glob("chunks-2/*chunk.*.jsonl"))):
            assert sorted(row["text"] for path in chunks for row in read_jsonl(path)) in possible

    def step(self):
        changes = {self.add: 2, self.rename: 2, self.delete: 2, self.edit: 1, self.damage: 3}
        commands = {self.whole_run: 3, self.one_shard: 2, self.kill: 5, self.merge: 2}
        weights = changes | commands | {self.other_recipe: 1}
        (action,) = self.rng.choices(list(weights), list(weights.values()))
        action()
        self.steps.append(f"{action.__name__}: {sorted(self.files)}")
        if action in commands:
            self.check()


def unique(corpora):
    return [corpus for place, corpus in enumerate(corpora) if corpus not in corpora[:place]]


def texts_in(files):
    return sorted(text for texts in files.values() for text in texts)


@pytest.mark.parametrize(
    "seed", [*range(QUICK), *(pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, ALL))]
)
def test_an_export_is_refused_or_has_each_current_record_once(seed, ew, tmp_path):
    story = Story(seed, ew, tmp_path)
    try:
        while len(story.steps) < 50 or not (story.seen["killed"] and story.seen["refused"]):
            story.step()
        logged = input_log.read(story.out, input_log.file_names(story.out)).entries
        for name in logged.keys() - story.files.keys():
            story.withdraw(name)
        for index in range(story.shards):
            assert story.shard(index, "--overwrite") == 0, story.log
        assert story.export(story.out) == texts_in(story.files), story.log
    except AssertionError as problem:
        problem.add_note("\n".join(story.steps))
        raise
    shutil.rmtree(tmp_path)
