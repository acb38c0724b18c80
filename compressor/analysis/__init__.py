"""Look at how a corpus compresses. `plots` needs the notebook extra."""

from compressor.analysis.study import Study

__all__ = ["Study"]
