"""--format blt: text and its kept entropies, as facebookresearch/blt trains from them.

BLT's loader drops the chunks beyond its world size, so all shards belong to one chunk.
"""

import math
import os
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from compressor.errors import require
from compressor.exporting.samples import Coded, Group, Samples
from compressor.exporting.settings import ExportSettings
from compressor.exporting.writers import Writer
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
        texts = (b"" if one is None else one["byte"][:-EXTRA].tobytes() for one in found)
        return Coded(
            np.concatenate([np.zeros(0, ENTRY), *good]),
            np.array(list(map(len, good)), np.int64),
            np.array([entries is not None for entries in found], np.int64),
            self._are_validation(map(zlib.crc32, texts), len(found)),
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


class Arrow(Writer):
    """The split's folder is both BLT's source and its dataset."""

    def __init__(self, stem: Path, dtype: np.dtype[np.generic]) -> None:
        import pyarrow as pa

        super().__init__(stem, dtype)
        self._chunk = stem.with_name(f"{stem.parent.name}.chunk.00.jsonl")
        number = stem.name.replace("-", "")
        self._path = stem.with_name(MODEL_NAME) / f"{self._chunk.name}.shard_{number}.arrow"
        self._path.parent.mkdir(exist_ok=True)
        types = {"sample_id": pa.string(), "text": pa.string(), "entropies": pa.list_(pa.float16())}
        self._schema = pa.schema(pa.field(name, kind, False) for name, kind in types.items())
        self._stream = pa.OSFile(os.fsencode(self._path), "wb")
        self._file = pa.ipc.new_file(self._stream, self._schema)

    def _write(self, ids: Array, lengths: Array) -> None:
        import pyarrow as pa

        bounds = np.append(0, lengths.cumsum())
        names = [f"{self.stem.name}-{self.samples + row}" for row in range(len(lengths))]
        texts = [one[:-EXTRA].tobytes().decode() for one in np.split(ids["byte"], bounds[1:-1])]
        entropies = pa.ListArray.from_arrays(bounds, np.ascontiguousarray(ids["entropy"]))
        self._file.write(pa.record_batch([names, texts, entropies], self._schema))

    def finish(self) -> list[Path]:
        self._file.close()
        self._stream.close()
        marks = [self._path.with_name(f"{self._path.name}.complete"), self._chunk]
        for mark in marks:
            mark.touch()
        return [self._path, *marks]
