"""The trainer's field: symbols as base64 of 9-bit values."""

import binascii

import numpy as np

from compressor.errors import CompressorError, require
from compressor.kernels import packing
from compressor.kernels.arrays import Array, Ragged
from compressor.settings import default_pack_bits

PREFIX = "m1_ac_ow"
MAX_PACK_BITS = 32


def name(bits: int) -> str:
    return f"{PREFIX}{bits}"


def choose_pack_bits(bits: int, asked: int | None = None) -> int:
    if asked is None:
        return default_pack_bits(bits)
    require(
        0 < asked <= MAX_PACK_BITS and bits % asked == 0,
        f"pack_bits must divide the window's {bits} bits and be at most {MAX_PACK_BITS}, "
        f"not {asked}",
    )
    return asked


def from_base64(text: str | bytes | memoryview) -> Array:
    try:
        return np.frombuffer(binascii.a2b_base64(text, strict_mode=True), np.uint8)
    except ValueError as problem:
        raise CompressorError(f"the field is not base64: {problem}") from None


def write(symbols: Array, bits: int, pack_bits: int) -> bytes:
    return write_each(Ragged.of_one(symbols), bits, pack_bits).values[1:-1].tobytes()


def write_each(rows: Ragged, bits: int, pack_bits: int) -> Ragged:
    """The field of each row of symbols, as a JSON string."""
    symbols, bounds = rows.values, rows.bounds.copy()
    room = 2 * ((bits + 7) // 8) * len(symbols) + 8 * len(bounds) + 8
    packed, out = np.empty(room, np.uint8), np.empty(room, np.uint8)
    if (bad := packing.write_fields(symbols, bounds, bits, pack_bits, packed, out)) >= 0:
        raise CompressorError(
            f"symbol {symbols[bad]} at index {bad} is outside 0 to {255 + 2**pack_bits}, or leaves "
            f"a code short of its {bits // pack_bits} symbols"
        )
    return Ragged(out[: bounds[-1]], bounds)


def read(text: str | bytes | memoryview, bits: int, pack_bits: int) -> Array:
    symbols, bad = packing.unpack(from_base64(text), bits, pack_bits)
    if bad >= 0:
        raise CompressorError(
            f"the field is damaged at value {bad}, or does not hold codes of {bits} bits"
        )
    return symbols


def repack(symbols: Array, bits: int, old: int, new: int) -> Array:
    """The same codes, cut into symbols of another size."""
    return read(write(symbols, bits, old), bits, new)


def window_openers(symbols: Array, per_code: int) -> Array:
    """Which symbols are a raw byte, or the first of a code's `per_code` symbols."""
    is_code = symbols >= 256
    openers: Array = ~is_code | ((is_code.cumsum() - 1) % per_code == 0)
    return openers
