"""Whether stock tools give general-v2's ids, on every document of every corpus."""

import json
import subprocess
import tempfile
from pathlib import Path

import tokenizers

from benchmarks import common, corpora, general, tokenizers_1
from benchmarks.common import Table
from compressor import Tokenizer
from compressor.ids import EOS

# tiktoken drops text that its pattern does not cover.
TIKTOKEN_PATTERN = r"(?<![0-9])[0-9]{1,2}(?=(?:[0-9]{3})*(?![0-9]))|[0-9]{3}|[^\P{N}0-9]+|\P{N}+"
LLAMA_TOKENIZE = Path(__file__).parent.parent / ".venv" / "llama" / "bin" / "llama-tokenize"


def tiktoken_of(tokenizer: Tokenizer):
    import tiktoken

    ranks = {data: number for number, data in enumerate(tokenizer.token_bytes()) if data}
    return tiktoken.Encoding(
        "ours", pat_str=TIKTOKEN_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )


def llama_tokenize(program: str | Path, converted: Path, texts: list[str]) -> list[list[int]]:
    """One call for many texts, with <eos> after each."""
    command = [program, "--model", converted / "model.gguf", "--stdin", "--ids", "--no-bos"]
    joined = "".join(f"{text}<eos>" for text in texts).encode()
    done = subprocess.run([*command, "--no-escape"], input=joined, capture_output=True, check=True)
    found = [[]]
    for number in json.loads(done.stdout):
        if number == EOS:
            found.append([])
        else:
            found[-1].append(number)
    return found[:-1]


def measure() -> Table:
    ours = Tokenizer.load("general-v2")
    texts = [text for name in general.TESTS for text in corpora.texts(name)]
    texts += [text for name in general.SCRIPTS.values() for text in general.declaration(name)]
    expected = [ours.encode(t, add_special_tokens=False, allowed_special="all") for t in texts]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours.save(folder / "saved")
        stored = (folder / "saved" / "tokenizer.json").read_text()
        common.run("convert", "--input_file", "general-v2", "--output_dir", folder / "gguf",
                   "--format", "gguf")  # fmt: skip
        older, newer = tokenizers.Tokenizer.from_str(stored), tokenizers_1.compiled(stored)
        found = {
            "`tokenizers` 0.23": [one.ids[1:] for one in older.encode_batch_fast(texts)],
            "`tokenizers` 1.0": [newer.encode(text).ids[1:] for text in texts],
            "tiktoken": list(map(tiktoken_of(ours).encode_ordinary, texts)),
            "`llama-tokenize`": llama_tokenize(LLAMA_TOKENIZE, folder / "gguf", texts),
        }
    rows = []
    for tool, theirs in found.items():
        same = sum(one.tolist() == other for one, other in zip(expected, theirs, strict=True))
        rows.append((tool, f"{same:,} of {len(texts):,}", f"{common.size(texts) / 1e6:.0f} MB"))
    return Table(("Tool", "Documents with our ids", "Text"), rows)
