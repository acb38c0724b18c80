"""A summary in words."""

from tqdm import tqdm

from compressor.reporting.summary import Shard, Summary

MOST_ROWS = 24
COLUMNS = ("shard", "state", "host", "done", "time", "rate", "peak memory", "note")


def size(count: float | None, unit: str = "B") -> str:
    return "-" if not count else str(tqdm.format_sizeof(count, unit))


def headlines(summary: Summary) -> dict[str, str]:
    left, total = summary.seconds_left, sum(summary.seconds_by_activity.values())
    bits = "held out" if summary.training else "symbols at full width"
    hosts, spent = summary.bytes_per_second_by_host, summary.seconds_by_activity
    lines = {
        "Shards": ", ".join(f"{count} {state}" for state, count in summary.states.items() if count),
        "Time left": "unknown" if left is None else left and tqdm.format_interval(left),
        "Totals": not summary.training and str(summary.counts),
        "Bits per byte": summary.bits_per_byte and f"{summary.bits_per_byte:.3f} ({bits})",
        "Rate": summary.bytes_per_second
        and f"{size(summary.bytes_per_second, 'B/s')} (median shard)",
        "By host": ", ".join(f"{host} {size(rate, 'B/s')}" for host, rate in hosts.items()),
        "Imbalance": summary.imbalance and f"{summary.imbalance:.2f} (longest shard over the mean)",
        "Stragglers": ", ".join(summary.stragglers[:MOST_ROWS]),
        "GPU": summary.device_busy and f"had work {summary.device_busy:.0%} of the time",
        "Time": total
        and ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in spent.items()),
    }
    return {name: str(line) for name, line in lines.items() if line}


def row(shard: Shard, summary: Summary) -> tuple[str, ...]:
    notes = [
        shard.problem or "",
        "straggler" if shard.name in summary.stragglers else "",
        f"{shard.attempts} attempts" if shard.attempts > 1 else "",
    ]
    return (
        shard.name,
        shard.state,
        shard.host or "-",
        f"{shard.fraction:.0%}",
        f"{shard.seconds:.1f}s",
        size(shard.bytes_per_second, "B/s"),
        size(shard.peak_memory),
        "; ".join(filter(None, notes)),
    )


def render(summary: Summary) -> str:
    lines = [f"{name + ':':15}{line}" for name, line in headlines(summary).items()]
    shards = summary.shards
    if len(shards) > MOST_ROWS:  # those most worth a look
        shards = sorted(shards, key=lambda s: (s.state != "failed", -s.seconds))[:MOST_ROWS]
    rows = [COLUMNS, *(row(shard, summary) for shard in shards)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines += ["", *("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows)]
    if len(shards) < len(summary.shards):
        lines.append(f"... and {len(summary.shards) - len(shards):,} more; see --json or --html")
    return "\n".join([*lines, "", *(f"Advice: {line}" for line in summary.advice)]).rstrip()
