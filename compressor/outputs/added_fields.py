"""The fields we add to a record, and reading them back. Importing it loads no Numba."""

import zlib
from collections.abc import Collection, Sequence
from operator import itemgetter

import msgspec
import numpy as np

from compressor.errors import BadRecord
from compressor.kernels.arrays import Array, Ragged
from compressor.records import record
from compressor.records.record import Record

SEGMENTS, DROPPED = "entropy_segments", record.DROPPED
TRAINER_KEYS = ("text", "content")
_from_base64 = msgspec.json.Decoder(list[bytes]).decode


class Dropped(msgspec.Struct, omit_defaults=True):
    """Stands where the text stood; or at the end, if null stands there inside another field."""

    key: str
    bytes: int
    crc32: int
    nested: bool = False


def write_segments(records: Sequence[Record], starts: Ragged, sizes: Array) -> None:
    from compressor.kernels import packing

    stored = Ragged(*packing.write_lengths(*starts, sizes))
    record.set_field(records, SEGMENTS, record.raw_values(stored))


def read_each_segments(records: Sequence[Record], sizes: Array) -> Ragged:
    """The starts of each record, whose text has that size. Raises if any record is bad."""
    from compressor.kernels import packing

    try:
        stored = b",".join(map(itemgetter(SEGMENTS), records))
        packed = Ragged.of_texts(_from_base64(b"[%b]" % stored))
    except KeyError:
        raise BadRecord(
            f"no {SEGMENTS!r} field; run entropy-split first, or do both with `entropy-window run`"
        ) from None
    except (msgspec.DecodeError, UnicodeError):
        raise BadRecord(f"the field {SEGMENTS!r} is not base64") from None
    starts, bounds, fits = packing.read_lengths(*packed, sizes)
    if not fits:
        raise BadRecord(f"{SEGMENTS!r} does not fit the text; one of them changed after the split")
    return Ragged(starts, bounds)


def read_segments(fields: Record, size: int) -> Array:
    return read_each_segments([fields], np.array([size])).values


def read_symbols(fields: Record, bits: int, pack_bits: int | None = None) -> Array:
    from compressor.coding import stored_symbols

    stored = record.string(fields, stored_symbols.name(bits))
    return stored_symbols.read(stored, bits, stored_symbols.choose_pack_bits(bits, pack_bits))


def offer_text(fields: Record, key: str) -> None:
    """Put the text where the trainer looks: it reads `text` if there is one, else `content`."""
    seen = next((name for name in TRAINER_KEYS if name in fields), None)
    text = record.value_at(fields, key)
    if text is not None and (seen is None or (seen == "content" and key != "content")):
        fields["text"] = text
    elif seen not in (None, key) and fields["text"] != text:
        raise BadRecord(
            f"the trainer would take the field 'text' for the text, not {key!r}; rename that "
            "field, or pass --drop_text"
        )


def has_one_text(names: Collection[str], key: str) -> bool:
    """Whether, among fields of these names, only `key` could be taken for the text or its copy."""
    rivals = {name for name in names if name.lower() in TRAINER_KEYS} - {key}
    return not rivals or (key == "text" and rivals == {"content"})


def ends_in_copy(fields: Record, text_key: str | None) -> bool:
    """Whether the last field is a `text` that `offer_text` would add to the others."""
    if next(reversed(fields), None) != "text":
        return False
    wanted = ("text", "content") if text_key is None else (text_key.lower(),)
    copied = (name for name in fields if name.lower() in wanted and name not in TRAINER_KEYS)
    is_nested = text_key is not None and text_key not in fields
    inside = record.value_at(fields, text_key) if text_key and is_nested else None
    return fields["text"] in (inside, *(fields[name] for name in copied))


def drop_text(fields: Record, key: str, text: bytes) -> Record:
    note = record.value(Dropped(key, len(text), zlib.crc32(text), key not in fields))
    if key in fields:
        return _replaced(fields, key, DROPPED, note)
    emptied = record.with_value_at(fields, key, record.value(None))
    return _replaced({**emptied, key: note}, key, DROPPED, note)


def restore_text(fields: Record, text: bytes) -> Record:
    if (note := dropped(fields)) is None:
        return fields
    if note.nested:
        rest = {name: value for name, value in fields.items() if name != DROPPED}
        return record.with_value_at(rest, note.key, record.value(text.decode()))
    return _replaced(fields, DROPPED, note.key, record.value(text.decode()))


def dropped(fields: Record) -> Dropped | None:
    try:
        return msgspec.json.decode(fields[DROPPED], type=Dropped) if DROPPED in fields else None
    except (msgspec.DecodeError, UnicodeError):
        raise BadRecord(f"{DROPPED!r} is damaged") from None


def text_size(fields: Record, text_key: str | None) -> int:
    note = dropped(fields)
    return len(record.text_of(fields, text_key)) if note is None else note.bytes


def check_text(text: bytes, fields: Record, text_key: str | None) -> bytes:
    if (note := dropped(fields)) is None:
        same, what = text == record.text_of(fields, text_key), "text"
    else:
        same, what = (len(text), zlib.crc32(text)) == (note.bytes, note.crc32), "checksum"
    if not same:
        raise BadRecord(
            f"the codes do not decode to the record's {what}: the record is damaged, or the "
            "codebook is not the one that made it"
        )
    return text


def _replaced(fields: Record, old: str, new: str, value: msgspec.Raw) -> Record:
    if new in fields:
        raise BadRecord(f"the record has both {old!r} and {new!r}")
    return dict((new, value) if key == old else (key, kept) for key, kept in fields.items())
