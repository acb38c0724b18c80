"""Data shipped in the wheel. A released model folder never changes: a better one is added."""

from pathlib import Path

DEFAULT_MODEL = Path(__file__).parent / "code-v1"
SAMPLE_TEXT = Path(__file__).parent / "sample.jsonl.gz"
REFERENCE_BPE = Path(__file__).parent / "reference-bpe.json.gz"
