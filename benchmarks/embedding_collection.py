"""26 embedding tables of Criteo's proportions: gofetch.embedding's collection beside plain PyTorch.

    python benchmarks/embedding_collection.py hits [--widths 16,32,64,128] [--model caching.pt]
    python benchmarks/embedding_collection.py misses

`hits` has every row in use cached, beside tables in memory, and counts the CPU time of every process.
`misses` allows a fifth of the tables' size in memory, beside tables in a mapped file, in a memory cgroup as in
embedding_lookups.py. Each sample has one id for each table, drawn by a power law and scattered over its rows.
"""

import argparse
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from embedding_lookups import GO_BYTES
from rig import memory_cgroup
from torch import Tensor, nn

from gofetch.embedding import EmbeddingBagCollection, save_table

# The distinct values of the categorical features in Criteo's Kaggle data.
CRITEO = [
    *(1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194),
    *(27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572),
]
SKEW = 1.05
BOOKKEEPING_BYTES = 220  # for each cached row
RIVALS = ("mapped", "mapped, MADV_RANDOM")
LEARNED = "gofetch, learned"
OURS = ("gofetch", "gofetch, next batch announced", LEARNED)

Batch = dict[str, tuple[Tensor, Tensor]]
Lookup = Callable[[Batch], dict[str, Tensor]]


def shapes(options: argparse.Namespace) -> dict[str, tuple[int, int]]:
    widths = [int(width) for width in options.widths.split(",")]
    return {f"c{n}": (max(int(rows * options.scale), 2), widths[n % len(widths)]) for n, rows in enumerate(CRITEO)}


def batches(options: argparse.Namespace, size: int) -> Iterator[Batch]:
    random, offsets = np.random.default_rng(size), torch.arange(size)
    while True:
        batch = {}
        for name, (rows, _) in shapes(options).items():
            ranks = (1 + random.random(size) * ((rows + 1) ** (1 - SKEW) - 1)) ** (1 / (1 - SKEW))
            batch[name] = torch.from_numpy(ranks.astype(np.int64) * 2_147_483_647 % rows), offsets
        yield batch


def plain_lookup(weights: dict[str, Tensor]) -> Lookup:
    bags = {name: nn.EmbeddingBag.from_pretrained(weight, mode="sum") for name, weight in weights.items()}
    return lambda batch: {name: bags[name](*feature) for name, feature in batch.items()}


def cpu_seconds() -> float:
    """Of this process and its children, from the scheduler's own counts."""
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    threads = [path for child in children for path in Path("/proc", child, "task").glob("*/schedstat")]
    return time.process_time() + sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def latencies(seconds: list[float]) -> str:
    return " | ".join(f"{1000 * value:.2f}" for value in np.percentile(seconds, [50, 99]))


