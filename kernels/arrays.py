"""The type of the kernels' arguments, apart from them so that naming it loads no Numba."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
