"""Merge and verify one output of a launch, and note that so that a second launch need not."""

from typing import TYPE_CHECKING

from compressor.outputs import merge
from compressor.outputs.contents import Contents, DataFile
from compressor.outputs.layout import LOGS
from compressor.outputs.manifest import Counts
from compressor.outputs.output_folder import OutputFolder

if TYPE_CHECKING:
    from compressor.corpus.verify import Verifier


def merge_and_verify(folder: OutputFolder, name: str, verifier: "Verifier") -> Counts:
    merged = merge.merge(folder, folder.output(name))
    if not _is_verified(folder, name, merged):
        seen = _identity(merged)
        verifier.verify(str(merged.stored.path))
        folder.write_note(f"{name}.verified", seen)
    return merged.manifest.counts


def is_finished(folder: OutputFolder, name: str) -> bool:
    output = folder.output(name)
    if output.parts_folder.exists() or (merged := Contents(output).merged) is None:
        return False
    return not merged.fault() and _is_verified(folder, name, merged)


def _is_verified(folder: OutputFolder, name: str, merged: DataFile) -> bool:
    mark = folder.path / LOGS / f"{name}.verified"
    return mark.exists() and mark.read_bytes() == _identity(merged)


def _identity(merged: DataFile) -> bytes:
    return f"{merged.manifest.content.sha256} {merged.stored.path.stat().st_mtime_ns}".encode()
