"""Texts that are no files."""

import os

import datasets
import pytest
from torch.utils.data import DataLoader

from compressor import Codec, CompressorError, Splitter
from compressor.data import CompressedDataset
from tests.helpers import DATA, TEXTS, stored_texts

SOME = [f"{number} {TEXTS[number % 40][:90]}" for number in range(600)]


def table():
    return datasets.Dataset.from_dict({"id": list(range(len(SOME))), "content": SOME})


KINDS = {
    "list": lambda: SOME,
    "dataset": table,
    "torch format": lambda: table().with_format("torch"),
    "stream": lambda: table().to_iterable_dataset(num_shards=3).map(lambda row: row),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_text_is_coded_once_by_some_worker(kind):
    found = []
    for rank in range(2):
        dataset = CompressedDataset(KINDS[kind](), None, rank=rank, world_size=2)
        samples = list(DataLoader(dataset, None, num_workers=2))
        found += ["".join(dataset.decode(sample["input_ids"])) for sample in samples]
        assert len(samples) > 200
    assert sorted(found) == sorted(SOME)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_resumes_and_weights_mix(kind, corpus):
    def make():
        return CompressedDataset([KINDS[kind](), corpus], 64, weights=[1, 1], recipe="general-v2")

    dataset, resumed = make(), make()
    samples = iter(dataset)
    for _ in range(30):
        next(samples)
    resumed.load_state_dict(dataset.state_dict())
    assert [s["labels"].tolist() for s in resumed] == [s["labels"].tolist() for s in samples]


def test_the_users_transform_and_text_key_hold():
    upper = table().with_transform(lambda rows: {"a": [{"b": t.upper()} for t in rows["content"]]})
    assert stored_texts(upper, text_key="a.b") == [text.upper() for text in SOME]


def test_what_is_wrong_is_named():
    with pytest.raises(CompressorError, match="the given texts, row 2: 'text' is null"):
        stored_texts(["some words\n", None])
    with pytest.raises(CompressorError, match=r"row 1: no 'text' .* 'body' \(a string"):
        stored_texts(table().rename_column("content", "body"))
    with pytest.raises((CompressorError, FileNotFoundError), match=r"my data/a\.jsonl"):
        CompressedDataset(["my data/a.jsonl"])


@pytest.mark.parametrize(
    ("paths", "said"),
    [
        ([["a.jsonl", "b.jsonl"], "c.jsonl"], "could be a path or a text"),
        ([["gone", "in"]], "'in' could be a path"),
        ([["s3://bucket/folder"]], "could be a path"),
        (["a.jsonl\n", "b.jsonl\n"], "could be a path"),
        (["in/chunk.1.jsonl", "my notes.txt"], "my notes.txt does not exist"),
        (["my notes", "other notes"], "if it is a text"),
    ],
)
def test_names_never_become_documents(paths, said, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CompressorError, match=said):
        CompressedDataset(paths)


@pytest.mark.parametrize(
    "texts", [["import os\n", "A few words."], ["a.txt", "Two\nlines"], [b"a.txt"]]
)
def test_what_is_surely_text_is_read(texts):
    assert stored_texts(texts) == [os.fsdecode(text) for text in texts]
    assert stored_texts([["ACGT", "A few words."]]) == ["ACGT", "A few words."]


def test_a_splitter_brings_its_models_codes(corpus):
    model = DATA / "format-4" / "model"
    for source in (SOME, corpus):
        dataset = CompressedDataset(source, splitter=Splitter.load(model))
        assert dataset.codec.fingerprint == Codec.load(model).fingerprint
