"""An output folder's codebooks, found by their fingerprints.

The declared one is in `codebook-ow<bits>/`. Those that it replaced are kept beside it under longer
names, for the outputs that they made.
"""

from collections.abc import Iterator
from pathlib import Path

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.outputs.manifest import Manifest
from compressor.outputs.output_folder import OutputFolder


def publish(codebook: ArrayFile, place: Path) -> None:
    with storage.first_folder(place) as staged:
        codebook.write(staged / codebooks.FILE_NAME)


def intact(path: Path) -> ArrayFile | None:
    try:
        return codebooks.read(path)
    except (CompressorError, FileNotFoundError):
        return None


def held(folder: Path, bits: int) -> Iterator[ArrayFile]:
    """The intact codebooks of this width that a folder's outputs may have, the usual one first."""
    for home in reversed(OutputFolder(folder).lineage()):
        yield from filter(None, [intact(codebooks.in_output(home.path, bits))])
        for name in sorted(storage.names_in(home.path)):
            if name.startswith(f"codebook-ow{bits}.") and not name.endswith(".safetensors"):
                yield from filter(None, [intact(home.path / name / codebooks.FILE_NAME)])


def place_of(folder: Path, bits: int, fingerprint: str) -> Path:
    """Where a codebook of this folder's outputs is, or should be."""
    found = (
        codebook.path for codebook in held(folder, bits) if codebook.fingerprint == fingerprint
    )
    return next(found, None) or codebooks.in_output(home_of(folder), bits).absolute()


def home_of(folder: Path) -> Path:
    """The nearest of a folder and those above it that has codebooks, or else the one that
    should."""
    homes = [home.path for home in OutputFolder(folder).lineage()]
    return next((home for home in homes[:-1] if codebooks.present(home)), homes[-1])


def of_output(
    path: Path, manifest: Manifest | None, named: str | None = None, bits: int | None = None
) -> ArrayFile:
    """The codebook that decodes an output: the named one, or the one in its folder.

    Without a manifest nothing says that it is the right one, so the caller must check each record
    against its text.
    """
    if manifest is None:
        return codebooks.named(named or home_of(path.parent), bits)
    if manifest.codebook is None or manifest.bits is None:
        raise CompressorError(f"{path} holds no codes: it is the output of {manifest.job.stage}")
    place = named or place_of(path.parent, manifest.bits, manifest.codebook)
    codebook = codebooks.named(place, bits or manifest.bits)
    require(
        manifest.codebook == codebook.fingerprint,
        f"{path} was made with the codebook {manifest.codebook[:12]}, but {codebook.path} is "
        f"{codebook.fingerprint[:12]}; pass the right one as {option('codebook')}",
    )
    return codebook
