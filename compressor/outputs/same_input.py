"""Whether an input still has the records that some shards read from it.

Its stamp, such as the time of its last change, moves for a copy as well as for an edit. Only when
it has moved are the records read again, and their checksums compared.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from compressor.errors import CompressorError
from compressor.outputs import sources
from compressor.outputs.manifest import Manifest, Share
from compressor.records import reading
from compressor.records.source import END, ReadSettings, Source
from compressor.settings import given_options
from compressor.urls import without_secrets

log = logging.getLogger(__name__)


def up_to(source: Source, share: Share, stop: int) -> bool:
    """Whether the input still has the records of one share, as far as `stop`."""
    if source.stamp() == share.stamp:
        return True
    crc32 = 0
    for raw in source.read(share.start, stop):
        crc32 = reading.checksum([raw], crc32)
    return crc32 == share.crc32


def still_holds(source: Source, shares: Iterable[Share]) -> bool:
    """Whether the input still has the records of these finished shares. A share with the present
    stamp has checked the others already."""
    stamp, older = source.stamp(), []
    for share in shares:
        if share.stamp == stamp:
            return True
        older.append(share)
    return not any(_changed(source, older))


def check_one_version(label: str, manifests: Sequence[Manifest]) -> None:
    """Refuse an output whose shards read different versions of its input."""
    shares = [share for manifest in manifests for share in manifest.shares]
    stamps = {share.stamp for share in shares}
    if len(stamps) < 2:
        return
    job, name = manifests[-1].job, manifests[-1].input_name
    how = ReadSettings(**given_options(ReadSettings, job.settings), max_record_bytes=END)
    try:
        source = sources.open_source(name, how)
        stamp, is_there = source.stamp(), source.identity() == job.input
        changed = list(_changed(source, [s for s in shares if is_there and s.stamp != stamp]))
    except (CompressorError, OSError):
        is_there, changed = False, []
    # A rejected record may have been too long to enter the checksum.
    if changed and stamp in stamps and not all(share.counts.rejected for share in changed):
        raise CompressorError(
            f"{label} mixes two versions of {name}, which changed after shard {changed[0].index} "
            "read it, so records may be doubled or missing; run every shard again with --overwrite"
        )
    if changed or not is_there:
        log.warning(
            "The shards of %s read %s with different time stamps, and it is no longer here as it "
            "was. If it was edited meanwhile, and not just copied, run them again with --overwrite",
            without_secrets(label),
            without_secrets(name),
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
