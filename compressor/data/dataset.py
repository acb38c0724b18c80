"""CompressedDataset: files to packed training samples."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info

from compressor import storage
from compressor.coding.coder import AS_PROXY
from compressor.corpus import inputs
from compressor.corpus.documents import documents_for, documents_without_recipe
from compressor.data.batches import Sample
from compressor.data.lengths import Lengths
from compressor.data.mix import Schedule
from compressor.data.paths import groups_of
from compressor.data.peers import Mark, Peers
from compressor.data.ranks import Callers, Place, Surroundings
from compressor.data.stream import Position, Stream
from compressor.errors import require
from compressor.ids import FIRST_SYMBOL
from compressor.outputs.manifest import Counts
from compressor.recipes.recipe_folder import refuse_added_tokens
from compressor.records.source import ReadSettings, Source
from compressor.settings import check_at_least, given_options, shares_of
from compressor.storage import JsonObject
from compressor.text import as_integers
from compressor.threads import map_files
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter
from compressor.tokenizing.tokenizer import Tokenizer

log = logging.getLogger(__name__)
STATE_VERSION = 3
_keys: list[str] = []  # of the datasets that this process has made, and may divide


class CompressedDataset(IterableDataset[Sample]):
    """Packed training samples, from outputs of ours or from plain text.

    A sample has `input_ids`, `labels` (unshifted; -100 on padding), `position_ids` (0 where a
    document or the sample begins), `document_ids` (from 0; -1 on padding) and the flag `is_repeat`.
    Every document is read once an epoch, by one worker of one rank. A rank that runs out first goes
    on with samples that are marked as repeats, so that no rank hangs.

    Args:
        paths: One input or a list of them. Each is a path, a dataset of `datasets`, or a list of
            texts.
        seq_len: The length of a sample. With None, each is one whole document.
        weights: Each path's share of the text. Some paths are then repeated, and others are read
            over several epochs.
        compression_rate: The share of documents that are compressed; the others are raw bytes. It
            is 0.9 by default, and 1 for a portable recipe.
        mode: How the two forms mix: "sentinel", or "translation_*" or "parallel_*" for pairs.
        schedule: A rate and mode for each training step, in place of those two.
        pack_bits: The width of a symbol, for codes that take several.
        rank: This process's place among those that divide the data; by default its rank.
        world_size: How many processes divide the data; by default all that were given the same.
        equal_length: True gives each rank the expected number of samples, and an integer that many;
            `len` then works. With False, each rank ends when its documents do.
        shuffle: Whether to shuffle the documents.
        shuffle_bytes: The records that are held in memory and shuffled together.
        seed: For the order and the mix.
        recipe: What encodes plain text; by default the outputs' recipe, else fast-v2.
        tokenizer: The same, as an object.
        codec: With `splitter`, the same in two parts.
        splitter: See `codec`.
        input_format: This and the arguments below are the reading flags of the commands.
        include: Patterns of the files to read.
        exclude: Patterns of the files to leave out.
        text_key: The field that holds the text.
        encoding: That of text files, if it is not UTF-8.
        split: The split of a saved or `hf:` dataset.
        dataset_config: The configuration of an `hf:` dataset.
        revision: The revision of an `hf:` dataset.
        max_record_bytes: A longer record is a bad one.
        on_bad_record: "stop" or "skip".
    """

    def __init__(
        self,
        paths: storage.StrPath | Iterable[Any],
        seq_len: int | None = 2048,
        *,
        weights: Sequence[float] | None = None,
        compression_rate: float | None = None,
        mode: str = "sentinel",
        schedule: Schedule | None = None,
        pack_bits: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        equal_length: bool | int | None = None,
        shuffle: bool = True,
        shuffle_bytes: int = 32 << 20,
        seed: int = 0,
        recipe: storage.StrPath | None = None,
        tokenizer: Tokenizer | None = None,
        codec: Codec | None = None,
        splitter: Splitter | None = None,
        input_format: str = "auto",
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        text_key: str | None = None,
        encoding: str | None = None,
        split: str | None = None,
        dataset_config: str | None = None,
        revision: str | None = None,
        max_record_bytes: int = ReadSettings.max_record_bytes,
        on_bad_record: str = "stop",
    ) -> None:
        require(
            rank is None or world_size is None or 0 <= rank < world_size,
            f"rank {rank} is not below world_size",
        )
        self._asked_place = rank, world_size
        require(seq_len is None or seq_len > 0, f"seq_len must be above 0 or None, not {seq_len}")
        check_at_least(0, seed=seed, equal_length=equal_length or 0, shuffle_bytes=shuffle_bytes)
        self._reading = ReadSettings(**given_options(ReadSettings, locals()))
        self._groups = groups_of(paths, self._reading)
        self._shares = None
        if weights is not None:
            require(len(weights) == len(self._groups), "give one weight for each of the paths")
            self._shares = shares_of(tuple(weights), len(self._groups))
        self.seq_len, self._equal_length = seq_len, equal_length
        self._shuffle, self._seed = shuffle, seed
        self._buffer_bytes = shuffle_bytes if shuffle else 1 << 20
        groups = self._sources()
        sources = [source for group in groups for source in group]
        ways = (recipe, tokenizer, codec or splitter)
        require(
            sum(way is not None for way in ways) < 2,
            "a recipe or tokenizer sets the codec and splitter; pass it alone",
        )
        if recipe is not None:
            refuse_added_tokens(recipe)
            found = resolve({"recipe": recipe})
            tokenizer = Tokenizer(found, None, Codec.of(found, {}, pack_bits))
        if tokenizer is None:
            self._documents = documents_without_recipe(sources, codec, splitter, pack_bits)
        else:
            is_same = pack_bits in (None, tokenizer.codec.pack_bits)
            require(is_same, "pack_bits differs from that of the given tokenizer")
            self._documents = documents_for(sources, tokenizer)
        self._documents.refuse_unreadable(sources)
        self.codec = self._documents.codec
        usual_rate = (self.codec.usage if mode == "sentinel" else AS_PROXY).compression_rate
        rate = usual_rate if compression_rate is None else compression_rate
        self._schedule = schedule or Schedule(((0, rate, mode),))
        is_unasked = compression_rate is None and schedule is None and rate < 1
        log.log(logging.WARNING if is_unasked else logging.INFO, "%s", self._schedule.describe())
        per_code = self.codec.symbols_per_code
        require(
            (seq_len or per_code) >= per_code,
            f"seq_len must be at least {per_code}, the number of symbols in one code",
        )
        if equal_length or self._shares:  # counted here, so that each worker need not
            require(sum(self._totals, Counts()).records, "equal_length needs some documents")
        identities = map_files(lambda one: one.identity(), sources, sources[0].label)
        key = storage.digest(
            [
                identities,
                asdict(self._schedule),
                seq_len,
                shuffle,
                self._buffer_bytes,
                seed,
                equal_length or False,
                self.codec.fingerprint,
                self.codec.pack_bits,
                *([tokenizer.fingerprint] if tokenizer else []),
                *([self._shares, list(map(len, groups))] if self._shares else []),
            ]
        )
        self._mark = Mark(len(_keys), storage.digest(sorted(identities)), key)
        _keys.extend([key] if world_size != 1 else [])
        # These two are in shared memory, so that they are the same in every live worker.
        self._epoch = torch.zeros(2, dtype=torch.int64).share_memory_()  # and its first step
        self._has_warned = torch.zeros((), dtype=torch.bool).share_memory_()
        self._loader_passes: int | None = None  # the last count of one of Accelerate's loaders
        self._is_epoch_given = False  # by the program, since that count
        self._position: Position | None = None
        self._resuming = False
        self._reader: tuple[int, int] | None = None  # of that position: its number, and how many
        self._inherited: tuple[int, Surroundings] | None = None  # with the process that it is for
        if peers := self._place().peers:
            Peers(*peers).announce(_keys)

    @property
    def vocab_size(self) -> int:
        """Every id is below this."""
        return FIRST_SYMBOL + self.codec.vocab_size

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Choose the order and the mix. A loader that Accelerate has prepared counts on from here.

        Args:
            epoch: Each gives another order.
            step: Where training stands, for a schedule. By default it is estimated from the
                lengths of the epochs.
        """
        current, current_step = self._epoch.tolist()
        is_given = Callers.of(self).batch_size is None
        if not is_given:  # that loader passes its own count of passes, which starts at 0
            passes, before = epoch, self._loader_passes
            if before is None:
                epoch = max(current, passes)
            else:
                epoch = current if self._is_epoch_given else max(0, current + passes - before)
            self._loader_passes = passes
        self._is_epoch_given = is_given
        if step is None and len(self._schedule.points) > 1:
            known, step = (current, current_step) if current <= epoch else (0, 0)
            if epoch > known:
                step = self._lengths(self._agreed_place()[0]).step_after(epoch - known, step)
        self._epoch[0], self._epoch[1] = epoch, step or 0

    def __len__(self) -> int:
        """This rank's samples in this epoch."""
        if not self._equal_length:
            raise TypeError("a CompressedDataset has a length only with equal_length")
        return self._lengths(self._place()).of_rank(int(self._epoch[1]))

    def __bool__(self) -> bool:
        return True

    def decode(self, ids: ArrayLike) -> list[str]:
        """The text of each run of symbols between the special tokens in `ids`."""
        array = as_integers(ids, "ids")
        runs = np.split(array, np.flatnonzero(array < FIRST_SYMBOL))
        symbols = (run[run >= FIRST_SYMBOL] for run in runs)
        return self._documents.tokenizer.decode_batch(run for run in symbols if len(run))

    def state_dict(self) -> JsonObject:
        """Where this worker stands, as torchdata's `StatefulDataLoader` saves it."""
        position = self._position or Position(*self._epoch.tolist())
        reader = self._reader or _reader_at(self._place())
        return {"version": STATE_VERSION, "key": self._mark.key, "reader": reader, **vars(position)}

    def load_state_dict(self, state: JsonObject) -> None:
        """The next iteration goes on from `state`, unless `set_epoch` names a later epoch."""
        state = {"divides_groups": False, "has_quotas": True} | state  # as in version 1
        is_known = state.pop("version", None) in range(1, STATE_VERSION + 1)
        require(is_known, "this is not a state that this release can read")
        is_ours = state.pop("key") == self._mark.key
        require(is_ours, "this state was saved with other data or settings")
        self._reader = cast(tuple[int, int], tuple(state.pop("reader")))
        self._position, self._resuming = Position(**state), True

    def __iter__(self) -> Iterator[Sample]:
        (place, peers), (worker, workers) = self._agreed_place(), _worker()
        at = self._start(_reader_at(place))
        stream = Stream(
            self._documents,
            self._sources(),
            (self._totals, self._shares) if self._shares else None,
            self._schedule,
            self.seq_len,
            self._shuffle,
            self._seed,
            self._buffer_bytes,
            _reader_at(place),
            self._schedule.samples_per_step * place.fed_ranks / workers,
            at,
        )
        # `Trainer` resumes by skipping batches, and takes a pass to be as long as it has planned.
        callers = self._surroundings().callers
        if callers.is_trainer and type(self._equal_length) is not int:
            require(
                self._equal_length or not callers.saves_by_epoch,
                "Trainer sees no epochs in a dataset with no length, so it would never save or "
                'evaluate; set those strategies to "steps", or pass equal_length=True',
            )
            return stream.exactly(None) if self._equal_length else stream.epoch_after_epoch()
        if self._equal_length:
            each, rest = divmod(self._lengths(place).of_rank(at.first_step), workers)
            return stream.exactly(each + (worker < rest) if at.divides_groups else max(1, each))
        if self._equal_length is not None:
            return stream.once()
        if peers:
            peers.topic += f"/{at.epoch}/{at.first_step}/{at.has_quotas}/{worker} of {workers}"
        return stream.in_step(peers, place.round_size)

    def __getstate__(self) -> JsonObject:
        """A spawned worker has no process group and no callers, so it is told of its parent's."""
        return {**vars(self), "parent": (Surroundings.of(self), _keys)}

    def __setstate__(self, state: JsonObject) -> None:
        """A copy needs shared memory of its own. A spawned worker's arrives already shared."""
        vars(self).update(state)
        if parent := vars(self).pop("parent", None):
            self._inherited = os.getpid(), parent[0]
            _keys.extend([] if _keys else parent[1])
        self._epoch.share_memory_()

    def __copy__(self) -> "CompressedDataset":
        twin = object.__new__(type(self))
        twin.__setstate__({**vars(self), "_epoch": self._epoch.clone()})
        return twin

    def _start(self, reader: tuple[int, int]) -> Position:
        """The position of a loaded state, or else the start of the epoch."""
        at = Position(*self._epoch.tolist())
        if self._resuming and self._position is not None:
            is_ours = self._reader == reader
            require(is_ours, "this state was saved with another rank, world_size or num_workers")
            if self._position.epoch >= at.epoch:
                at = replace(self._position)
                self._epoch[0], self._epoch[1] = at.epoch, at.first_step
        self._position, self._reader, self._resuming = at, reader, False
        return at

    def _sources(self) -> list[list[Source]]:
        """The opened sources of each of the paths."""
        return [
            [group] if isinstance(group, Source) else inputs.open_all(group, self._reading)
            for group in self._groups
        ]

    @cached_property
    def _totals(self) -> list[Counts]:
        groups = self._sources()
        totals = [self._documents.totals(group) for group in groups]
        for group, counts in zip(groups, totals, strict=True):
            require(
                counts.text_bytes or not self._shares, f"{group[0].label} has a weight and no text"
            )
        return totals

    def _surroundings(self) -> Surroundings:
        if get_worker_info() and self._inherited and self._inherited[0] == os.getpid():
            return self._inherited[1]
        return Surroundings.of(self)

    def _place(self) -> Place:
        return self._surroundings().place(*self._asked_place)

    def _agreed_place(self) -> tuple[Place, Peers | None]:
        """Only ranks that were given the same data divide it. Also gives those to keep in step
        with."""
        place = self._place()
        require(not place.fault, place.fault)
        if place.peers is None:
            if place.world_size > 1 and _worker()[0] == 0 and not self._has_warned:
                self._has_warned.fill_(True)
                log.warning(
                    "Rank %d reads only its share of the data, one of %d. If each rank was given "
                    "data of its own, pass rank=0 and world_size=1",
                    *place[:2],
                )
            return place, None
        peers = Peers(*place.peers)
        peers.announce({*_keys, self._mark.key})
        keys = peers.keys(self._mark)
        peers.topic = storage.digest(keys)
        alike = [rank for rank, key in enumerate(keys) if key == self._mark.key]
        if place.fed_ranks > 1:
            require(
                len(alike) == len(keys),
                "the ranks have different data, but Accelerate and Trainer divide one stream among "
                "them, so most would be left out; give every rank all of it",
            )
            return place, None
        require(
            len(alike) == len(keys) or self._equal_length is not True,
            "the ranks have different data, so give equal_length as a number, or leave it out",
        )
        return place._replace(rank=alike.index(peers.rank), world_size=len(alike)), peers

    def _lengths(self, place: Place) -> Lengths:
        in_step = self._schedule.samples_per_step * place.fed_ranks
        return Lengths(
            self._totals,
            self._shares,
            replace(self._schedule, samples_per_step=in_step),
            self.seq_len,
            place.world_size,
            self._equal_length or False,
            self.codec.usage.frame,
        )


def _worker() -> tuple[int, int]:
    """This DataLoader worker's number, and how many there are."""
    info = get_worker_info()
    return (0, 1) if info is None else (info.id, info.num_workers)


def _reader_at(place: Place) -> tuple[int, int]:
    worker, workers = _worker()
    return place.rank + worker * place.world_size, workers * place.world_size
