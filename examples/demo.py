"""Times the whole of train.py on a local disk, on a slowed mount, and there under GoFetch. See `make demo`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from demo_dataset import write_dataset

EXAMPLES = Path(__file__).resolve().parent
GOFETCH = EXAMPLES.parent / "build" / "bin" / "gofetch"
SLOWFS = GOFETCH.with_name("slowfs")
SLOWFS_UNAVAILABLE = 3
DELAYS_MS = {"lookup": 2, "open": 2, "read": 4}


@dataclass
class Results:
    seconds: float
    epoch_seconds: float
    losses: list[float]


@contextmanager
def cold_storage(dataset: Path, mountpoint: Path) -> Iterator[Path]:
    """The dataset with nothing cached: on a fresh slowed mount, or in place where FUSE is missing."""
    mountpoint.mkdir(exist_ok=True)
    flags = [f"--{request}={delay}ms" for request, delay in DELAYS_MS.items()]
    pipe = subprocess.PIPE
    with subprocess.Popen([SLOWFS, *flags, dataset, mountpoint], stdout=pipe, stderr=pipe, text=True) as server:
        if server.stdout and server.stdout.readline() == "ready\n":
            delays = ", ".join(f"{request} {delay} ms" for request, delay in DELAYS_MS.items())
            print(f"Reading from a fresh mount with a file server's delays ({delays}).", flush=True)
            try:
                yield mountpoint
            finally:
                server.terminate()
            return
        reason = server.communicate()[1].strip()
    if server.returncode != SLOWFS_UNAVAILABLE:
        sys.exit(reason)
    print(f"{reason}\nReading cold local files instead. On a fast disk there is little to gain.", flush=True)
    drop_cached_pages(dataset)
    yield dataset


def drop_cached_pages(dataset: Path) -> None:
    for path in dataset.glob("*/*"):
        with path.open("rb") as file:
            os.fsync(file)  # The kernel drops only clean pages.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def train(prefix: list[str | Path], folder: Path, images: int, scratch: Path) -> Results:
    """The clock covers the whole command: GoFetch's start and end, Python's imports, the listing and the epoch."""
    results = scratch / "results.json"
    start = time.perf_counter()
    job = subprocess.run([*prefix, sys.executable, EXAMPLES / "train.py", folder, "--results", results])
    seconds = time.perf_counter() - start
    if job.returncode != 0:
        sys.exit(f"The training job failed with status {job.returncode}.")
    reported = json.loads(results.read_text())
    return Results(seconds, images / reported["images_per_second"], reported["losses"])


def compare(local: Results, plain: Results, fetched: Results) -> None:
    print(f"\n{'':29}whole command   the epoch   start-up, listing and exit")
    rows = {"local disk": local, "slow storage": plain, "slow storage, under GoFetch": fetched}
    for name, run in rows.items():
        print(f"{name:29}{run.seconds:11.1f} s{run.epoch_seconds:10.1f} s{run.seconds - run.epoch_seconds:27.1f} s")
    print(
        f"\nUnder GoFetch the whole command ran at {plain.seconds / fetched.seconds:.1f}x its speed without,"
        f" and at {local.seconds / fetched.seconds:.0%} of its speed on the local disk."
    )
    if not local.losses == plain.losses == fetched.losses:
        sys.exit("The runs' losses differ, which they never should. Please report this.")
    print(f"The losses of all {len(plain.losses)} steps are identical in the three runs.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="size of the dataset (default: %(default)s)")
    images = parser.parse_args().images
    if not 100 <= images <= 60_000:
        parser.error("--images must be from 100 to 60000")
    if not (GOFETCH.exists() and SLOWFS.exists()):
        sys.exit(f"The programs in {GOFETCH.parent} are missing; run `make demo`, which builds them.")
    if "GOFETCH_BOARD" in os.environ:
        sys.exit("The demo needs runs without GoFetch: leave out `gofetch run`, or in the image set GOFETCH_AUTO=0.")

    with tempfile.TemporaryDirectory(prefix="gofetch-demo-") as temporary:
        scratch = Path(temporary)
        dataset = scratch / "dataset"
        print(f"Dataset: {images:,} images of {write_dataset(dataset, images)}, one shuffled epoch.", flush=True)
        # Or the first run alone would pay for reading PyTorch from the disk.
        subprocess.run([sys.executable, EXAMPLES / "train.py", "--help"], stdout=subprocess.DEVNULL, check=True)

        print("\n$ python train.py LOCAL", flush=True)
        local = train([], dataset, images, scratch)
        print("\n$ python train.py SLOW", flush=True)
        with cold_storage(dataset, scratch / "mount") as folder:
            plain = train([], folder, images, scratch)
        print("\n$ gofetch run -- python train.py SLOW", flush=True)
        with cold_storage(dataset, scratch / "mount") as folder:
            fetched = train([GOFETCH, "run", "--cache-dir", scratch / "cache", "--"], folder, images, scratch)
    compare(local, plain, fetched)


if __name__ == "__main__":
    main()
