"""Before any work, tell the output folder what it is to hold, and withdraw what it no longer is."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress

from compressor import storage
from compressor.corpus import inputs
from compressor.errors import CompressorError
from compressor.jobs.assigning import Assigned
from compressor.jobs.settings import ShardSettings
from compressor.outputs import claims, input_log, kinds, layout
from compressor.outputs.contents import Contents
from compressor.outputs.input_log import Change, Entry, Origin, Selection, is_gone
from compressor.outputs.output_folder import OutputFolder
from compressor.records.file_tree import Tree, is_named_by
from compressor.records.source import ReadSettings

log = logging.getLogger(__name__)


class Announcement:
    """The change that a command makes to its folder's log. Only `make` writes it."""

    def __init__(
        self, folder: OutputFolder, assigned: Assigned, shard: ShardSettings, how: ReadSettings
    ) -> None:
        self._folder, self._assigned, self._shard, self._how = folder, assigned, shard, how
        self._selection = Selection(input_log.full_name(shard.input_file), how.include)
        self._known = dict(assigned.logged)
        self._is_many = inputs.is_many(shard.input_file, how)
        if self._is_many:
            self._known = self._from_before_the_log() | self._known
        self._outputs = self._outputs_of_command()
        self._leaving = self._to_withdraw()

    @property
    def is_news(self) -> bool:
        is_logged = input_log.has(self._assigned.logged, self._selection, self._outputs)
        return bool(self._leaving) or not is_logged

    def make(self) -> None:
        folder, shard = self._folder, self._shard
        if not self._assigned.jobs and kinds.kind_of(folder.path) is not kinds.FolderKind.OUTPUT:
            return  # a command that can do nothing makes no output folder
        # Claims come first: while one stands, a changed input's old output is refused.
        if shard.overwrite:
            for _, output, job in self._assigned.jobs:
                if (current := Contents(output).current()) is not None and current.job != job:
                    claims.register(folder, output, job, overwrite=True)
        number = self._assigned.next_number
        if self.is_news:
            change = Change(self._selection, shard.command, self._outputs, tuple(self._leaving))
            input_log.add(folder.path, number, change)
        elif self._has_new_command():
            outputs = {} if self._is_many else self._outputs  # which keeps it from other commands
            input_log.add(folder.path, number, Change(self._selection, shard.command, outputs))
        for name, place in folder.withdraw(self._leaving, number + 1).items():
            log.warning(
                "Withdrew %s, since its input is no longer part of the corpus. It is now %s",
                folder.output(name).path,
                place,
            )

    def _has_new_command(self) -> bool:
        """Whether messages should now give this command, as the one that finishes the job."""
        if all(self._known[name].command == self._shard.command for name in self._outputs):
            return False
        outputs = map(self._folder.output, self._outputs)
        return self._shard.overwrite or not all(Contents(output).current() for output in outputs)

    def _outputs_of_command(self) -> dict[str, Origin]:
        found = {
            self._folder.name_of(output): Origin(input_log.full_name(source.label), job.input)
            for source, output, job in self._assigned.jobs
        }
        earlier = {entry.origin.input: name for name, entry in self._known.items()}
        for fault, label, output in self._assigned.unread:
            if output is not None:
                origin = Origin(input_log.full_name(label), fault=fault)
                name = earlier.get(origin.input, self._folder.name_of(output))
                if name in self._known and Contents(self._folder.output(name)).current():
                    origin = self._known[name].origin  # the earlier output stands
                found.setdefault(name, origin)
        return found

    def _from_before_the_log(self) -> dict[str, Entry]:
        """Formats 1 to 3 name an output's input only in its manifest, or in a note."""
        found, base = {}, Tree(self._selection.input_file).base
        for output in self._folder.outputs():
            if (name := self._folder.name_of(output)) in self._known:
                continue
            with suppress(CompressorError):
                if (manifest := Contents(output).any_manifest()) is not None:
                    origin = Origin(input_log.full_name(manifest.input_name), manifest.job.input)
                    found[name] = Entry(self._folder.path, origin)
                elif note := storage.read_if_there(output.parts_folder / layout.UNREAD):
                    path = os.path.join(base, note.decode().partition("\n")[0])
                    found[name] = Entry(self._folder.path, Origin(path))
        return found

    def _to_withdraw(self) -> dict[str, Entry]:
        """A command that names one file only adds to the corpus, unless that file was renamed."""
        identities = {origin.identity for origin in self._outputs.values()} - {""}
        labels = {origin.input for origin in self._outputs.values()}
        kept, leaving, others = {}, {}, {}
        for name, entry in self._known.items():
            origin = entry.origin
            if name in self._outputs:
                kept[name] = entry
            elif origin.identity in identities and is_gone(origin.input):  # renamed
                kept[name] = leaving[name] = entry
            elif entry.is_leaving or (origin.input in labels and not origin.identity):
                leaving[name] = entry
            else:
                others[name] = entry
        if not self._is_many:
            return leaving
        is_dropped = self._dropped_test(kept)
        dropped = {name: entry for name, entry in others.items() if is_dropped(name, entry)}
        if not self._shard.overwrite:
            self._refuse_another_batch(dropped, kept)
        return leaving | dropped

    def _dropped_test(self, kept: Mapping[str, Entry]) -> Callable[[str, Entry], bool]:
        """Whether an output that this folder or glob does not give is one that it should give."""
        tree, how = Tree(self._selection.input_file), self._how
        base = tree.base.rstrip("/") + "/"
        earlier = {selection for entry in kept.values() for selection in entry.listed_in}
        moved = {
            selection
            for selection in earlier - {self._selection}
            if selection.include == how.include and is_gone(Tree(selection.input_file).base)
        }

        def is_dropped(name: str, entry: Entry) -> bool:
            label = entry.origin.input
            if self._selection in entry.listed_in:
                return True
            if moved & entry.listed_in.keys():
                return is_gone(label)
            path = label.removeprefix(base)
            if not label.startswith(base) or not tree.matches(path):
                return False
            if is_named_by(how.exclude, path):
                return Contents(self._folder.output(name)).current() is None
            return (not how.include or is_named_by(how.include, path)) and is_gone(label)

        return is_dropped

    def _refuse_another_batch(
        self, dropped: Mapping[str, Entry], kept: Mapping[str, Entry]
    ) -> None:
        """A folder that has none of its earlier files may be a scratch folder, which is filled
        with one batch after another, or with other files on each machine."""
        listings = {entry.listed_in.get(self._selection) for entry in kept.values()}
        for name, entry in dropped.items():
            listing = entry.listed_in.get(self._selection)
            is_related = listing in listings if listing else bool(kept)
            output = self._folder.output(name)
            if not is_related and is_gone(entry.origin.input) and Contents(output).current():
                raise CompressorError(
                    f"{self._shard.input_file} has none of the files that it had when "
                    f"{output.path} was made from it. To add the new files to the corpus, name "
                    "each in a command of its own; to have them replace it, pass --overwrite"
                )
