"""Text to Megatron shards, beside the same job with a BPE.

python -m benchmarks.exporting LIBRARY TOKENIZER_JSON SOURCE FOLDER   is the peers' job
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from compressor.exporting.writers import Megatron

COPIES = 20


def peer(library: str, tokenizer_file: str, source: str, folder: str) -> None:
    if library == "tokenizers":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(tokenizer_file)

        def encode(texts):
            return [np.array(e.ids, np.uint16) for e in tokenizer.encode_batch_fast(texts)]
    else:
        import awkward
        import gigatoken

        tokenizer = gigatoken.Tokenizer(tokenizer_file)

    writer = Megatron(Path(folder) / "shard", np.dtype("<u2"), "")
    with open(source, "rb") as lines:
        while texts := [msgspec.json.decode(line)["text"] for line in islice(lines, 1000)]:
            if library == "tokenizers":
                coded = encode(texts)
                writer.add(np.concatenate(coded), np.array(list(map(len, coded))))
            else:
                coded = tokenizer.encode_batch(texts)
                ids = awkward.to_numpy(awkward.flatten(coded)).astype(np.uint16)
                writer.add(ids, awkward.to_numpy(awkward.num(coded)))
    writer.finish()


def measure():
    from benchmarks import common, learning, peers

    source, size = common.repeated(COPIES), COPIES * common.size(common.texts())
    with tempfile.NamedTemporaryFile(suffix=".json") as bpe:
        peers.bpe("python-regex", "regex", learning.training_texts).save(bpe.name)

        def by_peer(library: str) -> None:
            with tempfile.TemporaryDirectory() as out:
                program = [sys.executable, "-m", "benchmarks.exporting"]
                common.run(library, bpe.name, source, out, program=program)

        flags = ["--recipe", "general-v1", "--format", "megatron"]
        took = common.in_turn(3, {
            "`export --recipe general-v1`": lambda: common.stage("export", source, *flags),
            "`tokenizers`": lambda: by_peer("tokenizers"),
            "gigatoken, whose cache sees each document 20 times": lambda: by_peer("gigatoken"),
        })  # fmt: skip
    ours = next(iter(took.values()))
    rows = [(name, common.rate(size / own), f"{own / ours:.2f}") for name, own in took.items()]
    return common.Table(("Job", "Rate", "Time, as a multiple of ours"), rows)


if __name__ == "__main__":
    peer(*sys.argv[1:])
