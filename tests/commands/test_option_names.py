"""A message names a setting as its reader gave it: as a flag, or as a Python argument."""

import pytest

from compressor import Codec, CompressorError, Splitter
from compressor.data import CompressedDataset
from tests.helpers import write_jsonl


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda _: Splitter.load(base_global_quantile=90), "^base_global_quantile must be between"),
        (lambda _: Splitter.load(entropy_model_path="code-v1", chunk_size=999), "^chunk_size=999"),
        (lambda _: Splitter.load(scorer="blt"), "^scorer='blt' needs"),
        (lambda _: Codec.load("fast-v1", output_window_size=99), "^output_window_size must"),
        (lambda data: list(CompressedDataset(data / "a.jsonl")), "name it with text_key$"),
        (lambda data: CompressedDataset(data), "pass exclude='sub'$"),
        (lambda data: CompressedDataset(data, split="test"), r"as in include='test\*'$"),
    ],
)
def test_python_is_told_of_arguments_and_a_command_of_flags(ew, tmp_path, out, call, said):
    write_jsonl(tmp_path / "data" / "a.jsonl", [{"body": "a"}])
    write_jsonl(tmp_path / "data" / "sub" / "b.jsonl", [{"body": "b"}])
    assert "--exclude sub" in ew.refuses(
        "run", "--input_file", tmp_path / "data", "--output_dir", out
    )
    with pytest.raises(CompressorError, match=said) as raised:
        call(tmp_path / "data")
    assert " --" not in str(raised.value)
