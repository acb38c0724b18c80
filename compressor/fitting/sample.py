"""The text that a recipe or a model learns from: a weighted sample of the inputs, in memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from compressor.errors import BadRecord, require
from compressor.kernels import counting
from compressor.kernels.arrays import Array
from compressor.outputs import added_fields
from compressor.progress import Progress
from compressor.records import holdout, reading, record, sampling
from compressor.records.source import RawRecord, Source
from compressor.urls import without_secrets

log = logging.getLogger(__name__)
Input = tuple[str, Sequence[Source], float]  # as it was named, its files, and its share
# A vocabulary is published, so it must not spell out a key or a name from a few documents.
# A string of so many characters must stand in so many documents that differ.
LEAST_DOCUMENTS = {5: 4, 8: 8}
_NO_MERGES = np.zeros((0, 2), np.int64)


class _Document(NamedTuple):
    project: bytes
    text: bytes
    starts: Array | None


@dataclass(frozen=True)
class Sample:
    """Documents, with those of one project together."""

    texts: list[bytes]
    projects: Array  # a number for each document
    weights: Array  # for each document, what makes its input's text count as its share
    starts: list[Array] | None  # the cuts, if the inputs are split
    held_out: dict[str, list[bytes]] = field(default_factory=dict)  # by the input's name

    def count(self, numbers: Array, distinct: int, bounds: Array) -> tuple[Array, Array]:
        """Each number's damped and plain uses, where `bounds` divide them into the documents."""
        return counting.damped_counts(numbers, bounds, self.projects, self.weights, distinct)

    def too_rare(
        self, strings: Sequence[bytes], symbols: Array, bounds: Array, merges: Array = _NO_MERGES
    ) -> Array:
        """For each string, whether too few documents use it for its length."""
        lengths = np.array([len(string.decode(errors="replace")) for string in strings])
        return self.too_rare_by_length(lengths, symbols, bounds, merges)

    def too_rare_by_length(
        self, characters: Array, symbols: Array, bounds: Array, merges: Array = _NO_MERGES
    ) -> Array:
        """The same, given each string's number of characters."""
        size = len(characters)
        found = counting.documents_using(symbols, bounds, self._is_first_copy, merges, size)
        is_rare = np.zeros(size, np.bool_)
        for length, documents in LEAST_DOCUMENTS.items():
            is_rare |= (characters >= length) & (found < documents)
        return is_rare

    @cached_property
    def _is_first_copy(self) -> Array:
        first: dict[bytes, int] = {}
        return np.array([first.setdefault(text, i) == i for i, text in enumerate(self.texts)])


def gather(
    inputs: Sequence[Input],
    size: int,
    rng: np.random.Generator,
    project_key: str | None = None,
    split: bool | None = None,
) -> Sample:
    """About `size` bytes, or everything for 0. The documents that `evaluate` tests on stay out.

    `split` says whether the records have cuts, which are then kept; with None it does not matter.
    """
    is_whole = not size or sampling.fits([s for _, sources, _ in inputs for s in sources], size)
    held_out = {}
    documents: list[_Document] = []
    projects: list[int] = []
    weights = []
    for name, sources, share in inputs:
        name, most = without_secrets(name), None if is_whole else max(1, int(size * share))
        found = _read(name, sources, most, rng, project_key, split)
        require(found, f"{name} has no text to learn from")
        kept = [document for document in found if not holdout.is_held_out(document.text)]
        held_out[name] = [d.text for d in found if kept and holdout.is_held_out(d.text)]
        kept = kept or found  # then there is nothing to train a judge on, and so no test
        total = sum(len(document.text) for document in kept)
        log.info(
            "Learning from %s bytes of %s in %s documents; %s more are held out for `evaluate`",
            f"{total:,}",
            name,
            f"{len(kept):,}",
            f"{len(found) - len(kept):,}",
        )
        kept.sort(key=lambda document: document.project)
        for project, members in groupby(kept, lambda document: document.project):
            first = len(documents)
            documents += members
            projects += (
                [first] * (len(documents) - first) if project else range(first, len(documents))
            )
        weights += [share / total] * len(kept)
    texts = [document.text for document in documents]
    starts = [d.starts for d in documents if d.starts is not None] if split else None
    scaled = np.array(weights) * sum(map(len, texts))
    return Sample(texts, np.array(projects), scaled, starts, held_out)


def _read(
    name: str,
    sources: Sequence[Source],
    size: int | None,
    rng: np.random.Generator,
    project_key: str | None,
    split: bool | None,
) -> list[_Document]:
    def document(source: Source, raw: RawRecord) -> _Document | None:
        def take(parsed: record.Record) -> _Document:
            text = record.text_of(parsed, source.settings.text_key)
            if project_key is not None and project_key not in parsed:
                raise BadRecord(f"no {project_key!r} field, which --project_key names")
            if split is False and added_fields.SEGMENTS in parsed:
                raise BadRecord(
                    "it was split, but its manifest is missing, so a recipe could not repeat its "
                    "cuts; fit on the folder that entropy-split wrote, or on plain text"
                )
            project = b"" if project_key is None else bytes(parsed[project_key])
            starts = added_fields.read_segments(parsed, len(text)) if split else None
            return _Document(b"" if project == b"null" else project, text, starts)

        return reading.extract(source, raw, take)

    found, done = [], 0
    stored = sum(source.size() for source in sources) if all(s.seeks for s in sources) else None
    with Progress(f"Reading {name}", stored and min(stored, size or stored)) as progress:
        for source, raw in sampling.sample(sources, size, rng):
            if (one := document(source, raw)) is not None and one.text:
                found.append(one)
            progress.update(done := done + len(raw.data))
    return found


def warn_if_unfilled(codes: int, wanted: int) -> None:
    if codes < wanted:
        log.warning(
            "There is too little text to fill the codebook: it has %s of %s codes. Give more "
            "documents, or lower --vocab_size",
            f"{codes:,}",
            f"{wanted:,}",
        )
