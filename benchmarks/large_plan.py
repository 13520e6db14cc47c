"""Measures what a very large dataset costs: the delay of the first batch, and the engine's peak memory.

The job holds a list of distinct paths and reads them shuffled from a slowed mount. So that they need not all be
written, the paths lead through links to one folder. Past 10 million it formats each path when it needs it.
Run `make build` first.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import GOFETCH, gofetch, slow_mount, write_backdated

FILES = 2000
MOST_LISTED = 10_000_000


def job(root: str, samples: int, seconds: float, cache: str) -> None:
    from torch.utils.data import DataLoader, Dataset

    def path_of(index: int) -> str:
        return f"{root}/{index // FILES}/{index % FILES}.bin"

    class Files(Dataset[int]):
        paths = tuple(map(path_of, range(samples))) if samples <= MOST_LISTED else ()

        def __len__(self) -> int:
            return samples

        def __getitem__(self, index: int) -> int:
            with open(self.paths[index] if self.paths else path_of(index), "rb") as file:
                return len(file.read())

    loader = DataLoader(Files(), 64, shuffle=True, num_workers=2, multiprocessing_context="fork")
    began = time.monotonic()
    batches = iter(loader)
    next(batches)
    result = {"first_batch": time.monotonic() - began}
    while time.monotonic() - began < seconds and next(batches, None) is not None:
        pass
    if cache:
        (engine,) = gofetch("status", "--json", "--cache-dir", cache)
        peak = Path(f"/proc/{engine['pid']}/status").read_text().split("VmHWM:")[1].split()[0]
        result |= {"engine_bytes": 1024 * int(peak), **{key: engine[key] for key in ("opens", "hits", "planned")}}
    print(json.dumps(result))


def write(source: Path, samples: int) -> None:
    for number in range(FILES):
        write_backdated(source / "files" / f"{number}.bin", os.urandom(1024))
    for number in range(samples // FILES + 1):
        (source / str(number)).symlink_to("files")


def measure(folder: Path, samples: int, seconds: float, prefetch: bool) -> dict[str, float]:
    """One run, on a new mount and with an empty cache."""
    cache = tempfile.mkdtemp(dir=folder) if prefetch else ""
    prefix = [str(GOFETCH), "run", "--cache-dir", cache, "--"] if prefetch else []
    with slow_mount(folder / "source", "--lookup=1ms", "--read=2ms") as mount:
        command = [*prefix, sys.executable, __file__, "--job", json.dumps([str(mount), samples, seconds, cache])]
        return dict(json.loads(subprocess.check_output(command)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3, help="pairs of runs to time the first batch in")
    parser.add_argument("--seconds", type=float, default=60, help="how long the last run goes on, for its memory")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        job(*json.loads(args.job))
        return
    with tempfile.TemporaryDirectory() as name:
        write((folder := Path(name)) / "source", args.samples)
        plain, fetched = [], []
        for left in reversed(range(args.runs)):
            plain.append(measure(folder, args.samples, 0, prefetch=False))
            fetched.append(measure(folder, args.samples, 0 if left else args.seconds, prefetch=True))
    for label, runs in ("plain", plain), ("GoFetch", fetched):
        times = [run["first_batch"] for run in runs]
        print(f"first batch, {label}: median {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")
    last = fetched[-1]
    print(f"engine's peak: {last['engine_bytes'] / 1e6:.0f} MB", end=" ")
    print(f"after {last['planned']:,} planned and {last['opens']:,} opened ({last['hits'] / last['opens']:.1%} local)")


if __name__ == "__main__":
    main()
