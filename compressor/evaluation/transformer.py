"""The deciding judge: a small transformer, trained on each candidate for the same steps."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from compressor.errors import require
from compressor.evaluation.settings import Preset
from compressor.kernels.arrays import Array
from compressor.models.devices import has_bf16, trainable_attention
from compressor.models.transformer import Block, rotary_angles
from compressor.progress import Progress
from compressor.training.optimiser import Optimiser, rate_factor

EMBEDDING_RATE = 0.1
INIT = 0.05


class _Trunk(nn.Module):
    """Embeddings to the states that predict the next symbols."""

    cos: Tensor
    sin: Tensor

    def __init__(self, preset: Preset) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Block(preset.config) for _ in range(preset.layers))
        self.norm = nn.RMSNorm(preset.dim, preset.config.norm_eps)
        angles = rotary_angles(preset.config).unsqueeze(-2)
        self.register_buffer("cos", angles.cos().float())
        self.register_buffer("sin", angles.sin().float())

    def forward(self, x: Tensor) -> Tensor:
        with trainable_attention():
            for layer in self.layers:
                x = layer(x, self.cos, self.sin, None)
        out: Tensor = self.norm(x)
        return out


class Judge:
    """One matrix embeds symbols and scores them, on top of their unigram log-probabilities."""

    def __init__(
        self, preset: Preset, train: Array, vocab_size: int, seed: int, device: torch.device
    ) -> None:
        self._preset, self._train, self._device = preset, train, device
        self._rng = np.random.default_rng(seed)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self._trunk = _Trunk(preset).to(device)
            self._embedding = (torch.randn(vocab_size, preset.dim) * INIT).to(device)
        counts = np.bincount(train, minlength=vocab_size) + 0.5
        self._bias = torch.tensor(np.log(counts / counts.sum()), dtype=torch.float32, device=device)
        drawn = counts**0.75 * (preset.negatives / (counts**0.75).sum())
        self._drawn = (
            drawn.clip(max=1) if vocab_size > 2 * preset.negatives else np.ones_like(drawn)
        )

    def train(self, label: str) -> None:
        preset, optimiser = self._preset, Optimiser(self._trunk)
        squares = torch.zeros(len(self._embedding), 1, device=self._device)
        with Progress(label, preset.steps, " steps") as progress:
            for step, batch in zip(range(preset.steps), self._batches(), strict=False):
                rows, gradient = self._backward(batch)
                factor = rate_factor(step, preset.steps)
                optimiser.step(preset.learning_rate * factor)
                self._trunk.zero_grad()
                # Adagrad by row, which touches only the symbols that the step saw.
                squares[rows] += gradient.square().mean(1, keepdim=True)
                change = gradient * (squares[rows] + 1e-12).rsqrt()
                self._embedding.index_add_(0, rows, change, alpha=-EMBEDDING_RATE * factor)
                progress.update(step + 1)

    def _batches(self) -> Iterator[Array]:
        """[batch, context + 1]. No symbol is seen again before all have been."""
        preset, pending = self._preset, np.zeros(0, np.int64)
        while True:
            while len(pending) < preset.batch:
                starts = np.arange(0, len(self._train), preset.context)
                starts += self._rng.integers(preset.context)
                pending = np.append(pending, self._rng.permutation(starts))
            starts, pending = np.split(pending, [preset.batch])
            yield self._train.take(starts[:, None] + np.arange(preset.context + 1), mode="wrap")

    def _backward(self, batch: Array) -> tuple[Tensor, Tensor]:
        """The rows of the embedding that took part, and their gradient.

        The softmax runs over the batch's symbols and a draw of the others. Each drawn one stands
        for 1 / its chance, so that the sum is the full softmax's on average.
        """
        chances = self._drawn.copy()
        chances[batch] = 1
        chosen = np.flatnonzero(self._rng.random(len(chances)) < chances)
        rows, ids = self._tensor(chosen), self._tensor(chosen.searchsorted(batch))
        bias = self._bias[rows] - self._tensor(np.log(chances[chosen]).astype(np.float32))
        embedding = self._embedding[rows]
        inputs, targets = embedding[ids[:, :-1]].requires_grad_(), ids[:, 1:].flatten()
        mixed = self._device.type == "cuda" and has_bf16(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, mixed):
            states = self._trunk(inputs).flatten(0, 1)
            gradient, pulls = torch.zeros_like(embedding), []
            # Cross-entropy's gradient by hand, in slices that stay in the cache.
            size = self._rows_at_once(len(embedding))
            for some, right in zip(states.detach().split(size), targets.split(size), strict=True):
                errors = F.linear(some, embedding, bias).softmax(1)
                errors[torch.arange(len(right), device=self._device), right] -= 1
                gradient += errors.T @ some
                pulls.append(errors @ embedding)
        states.backward(torch.cat(pulls).to(states.dtype) / len(targets))
        assert inputs.grad is not None
        gradient /= len(targets)
        return rows, gradient.index_add_(0, ids[:, :-1].flatten(), inputs.grad.flatten(0, 1))

    def _rows_at_once(self, width: int) -> int:
        return max(64, (1 << (19 if self._device.type == "cpu" else 28)) // width)

    @torch.inference_mode()
    def costs(self, test: Sequence[Array], given: Sequence[int]) -> list[Array]:
        """The bits of each id of each document, after as many as are `given`, at least one.

        Stretches overlap by half, so every symbol is predicted from half a context or more.
        """
        context, half = self._preset.context, self._preset.context // 2
        stream = np.concatenate(test)
        stretches = max(1, -(-(len(stream) - 1 - half) // half))
        padded = self._tensor(np.pad(stream, (0, (stretches + 1) * half + 1 - len(stream))))
        scored = [np.arange(len(ids)) >= n for ids, n in zip(test, given, strict=True)]
        wanted = self._tensor(np.pad(np.concatenate(scored), (0, len(padded) - len(stream))))
        at_once, done, nats = self._rows_at_once(len(self._embedding)), 1, []
        for batch in padded[:-1].unfold(0, context, half).split(self._preset.batch):
            states = self._trunk(self._embedding[batch])
            later_halves = states[:, half:].flatten(0, 1)
            states = torch.cat([states[0, :half], later_halves]) if done == 1 else later_halves
            span, done = slice(done, done + len(states)), done + len(states)
            states, targets = states[wanted[span]], padded[span][wanted[span]]
            for some, right in zip(states.split(at_once), targets.split(at_once), strict=True):
                logits = F.linear(some, self._embedding, self._bias)
                nats += F.cross_entropy(logits, right, reduction="none").tolist()
        found = np.array(nats) / np.log(2)
        require(np.isfinite(found).all(), "the judge's training diverged")
        return np.split(found, np.cumsum([mask.sum() for mask in scored[:-1]], dtype=int))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device)
