"""Runs a long or a large job with a cache that is too small, and fails if a sample is wrong or anything leaks.

    python benchmarks/soak.py                                           20 minutes
    python benchmarks/soak.py --epochs 500 --files 64 --step 0.01       many short epochs
    python benchmarks/soak.py --epochs 6 --ranks 8 --workers 4          a full node
    python benchmarks/soak.py --epochs 1 --files 300000 --size 64 --batch 256 --step 0.05

The ranks wait after each epoch, while the memory, descriptors and threads of the job, the supervisor and the engine
are noted, and the run's processes are counted. The last third of the run is compared with the middle third.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from multiprocessing.synchronize import Barrier
from pathlib import Path

from rig import GOFETCH, gofetch, slow_mount, write_backdated

MARK = "SOAK_RUN"
FILES_IN_FOLDER = 1000
LEAST_EPOCHS = 6  # that say anything about growth
Row = dict[str, float]


def name_of(index: int) -> str:
    return f"{index // FILES_IN_FOLDER}/{index}.bin"


def content_of(index: int, size: int) -> bytes:
    return (index.to_bytes(8, "little") * (size // 8 + 1))[:size]


class Files:
    """A sample is whether its file held the right bytes."""

    def __init__(self, root: str, count: int, size: int) -> None:
        self.paths, self.size = [f"{root}/{name_of(index)}" for index in range(count)], size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> bool:
        with open(self.paths[index], "rb") as file:
            return file.read() == content_of(index, self.size)


def train(options: argparse.Namespace, rank: int, barrier: Barrier) -> None:
    """One rank. The first prints the ranks' ids after each epoch, and all go on if a line comes in reply."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(options.ranks))
    from torch.utils.data import DataLoader, DistributedSampler

    warnings.simplefilter("ignore")
    files = Files(options.job, options.files, options.size)
    sampler = DistributedSampler(files, options.ranks, rank) if options.ranks > 1 else None
    loader = DataLoader(files, options.batch, shuffle=sampler is None, sampler=sampler, num_workers=options.workers)
    try:
        for epoch in itertools.count():
            if sampler:
                sampler.set_epoch(epoch)
            for batch in loader:
                if not batch.all():
                    sys.exit(f"Rank {rank} read wrong bytes in epoch {epoch}.")
                time.sleep(options.step)
            barrier.wait()
            if rank == 0:
                print(os.getpid(), *(child.pid for child in multiprocessing.active_children()), flush=True)
                if not sys.stdin.readline():
                    return
            barrier.wait()
    except threading.BrokenBarrierError:
        pass
    finally:
        barrier.abort()


def job(options: argparse.Namespace) -> None:
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(options.ranks)
    for rank in range(1, options.ranks):
        context.Process(target=train, args=(options, rank, barrier)).start()
    train(options, 0, barrier)


def usage(name: str, pids: list[int]) -> Row:
    statuses = [
        dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()) for pid in pids
    ]
    return {
        f"{name} MB": sum(int(status["RssAnon"].split()[0]) for status in statuses) / 1000,
        f"{name} descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
        f"{name} threads": sum(int(status["Threads"]) for status in statuses),
    }


def processes(run: str) -> int:
    """Those of this run, wherever they are in the tree: scouts are not the job's children."""
    count = 0
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            count += f"{MARK}={run}\0".encode() in environment.read_bytes()
    return count


def measure(options: argparse.Namespace, mount: Path, scratch: str) -> Iterator[Row]:
    """Runs the job, and gives a row for each epoch."""
    cache, until = f"{scratch}/cache", time.monotonic() + 60 * options.minutes
    size = options.files * max(options.size, 4096) // 2
    flags = [f"--cache-dir={cache}", f"--cache-size={size}", f"--traces={scratch}/traces.db"]
    command = [GOFETCH, "run", *flags, f"--summary={scratch}/summary.json", "--", sys.executable, *sys.argv]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, f"--job={mount}"], env=os.environ | {MARK: scratch}, **pipes) as run:
        for epochs, line in enumerate(run.stdout, 1):
            (engine,) = gofetch("status", "--json", "--cache-dir", cache)
            row = usage("job", [*map(int, line.split())]) | usage("supervisor", [run.pid])
            yield row | usage("engine", [engine["pid"]]) | {"processes": processes(scratch)}
            if epochs == options.epochs or (not options.epochs and time.monotonic() > until):
                break
            run.stdin.write(b"\n")
        run.stdin.close()
        run.wait()
    if run.returncode:
        sys.exit(f"The job ended with status {run.returncode}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--epochs", type=int, help="instead of --minutes")
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--size", type=int, default=8192, help="of a file, in bytes")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--workers", type=int, default=2, help="of each rank")
    parser.add_argument("--batch", type=int, default=20)
    parser.add_argument("--step", type=float, default=0.1, help="seconds that a rank spends on a batch")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job(options)
        return
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        for index in range(options.files):
            write_backdated(source / name_of(index), content_of(index, options.size))
        with slow_mount(source, "--read=5ms", "--forget") as mount:
            rows = list(measure(options, mount, scratch))
        summary = json.loads(Path(scratch, "summary.json").read_text())
    counts = "opens", "hits", "late", "misses", "files_fetched", "engine_restarts"
    print(f"{len(rows)} epochs:", ", ".join(f"{summary[name]} {name}" for name in counts))
    if len(rows) < LEAST_EPOCHS:
        print(*(f"{key}: {value:.0f}" for key, value in rows[-1].items()), "Too few epochs to judge growth.", sep="\n")
        return
    third, leaks = len(rows) // 3, []
    for key in rows[0]:
        middle, last = (statistics.median(row[key] for row in part) for part in (rows[third:-third], rows[-third:]))
        print(f"{key}: {middle:.0f}, then {last:.0f}; at most {max(row[key] for row in rows):.0f}")
        leaks += [key] if last > 1.05 * middle + 2 else []
    sys.exit(f"These grew: {', '.join(leaks)}" if leaks else 0)


if __name__ == "__main__":
    main()
