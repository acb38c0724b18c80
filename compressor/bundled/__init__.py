"""Data shipped in the wheel. A released model or recipe never changes: a better one is added."""

from pathlib import Path

DEFAULT_MODEL = "fast-v2"
MODELS = {name: Path(__file__).parent / name for name in ("fast-v2", "fast-v1", "code-v1")}
RECIPES = MODELS | {name: Path(__file__).parent / name for name in ("general-v1", "general-v2")}
CHAT_TEMPLATE = Path(__file__).parent / "chat.jinja"
SAMPLE_TEXT = Path(__file__).parent / "sample.jsonl.gz"
# Regex BPEs, trained on the text of code-v1 and of general-v1.
REFERENCE_BPES = {
    "code BPE": Path(__file__).parent / "reference-bpe.json.gz",
    "general BPE": Path(__file__).parent / "general-bpe.json.gz",
}
