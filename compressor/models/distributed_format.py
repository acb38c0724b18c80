"""Read tensors from torch's distributed checkpoint format without running anything in it."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from compressor.errors import CompressorError, require

_DCP = "torch.distributed.checkpoint"
_ALLOWED = {
    f"{_DCP}.metadata": {
        "BytesStorageMetadata",
        "ChunkStorageMetadata",
        "Metadata",
        "MetadataIndex",
        "StorageMeta",
        "TensorProperties",
        "TensorStorageMetadata",
        "_MEM_FORMAT_ENCODING",
    },
    f"{_DCP}.filesystem": {"_StorageInfo"},
    "torch.serialization": {"_get_layout"},
    "pathlib": {"PosixPath", "WindowsPath"},
    "pathlib._local": {"PosixPath", "WindowsPath"},
}


class _Inert:
    """Stands in for every allowed class and function, so that even those never run."""

    def __init__(self, *args: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


class _MetadataReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch", "Size"):
            return tuple
        if (module, name) == ("collections", "OrderedDict"):
            return dict
        dtype = module == "torch" and isinstance(vars(torch).get(name), torch.dtype)
        if dtype or name in _ALLOWED.get(module, ()):
            return type(name, (_Inert,), {})
        raise CompressorError(f"its metadata refers to {module}.{name}, which is not allowed")


def read(folder: Path, wanted: Callable[[str], bool]) -> dict[str, torch.Tensor]:
    """The wanted tensors, put together from the shards of however many ranks saved them."""
    metadata = _MetadataReader(io.BytesIO((folder / ".metadata").read_bytes())).load()
    tensors = {
        name: torch.full(entry.size, torch.nan, dtype=torch.float32)
        for name, entry in metadata.state_dict_metadata.items()
        if wanted(name) and hasattr(entry, "size")
    }
    for index, place in metadata.storage_data.items():
        if index.fqn not in tensors:
            continue
        shard = folder / Path(place.relative_path).name
        require(shard.is_file(), f"its shard {shard.name} is missing")
        with shard.open("rb") as file:
            file.seek(place.offset)
            block = torch.load(io.BytesIO(file.read(place.length)), "cpu", weights_only=True)
        box = tuple(slice(at, at + n) for at, n in zip(index.offset, block.shape, strict=True))
        tensors[index.fqn][box] = block
    return tensors
