import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compressor import CompressorError
from compressor.coding import stored_symbols
from compressor.kernels.arrays import Ragged
from compressor.outputs import added_fields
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


@given(st.lists(st.lists(st.integers(1, 70_000), max_size=20), min_size=1, max_size=4))
def test_segment_lengths_round_trip(batch):
    edges = [np.cumsum([0, *lengths]) for lengths in batch]
    starts, sizes = [row[:-1] for row in edges], np.array([row[-1] for row in edges])
    records = [{} for _ in batch]
    added_fields.write_segments(records, Ragged.of_integers(starts), sizes)
    assert all(map(np.array_equal, added_fields.read_each_segments(records, sizes).rows(), starts))
    sizes[-1] += 1
    with pytest.raises(CompressorError, match="does not fit"):
        added_fields.read_each_segments(records, sizes)


@given(st.sampled_from([8, 12, 16, 20]), st.lists(st.lists(st.integers(0, 2**20), max_size=9)))
def test_fields_written_together_follow_the_format(bits, batch):
    batch = [[s % (256 + 2**bits) if s % 3 else s % 256 for s in own] for own in batch]
    symbols, bounds = np.array(sum(batch, []), np.int64), np.cumsum([0, *map(len, batch)])  # noqa: RUF017
    width = (bits + 7) // 8
    for own, field in zip(
        batch, stored_symbols.write_each(Ragged(symbols, bounds), bits, bits).rows(), strict=True
    ):
        values = []
        for s in own:
            code = b"" if s < 256 else (s - 256 << 8 * width - bits).to_bytes(width)
            values += [256 + byte for byte in code] or [s]
        number = sum(value << 9 * place for place, value in enumerate(values))
        packed = number.to_bytes((9 * len(values) + 7) // 8, "little")
        assert json.loads(bytes(field)) == base64.b64encode(packed).decode()
