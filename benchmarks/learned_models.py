"""Trains the models on the first half of each trace, and scores them on the second.

    python benchmarks/learned_models.py caching TRACE...
    python benchmarks/learned_models.py prefetching TRACE...

Prints the rows of the tables in docs/measurements.md.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from rig import gofetch

RIVALS = ("lru", "lfu", "arc", "s3fifo")
OTHERS = ("opt", "tinylfu", "lirs", "unguarded", "learned")
CONFIDENCES = ",".join(str(step / 50) for step in range(1, 50))


def train(kind: str, trace: Path, size: str, model: Path, *flags: object) -> str:
    """Train a model, and describe its held-out loss before and after."""
    common = ("--cache", size, "--first", 0.5, "--python", sys.executable, "--out", model)
    report = gofetch("train", kind, trace, *common, *flags, "--json")
    return f"{report['losses'][0]['held_out']:.3f} → {report['saved']['held_out']:.3f}"


def score(trace: Path, size: str, *flags: object) -> Any:
    return gofetch("sim", trace, "--cache", size, "--warmup", 0.5, *flags, "--json")


def caching(trace: Path, size: str, model: Path, options: argparse.Namespace) -> list[object]:
    """The best rival's misses, and the others' as a share of those."""
    train("caching", trace, size, model, "--steps", 0, "--seed", options.seed)
    untrained = score(trace, size, "--policy", "learned", "--model", model)[0]["misses"]
    train("caching", trace, size, model, "--seed", options.seed)
    rows = score(trace, size, "--model", model, "--policy", ",".join(RIVALS + OTHERS))
    misses = {row["policy"]: row["misses"] for row in rows}
    best = min(RIVALS, key=misses.__getitem__)
    shares = [f"{count / misses[best]:.3f}" for count in (*(misses[name] for name in OTHERS), untrained)]
    return [f"{misses[best]:,} (`{best}`)", *shares]


def at_waste(curve: Any, waste: int) -> int:
    """The fewest on-demand fetches that a threshold, or a mix of two, gets within that waste."""
    points = [(0, curve[0]["misses"]), *((row["wasted"], row["on_demand"]) for row in curve)]
    within = [point for point in points if point[0] <= waste]
    beyond = [point for point in points if point[0] > waste]
    mixes = [np.interp(waste, [low[0], high[0]], [low[1], high[1]]) for low in within for high in beyond]
    return round(float(min(mixes + [on_demand for _, on_demand in within])))


def prefetching(trace: Path, size: str, model: Path, options: argparse.Namespace) -> list[object]:
    loss = train("prefetching", trace, size, model, "--loss", options.loss, "--seed", options.seed)
    rows = score(trace, size, "--policy", "lru", "--prefetcher", model, "--confidence", "0.5,0.1")
    curve = score(trace, size, "--policy", "lru", "--prefetcher", "markov", "--confidence", CONFIDENCES)
    cells = [cell for row in rows for cell in (row["wasted"], row["on_demand"], at_waste(curve, row["wasted"]))]
    return [options.loss, rows[0]["misses"], *cells, loss]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["caching", "prefetching"])
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--cache", nargs="+", default=["5%", "20%"])
    parser.add_argument("--loss", default="mse")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.kind == "caching":
        measure, columns = caching, ["best of four", *OTHERS, "learned, untrained"]
    else:
        scores = [f"{name} at {level}" for level in (0.5, 0.1) for name in ("wasted", "on demand", "Markov")]
        measure, columns = prefetching, ["loss", "LRU misses", *scores, "held-out loss"]
    print("| trace | cache |", " | ".join(columns), "|")
    with tempfile.TemporaryDirectory() as folder:
        for trace in options.traces:
            for size in options.cache:
                cells = measure(trace, size, Path(folder, "model.pt"), options)
                text = " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells)
                print(f"| `{trace.name.split('.')[0]}` | {size} | {text} |", flush=True)


if __name__ == "__main__":
    main()
