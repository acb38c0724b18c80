"""Compressors side by side on a study's documents: density, stability and collisions."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np

from compressor.analysis.collisions import Collisions
from compressor.analysis.sample import Sample
from compressor.errors import require
from compressor.evaluation.candidates import Candidate
from compressor.kernels.arrays import Array

ALL, MOST_GROUPS, MIXING_RATE = "All", 12, 0.9
DELETED_SHARE = 0.1
_EDITED_CHARACTERS = 2000  # of each document, since an edit distance takes quadratic time
Table = list[list[str]]  # header first


@dataclass(frozen=True)
class Measures:
    """What one compressor scores on some documents."""

    bytes_per_symbol: float
    spread: tuple[float, float]  # the documents' 10th and 90th percentiles
    mixed_bytes_per_symbol: float  # what a trainer gets, with the raw documents of the mix
    # Between the symbols before and after deleting characters; 0 to 1. It is left out for kept
    # scores, since it would need their model.
    edit_distance: float | None
    collisions: Collisions


@dataclass(frozen=True)
class Group:
    name: str
    documents: int
    text_bytes: int
    compressors: dict[str, Measures]


@dataclass(frozen=True, eq=False)
class Comparison:
    field: str | None
    mixing_rate: float
    overall: Group
    groups: list[Group]  # by the field's values, the largest first
    edit_distances: dict[str, Array]  # each compressor's, for each document

    def tables(self) -> dict[str, Table]:
        """By title: all measures overall, and then each measure by group."""
        cells: dict[str, Callable[[Measures], str]] = {
            "Bytes per symbol": lambda m: f"{m.bytes_per_symbol:.2f}",
            "10th to 90th percentile": lambda m: "{:.2f} to {:.2f}".format(*m.spread),
            f"In a {self.mixing_rate:g} mix": lambda m: f"{m.mixed_bytes_per_symbol:.2f}",
            "Edit distance": lambda m: "" if m.edit_distance is None else f"{m.edit_distance:.2f}",
            "Colliding segments": lambda m: f"{m.collisions.segment_share:.0%}",
        }
        found = self.overall.compressors
        rows = [[name, *(cell(found[name]) for cell in cells.values())] for name in found]
        tables = {"Overall": [["", *cells], *rows]}
        if self.groups:
            for title, cell in cells.items():
                tables[title] = [[self.field or "", "Bytes", *found]] + [
                    [
                        group.name[:40],
                        f"{group.text_bytes:,}",
                        *map(cell, group.compressors.values()),
                    ]
                    for group in (*self.groups, self.overall)
                ]
        for name, measures in found.items():
            if (close := measures.collisions.close_share) is not None:
                title = f"Collisions of {name}; in {close:.0%}, the chunks are nearly alike"
                examples = enumerate(measures.collisions.examples, 1)
                tables[title] = [["", "Chunks with the same symbols"]] + [
                    [str(number), ", ".join(map(_quoted, chunks))] for number, chunks in examples
                ]
        return tables

    def as_json(self, **more: object) -> str:
        about = {"field": self.field, "mixing_rate": self.mixing_rate}
        groups = {"overall": asdict(self.overall), "groups": list(map(asdict, self.groups))}
        return json.dumps(more | about | groups, indent=1)


NOTE = (
    "More bytes per symbol make shorter sequences. In a mix, that share of the documents is "
    f"compressed and the rest is raw. Edit distance is how far the symbols move, from 0 to 1, when "
    f"{DELETED_SHARE:.0%} of the characters are deleted; lower is more stable."
)


def compare(
    study: Sample,
    chosen: Sequence[Candidate],
    field: str | None,
    mixing_rate: float,
    most_groups: int,
) -> Comparison:
    require(0 <= mixing_rate <= 1, f"the mixing rate must be from 0 to 1, not {mixing_rate}")
    texts = [item.text for item in study.items]
    groups = [(ALL, list(range(len(texts)))), *groups_of(study, field, most_groups)]
    sizes, edited = np.array(list(map(len, texts))), _with_deletions(texts)
    found = [Group(name, len(some), int(sizes[some].sum()), {}) for name, some in groups]
    distances = {}
    for candidate in chosen:
        counts = np.array([max(1, len(symbols)) for symbols in candidate.encode(texts)])
        moved = None
        if candidate.name != study.name or study.items[0].scores is None:
            distances[candidate.name] = moved = _edit_distances(candidate, *edited)
        collisions_in = _collision_finder(candidate, texts)
        for group, (_, some) in zip(found, groups, strict=True):
            ratio = float(sizes[some].sum() / counts[some].sum())
            low, high = np.quantile(sizes[some] / counts[some], (0.1, 0.9)).tolist()
            mixed = 1 / (mixing_rate / ratio + 1 - mixing_rate)
            distance = None if moved is None else float(moved[some].mean())
            group.compressors[candidate.name] = Measures(
                ratio, (low, high), mixed, distance, collisions_in(some)
            )
    return Comparison(field, mixing_rate, found[0], found[1:], distances)


def groups_of(study: Sample, field: str | None, most: int) -> list[tuple[str, list[int]]]:
    """The items' numbers by a field's value, the most text first. The rest make one more group."""
    if field is None:
        return []
    by_value = defaultdict(list)
    for number, item in enumerate(study.items):
        by_value[str(item.fields.get(field, "(none)"))].append(number)
    groups = sorted(by_value.items(), key=lambda g: -sum(len(study.items[i].text) for i in g[1]))
    if rest := groups[most:]:
        pooled = [number for _, numbers in rest for number in numbers]
        groups[most:] = [(f"({len(rest):,} more)", pooled)] if rest[1:] else rest
    return groups


def _with_deletions(texts: Sequence[bytes]) -> tuple[list[bytes], list[bytes]]:
    rng, whole, edited = np.random.default_rng(0), [], []
    for text in texts:
        start = text[: 4 * _EDITED_CHARACTERS].decode(errors="ignore")[:_EDITED_CHARACTERS]
        kept = rng.permutation(len(start)) >= round(DELETED_SHARE * len(start))
        whole.append(start.encode())
        edited.append("".join(c for c, stays in zip(start, kept, strict=True) if stays).encode())
    return whole, edited


def _edit_distances(candidate: Candidate, whole: list[bytes], edited: list[bytes]) -> Array:
    from rapidfuzz.distance import Levenshtein

    pairs = zip(candidate.encode(whole), candidate.encode(edited), strict=True)
    return np.array([Levenshtein.normalized_distance(a.tolist(), b.tolist()) for a, b in pairs])


def _collision_finder(
    candidate: Candidate, texts: list[bytes]
) -> Callable[[list[int]], Collisions]:
    """A function from some documents' numbers to the collisions among them. A tokenizer has no
    segments, so lines stand in."""
    if candidate.segments is not None:
        cuts, encode = candidate.segments
        bounds = zip(texts, cuts(texts), strict=True)
        chunks = [[t[a:b] for a, b in pairwise([*starts, len(t)])] for t, starts in bounds]
    elif candidate.is_tokenizer:
        chunks, encode = [text.splitlines(keepends=True) for text in texts], candidate.encode
    else:
        return lambda _: Collisions()
    distinct = list({chunk for document in chunks for chunk in document})
    symbols_of = dict(zip(distinct, (ids.tobytes() for ids in encode(distinct)), strict=True))
    return lambda some: Collisions.among((c for i in some for c in chunks[i]), symbols_of)


def _quoted(chunk: str) -> str:
    return repr(chunk).replace(" ", "␣")
