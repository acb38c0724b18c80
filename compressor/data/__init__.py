"""Training batches from compressed files, or from plain text."""

from typing import TYPE_CHECKING, Any

from compressor.data.mix import Schedule

if TYPE_CHECKING:
    from compressor.data.dataset import CompressedDataset

__all__ = ["CompressedDataset", "Schedule"]


def __getattr__(name: str) -> Any:
    """The dataset is loaded on first use, since `export` shares this package and needs no torch."""
    if name == "CompressedDataset":
        from compressor.data.dataset import CompressedDataset

        return CompressedDataset
    raise AttributeError(f"module 'compressor.data' has no attribute {name!r}")
