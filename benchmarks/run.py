"""Run the benchmarks, or those named, and write their tables and plot into docs/."""

import compileall
import sys
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import (
    common,
    compressing,
    encoding,
    exporting,
    general,
    kept_scores,
    learning,
    loading,
    main_job,
    many_files,
    nanochat,
    null_device,
    proxies,
    running,
    splitting,
    stock_tools,
    tuning,
)
from benchmarks.common import Table

DOCS = Path(__file__).parent.parent / "docs"
BENCHMARKS = {
    "stages": main_job.stages,
    "cores": main_job.scaling,
    "languages": main_job.density,
    "changed": main_job.changed_prompts,
    "wide": main_job.wide,
    "training": main_job.training,
    "kept": kept_scores.speed,
    "junk": kept_scores.junk,
    "learning": learning.measure,
    "english": learning.on_english,
    "prompts": learning.after_prompts,
    "nanochat": nanochat.training,
    "nanochat_loader": nanochat.loading,
    "scripts": general.scripts,
    "stock": stock_tools.measure,
    "fitting": general.fitting,
    "running": running.large_files,
    "small": running.small_files,
    "exporting": exporting.measure,
    "files": many_files.growth,
    "remote": many_files.remote,
    "encoding": encoding.measure,
    "decoding": encoding.parts,
    "proxies": proxies.measure,
    "mix": learning.mix,
    "compressing": compressing.measure,
    "splitting": splitting.measure,
    "agreement": splitting.agreement,
    "host": lambda: null_device.measure(common.repeated(30)),
    "loading": loading.measure,
    "tuning": tuning.measure,
}


def plot_learning(table: Table) -> None:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axis = figure.subplots()
    for name, point in table.points.items():
        axis.plot(*point, "o", color="#777777" if "BPE" in name else "#0072b2")
        offset, side = ((0, 10), "center") if "BPE" in name else ((6, 0), "left")
        if name == "fit":  # its neighbours take the places beside it
            offset, side = (0, -11), "center"
        axis.annotate(name, point, offset, textcoords="offset points", ha=side, va="center")
    axis.margins(0.15)
    axis.set_xlim(right=axis.get_xlim()[1] + 0.6)  # room for the last labels
    axis.set_title("Unseen Python, after equal training of a 2-layer transformer", fontsize=10)
    axis.set_xlabel("bytes per symbol (higher is denser)")
    axis.set_ylabel("held-out bits per byte (lower is learned better)")
    axis.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "learning.png", dpi=110)


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        raise SystemExit(f"Error: no benchmark {unknown.pop()}; there are {', '.join(BENCHMARKS)}")
    for folder in ("compressor", "compressor/cli", "compressor/kernels", "benchmarks"):
        compileall.compile_dir(DOCS.parent / folder, quiet=1)  # as installing does
    tables = {}
    for name in names or BENCHMARKS:
        tables[name] = BENCHMARKS[name]()
        print(f"{name}\n{tables[name].markdown()}\n", flush=True)
        opening, closing = f"<!-- {name} -->\n", "<!-- end -->"
        for page in DOCS.glob("*.md"):
            before, found, rest = page.read_text().partition(opening)
            if found:
                after = rest[rest.index(closing) :]
                page.write_text(f"{before}{opening}{tables[name].markdown()}\n{after}")
    if "learning" in tables:
        plot_learning(tables["learning"])


if __name__ == "__main__":
    main(sys.argv[1:])
