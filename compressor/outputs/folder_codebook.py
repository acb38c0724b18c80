"""An output folder's codebooks: published once by whoever is first, and found by fingerprint.

Each width has one in the usual place. A job that overwrites with another adds it as a spare, which
takes the usual place only when no output needs the old one.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from compressor import storage
from compressor.arrayfile import ArrayFile
from compressor.coding import codebooks
from compressor.errors import CompressorError, require
from compressor.option_names import option
from compressor.outputs.contents import Contents
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Manifest
from compressor.outputs.output_folder import OutputFolder


def existing(request: codebooks.Request, folder: OutputFolder, may_add: bool) -> ArrayFile | None:
    """The folder's codebook that was asked for. Unless `may_add`, any other is refused."""
    if may_add:
        return next((found for found in _held(folder, request.bits) if request.met_by(found)), None)
    path = codebooks.in_output(folder.path, request.bits)
    if not path.exists():
        return None
    found = codebooks.read(path)
    if not request.met_by(found):
        source = found.about["source"]
        changed = [key for key, value in request.identity.items() if source.get(key) != value]
        changed = changed or ["fuzzy"]
        raise CompressorError(
            f"{folder.path} already holds a {request.bits}-bit codebook, and the "
            f"{' and '.join(changed).replace('fuzzy', 'choice of --fuzzy')} changed; "
            "use another --output_dir, or pass --overwrite"
        )
    return found


def settle(request: codebooks.Request, folder: OutputFolder, may_add: bool) -> ArrayFile:
    """The folder's codebook for this request, built and published if there is none. Nobody waits
    for anybody: each process builds, so one that dies blocks no other."""
    if (found := existing(request, folder, may_add)) is not None:
        return found
    codebook, place = request.obtain(), codebooks.in_output(folder.path, request.bits).parent
    publish(codebook, place)
    if (found := existing(request, folder, may_add)) is None and may_add:
        # Its name comes from the request, so that all of the job's processes race for the same one.
        place = place.with_name(f"{place.name}.for-{storage.digest(request.identity)[:12]}")
        with suppress(FileNotFoundError):
            path = place / codebooks.FILE_NAME
            mark = storage.file_digest(path)[:12]
            if _intact(path) is None:
                folder.set_aside(place, mark)
        publish(codebook, place)
        found = existing(request, folder, may_add)
    if found is None:
        raise CompressorError(f"{place} holds no codebook, and cannot be written; remove it")
    return found


def publish(codebook: ArrayFile, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    with storage.first_folder(place) as staged:
        codebook.write(staged / codebooks.FILE_NAME)


def promote(folder: OutputFolder) -> None:
    """Where all outputs of a width use one spare codebook, give it the usual place."""
    spares = (name for name in storage.names_in(folder.path) if name.startswith("codebook-ow"))
    widths = {name.partition(".")[0].removeprefix("codebook-ow") for name in spares if "." in name}
    for bits in map(int, filter(str.isdecimal, widths)):
        place = codebooks.in_output(folder.path, bits)
        with suppress(CompressorError, FileNotFoundError):
            mark = storage.file_digest(place)[:12] if place.exists() else None
            usual, used = _intact(place), set()
            for _, manifest in manifests(folder):
                if manifest.bits == bits:
                    used.add(manifest.codebook)
                if usual is not None and usual.fingerprint in used:
                    break
            else:
                new = next((c.path for c in _held(folder, bits) if {c.fingerprint} == used), None)
                may_be_needed = usual is not None and folder.loose_files()
                if new is not None and new != place.absolute() and not may_be_needed:
                    if mark is not None:
                        folder.set_aside(place.parent, mark)
                    folder.put_in_place(new.parent, place.parent)


def manifests(folder: OutputFolder) -> Iterator[tuple[Output, Manifest]]:
    """Each output's current manifest, and also that of a merged file which it is replacing.

    The last output comes first: while a folder is overwritten, it is the last to change.
    """
    for output in reversed(folder.outputs()):
        now = Contents(output)
        with suppress(CompressorError):  # `verify` tells of a damaged one
            if (manifest := now.any_manifest()) is not None:
                yield output, manifest
            if now.merged is not None and now.merged.manifest is not manifest:
                yield output, now.merged.manifest


def place_of(path: Path, manifest: Manifest) -> Path:
    """Where the codebook of an output is, or should be."""
    homes, bits = OutputFolder(path.parent).lineage(), manifest.bits or 0
    usual = codebooks.in_output(homes[-1].path, bits)
    if storage.is_local(usual):  # reading it again is free, and listing a large folder is not
        if (found := _intact(usual)) and found.fingerprint == manifest.codebook:
            return usual
    elif not homes[1:] and not _spares(homes[0], bits):
        return usual
    held = (codebook for home in homes for codebook in _held(home, bits))
    return next((c.path for c in held if c.fingerprint == manifest.codebook), None) or usual


def with_fingerprint(folder: OutputFolder, bits: int, fingerprint: str) -> Path | None:
    return next((c.path for c in _held(folder, bits) if c.fingerprint == fingerprint), None)


def home_of(path: Path) -> Path:
    """The nearest folder of an output that has codebooks, or else the one that should."""
    homes = [folder.path for folder in OutputFolder(path.parent).lineage()]
    return next((home for home in homes[:-1] if codebooks.present(home)), homes[-1])


def of_output(
    path: Path, manifest: Manifest | None, named: str | None = None, bits: int | None = None
) -> ArrayFile:
    """The codebook that decodes an output: the named one, or the one in its folder.

    Without a manifest it is only a guess, and the caller must check each record against its text.
    """
    if manifest is None:
        return codebooks.named(named or home_of(path), bits)
    require(manifest.codebook, f"{path} holds no codes: it is the output of {manifest.job.stage}")
    place = place_of(path, manifest)
    codebook = codebooks.named(
        named or (place if place.exists() else home_of(path)), bits or manifest.bits
    )
    require(
        manifest.codebook == codebook.fingerprint,
        f"{path} was made with the codebook {str(manifest.codebook)[:12]}, but {codebook.path} is "
        f"{codebook.fingerprint[:12]}; pass the right one as {option('codebook')}",
    )
    return codebook


def _spares(folder: OutputFolder, bits: int) -> list[Path]:
    names = sorted(storage.names_in(folder.path))
    spares = (name for name in names if name.startswith(f"codebook-ow{bits}."))
    return [folder.path / n / codebooks.FILE_NAME for n in spares if not n.endswith(".safetensors")]


def _held(folder: OutputFolder, bits: int) -> Iterator[ArrayFile]:
    """The intact ones, the usual one first and again last: a spare may be promoted meanwhile."""
    usual = codebooks.in_output(folder.path, bits)
    yield from filter(None, [_intact(usual)])
    yield from filter(None, map(_intact, [*_spares(folder, bits), usual]))


def _intact(path: Path) -> ArrayFile | None:
    try:
        return codebooks.read(path)
    except (CompressorError, FileNotFoundError):
        return None
