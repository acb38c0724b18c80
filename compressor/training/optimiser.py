"""Muon for the hidden matrices and AdamW for the rest.

torch has had Muon only since 2.9, and runs it in bf16, which is very slow on most CPUs.
"""

import torch
from torch import Tensor, nn

from compressor.storage import JsonObject

MOMENTUM, WEIGHT_DECAY = 0.95, 0.05


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1: [n, rows, columns]."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x


def rate_factor(step: int, steps: int) -> float:
    """A short warm-up, a plateau, and a linear fall over the last 60%."""
    return min((step + 1) / min(100, 1 + steps // 20), 1.0, (steps - step) / (0.6 * steps))


class Optimiser:
    def __init__(self, model: nn.Module) -> None:
        self._groups: dict[torch.Size, list[Tensor]] = {}
        others = []
        for name, parameter in model.named_parameters():
            if name.startswith("layers.") and parameter.ndim == 2:
                self._groups.setdefault(parameter.shape, []).append(parameter)
            else:
                others.append(parameter)
        self._momenta = [torch.zeros_like(torch.stack(group)) for group in self._groups.values()]
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=0.0)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for (shape, group), momentum in zip(self._groups.items(), self._momenta, strict=True):
            gradients = torch.stack([p.grad for p in group if p.grad is not None])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))
            # Scaled to the size of an Adam update, so that one rate serves both.
            for parameter, update in zip(group, updates, strict=True):
                parameter.mul_(1 - rate * WEIGHT_DECAY)
                parameter.add_(update, alpha=-rate * 0.2 * max(shape) ** 0.5)
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def state_dict(self) -> JsonObject:
        return {"momenta": self._momenta, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: JsonObject) -> None:
        for momentum, saved in zip(self._momenta, state["momenta"], strict=True):
            momentum.copy_(saved)
        self._adam.load_state_dict(state["adam"])
