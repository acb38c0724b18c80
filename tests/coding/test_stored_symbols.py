import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor.coding import stored_symbols
from compressor.kernels import packing
from tests.helpers import DATA

VECTORS = json.loads((DATA / "trainer-vectors.json").read_text())["fields"]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_fields_match_the_trainers(vector):
    sizes = vector["window_bits"], vector["pack_bits"]
    assert stored_symbols.read(vector["field"], *sizes).tolist() == vector["symbols"]
    assert (
        stored_symbols.write(np.array(vector["symbols"], np.int64), *sizes).decode()
        == vector["field"]
    )


def test_default_pack_bits():
    assert [stored_symbols.choose_pack_bits(b) for b in (8, 20, 21, 23, 24, 32, 64)] == [
        8,
        20,
        7,
        1,
        12,
        16,
        16,
    ]


@given(st.lists(st.integers(1, 70_000), max_size=20))
def test_segment_lengths_round_trip(lengths):
    *starts, size = np.cumsum([0, *lengths]).tolist()
    packed = packing.pack_lengths(np.array(starts, np.int64), size)
    found, fits = packing.unpack_lengths(packed, size)
    assert fits and found.tolist() == starts
    assert not packing.unpack_lengths(packed, size + 1)[1]


@given(st.sampled_from([8, 12, 16, 20]), st.lists(st.lists(st.integers(0, 2**20), max_size=9)))
def test_fields_written_together_follow_the_format(bits, batch):
    batch = [[s % (256 + 2**bits) if s % 3 else s % 256 for s in own] for own in batch]
    symbols, bounds = np.array(sum(batch, []), np.int64), np.cumsum([0, *map(len, batch)])  # noqa: RUF017
    width = (bits + 7) // 8
    for own, field in zip(
        batch, stored_symbols.write_each(symbols, bounds, bits, bits), strict=True
    ):
        values = []
        for s in own:
            code = b"" if s < 256 else (s - 256 << 8 * width - bits).to_bytes(width)
            values += [256 + byte for byte in code] or [s]
        number = sum(value << 9 * place for place, value in enumerate(values))
        packed = number.to_bytes((9 * len(values) + 7) // 8, "little")
        assert json.loads(bytes(field)) == base64.b64encode(packed).decode()
