"""Our own parsers either refuse damaged input clearly, or read it as it was."""

import base64
import json
import random

import numpy as np
import pytest

from compressor import Codec, CompressorError
from compressor.arrayfile import ArrayFile
from compressor.coding import stored_symbols
from compressor.outputs import manifest
from compressor.records import record
from tests.helpers import DATA

STORED = DATA / "format-1"


def mutations(data, count, focus=None):
    rng = random.Random(0)
    for _ in range(count):
        changed, at = bytearray(data), rng.randrange(rng.choice([len(data), focus or len(data)]))
        kind = rng.randrange(4)
        if kind == 0:
            changed[at] ^= 1 << rng.randrange(8)
        elif kind == 1:
            del changed[at : at + rng.choice([1, 9, len(data)])]
        else:
            changed[at : at + kind - 2] = bytes([rng.choice(b'{}[]":,\\0919e-. \xff')])
        yield bytes(changed)


@pytest.mark.parametrize(("bits", "pack_bits"), [(8, 8), (12, 12), (16, 16), (20, 10), (64, 16)])
def test_field(bits, pack_bits):
    symbols = np.array([65, *[256 + 77] * (bits // pack_bits)] * 9)
    refused = 0
    for packed in mutations(base64.b64decode(stored_symbols.write(symbols, bits, pack_bits)), 2000):
        text = base64.b64encode(packed)
        try:
            read = stored_symbols.read(text, bits, pack_bits)
        except CompressorError:
            refused += 1
        else:
            assert stored_symbols.write(read, bits, pack_bits) == text
    assert 0 < refused < 2000


def test_manifest(tmp_path):
    path = STORED / "chunk.1.jsonl.manifest.json"
    original = manifest.read(path, manifest.Manifest)
    for data in mutations(path.read_bytes(), 1500):
        (tmp_path / "m").write_bytes(data)
        try:
            assert manifest.read(tmp_path / "m", manifest.Manifest) == original
        except CompressorError as problem:
            assert "damaged" in str(problem)


def test_codebook(tmp_path):
    path = STORED / "codebook-ow12" / "codebook.safetensors"
    original = Codec.load(path).fingerprint
    for number, data in enumerate(mutations(path.read_bytes(), 600, focus=700)):
        (file := tmp_path / str(number)).write_bytes(data)
        try:
            assert Codec.load(file).fingerprint == original
        except CompressorError as problem:
            assert "damaged" in str(problem)
        file.unlink()


@pytest.mark.parametrize("name", ["slots", "slot_symbols", "offsets"])
def test_a_codebook_with_a_true_fingerprint_and_a_wild_index(name, tmp_path):
    good = ArrayFile.read(STORED / "codebook-ow12" / "codebook.safetensors")
    wild = good.arrays[name].copy()
    wild[300] = 2**32 - 1
    ArrayFile.of(good.about, good.arrays | {name: wild}).write(tmp_path / "wild")
    with pytest.raises(CompressorError, match="not a consistent codebook"):
        Codec.load(tmp_path / "wild")


def test_records_are_read_as_the_standard_parser_reads_them():
    line = rb'{"a": [1, {"b": "}:\\"}], "text": "q\"\u00e9\n", "n": -1.5e3, "t": null, "f": NaN}'
    for source in (line, line.replace(b"NaN", b"1")):
        for data in mutations(source, 3000):
            try:
                expected = json.loads(data.decode())
            except ValueError:
                expected = None
            try:
                found = json.loads(record.render([record.parse(data)]))
            except CompressorError as problem:
                assert not isinstance(expected, dict) or "name" in str(problem), data
            else:
                assert repr(found) == repr(expected), data
