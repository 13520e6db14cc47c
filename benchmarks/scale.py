"""Measures what a few nodes ask of the source and of Valkey, fits a model to that, and extends it to large clusters.

    make build && python benchmarks/scale.py

Each node has its own mount, cache directory and engine, and reads its share of a fresh shuffle in each epoch.
Requests, bytes and memory are counted, and nothing is timed.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(REPOSITORY / "tests"), str(REPOSITORY / "python")]

import gofetch  # noqa: E402
from slow_mount import slow_mount  # noqa: E402
from valkey_server import FLAVOUR, Server  # noqa: E402

PROGRAM = REPOSITORY / "build" / "bin" / "gofetch"
EPOCHS = 3
Row = dict[str, float]


def make_files(root: Path, files: int, mean_size: int) -> int:
    draw, yesterday = random.Random(0), time.time() - 86400
    root.mkdir()
    for i in range(files):
        (root / f"{i}.bin").write_bytes(draw.randbytes(draw.randrange(mean_size // 2, mean_size * 3 // 2)))
        os.utime(root / f"{i}.bin", (yesterday, yesterday))
    return sum(path.stat().st_size for path in root.iterdir())


def be_node(root: Path, files: int, rank: int, nodes: int) -> None:
    """Says when each epoch has ended, and waits for the others."""
    for epoch in range(EPOCHS):
        share = [root / f"{i}.bin" for i in random.Random(epoch).sample(range(files), files)[rank::nodes]]
        gofetch.announce(share)
        time.sleep(0.5)
        for path in share:
            path.read_bytes()
        print(flush=True)
        sys.stdin.readline()


def engine_of(cache: Path) -> Row:
    (engine,) = json.loads(subprocess.check_output([PROGRAM, "status", "--json", "--cache-dir", cache]))
    peak = Path(f"/proc/{engine['pid']}/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"memory": 1024 * int(peak), "outages": engine["shared"]["outages"]}


def measure(data: Path, files: int, size: int, nodes: int, shared: bool) -> Row:
    """Totals over all nodes and epochs. Bytes are in datasets, and requests are for each file of the dataset."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Server(scratch))
        idle = server.info("used_memory")
        mounts, jobs = [], []
        for rank in range(nodes):
            mounts.append(stack.enter_context(slow_mount(data, scratch / f"mount{rank}", read=0.002, forget=True)))
            run = [
                PROGRAM,
                "run",
                "-q",
                "--cache-dir",
                scratch / str(rank),
                "--shared",
                server.url if shared else "off",
            ]
            node = [sys.executable, __file__, "--node", *map(str, (mounts[-1].path, files, rank, nodes))]
            jobs.append(
                stack.enter_context(subprocess.Popen([*run, *node], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            )
        for epoch in range(EPOCHS):
            if not all(job.stdout and job.stdout.readline() for job in jobs):
                sys.exit("a node failed")
            if epoch == EPOCHS - 1:
                engines = [engine_of(scratch / str(rank)) for rank in range(nodes)]
                stored = server.info("used_memory")
            for job in jobs:
                assert job.stdin
                os.write(job.stdin.fileno(), b"\n")
        return {
            "nodes": nodes,
            "source_bytes": sum(mount.stats().total.bytes for mount in mounts) / size,
            "source_opens": sum(mount.stats().total.opens for mount in mounts) / files,
            "store_commands": server.info("total_commands_processed") / files,
            "store_sent": server.info("total_net_output_bytes") / size,
            "store_memory": (stored - idle) / size,
            "engine_memory": max(engine["memory"] for engine in engines),
            "outages": sum(engine["outages"] for engine in engines),
        }


def copies(nodes: float, epochs: int) -> float:
    """How many nodes come to need a given file, if their disks keep all that they have read."""
    return float(nodes * (1 - (1 - 1 / nodes) ** epochs))


def fit(rows: list[Row], name: str) -> Row:
    """The line in the number of copies that is nearest to the measurements, and its largest error."""
    x, y = [copies(row["nodes"], EPOCHS) for row in rows], np.array([row[name] for row in rows])
    slope, base = np.polyfit(x, y, 1)
    return {"base": base, "for_each_copy": slope, "largest_error": np.abs(np.polyval([slope, base], x) - y).max()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 2, 3, 4, 6], help="the sizes to fit the model to")
    parser.add_argument("--check", type=int, default=8, help="a further size, to test the model on")
    parser.add_argument("--epochs", type=int, default=90, help="of the modelled jobs")
    parser.add_argument("--files", type=int, default=1200)
    parser.add_argument("--size", type=int, default=110_000, help="of a file on average, in bytes")
    parser.add_argument("--node", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.node:
        return be_node(Path(options.node[0]), *map(int, options.node[1:]))
    if not FLAVOUR or not PROGRAM.exists():
        sys.exit("this needs valkey-server on the PATH, and `make build`")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "data")
        size = make_files(data, options.files, options.size)
        rows = [measure(data, options.files, size, nodes, shared=True) for nodes in options.nodes]
        held_out, alone = (measure(data, options.files, size, options.check, shared) for shared in (True, False))
    lines = {name: fit(rows, name) for name in ("source_bytes", "source_opens", "store_commands", "store_sent")}
    store_memory = float(np.median([row["store_memory"] for row in rows]))

    def model(nodes: int, epochs: int) -> Row:
        row = {name: line["base"] + line["for_each_copy"] * copies(nodes, epochs) for name, line in lines.items()}
        return {"nodes": nodes, "source_bytes_alone": copies(nodes, epochs), **row, "store_memory": store_memory}

    result = {
        "measured": rows,
        "fitted": lines,
        "check": {
            "measured": {**held_out, "source_bytes_alone": alone["source_bytes"]},
            "model": model(options.check, EPOCHS),
        },
        "model": [model(nodes, options.epochs) for nodes in (8, 64, 1024)],
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
