"""Scores the exact plan, Markov and the GRU on made-up orders and on real traces.

    python benchmarks/predictors.py [TRACE...]

A TRACE has one id a line, and each id stands for a file. Prints the rows of the table in docs/measurements.md.
"""

import argparse
import gzip
import hashlib
import json
import random
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from rig import gofetch, slow_mount, write_backdated

FILES, SIZE, PLANNED = 8000, 4096, 2000

Run = list[tuple[int, str]]
"""Accesses, each a worker and a file's id."""

LOADER = """
import sys, time, torch
names = open(sys.argv[2]).read().split()
class Files(torch.utils.data.Dataset):
    def __len__(self): return len(names)
    def __getitem__(self, i): return len(open(f"{sys.argv[1]}/{names[i]}", "rb").read())
for _ in torch.utils.data.DataLoader(Files(), 16, num_workers=2):
    time.sleep(0.02)
"""


def name_of(item: str) -> str:
    """A name that gives nothing away, as an id's value would."""
    return hashlib.sha256(item.encode()).hexdigest()[:16]


def shuffled(seed: int) -> Run:
    return [(0, str(item)) for item in random.Random(seed).sample(range(FILES), FILES)]


def interleaved(seed: int) -> Run:
    """Eight workers each have a fixed share, and take turns at random."""
    order = shuffled(0)
    shares = [iter(order[worker::8]) for worker in range(8)]
    return [(at % 8, next(shares[at % 8])[1]) for at in random.Random(seed).sample(range(FILES), FILES)]


def long_range(seed: int) -> Run:
    """In each of 50 groups: one of 4 keys, then 8 files that the keys share, then 3 that belong to the key."""
    draw, run = random.Random(seed), []
    for group in 12 * list(range(50)):
        key = draw.randrange(4)
        parts = [f"key {key}", *(f"shared {i}" for i in range(8)), *(f"own {key} {i}" for i in range(3))]
        run += [(0, f"{group} {part}") for part in parts]
    return run


def cases(traces: list[Path], made_up: bool) -> Iterator[tuple[str, list[Run], Run]]:
    if made_up:
        yield "a fixed order", [shuffled(0)] * 2, shuffled(0)
        yield "interleaved workers", [interleaved(1), interleaved(2)], interleaved(3)
        yield "long-range structure", [long_range(1), long_range(2)], long_range(3)
        yield "a fresh shuffle", [shuffled(1), shuffled(2)], shuffled(3)
    for trace in traces:
        text = gzip.decompress(trace.read_bytes()) if trace.suffix == ".gz" else trace.read_bytes()
        run = [(0, item) for item in text.decode().split()]
        yield f"`{trace.name.split('.')[0]}`", [run[: len(run) // 2]], run[len(run) // 2 :]


def record(traces: Path, run: Run) -> None:
    gofetch("run", "--traces", traces, "--", "true")
    with closing(sqlite3.connect(traces)) as db, db:
        (number,) = db.execute("SELECT max(id) FROM runs").fetchone()
        db.executemany(
            "INSERT INTO accesses (run, time, pid, thread, worker, kind, path) VALUES (?, ?, 1, ?, ?, 'open', ?)",
            ((number, at * 1000, who, who, f"{traces}.data/{name_of(item)}") for at, (who, item) in enumerate(run)),
        )


def cell(right: int, wrong: int, accesses: int) -> str:
    return f"{right / accesses:.1%} / {wrong / accesses:.1%}"


def planned(folder: Path, run: Run) -> str:
    """The start of the run, as a real DataLoader's order on a slowed mount."""
    names = [name_of(item) for _, item in run[:PLANNED]]
    for name in set(names):
        write_backdated(folder / "source" / name, bytes(SIZE))
    (folder / "names").write_text("\n".join(names))
    with slow_mount(folder / "source", "--read=2ms") as mount:
        flags = "--predictor", "plan", "--cache-dir", folder / "cache", "--summary", folder / "summary"
        gofetch("run", *flags, "--", sys.executable, "-c", LOADER, mount, folder / "names")
    summary = json.loads((folder / "summary").read_text())
    wrong = summary["bytes_fetched"] // SIZE - len(set(names))
    return cell(summary["hits"], max(wrong, summary["planned_unread"]), summary["opens"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="*", type=Path, help="scored instead of the made-up orders")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()
    print("| order | plan | Markov | GRU |")
    for title, earlier, run in cases(options.traces, made_up=not options.traces):
        with tempfile.TemporaryDirectory() as name:
            traces, model, cells = Path(name, "traces.db"), Path(name, "model.pt"), [planned(Path(name), run)]
            for past in earlier:
                record(traces, past)
            flags = "--out", model, "--epochs", options.epochs, "--python", sys.executable, "--json"
            gofetch("train", "gru", traces, *flags)
            record(traces, run)
            for predictor in "markov", "gru":
                score = gofetch("trace", "score", traces, "--predictor", predictor, "--model", model, "--json")
                cells.append(cell(score["right"], score["wrong"], score["accesses"]))
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
