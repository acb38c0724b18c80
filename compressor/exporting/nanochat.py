"""--format nanochat: a folder for NANOCHAT_BASE_DIR. nanochat codes the text as it loads it.

It validates on the last file in the order of names, and trains on the others. So the validation
shards are joined into one such file at the end. The tokenizer comes last, so that nanochat cannot
start on an unfinished export.
"""

import os
import pickle
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compressor import permissions
from compressor.corpus.documents import Documents
from compressor.errors import require
from compressor.exporting.export_folder import ExportFolder, Work
from compressor.exporting.samples import Coded, Group, Samples
from compressor.exporting.settings import ExportSettings
from compressor.exporting.writers import Spooled
from compressor.integrations.nanochat import CHAT_TOKENS, Encoding
from compressor.kernels.arrays import Array
from compressor.outputs.layout import NANOCHAT_DATA
from compressor.records.holdout import ONE_IN
from compressor.records.source import Source, even_share
from compressor.tokenizing.tokenizer import Tokenizer

_VALIDATION_BYTES = 200_000_000  # about what nanochat validates on
# nanochat deals a file's row groups out to the ranks, and a rank that gets none hangs.
_GROUPS, _GROUP_ROWS = 64, 1024


def validation_share(sources: Sequence[Source]) -> float:
    """The default, since nanochat cannot do without."""
    return min(1 / ONE_IN, _VALIDATION_BYTES / max(1, sum(source.size() for source in sources)))


def with_chat_tokens(tokenizer: Tokenizer) -> Tokenizer:
    tokenizer.byte_counts()  # refuses a recipe that nanochat could not measure
    names = list(dict.fromkeys([*tokenizer.recipe.special_tokens, *CHAT_TOKENS]))
    return Tokenizer(tokenizer.recipe, None, tokenizer.codec, names)


class Texts(Samples):
    def __init__(self, documents: Documents, settings: ExportSettings) -> None:
        super().__init__(settings)
        self._documents = documents

    def _code(self, group: Group) -> Coded:
        found = [self._documents.stored(*where) for where in group.records]
        texts = [b"" if one is None else one.raw().tobytes() for one in found]
        sizes, is_good = np.array(list(map(len, texts))), np.array(list(map(bool, found)))
        is_validation = self._are_validation(map(zlib.crc32, texts), len(texts))
        joined = np.frombuffer(b"".join(texts), np.uint8)
        return Coded(joined, sizes[is_good], is_good.astype(int), is_validation, sizes, group.next)


class TextTable(Spooled):
    """Parquet with the one column `text`."""

    def _lay_out(self, sample: Callable[[int], Array]) -> list[Path]:
        folder = self.stem.parent
        folder = folder.with_name(NANOCHAT_DATA) if folder.name == "train" else folder
        path = folder / f"{self.stem.name}.parquet"
        return [_write_texts(lambda number: sample(number).tobytes(), self.samples, path)]


def last_files(
    tokenizer: Tokenizer, folder: ExportFolder, whole: Work, staging: Path
) -> list[Path]:
    """Make the validation file and the tokenizer's two, once every shard is written."""
    import pyarrow.parquet as pq
    import torch

    require(
        len({shard.split for shard in whole.shards}) == 2,
        "nanochat needs documents both to train and to validate on. Export more of them, or with "
        "another --validation_share, to another folder",
    )
    texts: list[bytes] = []
    for name in (name for one in whole.shards if one.split == "validation" for name in one.files):
        with (folder.path / name).open("rb") as file:
            texts += map(str.encode, pq.read_table(file)["text"].to_pylist())
    tokenizer.save(saved := staging / "saved")
    files = {str(p.relative_to(saved)): p for p in sorted(saved.rglob("*")) if p.is_file()}
    (place := staging / "tokenizer").mkdir()
    torch.save(torch.from_numpy(tokenizer.byte_counts()), place / "token_bytes.pt")
    readers = permissions.common(map(permissions.readers_of, files.values()))
    with permissions.create(place / "tokenizer.pkl", readers) as pickled:
        pickle.dump(Encoding({name: path.read_bytes() for name, path in files.items()}), pickled, 4)
    joined = staging / NANOCHAT_DATA / "validation.parquet"
    _write_texts(texts.__getitem__, len(texts), joined)
    return [joined, place / "token_bytes.pt", place / "tokenizer.pkl"]


def _write_texts(text: Callable[[int], bytes], count: int, path: Path) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(exist_ok=True)
    groups = min(count, _GROUPS * -(-count // (_GROUPS * _GROUP_ROWS)))
    schema, stream = pa.schema({"text": pa.string()}), pa.OSFile(os.fsencode(path), "wb")
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with stream, pq.ParquetWriter(stream, schema, **options) as file:
        for group in range(groups):
            rows = list(map(text, range(*even_share(count, group, groups))))
            file.write_table(pa.table([rows], schema=schema))
    return path
