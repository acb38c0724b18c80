"""CompressedDataset: files to packed training samples."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.utils.data import IterableDataset, get_worker_info

from compressor import storage
from compressor.coding.coder import AS_PROXY
from compressor.corpus import inputs
from compressor.corpus.documents import Document, documents_for, documents_without_recipe
from compressor.corpus.file_choice import Input
from compressor.data import mixing
from compressor.data.batches import KEYS, Sample
from compressor.data.keeping_step import Peers
from compressor.data.lengths import Lengths
from compressor.data.mixing import Schedule
from compressor.data.order import START, Cursor, Order
from compressor.data.ranks import Place, Surroundings
from compressor.data.weighting import WeightedOrder, record_rates
from compressor.errors import require
from compressor.ids import FIRST_SYMBOL, PAD
from compressor.kernels.arrays import Array
from compressor.outputs import completeness
from compressor.outputs.manifest import Counts
from compressor.recipes.recipe_folder import refuse_added_tokens
from compressor.records import in_memory
from compressor.records.source import ReadSettings, Source
from compressor.settings import check_at_least, given_options, shares_of
from compressor.storage import JsonObject
from compressor.text import as_integers
from compressor.threads import map_files
from compressor.tokenizing.codec import Codec
from compressor.tokenizing.resolver import resolve
from compressor.tokenizing.splitter import Splitter
from compressor.tokenizing.tokenizer import Tokenizer

IGNORED_LABEL = -100
STATE_VERSION = 2
_FIRST_CODE = FIRST_SYMBOL + 256
_PADDING_LENGTH = 2  # of a sample of padding without `seq_len`: one id to predict, which is ignored
_GROUP = 32  # documents parsed, and if need be scored, together


@dataclass
class _Position:
    epoch: int
    first_step: int
    yielded: int = 0
    buffer: int = 0
    cursor: Cursor = START  # where that buffer begins
    document: int = 0  # its place in the shuffled buffer
    yielded_before: int = 0  # when that document was mixed, which fixes its place in the schedule
    used: int = 0  # how many of its ids are already out
    divides_groups: bool = True  # False to the end of an epoch that a state of version 1 began


class CompressedDataset(IterableDataset[Sample]):
    """Samples for proxy-compression training, from outputs of ours, files of text, a dataset of
    `datasets` or a list of texts.

    A sample has `input_ids`, `labels` (unshifted; -100 on padding), `position_ids` (0 where a
    document or the sample begins) and `document_ids` (from 0; -1 on padding). Each is [seq_len], or
    one whole sample from bos to eos if `seq_len` is None. Every document is read once an epoch, by
    one worker of one rank.

    With `weights`, each of `paths` gives that share of the text, and an epoch has as much text as
    they all hold. So some are repeated, and others read in part.

    A rank that runs out first goes on with samples of padding, so that DDP cannot hang. With
    `equal_length`, each yields `len(dataset)` samples instead: the expected number for True, or
    that many for an integer. A worker with more leaves the rest of this epoch unread, and one with
    fewer repeats documents. With False, each rank just ends.

    `recipe` or `tokenizer`, or else `codec` and `splitter`, encode plain text. The options after
    them are the reading flags.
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
        self._groups = _groups_of(paths, self._reading)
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
        if compression_rate is None:
            usage = self.codec.usage if mode == "sentinel" else AS_PROXY
            compression_rate = usage.compression_rate
        self._schedule = schedule or Schedule(((0, compression_rate, mode),))
        self._per_code = self.codec.symbols_per_code
        require(
            (seq_len or self._per_code) >= self._per_code,
            f"seq_len must be at least {self._per_code}, the number of symbols in one code",
        )
        if equal_length or self._shares:  # counted here, so that each worker need not
            require(sum(self._totals, Counts()).records, "equal_length needs some documents")
        identities = map_files(lambda one: one.identity(), sources, sources[0].label)
        self._key = storage.digest(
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
        self._epoch = torch.zeros(2, dtype=torch.int64).share_memory_()  # reaches live workers too
        self._known_step = (0, 0)  # the last epoch and step that `set_epoch` was given
        self._position: _Position | None = None
        self._resuming = False
        self._reader: tuple[int, int] | None = None  # of that position: its number, and how many
        self._inherited: tuple[int, Surroundings] | None = None  # with the process that it is for

    @property
    def vocab_size(self) -> int:
        """Every id is below this."""
        return FIRST_SYMBOL + self.codec.vocab_size

    def set_epoch(self, epoch: int, step: int | None = None) -> None:
        """Choose the order and mix. With a schedule, `step` is where training stands now.

        Without it, the step is counted on from the last one given, by the epochs' expected lengths.
        """
        if step is not None:
            self._known_step = epoch, step
        elif len(self._schedule.points) > 1:
            known, step = self._known_step if self._known_step[0] <= epoch else (0, 0)
            if epoch > known:
                step = self._lengths(self._place()).step_after(epoch - known, step)
        self._epoch[0], self._epoch[1] = epoch, step or 0

    def __len__(self) -> int:
        """This rank's samples in this epoch."""
        if not self._equal_length:
            raise TypeError("a CompressedDataset has a length only with equal_length")
        return self._lengths(self._place()).of_rank(int(self._epoch[1]))

    def __bool__(self) -> bool:
        return True

    def decode(self, ids: ArrayLike) -> list[str]:
        """The text of each run of symbols between special ids; cut characters are replaced."""
        array = as_integers(ids, "ids")
        runs = np.split(array, np.flatnonzero(array < FIRST_SYMBOL))
        symbols = (run[run >= FIRST_SYMBOL] - FIRST_SYMBOL for run in runs)
        return self.codec.decode_batch([run for run in symbols if len(run)], errors="replace")

    def state_dict(self) -> JsonObject:
        position = self._position or _Position(*self._epoch.tolist())
        return {
            "version": STATE_VERSION,
            "key": self._key,
            "reader": self._reader or _reader_at(self._place()),
            **vars(position),
        }

    def load_state_dict(self, state: JsonObject) -> None:
        """The next iteration goes on from this state, unless `set_epoch` names a later epoch."""
        state = dict(state)
        version = state.pop("version", None)
        require(version in (1, STATE_VERSION), "this is not a state that this release can read")
        state.setdefault("divides_groups", False)
        require(state.pop("key") == self._key, "this state was saved with other data or settings")
        self._reader = cast(tuple[int, int], tuple(state.pop("reader")))
        self._position, self._resuming = _Position(**state), True

    def __iter__(self) -> Iterator[Sample]:
        place, fresh = self._place(), _Position(*self._epoch.tolist())
        require(not place.fault, place.fault)
        require(
            not self._resuming or self._reader == _reader_at(place),
            "this state was saved with another rank, world_size or num_workers",
        )
        if self._position is None or not self._resuming or fresh.epoch > self._position.epoch:
            self._position = fresh
        self._position, self._resuming = replace(self._position), False
        self._reader = _reader_at(place)
        if self._equal_length is None:
            return self._padded(self._position, place)
        return self._samples(self._position, place)

    def __getstate__(self) -> JsonObject:
        """A spawned worker has no process group and no callers, so it is told of its parent's."""
        return {**vars(self), "_surroundings": Surroundings.here()}

    def __setstate__(self, state: JsonObject) -> None:
        """A copy needs shared memory of its own. A spawned worker's arrives already shared."""
        vars(self).update(state)
        if surroundings := vars(self).pop("_surroundings", None):
            self._inherited = os.getpid(), surroundings
        self._epoch.share_memory_()

    def __copy__(self) -> "CompressedDataset":
        twin = object.__new__(type(self))
        twin.__setstate__({**vars(self), "_epoch": self._epoch.clone()})
        return twin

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

    def _place(self) -> Place:
        if get_worker_info() and self._inherited and self._inherited[0] == os.getpid():
            return self._inherited[1].place(*self._asked_place)
        return Surroundings.here().place(*self._asked_place)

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

    def _quota(self, at: _Position, place: Place) -> float:
        if not self._equal_length:
            return float("inf")
        worker, workers = _worker()
        each, rest = divmod(self._lengths(place).of_rank(at.first_step), workers)
        if not at.divides_groups:  # an epoch of version 1 goes on with its own rounding
            return max(1, each)
        return each + 1 if worker < rest else each

    def _padded(self, at: _Position, place: Place) -> Iterator[Sample]:
        """The samples, and then padding for as long as another rank has any. Accelerate gets whole
        rounds, since it would drop some samples of a short one, or repeat others."""
        peers = None
        if place.store is not None:
            topic = [self._key, at.epoch, at.first_step, at.divides_groups, _worker()]
            topic.append(place.world_size)
            peers = Peers(place.store, storage.digest(topic), place.rank, place.world_size)
        for sample in self._samples(at, place):
            if peers:
                peers.tell(at.yielded)
            yield sample
        if peers:
            peers.tell(at.yielded, is_total=True)
        while at.yielded % place.round_size or (peers and peers.have_more_than(at.yielded)):
            at.yielded += 1
            yield _tensors([], self.seq_len or _PADDING_LENGTH)

    def _samples(self, at: _Position, place: Place) -> Iterator[Sample]:
        """Pack the documents' ids. At every yield, `at` says exactly where to go on from."""
        quota, held, filled = self._quota(at, place), [], 0
        if at.yielded >= quota:
            return
        for ids in self._unused(at, place):
            while len(ids):
                room = len(ids) if self.seq_len is None else self.seq_len - filled
                is_full = len(ids) >= room
                size = self._whole_codes(ids, room)
                taken, ids = ids[:size], ids[size:]
                held += [taken] if len(taken) else []
                at.used += len(taken)
                filled += len(taken)
                if is_full:
                    at.yielded += 1
                    yield _tensors(held, self.seq_len)
                    if at.yielded >= quota:
                        return
                    held, filled = [], 0
        if held:
            at.yielded += 1
            yield _tensors(held, self.seq_len)

    def _whole_codes(self, ids: Array, most: int) -> int:
        """How many of these ids, up to `most`, can be taken without cutting a code in two."""
        if self._per_code == 1 or most >= len(ids):
            return most
        return most - int(np.count_nonzero(ids[:most] >= _FIRST_CODE)) % self._per_code

    def _unused(self, at: _Position, place: Place) -> Iterator[Array]:
        workers, in_step = _worker()[1], self._schedule.samples_per_step * place.fed_ranks
        for document, draws in self._shuffled(at, place):
            if not at.used:
                at.yielded_before = at.yielded
            step = at.first_step + at.yielded_before * workers / in_step
            forms = document.raw, lambda: document.symbols  # noqa: B023 (called at once)
            skip = at.used
            for sample in mixing.samples(
                *forms, *self._schedule.at(step), draws, self.codec.usage.frame
            ):
                start = self._whole_codes(sample, skip)  # a state of version 1 may be inside one
                at.used -= skip - start
                yield sample[start:]
                skip = max(0, skip - len(sample))
            at.used = 0

    def _shuffled(self, at: _Position, place: Place) -> Iterator[tuple[Document, Array]]:
        groups, (reader, readers) = self._sources(), _reader_at(place)
        sources = [source for group in groups for source in group]
        seed = [self._seed, at.epoch] if self._shuffle else None
        order: Order | WeightedOrder
        if self._shares:
            rates = record_rates(self._totals, self._shares)
            order = WeightedOrder(groups, rates, reader, readers, seed)
        else:
            order = Order(sources, reader, readers, seed, at.divides_groups)
        for buffer, cursor in order.buffers(
            at.cursor, self._buffer_bytes, bool(self._equal_length)
        ):
            rng = np.random.default_rng([self._seed, at.epoch, reader, at.buffer])
            draws = rng.random((len(buffer), 2))
            if self._shuffle:
                buffer = [buffer[i] for i in rng.permutation(len(buffer))]
            for first in range(at.document // _GROUP * _GROUP, len(buffer), _GROUP):
                group = self._documents.read(buffer[first : first + _GROUP])
                for document in group[at.document - first :]:
                    if document is not None:
                        yield document, draws[at.document]
                    at.document += 1
            at.buffer, at.cursor, at.document = at.buffer + 1, cursor, 0


def _groups_of(paths: Any, how: ReadSettings) -> list[list[Input] | Source]:
    """The inputs of each of the paths. A path may also be a dataset or a list of texts."""
    is_one = isinstance(paths, str | os.PathLike) or in_memory.is_dataset(paths)
    given = [paths] if is_one else list(paths)
    require(given, "paths is empty")
    if not is_one and in_memory.are_texts(given):
        given = [given]
    names = [os.fspath(one) for one in given if isinstance(one, str | os.PathLike)]
    if names:
        inputs.refuse_idle_settings(names, how)
    groups: list[list[Input] | Source] = []
    for one in given:
        if isinstance(one, str | os.PathLike):
            found = inputs.expand(os.fspath(one), how)
            completeness.refuse(inputs.faults(found))
            groups.append(found)
        else:
            require(
                isinstance(one, list | tuple) or in_memory.is_dataset(one),
                f"paths takes names, datasets and lists of texts, not {type(one).__name__}",
            )
            groups.append(in_memory.Rows(one, how))
    return groups


def _worker() -> tuple[int, int]:
    """This DataLoader worker's number, and how many there are."""
    info = get_worker_info()
    return (0, 1) if info is None else (info.id, info.num_workers)


def _reader_at(place: Place) -> tuple[int, int]:
    worker, workers = _worker()
    return place.rank + worker * place.world_size, workers * place.world_size


def _tensors(runs: list[Array], seq_len: int | None) -> Sample:
    lengths = [len(taken) for taken in runs]
    used = sum(lengths)
    ids, labels, positions, documents = (
        np.full(seq_len or used, fill, np.int64) for fill in (PAD, IGNORED_LABEL, 0, -1)
    )
    if runs:
        ids[:used] = labels[:used] = np.concatenate(runs)
        documents[:used] = np.arange(len(runs)).repeat(lengths)
        positions[:used] = np.concatenate([np.arange(length) for length in lengths])
    tensors = map(torch.from_numpy, (ids, labels, positions, documents))
    return Sample(zip(KEYS, tensors, strict=True))
