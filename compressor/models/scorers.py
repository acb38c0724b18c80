"""The ways to score spans with a model: as a tree of prefixes, packed, or as plain batches.

A span is data[begin:end]. Each of its bytes after the first is scored from those before it.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from compressor.errors import require
from compressor.kernels import chunks
from compressor.kernels.arrays import Array
from compressor.models import tiles
from compressor.models.devices import BatchSize, limit_threads
from compressor.models.transformer import ByteModel
from compressor.option_names import option
from compressor.threads import default_threads


def require_finite(scores: Array) -> None:
    require(
        np.isfinite(scores).all(),
        "the model gave scores that are not finite; check its weights, or use "
        + option("precision", "fp32"),
    )


class Scorer(Protocol):
    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        """Set out[i] to byte i's score in bits, for each byte of a span but its first. For
        "both", out[0] gets the entropies and out[1] the surprisals."""


class Backend(Protocol):
    tile_rows: int

    def run(self, tiles: tiles.Tiles, kind: str) -> Array:
        """Several threads may call it at once."""


class TreeScorer:
    """Runs the model once for each distinct prefix in a call, and keeps nothing between calls."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        layout, answer_of = tiles.plan(data, begins, ends, self._tile_size(begins, ends, 2))
        for answers, scores in _by_score(self._run(layout, kind), out):
            chunks.gather_scores(answers, answer_of, begins, ends, scores)

    def next_byte(self, strings: Array, lengths: Array) -> Array:
        """The surprisal of every byte after each strings[i, :lengths[i]]: [strings, 256]."""
        data = np.pad(strings, ((0, 0), (0, 1))).ravel()
        data.flags.writeable = False  # as text is, so that no kernel is compiled twice
        begins = np.arange(len(strings)) * (strings.shape[1] + 1)
        ends = begins + lengths + 1
        layout, answer_of = tiles.plan(data, begins, ends, self._tile_size(begins, ends, 2))
        assert layout.rows is not None
        rows, row_of = np.unique(layout.rows[answer_of[ends - 1]], return_inverse=True)
        return self._run(replace(layout, rows=rows, targets=np.zeros_like(rows)), "all")[row_of]

    def _tile_size(self, begins: Array, ends: Array, spans: int) -> int:
        """Room for that many of the longest span."""
        least = 1 << (spans * int((ends - begins).max() - 1) - 1).bit_length()
        return max(self._backend.tile_rows, least)

    def _run(self, layout: tiles.Tiles, kind: str) -> Array:
        answers = self._backend.run(layout, kind)
        require_finite(answers)
        return answers


class PackedScorer(TreeScorer):
    """Scores spans side by side, sharing nothing, so that the host has only bytes to copy."""

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        size = self._tile_size(begins, ends, 1)
        ids, depths, targets, first_rows = chunks.pack_spans(data, begins, ends, size)
        layout = tiles.Tiles(size, ids, depths, None, targets)
        for answers, scores in _by_score(self._run(layout, kind), out):
            chunks.unpack_scores(answers, first_rows, begins, ends, scores)


class BatchScorer:
    """Scores each distinct span as a row of a batch, with spans of like length together."""

    def __init__(
        self,
        scores: Callable[[Tensor, str], Tensor],  # bytes [n, length] to scores [n, length - 1]
        device: torch.device,
        batch_size: int,
        threads: int | None = None,
    ) -> None:
        self._scores, self._device, self._batch = scores, device, BatchSize(batch_size)
        self._threads = threads or default_threads()
        self._lock = threading.Lock()

    def score(self, data: Array, begins: Array, ends: Array, kind: str, out: Array) -> None:
        text = data.tobytes()
        places: dict[bytes, list[int]] = {}
        for begin, end in zip(begins.tolist(), ends.tolist(), strict=True):
            places.setdefault(text[begin:end], []).append(begin)
        spans = sorted(places, key=len, reverse=True)

        def score_next(size: int) -> Array:
            batch = spans[done : done + size]
            padded = bytearray().join(span.ljust(len(batch[0]), b"\0") for span in batch)
            ids = torch.frombuffer(padded, dtype=torch.uint8).view(len(batch), -1)
            return self._scores(ids.to(self._device).long(), kind).cpu().numpy()

        done = 0
        with self._lock, torch.inference_mode(), limit_threads(self._threads):
            while done < len(spans):
                for row in self._batch.run(score_next):
                    scores = row[: len(spans[done]) - 1]
                    require_finite(scores)
                    for begin in places[spans[done]]:
                        out[..., begin + 1 : begin + 1 + len(scores)] = scores.T
                    done += 1

    def next_byte(self, strings: Array, lengths: Array) -> Array:
        """As `TreeScorer.next_byte`."""

        def answer_next(size: int) -> Array:
            batch = slice(done, done + size)
            ids = torch.from_numpy(np.pad(strings[batch, : lengths[batch].max()], ((0, 0), (0, 1))))
            surprisals = self._scores(ids.to(self._device).long(), "all")
            return surprisals[range(len(ids)), (lengths[batch] - 1).tolist()].cpu().numpy()

        answers, done = [], 0
        with self._lock, torch.inference_mode(), limit_threads(self._threads):
            while done < len(strings):
                answers.append(self._batch.run(answer_next))
                require_finite(answers[-1])
                done += len(answers[-1])
        return np.concatenate(answers)


def float_scores(model: ByteModel, ids: Tensor, kind: str) -> Tensor:
    """The reference: the model's own forward pass over rows of bytes."""
    targets = ids[:, 1:].flatten()
    rows = torch.arange(len(targets), device=ids.device)
    logits = model(ids[:, :-1]).flatten(0, 1)
    return tiles.read_out(logits, rows, targets, kind).unflatten(0, (len(ids), -1))


def _by_score(answers: Array, out: Array) -> Iterator[tuple[Array, Array]]:
    """Each column of the answers, with the row of `out` that it is for."""
    return zip(np.atleast_2d(np.ascontiguousarray(answers.T)), np.atleast_2d(out), strict=True)
