"""Symbols are never read with the wrong codebook."""

import functools
import http.server
import pickle
import shutil
import threading

import fsspec
import numpy as np
import pytest

from compressor import Codec, CompressorError, Splitter, Tokenizer
from compressor.analysis import Study
from compressor.data import CompressedDataset
from tests.helpers import (
    DATA,
    NO_MODEL,
    TEXTS,
    RangeHandler,
    read_jsonl,
    records,
    stored_texts,
    texts_of,
    write_jsonl,
)

GENERAL = ["--recipe", "general-v1"]


@pytest.fixture(params=["file", "memory", "http"])
def url_of(request, tmp_path):
    """The URL of a folder under tmp_path, as it is now."""

    def upload(folder):
        fsspec.filesystem("memory").put(f"{folder}/", f"{folder}/", recursive=True)
        return f"memory:/{folder}"

    if request.param != "http":
        yield upload if request.param == "memory" else lambda folder: f"file://{folder}"
        return
    handler = functools.partial(RangeHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda folder: f"http://127.0.0.1:{server.server_port}/{folder.relative_to(tmp_path)}"
        server.shutdown()


@pytest.mark.parametrize("count", [1, 2])
def test_an_output_opens_by_url(count, url_of, ew, corpus, out, tmp_path):
    for index in range(count):
        ew("run", "--input_file", corpus, "--output_dir", out, *GENERAL,
           "--process_id", index, "--num_processes", count)  # fmt: skip
    url, general = url_of(out), Tokenizer.load("general-v1")
    for name in (url, f"{url}/{corpus.name}"):
        assert stored_texts(name) == texts_of(records())
        assert pickle.loads(pickle.dumps(Codec.load(name))).fingerprint == general.codec.fingerprint
        assert Tokenizer.load(name).fingerprint == general.fingerprint
    assert Study.load(url).codec.coder.finds_cuts and Splitter.load(url).is_implied_by(
        general.codec
    )
    assert "no manifest" not in ew("verify", "--input_file", url)
    ew("decompress", "--input_file", url, "--output_dir", tmp_path / "back")
    assert read_jsonl(tmp_path / "back" / corpus.name) == records()


def test_two_codebooks_by_url_are_refused(url_of, ew, corpus, tmp_path):
    for name, flags in (("a", GENERAL), ("b", NO_MODEL)):
        ew("run", "--input_file", corpus, "--output_dir", tmp_path / name, *flags)
    with pytest.raises(CompressorError, match="another codebook"):
        CompressedDataset([url_of(tmp_path / "a"), url_of(tmp_path / "b")])


def test_a_stored_model_comes_by_url(url_of, tmp_path, monkeypatch):
    monkeypatch.setenv("ENTROPY_WINDOW_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(DATA / "format-2" / "model-out", tmp_path / "out")
    here, there = Tokenizer.load(folder), Tokenizer.load(url_of(folder))
    assert there.encode(TEXTS[0][:200]).tolist() == here.encode(TEXTS[0][:200]).tolist()


@pytest.mark.parametrize("drop", [[], ["--drop_text"]])
def test_a_file_without_its_codebook_is_refused(drop, ew, corpus, out, tmp_path):
    ew("run", "--input_file", corpus, "--output_dir", out, *GENERAL, *drop)
    (tmp_path / "copy").mkdir()
    copy = shutil.copy(out / corpus.name, tmp_path / "copy")
    for read in (stored_texts, Study.load):
        with pytest.raises(CompressorError, match=r"line 2: .*put its codebook-ow16 folder beside"):
            read(copy)
    assert stored_texts(copy, recipe="general-v1") == texts_of(records())
    shutil.copytree(out / "codebook-ow16", tmp_path / "copy" / "codebook-ow16")
    assert stored_texts(copy) == texts_of(records())


def test_files_of_two_codebooks_joined_by_hand_are_refused(ew, corpus, tmp_path):
    for name, flags in (("a", NO_MODEL), ("b", GENERAL)):
        ew("run", "--input_file", corpus, "--output_dir", tmp_path / name, *flags)
    rows = [row for name in "ab" for row in read_jsonl(tmp_path / name / corpus.name)]
    with pytest.raises(CompressorError, match="line 42: the codes do not decode"):
        stored_texts(write_jsonl(tmp_path / "joined.jsonl", rows))


def test_a_swapped_codebook_is_refused(ew, corpus, out):
    ew("run", "--input_file", corpus, "--output_dir", out, *NO_MODEL)
    Codec.load("general-v1").codebook.write(out / "codebook-ow16" / "codebook.safetensors")
    for load in (Codec.load, Tokenizer.load, CompressedDataset):
        with pytest.raises(CompressorError, match="was made with the codebook"):
            load(out)


@pytest.mark.parametrize("started", [False, True])
def test_an_output_that_is_replaced_under_a_dataset_is_refused(started, ew, corpus, out):
    command = ["run", "--input_file", corpus, "--output_dir", out]
    ew(*command, *NO_MODEL)
    samples = CompressedDataset(out, None, shuffle_bytes=1000)
    if started:
        next(samples := iter(samples))
    ew(*command, *GENERAL, "--overwrite")
    with pytest.raises(CompressorError, match="was replaced" if started else "another codebook"):
        list(samples)


@pytest.mark.parametrize(("bits", "pack_bits", "seq_len"), [(16, 8, 33), (16, 4, 4), (32, 16, 33)])
def test_packing_never_cuts_a_code(bits, pack_bits, seq_len, tmp_path):
    rows = [{"text": text[:150]} for text in TEXTS[:12] if text[:150].isascii()]
    options = {
        "codec": Codec.load(
            compression_model_path="fast-v2", output_window_size=bits, pack_bits=pack_bits
        ),
        "splitter": Splitter.load(segmentation="lines"),
        "compression_rate": 1,
        "shuffle": False,
    }
    dataset = CompressedDataset(write_jsonl(tmp_path / "a.jsonl", rows), seq_len, **options)
    samples = list(dataset)
    decoded = "".join(text for sample in samples for text in dataset.decode(sample["input_ids"]))
    assert decoded == "".join(row["text"] for row in rows)
    pads = [int((sample["labels"] == -100).sum()) for sample in samples[:-1]]
    assert 0 < max(pads) < bits // pack_bits
    with pytest.raises(CompressorError, match="seq_len must be at least"):
        CompressedDataset(tmp_path / "a.jsonl", 1, **options)


@pytest.mark.parametrize("options", [{"pack_bits": 8}, {"output_window_size": 32}])
def test_a_cut_code_is_replaced(options):
    codec = Codec.load(compression_model_path="fast-v2", **options)
    one, two = (codec.encode(text).tolist() for text in ("self", "import"))
    assert len(one) == len(two) == 2
    for symbols, text in (
        ([*one, two[0]], "self\ufffd"),
        ([33, *one, one[0], 33, *two], "!self\ufffd!import"),
        ([one[1], *two, 33], "\ufffdimport!"),
    ):
        assert codec.decode(symbols, errors="replace") == text
        assert codec.decode_batch([one, symbols], "ignore") == ["self", text.replace("\ufffd", "")]
        with pytest.raises(CompressorError, match="leaves a code short"):
            codec.decode(symbols)
    with pytest.raises(CompressorError, match="outside"):
        codec.decode([codec.vocab_size, one[0]], errors="replace")


def test_a_tokenizer_replaces_cut_and_unused_codes():
    tokenizer = Tokenizer.load("general-v1", pack_bits=8)
    ids = tokenizer.encode("import", add_special_tokens=False).tolist()
    assert tokenizer.decode([14, ids[0], 15, 14, *ids, 15]) == "\ufffdimport"
    unused = np.full(2, tokenizer.vocab_size - 1)
    assert tokenizer.decode([*ids, *unused, *ids]) == "import\ufffdimport"
