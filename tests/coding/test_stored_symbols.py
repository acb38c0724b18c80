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
