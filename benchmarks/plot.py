"""Draws the plot in docs/speed.md, with matplotlib: python benchmarks/plot.py RIVALS.json docs/rivals.svg"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot


def main(results_file: str, out: str) -> None:
    results = json.loads(Path(results_file).read_text())
    names = sorted(results, key=lambda name: results[name]["first"])
    labels = [name.replace("`", "") + " (converted)" * bool(results[name]["conversion"]) for name in names]
    colours = ["#d1495b" if name == "GoFetch" else "#8d99ae" for name in names]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.2), sharex=True, sharey=True, layout="constrained")
    for panel, key, title in zip(panels, ("first", "last"), ("First epoch, from cold", "Last epoch"), strict=True):
        panel.bar_label(
            panel.barh(labels, [results[name][key] for name in names], color=colours), fmt="%.0f", padding=3
        )
        panel.set(title=title, xlabel="photos a second")
        panel.margins(x=0.12)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, metadata={"Date": None, "Creator": None} if out.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
