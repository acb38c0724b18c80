"""--format blt: text and its kept entropies, as facebookresearch/blt trains from them.

Each rank of BLT decodes every row of its chunk, so a large job wants many chunks. But it drops the
chunks beyond its world size, so by default there is one.
"""

import math
import os
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from compressor.errors import require
from compressor.exporting.export_folder import Work
from compressor.exporting.samples import Coded, Group, Samples
from compressor.exporting.settings import ExportSettings
from compressor.exporting.writers import Spooled
from compressor.kernels.arrays import Array
from compressor.outputs import kept_scores
from compressor.outputs.sources import settings_of
from compressor.records import reading, record
from compressor.records.source import Source
from compressor.settings import Flags, Options
from compressor.splitting.description import cuts_in

MODEL_NAME = "transformer_100m"  # the default of BLT's entropy_model_name
# A document is one of these for each of BLT's ids: the byte that it predicts, and the entropy in
# nats. The last two, which predict eos and nothing, are zeros.
ENTRY, EXTRA = np.dtype([("byte", np.uint8), ("entropy", "<f2")]), 2
_BATCH_ROWS = 100


def described(sources: Sequence[Source]) -> Flags:
    """The settings of the export. Its `threshold` is BLT's, if one gives the splits' cuts."""
    found: dict[str, Flags] = {}
    for source in sources:
        settings = settings_of(source)
        require(
            (settings.get("keep_scores"), settings.get("score")) == ("bytes", "entropy"),
            f"{source.label} has no entropies; split the text with --score entropy "
            "--keep_scores bytes",
        )
        found[source.label] = cuts_in(settings)
    (first, cuts), *others = found.items()
    for label, other in others:
        require(other == cuts, f"{first} and {label} were not scored and cut alike")
    has_rise = cuts["monotonic_threshold"] is not None or cuts["base_monotonic_quantile"] != 1
    bits = None if has_rise else cuts["global_threshold"]
    threshold = None if bits is None else bits * math.log(2)
    return {"scored_by": kept_scores.mark_of(cuts), "threshold_bits": bits, "threshold": threshold}


class Entropies(Samples):
    def __init__(self, settings: ExportSettings, about: Options) -> None:
        super().__init__(settings)
        self._about = about

    def _code(self, group: Group) -> Coded:
        found = [
            reading.extract(source, raw, partial(self._entries, source.settings.text_key))
            for source, raw in group.records
        ]
        good = [entries for entries in found if entries is not None]
        texts = [b"" if one is None else one["byte"][:-EXTRA].tobytes() for one in found]
        return Coded(
            np.concatenate([np.zeros(0, ENTRY), *good]),
            np.array(list(map(len, good)), np.int64),
            np.array([entries is not None for entries in found], np.int64),
            self._are_validation(map(zlib.crc32, texts), len(found)),
            np.array(list(map(len, texts))),
            group.next,
        )

    def _entries(self, text_key: str | None, fields: record.Record) -> Array:
        text = record.text_of(fields, text_key)
        bits = kept_scores.read_scores([fields], np.array([len(text)]), self._about["scored_by"])
        entries = np.zeros(len(text) + EXTRA, ENTRY)
        entries["byte"][:-EXTRA] = np.frombuffer(text, np.uint8)
        entries["entropy"][:-EXTRA] = self._in_nats(bits.values.astype(np.float64))
        return entries

    def _in_nats(self, bits: Array) -> Array:
        """Rounding to float16 takes no entropy across the threshold, so BLT makes our cuts."""
        nats: Array = (bits * math.log(2)).astype(np.float16)
        if self._about["threshold"] is None:
            return nats
        threshold = np.float32(self._about["threshold"])
        below = np.float16(threshold)
        if below > threshold:
            below = np.nextafter(below, np.float16(-np.inf))
        above = np.nextafter(below, np.float16(np.inf))
        is_cut = bits > self._about["threshold_bits"]
        return np.where(is_cut, np.maximum(nats, above), np.minimum(nats, below))


class Arrow(Spooled):
    """The split's folder is both BLT's source and its dataset. Each chunk gets a part of each
    shard."""

    def __init__(self, stem: Path, dtype: np.dtype[np.generic], chunks: int) -> None:
        super().__init__(stem, dtype)
        self._chunks = chunks

    def _lay_out(self, sample: Callable[[int], Array]) -> list[Path]:
        folder, shard, paths = self.stem.parent, self.stem.name.replace("-", ""), list[Path]()
        (folder / MODEL_NAME).mkdir(exist_ok=True)
        for number in range(min(self._chunks, self.samples)):
            chunk = folder / f"{folder.name}.chunk.{number:02}.jsonl"
            path = folder / MODEL_NAME / f"{chunk.name}.shard_{shard}.arrow"
            self._write_rows(sample, range(number, self.samples, self._chunks), path)
            paths += [path, path.with_name(f"{path.name}.complete"), chunk]
            for mark in paths[-2:]:
                mark.touch()
        return paths

    def _write_rows(self, sample: Callable[[int], Array], numbers: range, path: Path) -> None:
        import pyarrow as pa

        types = {"sample_id": pa.string(), "text": pa.string(), "entropies": pa.list_(pa.float16())}
        schema = pa.schema(pa.field(name, kind, False) for name, kind in types.items())
        with pa.OSFile(os.fsencode(path), "wb") as stream, pa.ipc.new_file(stream, schema) as file:
            for first in range(0, len(numbers), _BATCH_ROWS):
                some = numbers[first : first + _BATCH_ROWS]
                rows = list(map(sample, some))
                names = [f"{self.stem.name}-{number}" for number in some]
                texts = [row["byte"][:-EXTRA].tobytes().decode() for row in rows]
                bounds = np.cumsum([0, *map(len, rows)])
                values = np.concatenate([row["entropy"] for row in rows])
                entropies = pa.ListArray.from_arrays(bounds, values)
                file.write(pa.record_batch([names, texts, entropies], schema))


def require_every_chunk(whole: Work, chunks: int) -> None:
    most = max((shard.documents for shard in whole.shards if shard.split == "train"), default=1)
    require(
        most >= chunks,
        f"no shard has more than {most:,} documents, so some of the {chunks:,} chunks are missing; "
        "export fewer, to another folder",
    )
