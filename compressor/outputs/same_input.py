"""Whether an input still has the records that some shards read from it.

Its stamps move for a copy as well as for an edit. Only when they have moved are the records read
again, and their checksums compared.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from compressor.errors import CompressorError
from compressor.outputs import sources
from compressor.outputs.manifest import Manifest, Share
from compressor.records import reading
from compressor.records.source import ReadSettings, Source


def up_to(source: Source, share: Share, stop: int) -> bool:
    """Whether the input still has the records of one share, as far as `stop`."""
    return share.stamps == source.stamps() or not any(_changed(source, [replace(share, stop=stop)]))


def still_holds(source: Source, shares: Iterable[Share]) -> bool:
    """Whether the input still has the records of these finished shares. A share with the present
    time stamp has checked the others already, and `mixed_versions` finds what this misses."""
    stamp, older = source.stamp(), []
    for share in shares:
        if share.stamp == stamp:
            return True
        older.append(share)
    return not any(_changed(source, older))


def mixed_versions(path: Path, manifests: Sequence[Manifest]) -> str | None:
    """The fault of an output whose shards may have read different versions of its input."""
    shares = [share for manifest in manifests for share in manifest.shares]
    if len({share.stamps for share in shares}) < 2:
        return None
    last, remedy = manifests[-1], "run every shard again with --overwrite"
    try:
        source = sources.open_again(last.input_name, ReadSettings(**last.reading))
        if source.identity() == last.job.input:
            stamps = source.stamps()
            for share in _changed(source, [one for one in shares if one.stamps != stamps]):
                return (
                    f"{path} mixes two versions of {last.input_name}, which is not what shard "
                    f"{share.index} read, so records may be doubled or missing; {remedy}"
                )
            return None
    except (CompressorError, OSError):
        pass
    if len({share.stamp for share in shares}) == 1:
        return None
    return (
        f"the shards of {path} read {last.input_name} with different time stamps, and it is not "
        f"here as it was to compare them with; put it back and merge, or {remedy}"
    )


def _changed(source: Source, shares: list[Share]) -> Iterator[Share]:
    """The shares whose records have changed. Neighbours are read in one pass, since a compressed
    file must be decoded from its start."""
    runs: list[list[Share]] = []
    for share in sorted(shares, key=lambda share: share.index):
        if not runs or runs[-1][-1].stop != share.start:
            runs.append([])
        runs[-1].append(share)
    for run in runs:
        records = source.read(run[0].start, run[-1].stop)
        for share in run:
            crc32, count = 0, share.counts.records + share.counts.rejected
            for raw in islice(records, None if share is run[-1] else count):
                crc32 = reading.checksum([raw], crc32)
            if crc32 != share.crc32:
                yield share
