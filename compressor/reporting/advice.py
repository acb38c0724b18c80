"""What to change, drawn from a summary's figures."""

from compressor.reporting.summary import WARM_UP_SECONDS, Summary

NOTABLE_SHARE, NOTABLE_IMBALANCE = 0.3, 1.5
STARVED_BELOW = 0.7

_FOR_SHARDS = {
    "starting": "use a smaller --num_processes, so that each shard does more work",
    "reading": "use plain JSONL or Parquet on a faster disk, and more shards at a time",
    "writing": "write to a faster disk, or pass --drop_text if the trainer is not the reader",
    "coding": "raise --num_workers; above 20 bits, use a GPU or a smaller --output_window_size",
}
_FOR_TRAINING = {
    "waiting": "one rank is slower than the rest; compare their rates, or raise --batch_bytes",
    "reading": "use plain JSONL on a faster disk",
    "validation": "raise --checkpoint_steps",
    "writing": "raise --checkpoint_steps",
}


def advise(summary: Summary) -> list[str]:
    advice = []
    if unfinished := summary.states["failed"] + summary.states["missing"]:
        advice.append(
            f"{unfinished} shard(s) are neither done nor running. Run the same command again once "
            "nothing is queued: it keeps finished work."
        )
    if summary.counts.rejected:
        advice.append(
            f"{summary.counts.rejected:,} record(s) were rejected: see the .rejects files."
        )
    total = sum(summary.seconds_by_activity.values())
    compiling = sum(shard.compiling_seconds for shard in summary.shards)
    is_long = any(shard.seconds > WARM_UP_SECONDS for shard in summary.shards)
    if summary.stragglers:
        hosts = {s.host or "?" for s in summary.shards if s.name in summary.stragglers}
        advice.append(
            f"{len(summary.stragglers)} straggler(s) ran on {', '.join(sorted(hosts))}. Look for "
            "other load there, or lower --jobs or --jobs_per_gpu."
        )
    elif is_long and (summary.imbalance or 0) > NOTABLE_IMBALANCE and not summary.training:
        advice.append(
            f"The longest shard took {summary.imbalance:.1f} times the mean at a like rate, so the "
            "shards differ in size. A larger --num_processes lets the queue even them out."
        )
    remedies = dict(_FOR_TRAINING if summary.training else _FOR_SHARDS)
    if summary.device_busy is not None and summary.device_busy < STARVED_BELOW:
        advice.append(
            f"The host is the limit: the GPU had work {summary.device_busy:.0%} of the time. Give "
            "each shard more cores (--cpus_per_task) and --num_workers, or raise --jobs_per_gpu."
        )
    elif any(device != "cpu" for device in summary.devices):
        remedies["model"] = (
            "raise --batch_bytes"
            if summary.training
            else ("raise --max_entropy_batch_size or --jobs_per_gpu until the GPU is full")
        )
    else:
        remedies["model"] = (
            "use a GPU (--device cuda)"
            if summary.training
            else (
                "use more cores; for a transformer, a GPU (--device cuda), or fast-v2 in its place"
            )
        )
    for activity, seconds in summary.seconds_by_activity.items():
        is_notable = seconds - compiling >= max(NOTABLE_SHARE * total, WARM_UP_SECONDS)
        if is_notable and activity in remedies:
            advice.append(f"{seconds / total:.0%} of the time is {activity}: {remedies[activity]}.")
    return advice
