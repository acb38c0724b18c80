"""An output folder's codebook: published once by whoever is first, and used by all."""

import logging
from contextlib import suppress
from pathlib import Path

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.outputs import inputs
from compressor.records.files import is_url

log = logging.getLogger(__name__)


def existing(request: codebooks.Request, folder: Path) -> ArrayFile | None:
    """The folder's codebook of this width, which must be the one asked for."""
    path = codebooks.in_output(folder, request.bits)
    if not path.exists():
        return None
    found = codebooks.read(path)
    if not request.met_by(found):
        source = found.about["source"]
        changed = " and ".join(
            key for key, value in request.identity.items() if source.get(key) != value
        )
        raise CompressorError(
            f"{folder} already holds a {request.bits}-bit codebook, and the {changed} changed; "
            "use another --output_dir, or pass --overwrite"
        )
    return found


def settle(request: codebooks.Request, folder: Path, overwrite: bool) -> ArrayFile:
    """Nobody waits for anybody: each process builds, so one that dies blocks no other."""
    path, stale = codebooks.in_output(folder, request.bits), None
    with suppress(FileNotFoundError):
        stale = storage.file_digest(path) if overwrite else None
    try:
        if (found := existing(request, folder)) is not None:
            return found
        stale = None
    except (CompressorError, FileNotFoundError):
        if not overwrite:
            raise
    own = request.obtain()
    if stale is not None:
        # The new name comes from the old content, so of many processes only one can rename.
        with suppress(OSError):
            path.parent.rename(f"{path.parent}.replaced-{stale[:12]}")
            log.warning("Replaced %s; outputs made with the old one must be redone", path)
    publish(own, folder)
    found = existing(request, folder)
    if found is None:
        raise CompressorError(f"{path} is missing, and cannot be written; remove {path.parent}")
    return found


def publish(codebook: ArrayFile, folder: Path) -> None:
    path = codebooks.in_output(folder, codebook.about["bits"])
    folder.mkdir(parents=True, exist_ok=True)
    with storage.first_folder(path.parent) as staged:
        codebook.write(staged / path.name)


def behind(label: str, named: str | None = None, bits: int | None = None) -> ArrayFile:
    """The codebook that decodes an output: the named one, or the one in its folder."""
    made = next((manifest for _, manifest in inputs.own_pieces(label)), None)
    if made is not None:
        require(made.codebook, f"{label} holds no codes: it is the output of {made.job.stage}")
    require(named or not is_url(label), f"pass --codebook: {label} is not in a local folder")
    codebook = codebooks.named(named or Path(label).parent, bits or (made and made.bits) or None)
    if made is not None:
        require(
            made.codebook == codebook.fingerprint,
            f"{label} was made with the codebook {str(made.codebook)[:12]}, but {codebook.path} is "
            f"{codebook.fingerprint[:12]}; pass the right one as --codebook",
        )
    return codebook
