"""Join each output's parts into one file."""

import shlex
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from compressor import permissions
from compressor.errors import CompressorError, require
from compressor.outputs import (
    checksums,
    completeness,
    folder_codebook,
    layout,
    manifest,
    old_formats,
    same_input,
)
from compressor.outputs.completeness import Fault
from compressor.outputs.contents import Contents, DataFile
from compressor.outputs.layout import Output
from compressor.outputs.manifest import Claim, Counts, Share
from compressor.outputs.output_folder import OutputFolder
from compressor.records import streams


def merge_folder(folder: OutputFolder, keep_parts: bool = False) -> list[DataFile]:
    """Merges every output that is complete, and then names all that keeps the folder from being."""
    outputs, merged = completeness.of_folder(folder), []
    require(outputs, f"{folder.path} holds no outputs or parts")
    faults = completeness.faults(outputs)
    unsound = {fault.output for fault in faults}
    for output in outputs:
        try:
            if output not in unsound:
                merged.append(merge(folder, output, keep_parts))
        except CompressorError as problem:
            faults.append(Fault(output, str(problem)))
    completeness.refuse(faults)
    return merged


def merge(folder: OutputFolder, output: Output, keep_parts: bool = False) -> DataFile:
    now = folder.settled(output)
    try:
        if (claim := _job_to_join(folder, now)) is not None:
            _join(folder, now, claim)
    except (CompressorError, FileNotFoundError):
        after = folder.settled(output)
        if after.merged is None or after.merged == now.merged:
            raise  # else another process merged it meanwhile
    now = folder.settled(output)
    if now.merged is None:
        raise CompressorError(now.damage or f"{output.path} has no manifest and no parts")
    merged = now.merged.checked()
    folder.tidy(output, keep_parts)
    content = old_formats.with_block_checksums(merged.stored.path, merged.manifest.content)
    if content != merged.manifest.content:
        manifest.write(merged.stored.manifest_path, replace(merged.manifest, content=content))
    is_empty_chunk = not merged.manifest.counts.records and output.path.match(layout.TRAINER_GLOB)
    require(
        not (is_empty_chunk and merged.manifest.codebook),
        f"{output.path} is empty, and the published trainer would hang on it. Run: entropy-window "
        f"withdraw {shlex.quote(str(output.path))}",
    )
    return merged


def _job_to_join(folder: OutputFolder, now: Contents) -> Claim | None:
    output = now.output
    if now.begun:
        job = now.begun[0].job
        shards = range(job.num_processes)
        folder.settled(output, *((output.work_folder(job, i), output.part(job, i)) for i in shards))
        now = Contents(output, moving=False)
        has_new = not now.is_merged(job) or any(now.has_part(job, index) for index in shards)
        return now.begun[0] if has_new and now.begun else None
    if now.merged is None:
        now.data_files()  # names what is missing
        return None
    # Kept parts are about to go. If the merged file was damaged since, they are the good copy.
    kept = next((c for c in now.claims if now.is_merged(c.job) and now.has_all_parts(c.job)), None)
    return kept if kept is not None and now.merged.fault(thorough=True) else None


def _join(folder: OutputFolder, before: Contents, claim: Claim) -> None:
    """Where only some shards were run again, the others' records come from the merged file."""
    output, job = before.output, claim.job
    now = Contents(output, moving=False)
    earlier = now.merged if now.is_merged(job) and not now.has_all_parts(job) else None
    parts = {p.manifest.shares[0].index: p for p in now.parts(claim, only=earlier is not None)}
    shares = [parts[i].manifest.shares[0] for i in sorted(parts)]
    first = parts[min(parts)].manifest
    if earlier is not None:
        shares = [
            parts[s.index].manifest.shares[0] if s.index in parts else s
            for s in earlier.manifest.shares
        ]
        require(
            all(part.manifest.codebook == earlier.manifest.codebook for part in parts.values()),
            f"{output.path} was made with another codebook than its new parts; run every shard "
            "again with --overwrite",
        )
    if first.codebook is not None:
        folder_codebook.of_output(output.path, first)
    counts = sum((share.counts for share in shares), Counts())
    whole = replace(first, shares=shares, counts=counts, turn=claim.turn)
    if mixed := same_input.mixed_versions(output.path, [whole]):
        raise CompressorError(mixed)
    joined = [*parts.values(), *filter(None, [earlier])]
    readers = permissions.common(data_file.readers() for data_file in joined)
    work = output.merge_folder(job)
    folder.begin_work(work)
    with folder.publishing(work, output.merged) as staged:
        content = checksums.write(_joined(parts, earlier, rejects=False), staged.path, readers)
        rejects = None
        if counts.rejected:
            lines = _joined(parts, earlier, rejects=True)
            rejects = checksums.write(lines, staged.rejects_path, readers)
        manifest.write(staged.manifest_path, replace(whole, content=content, rejects=rejects))
    folder.drop_work(work)


def _joined(parts: dict[int, DataFile], earlier: DataFile | None, rejects: bool) -> Iterator[bytes]:
    """The records of all shards in order, or their rejects. Both have one to a line."""

    def read(file: DataFile) -> Iterator[bytes]:
        path = file.stored.rejects_path if rejects else file.stored.path
        content = file.manifest.rejects if rejects else file.manifest.content
        return iter(()) if content is None else checksums.read_checked(path, content)

    def lines_of(share: Share) -> int:
        return share.counts.rejected if rejects else share.counts.records

    if earlier is None:
        for index in sorted(parts):
            yield from read(parts[index])
        return
    lines = streams.reader_of(read(earlier.checked()))
    for share in earlier.manifest.shares:
        for line in islice(lines, lines_of(share)):
            if share.index not in parts:
                yield line
        if share.index in parts:
            yield from read(parts[share.index])
    require(not any(lines), f"{earlier.stored.path} has more lines than its manifest says")
