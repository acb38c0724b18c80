"""Training batches from compressed files, or from plain text."""

from compressor.data.dataset import CompressedDataset
from compressor.data.mixing import Schedule

__all__ = ["CompressedDataset", "Schedule"]
