"""Windows of 21 to 64 bits by a transformer, which runs in integers.

Its codebook is that model and the prior. What the model has said is kept as a tree of bounded
size, which only saves time: the codes never depend on it.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from compressor.arrayfile import ArrayFile
from compressor.coding import wide
from compressor.coding.prior import Prior
from compressor.errors import require
from compressor.kernels import arithmetic
from compressor.kernels.arithmetic import ASKED, FREE, NEXT_ITEM
from compressor.kernels.arrays import Array, Ragged
from compressor.models.config import ModelConfig
from compressor.models.devices import BatchSize, choose_device, limit_threads, one_thread_in_workers
from compressor.models.exact import ExactModel
from compressor.models.quantise import quantise
from compressor.models.transformer import ByteModel
from compressor.settings import CodeSettings
from compressor.storage import JsonObject
from compressor.threads import default_threads

TREE_BYTES = 512 << 20
MOST_THREADS, LEAST_SHARE = 8, 48  # past these, threads mostly wait for the GIL


def from_model(
    model: ByteModel, prior: Prior, bits: int, max_length: int, source: JsonObject
) -> ArrayFile:
    about = {"kind": "exact-model", "bits": bits, "max_window_bytes": max_length, "source": source}
    arrays = {**quantise(model, max_length), "prior": wide.prior_counts(prior)}
    return ArrayFile.of({**about, "model": asdict(model.config)}, arrays)


class _Walker:
    """The tree, the keys and values of its nodes, and the loop between kernel and model."""

    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        config, longest = ModelConfig(**codebook.about["model"]), codebook.about["max_window_bytes"]
        device = choose_device(settings.device, float64=True)
        self.pid, self._lock = os.getpid(), threading.Lock()
        self._model = ExactModel(config, codebook.arrays, device)
        # A batch is too small for torch to spread over cores, so each core gets a batch.
        self._threads = min(default_threads(), MOST_THREADS) if device.type == "cpu" else 1
        self._batch = BatchSize(settings.max_compression_batch_size)
        self._lanes = self._batch.size * self._threads
        node_bytes = 3400 + 8 * config.n_layers * config.n_kv_heads * config.head_dim
        # After a trim, there must be room for every lane to finish the longest window.
        nodes = max(TREE_BYTES // node_bytes, 2 * (longest + 1) * self._lanes)
        self._cache = self._model.new_cache(nodes)
        self._tree = tree = arithmetic.Tree(
            bounds=np.zeros((nodes, 257), np.uint64),
            children=np.zeros((nodes, 256), np.int32),
            paths=np.zeros((nodes, longest), np.int32),
            labels=np.zeros(nodes, np.uint8),
            lengths=np.zeros(nodes, np.int64),
            known=np.zeros(nodes, np.bool_),
            free=np.zeros(nodes, np.int64),
            asked=np.zeros(self._lanes, np.int64),
            counts=np.zeros(3, np.int64),
        )
        tree.bounds[0] = wide.first_bounds(codebook)
        self._trim(0)

    def run(self, kernel: Callable[..., None], threads: int, *arguments: object) -> None:
        tree, lanes = self._tree, np.full(self._lanes, -1)
        pool = ThreadPoolExecutor(min(threads, self._threads), initializer=torch.get_num_threads)
        with self._lock, limit_threads(1), pool:  # the initializer adopts that limit
            if tree.counts[ASKED]:  # an earlier call was interrupted
                self._trim(0)
            tree.counts[NEXT_ITEM] = 0
            while True:
                if tree.counts[FREE] < self._lanes:
                    self._trim(len(tree.free) // 4)
                kernel(tree, lanes, *arguments)
                if not tree.counts[ASKED]:
                    return
                self._batch.run(partial(self._answer, pool))
                tree.counts[ASKED] = 0

    def _answer(self, pool: ThreadPoolExecutor, batch: int) -> None:
        tree = self._tree

        def answer(nodes: Array) -> None:
            question = tree.labels[nodes], tree.paths[nodes], tree.lengths[nodes]
            with torch.inference_mode():
                arithmetic.fill(tree, nodes, self._model.step(*question, self._cache))

        asked = tree.asked[: tree.counts[ASKED]]
        shares = max(min(self._threads, len(asked) // LEAST_SHARE), -(-len(asked) // batch))
        for share in wait(
            [pool.submit(answer, nodes) for nodes in np.array_split(asked, shares)]
        ).done:
            share.result()

    def _trim(self, most: int) -> None:
        """Keep the top levels of the tree, as many as fit in `most` nodes."""
        tree = self._tree
        deepest = np.bincount(tree.lengths)[1:].cumsum().searchsorted(most, "right") if most else 0
        tree.children[np.flatnonzero(tree.lengths == deepest) if deepest else 0] = 0
        tree.lengths[tree.lengths > deepest] = 0
        free = np.flatnonzero(tree.lengths == 0)[:0:-1]
        tree.free[: len(free)], tree.counts[FREE], tree.counts[ASKED] = free, len(free), 0


class ExactWideCoder(wide.WideCoder):
    def __init__(self, codebook: ArrayFile, settings: CodeSettings) -> None:
        super().__init__(codebook, settings)
        self.num_parameters = ModelConfig(**codebook.about["model"]).num_parameters
        fits = self._longest <= len(codebook.arrays["cos"])
        require(fits, f"{codebook.path} is not a consistent codebook")
        self._walker: _Walker | None = None

    @property
    def device(self) -> str:
        return str(choose_device(self._settings.device, float64=True))

    def _code_segments(self, segments: Ragged, threads: int, roles: Array, codes: Array) -> None:
        edges = segments.bounds
        order = np.argsort(-np.diff(edges), kind="stable")  # long segments first: a short tail
        self._run(
            arithmetic.encode,
            threads,
            segments.values,
            edges[:-1][order],
            edges[1:][order],
            self._settings.iterative_compress,
            self._raw_up_to,
            roles,
            codes,
        )

    def _spell_codes(self, codes: Array, strings: Array, lengths: Array) -> None:
        self._run(arithmetic.decode, default_threads(), codes, strings, lengths)

    def _run(self, kernel: Callable[..., None], threads: int, *arguments: object) -> None:
        if self._walker is None or self._walker.pid != os.getpid():
            with one_thread_in_workers():
                self._walker = _Walker(self._codebook, self._settings)
        self._walker.run(kernel, threads, *arguments)
