"""Bits per byte: the figure by which models with different tokenizers can be compared."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from compressor.errors import require
from compressor.ids import IGNORED_LABEL
from compressor.tokenizing.tokenizer import Tokenizer


def bits_per_byte(nats: ArrayLike, targets: ArrayLike, tokenizer: Tokenizer) -> float:
    """The bits that a model spends on each byte of text.

    Special tokens and labels of -100 count in neither the bits nor the bytes. Pass all batches at
    once, since the mean of their figures is not the figure of all.

    Args:
        nats: The loss of each target, as from `cross_entropy(..., reduction="none")`.
        targets: The ids that were to be predicted. Both may be arrays or tensors.
        tokenizer: The one that made the ids.
    """
    losses, ids = (np.ravel(_on_the_host(values)) for values in (nats, targets))
    require(
        len(losses) == len(ids),
        f"there are {len(losses):,} losses for {len(ids):,} targets; pass one for each, as "
        'reduction="none" gives',
    )
    is_scored = ids != IGNORED_LABEL
    sizes = tokenizer.byte_counts()[tokenizer.checked_ids(ids[is_scored])]
    require(sizes.any(), "none of the targets stands for text")
    total = losses[is_scored][sizes > 0].sum(dtype=np.float64)
    return float(total / math.log(2) / sizes.sum(dtype=np.int64))


def _on_the_host(values: Any) -> Any:
    """A tensor may be on a GPU, have a gradient, or be in bfloat16, which NumPy lacks."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()
    return values
