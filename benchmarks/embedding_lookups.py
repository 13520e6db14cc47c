"""Replays a trace against a table five times the memory allowed: gofetch.embedding beside a mapped file.

    python benchmarks/embedding_lookups.py TRACE [--dim 128] [--rows N] [--order shuffled|first-use]

TRACE has one id a line. Each contender starts with a cold page cache, in a memory cgroup that it joins once
PyTorch is loaded, so the limit covers everything that serves the table: cached pages, hot rows and the Go process.
Making the cgroup needs root, or a delegated cgroup v2 folder given as --cgroup.
"""

import argparse
import hashlib
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from rig import memory_cgroup

from gofetch.embedding import EmbeddingBag, save_table

RIVALS = ("mmap", "mmap MADV_RANDOM")
OURS = ("gofetch", "gofetch, next batch announced")
GO_BYTES = 28 << 20
BATCH_COPIES = 4  # of a batch's rows, on their way and in the allocator's hands


def contender(name: str, table: Path, limit: int, batch: int) -> torch.nn.Module:
    array = np.load(table, mmap_mode="r")
    if name in OURS:
        rows = max((limit - GO_BYTES) // array.strides[0] - BATCH_COPIES * batch, 16)
        return EmbeddingBag(table, rows * 7 // 8, prefetch_rows=rows // 8, mode="sum")
    with table.open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    if name == "mmap MADV_RANDOM":
        mapping.madvise(mmap.MADV_RANDOM)
    weight = torch.frombuffer(mapping, dtype=torch.float32, offset=array.offset).view(array.shape)
    bag: torch.nn.Module = torch.nn.EmbeddingBag.from_pretrained(weight, mode="sum")
    return bag


def replay(name: str, folder: Path, group: Path, options: argparse.Namespace) -> None:
    """One contender's run. A hopeless one stops at the time limit, and is rated on what it did by then."""
    table = folder / "table.npy"
    batches = torch.split(torch.from_numpy(np.load(folder / "indices.npy")), options.batch)
    offsets = [torch.arange(0, len(batch), options.pooling) for batch in batches]
    torch.nn.EmbeddingBag(8, 8, mode="sum")(torch.zeros(64, 8, dtype=torch.int64))
    with table.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (group / "cgroup.procs").write_text(str(os.getpid()))
    bag = contender(name, table, table.stat().st_size // 5, options.batch)
    seconds, lookups, digests = 0.0, 0, []
    with torch.inference_mode():
        for at, batch in enumerate(batches):
            start = time.perf_counter()
            if isinstance(bag, EmbeddingBag) and name == OURS[1] and at + 1 < len(batches):
                bag.prefetch(batches[at + 1])
            output = bag(batch, offsets[at])
            digests.append(hashlib.sha1(output[:, :16].numpy().tobytes()).hexdigest())
            seconds, lookups = seconds + time.perf_counter() - start, lookups + len(batch)
            if seconds > options.time_limit:
                break
    print(json.dumps({"rate": lookups / seconds, "digests": digests}))


def prepare(folder: Path, options: argparse.Namespace) -> None:
    ids, indices = np.unique(np.loadtxt(options.trace, dtype=np.int64), return_inverse=True)
    rows = max(options.rows, len(ids))
    if options.order == "shuffled":
        indices = np.random.default_rng(0).permutation(rows)[indices]
    np.save(folder / "indices.npy", indices)
    save_table(torch.rand(rows, options.dim), folder / "table.npy")


def compare(folder: Path, options: argparse.Namespace) -> None:
    size = (folder / "table.npy").stat().st_size
    print(f"table {size / 2**20:.0f} MiB, memory {size / 5 / 2**20:.0f} MiB; lookups a second:")
    rates: dict[str, list[float]] = {name: [] for name in OURS + RIVALS}
    expected: list[str] = []
    for _ in range(options.runs):
        for name in rates:
            with memory_cgroup(size // 5, options.cgroup) as group:
                command = [sys.executable, *sys.argv, "--replay", name, str(folder), str(group)]
                result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            expected = expected or result["digests"]
            if any(ours != theirs for ours, theirs in zip(expected, result["digests"], strict=False)):
                sys.exit(f"{name} gave other outputs")
            rates[name].append(result["rate"])
    rival = max(statistics.median(rates[name]) for name in RIVALS)
    for name, runs in rates.items():
        median = statistics.median(runs)
        print(f"{name:30} {median:9,.0f} ({min(runs):,.0f} to {max(runs):,.0f})  {median / rival:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--rows", type=int, default=1_000_000, help="at least the trace's distinct ids")
    parser.add_argument("--order", choices=["shuffled", "first-use"], default="shuffled", help="of ids in the table")
    parser.add_argument("--batch", type=int, default=2048, help="indices in a batch")
    parser.add_argument("--pooling", type=int, default=16, help="indices in a bag")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--time-limit", type=float, default=20, help="seconds for one contender")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to test")
    parser.add_argument("--cgroup", type=Path)
    parser.add_argument("--replay", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.replay:
        name, folder, group = options.replay
        replay(name, Path(folder), Path(group), options)
        return
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        prepare(Path(folder), options)
        compare(Path(folder), options)


if __name__ == "__main__":
    main()
