"""What a command takes from the folder's input log, and what it adds to it."""

import logging
import os
import shlex

from msgspec.structs import replace

from compressor.corpus import inputs
from compressor.corpus.file_choice import Input
from compressor.errors import CompressorError, require
from compressor.jobs.settings import ShardSettings
from compressor.outputs import input_log, layout, old_formats
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Change, Entry, Origin, full_name, is_gone
from compressor.outputs.layout import Output
from compressor.outputs.manifest import READING_SETTINGS, Job
from compressor.outputs.output_folder import OutputFolder
from compressor.records.file_names import split_name
from compressor.records.file_tree import is_named_by
from compressor.records.source import LOGGED_FLAGS, ReadSettings, Source
from compressor.settings import Options

log = logging.getLogger(__name__)
_MOST_NAMED = 20


class LogUpdate:
    def __init__(
        self, folder: OutputFolder, shard: ShardSettings, given: Options, is_declared: bool
    ) -> None:
        self._folder, self._shard, self._name = folder, shard, full_name(shard.input_file)
        # The log is listed before the input. Else a file that appears meanwhile, and that another
        # process logs, would look missing to this one.
        self._files = input_log.file_names(folder.path)
        self._tree = inputs.tree_of(shard.input_file)
        may_lack_inputs = not (is_declared and self._files)
        self._needs_whole_log = self._tree is not None or may_lack_inputs
        earlier = old_formats.unlogged_inputs(folder) if may_lack_inputs else ()
        self._earlier = {
            name: Origin(full_name(label), identity) for name, label, identity in earlier
        }
        self._read_log()

        self._flags = {flag: given[flag] for flag in LOGGED_FLAGS if flag in given}
        flags = input_log.added_up(self._log.flags.get(self._name), self._flags)
        if given.get("include"):
            flags["include"] = given["include"]
        self.reading = ReadSettings(**flags, text_key=given.get("text_key") or None)
        if self.reading.input_format == "text":  # the whole tree is one input
            self._tree = None
        self._base = full_name(self._tree.base or ".").rstrip("/") + "/" if self._tree else ""
        self._outputs: dict[str, Origin] = {}
        self._new: dict[str, str] = {}  # the inputs that the log lacks, by their hashes
        self._dropped: list[str] = []

    def output_for(self, found: Input, stem: str, identity: str) -> tuple[Output, Entry | None]:
        """An output has its input's name, and stays where the first command has placed it."""
        label, name = self._full_name(found), stem + layout.DATA
        usual = found.subfolder + name if found.keeps_subfolder else name
        if not self._needs_whole_log:
            self._read_log(usual, identity)
        for logged, origin in self._by_input.get(label, {}).items():
            if os.path.basename(logged) == name or (identity and origin.identity == identity):
                return self._folder.output(logged), self._log.entries[logged]
        output, entry = self._folder.output(usual), self._log.entries.get(usual)
        if entry and identity not in ("", entry.origin.identity) and not self._shard.overwrite:
            require(
                not Contents(output).with_work() or is_gone(entry.origin.input),
                f"{output.path} was made from {entry.origin.input}, and {found.label} has the same "
                "name. Name both in one --input_file, such as 'DIR/**', which keeps their "
                "subfolders apart; or use another --output_dir",
            )
        return output, entry

    def add(self, found: Input, output: Output, job: Job, source: Source) -> None:
        name, recorded = self._folder.name_of(output), source.settings.recorded()
        reading = {key: recorded.get(key) for key in READING_SETTINGS}
        origin = Origin(self._full_name(found), job.input, "", job.revision, reading)
        other = self._outputs.setdefault(name, origin)
        require(other is origin, f"{other.input} and {found.label} would both write {output.path}")
        if name not in self._log.entries and source.size():
            self._new[job.input] = found.label

    def add_unread(self, found: Input, fault: str) -> None:
        """An earlier output of this input stands. A URL that is named alone may be mistyped."""
        if self._tree or os.path.exists(found.label):
            output, entry = self.output_for(found, split_name(found.label)[0], "")
            origin = Origin(self._full_name(found), fault=fault)
            is_known = entry is not None and entry.origin.identity
            self._outputs[self._folder.name_of(output)] = (
                entry.origin if entry and is_known else origin
            )

    def check_other_inputs(self) -> None:
        """Refuse the command if a logged input was renamed, or if its folder or glob no longer
        gives one. Only an excluded input that has no finished output just leaves the log."""
        given, missing = {origin.input for origin in self._outputs.values()}, {}
        for name, (origin, *_) in self._log.entries.items():
            path = origin.input.removeprefix(self._base)
            if name in self._outputs:
                continue
            if origin.input in given:  # as another split of a dataset, or it could not be opened
                self._dropped += [] if origin.identity else [name]
            elif origin.identity in self._new and is_gone(origin.input):
                raise CompressorError(
                    f"{self._new[origin.identity]} is {origin.input} under a new name, so its "
                    f"records would come twice. First run: {self._withdrawal([name])}"
                )
            elif self._should_give(origin) and not origin.is_kept:
                now = Contents(self._folder.output(name))
                if is_named_by(self.reading.exclude, path) and not now.has_finished_job():
                    self._dropped.append(name)
                else:
                    missing[name] = replace(origin, is_kept=True)
        if missing and not self._shard.keep_missing:
            raise CompressorError(
                f"{self._shard.input_file} no longer gives {len(missing):,} input(s) that "
                f"{self._folder.path} has logged, such as {next(iter(missing.values())).input}. To "
                "keep their outputs, pass --keep_missing once. To take them out of the corpus, "
                "run: " + self._withdrawal(list(missing)[:_MOST_NAMED])
            )
        self._outputs |= missing

    def write(self) -> None:
        """Log what is new, if anything is."""
        entries, count = self._log.entries, self._shard.num_processes
        number = input_log.next_number(self._files)
        if earlier := {n: one for n, one in self._earlier.items() if entries[n].origin is one}:
            input_log.add(self._folder.path, number, Change(outputs=earlier))
            number += 1
        news = {
            name: origin
            for name, origin in self._outputs.items()
            if (entry := entries.get(name)) is None
            or (entry.origin, entry.num_processes) != (origin, count)
        }
        if self._dropped or any(_is_other_text(entries.get(name), news[name]) for name in news):
            for home in self._folder.lineage():
                home.set_chunks_aside()
        for name in self._dropped:
            self._folder.set_aside(name, entries[name].number)
        logged = self._log.flags.get(self._name)
        if news or self._dropped or input_log.added_up(logged, self._flags) != logged:
            change = Change(self._name, self._flags, count, news, tuple(self._dropped))
            input_log.add(self._folder.path, number, change)

    def _read_log(self, *subjects: str) -> None:
        names = self._files
        if not self._needs_whole_log:
            names = input_log.concerning(names, [self._name, *subjects])
        self._log = input_log.read(self._folder.path, names)
        for name, origin in self._earlier.items():
            self._log.entries.setdefault(name, Entry(origin, 0, origin.input, 1))
        self._by_input: dict[str, dict[str, Origin]] = {}
        for name, entry in self._log.entries.items():
            self._by_input.setdefault(entry.origin.input, {})[name] = entry.origin

    def _full_name(self, found: Input) -> str:
        return self._base + found.path if self._tree else self._name

    def _should_give(self, origin: Origin) -> bool:
        """Whether an input lies in the command's folder or glob, and fits its --include."""
        path, include = origin.input.removeprefix(self._base), self.reading.include
        is_below = self._tree is not None and path != origin.input and self._tree.matches(path)
        return is_below and (not include or is_named_by(include, path))

    def _withdrawal(self, names: list[str]) -> str:
        paths = [str(self._folder.output(name).path) for name in names]
        return shlex.join(["entropy-window", "withdraw", *paths])


def _is_other_text(entry: Entry | None, new: Origin) -> bool:
    """Whether the corpus changes, and not only the input's place."""
    if entry is None:
        return True
    old = entry.origin
    is_read_otherwise = not old.reading.items() <= new.reading.items()
    return is_read_otherwise or (old.identity, old.revision) != (new.identity, new.revision)