def hits(options: argparse.Namespace) -> None:
    weights = {name: torch.rand(shape) for name, shape in shapes(options).items()}
    size = sum(weight.nbytes for weight in weights.values())
    ours = EmbeddingBagCollection(weights, size // 5)
    contenders: dict[str, Lookup] = {"plain": plain_lookup(weights), "gofetch": ours}
    if options.model:
        contenders[LEARNED] = EmbeddingBagCollection(weights, size // 5, model=options.model)
    print(f"{size / 1e6:.0f} MB of tables\n| batch | | CPU ms a batch | of plain | median ms | 99th percentile |")
    for batch_size in options.batches:
        work = [batch for batch, _ in zip(batches(options, batch_size), range(100), strict=False)]
        for batch in work * 3:
            expected, *others = (lookup(batch).values() for lookup in contenders.values())
            if not all(all(map(torch.equal, expected, other)) for other in others):
                sys.exit("the outputs differ")
        fetched = sum(stats.on_demand for stats in ours.stats.values())
        cpu: dict[str, list[float]] = {name: [] for name in contenders}
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(3 * options.runs):
            for name, lookup in contenders.items():
                before = cpu_seconds()
                for batch in work:
                    start = time.perf_counter()
                    lookup(batch)
                    seconds[name].append(time.perf_counter() - start)
                cpu[name].append((cpu_seconds() - before) / len(work))
        if sum(stats.on_demand for stats in ours.stats.values()) > fetched:
            sys.exit("not all lookups were hits")
        for name in contenders:
            own, plain = statistics.median(cpu[name]), statistics.median(cpu["plain"])
            print(f"| {batch_size} | {name} | {1000 * own:.2f} | {own / plain:.2f} | {latencies(seconds[name])} |")


def limited_lookup(name: str, folder: Path, options: argparse.Namespace, limit: int) -> Lookup:
    paths = {table: folder / f"{table}.npy" for table in shapes(options)}
    if name in OURS:
        row_bytes = 4 * statistics.mean(width for _, width in shapes(options).values())
        batch_bytes = 2 * len(paths) * options.batches[0] * row_bytes
        budget = (limit - GO_BYTES - batch_bytes) * row_bytes / (row_bytes + BOOKKEEPING_BYTES)
        return EmbeddingBagCollection(paths, int(budget), model=options.model if name == LEARNED else None)
    weights = {}
    for table, path in paths.items():
        array = np.load(path, mmap_mode="r")
        with path.open("r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
        if name == RIVALS[1]:
            mapping.madvise(mmap.MADV_RANDOM)
        weights[table] = torch.frombuffer(mapping, dtype=torch.float32, offset=array.offset).view(array.shape)
    return plain_lookup(weights)


def replay(name: str, folder: Path, group: Path, options: argparse.Namespace) -> None:
    """One contender, from a cold start. It is rated on the second half of its time."""
    work, paths = batches(options, options.batches[0]), list(folder.glob("*.npy"))
    batch, following = next(work), next(work)
    plain_lookup({"c0": torch.zeros(9, 9)})({"c0": (torch.zeros(99).long(), torch.arange(99))})
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (group / "cgroup.procs").write_text(str(os.getpid()))
    lookup = limited_lookup(name, folder, options, sum(path.stat().st_size for path in paths) // 5)
    elapsed, seconds, sums = 0.0, [], []
    while elapsed < options.seconds:
        start = time.perf_counter()
        if isinstance(lookup, EmbeddingBagCollection) and name == OURS[1]:
            lookup.prefetch(following)
        firsts = [rows[:, 0].clone() for rows in lookup(batch).values()]
        elapsed += (took := time.perf_counter() - start)
        if elapsed > options.seconds / 2:
            seconds.append(took)
        if len(sums) < 100:
            sums.append(float(torch.cat(firsts).double().sum()))
        batch, following = following, next(work)
    print(json.dumps({"seconds": seconds, "sums": sums}))


def misses(options: argparse.Namespace, folder: Path) -> None:
    for name, shape in shapes(options).items():
        save_table(torch.rand(shape), folder / f"{name}.npy")
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{size / 1e6:.0f} MB of tables in {size / 5e6:.0f} MB")
    print("| batch | | lookups a second | of the best mapped | median ms | 99th percentile |")
    for batch_size in options.batches:
        runs: dict[str, list[list[float]]] = {name: [] for name in OURS + RIVALS if options.model or name != LEARNED}
        expected: list[float] = []
        for name in list(runs) * options.runs:
            with memory_cgroup(size // 5, options.cgroup) as group:
                command = [sys.executable, *sys.argv, "--batches", str(batch_size), "--replay", name, folder, group]
                result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            expected = expected or result["sums"]
            if any(ours != theirs for ours, theirs in zip(expected, result["sums"], strict=False)):
                sys.exit(f"{name} gave other outputs")
            runs[name].append(result["seconds"])
        lookups = len(CRITEO) * batch_size
        rates = {name: statistics.median(lookups / statistics.mean(run) for run in runs[name]) for name in runs}
        for name, rate in rates.items():
            ratio, every = rate / max(map(rates.__getitem__, RIVALS)), [s for run in runs[name] for s in run]
            print(f"| {batch_size} | {name} | {rate:,.0f} | {ratio:.2f} | {latencies(every)} |", flush=True)


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=["hits", "misses"])
    parser.add_argument("--widths", default="64", help="given to the tables in turn")
    parser.add_argument("--scale", type=float, default=0.25, help="of Criteo's 33.8 million rows")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 128, 2048], help="samples in a batch")
    parser.add_argument("--model", type=Path, help="for the learned policy")
    parser.add_argument("--threads", type=int, help="PyTorch's; by default its own choice")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20, help="for one contender of `misses`")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to test")
    parser.add_argument("--cgroup", type=Path)
    parser.add_argument("--replay", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    if options.replay:
        replay(options.replay[0], Path(options.replay[1]), Path(options.replay[2]), options)
    elif options.kind == "hits":
        hits(options)
    else:
        with tempfile.TemporaryDirectory(dir=options.dir) as folder:
            misses(options, Path(folder))


if __name__ == "__main__":
    main()
