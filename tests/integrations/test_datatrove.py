import pytest
from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from compressor import CompressorError
from compressor.integrations.datatrove import AddSymbols
from tests.helpers import read_jsonl, records, stored_texts, texts_of, write_jsonl


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_step_adds_the_field_that_run_does(workers, ew, tmp_path, out):
    rows = [row for row in records() if row["text"]]  # their reader leaves out empty documents
    write_jsonl(tmp_path / "in" / "a.jsonl", rows[:25])
    write_jsonl(tmp_path / "in" / "b.jsonl", rows[25:])
    steps = [
        JsonlReader(str(tmp_path / "in")),
        AddSymbols("general-v1", batch_size=7),
        JsonlWriter(str(tmp_path / "theirs"), expand_metadata=True, compression=None),
    ]
    logs = str(tmp_path / "logs")
    LocalPipelineExecutor(steps, tasks=2, workers=workers, logging_dir=logs).run()
    ew("run", "--input_file", tmp_path / "in", "--output_dir", out, "--recipe", "general-v1")

    def fields(folder):
        return [
            r["m1_ac_ow16"] for path in sorted(folder.glob("*.jsonl")) for r in read_jsonl(path)
        ]

    assert fields(tmp_path / "theirs") == fields(out) and len(fields(out)) == len(rows)
    assert stored_texts(tmp_path / "theirs", recipe="general-v1") == texts_of(rows)
    export = ["export", "--input_file", tmp_path / "theirs", "--output_dir", tmp_path / "x"]
    assert f"{len(rows)} documents" in ew(*export, "--format", "bin", "--recipe", "general-v1")


def test_faults_are_named():
    with pytest.raises(CompressorError, match="does not exist"):
        AddSymbols("general")
    with pytest.raises(CompressorError, match=r"document x/7: .* lone surrogate"):
        list(AddSymbols("general-v1").run([Document("\ud800", "x/7")]))
