"""The fields of --keep_scores, and reading them back.

A record's scores are ours only if it also says what scored them. Any other field of that name is
the user's own.
"""

import math
from collections.abc import Sequence
from operator import itemgetter

import msgspec
import numpy as np

from compressor import storage
from compressor.errors import BadRecord
from compressor.kernels.arrays import Array, Ragged
from compressor.outputs.sources import settings_of
from compressor.records import record
from compressor.records.record import Record
from compressor.records.source import Source
from compressor.settings import SCORING_SETTINGS, Options

BITS, SCORES, SCORED_BY = "bits_per_byte", "entropy_scores", "entropy_scored_by"
FIELDS = {None: (), "document": (BITS,), "bytes": (BITS, SCORED_BY, SCORES)}  # by the flag's value
GROWTH = 6  # of a record, from base64 of four bytes for each byte of text
_TYPE = np.dtype("<f4")
_from_base64 = msgspec.json.Decoder(list[bytes]).decode


def mark_of(cuts: Options) -> str:
    """A hash of what decides the scores, given the description of some cuts."""
    keys = ("entropy_model", "entropy_prior", *SCORING_SETTINGS)
    return storage.digest([cuts.get(key) for key in keys])[:12]


def write_bits(records: Sequence[Record], bits: Array) -> None:
    """An empty text has null."""
    record.set_field(records, BITS, map(record.value, bits.round(4).tolist()))


def write_scores(records: Sequence[Record], scores: Ragged, mark: str) -> None:
    record.set_field(records, SCORED_BY, [record.value(mark)] * len(records))
    rows = Ragged(scores.values.astype(_TYPE, copy=False), scores.bounds).rows()
    record.set_field(records, SCORES, (record.value(row.view(np.uint8).data) for row in rows))


def drop_scores(records: Sequence[Record]) -> None:
    for fields in records:
        if SCORED_BY in fields:
            del fields[SCORED_BY]
            fields.pop(SCORES, None)


def read_bits(fields: Record) -> float | None:
    """None if it has none."""
    try:
        return msgspec.json.decode(fields[BITS], type=float)
    except (KeyError, msgspec.DecodeError):
        return None


def read_scores(records: Sequence[Record], sizes: Array, mark: str) -> Ragged:
    """Each record's stored scores, given its text's size. Raises if any record is bad."""
    try:
        marks = set(map(bytes, map(itemgetter(SCORED_BY), records)))
        stored = _from_base64(b"[%b]" % b",".join(map(itemgetter(SCORES), records)))
    except KeyError as missing:
        raise BadRecord(f"no {missing} field; run entropy-split --keep_scores bytes") from None
    except (msgspec.DecodeError, UnicodeError):
        raise BadRecord(f"the field {SCORES!r} is not base64") from None
    if marks - {f'"{mark}"'.encode()}:
        raise BadRecord(
            "its stored scores are of another model, score or precision; leave out the flags that "
            "choose those, or score the original text"
        )
    if list(map(len, stored)) != (sizes * _TYPE.itemsize).tolist():
        raise BadRecord(f"{SCORES!r} is not as long as the text; one of them changed after scoring")
    values = np.frombuffer(bytearray().join(stored), _TYPE)
    if not math.isfinite(values.sum()):
        raise BadRecord(f"{SCORES!r} has values that are not finite")
    return Ragged(values, np.append(0, sizes.cumsum()))


def scores_in(fields: Record, size: int, mark: str) -> Array | None:
    return read_scores([fields], np.array([size]), mark).values if SCORED_BY in fields else None


def are_in(source: Source) -> bool:
    """Whether a manifest says that its records have every byte's score."""
    return settings_of(source).get("keep_scores") == "bytes"


def stored_size(sources: Sequence[Source], text_bytes: int | None) -> int | None:
    """How much to sample of these records, to get that much text."""
    return text_bytes * GROWTH if text_bytes and are_in(sources[0]) else text_bytes
