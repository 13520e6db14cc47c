"""Times whole commands that do nothing but walk a tree or scan its files, on the storage of commands.py.

    make build && python benchmarks/walks.py

Each run on slow storage has a cold mount and an empty cache, and must print what the local run printed.
The bucket's bytes include its listings, and those of `nfs` only what files hold.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import slowed
from rig import GOFETCH, backdate, write_backdated

SCAN = """
def look(image):
    return len(image.read_bytes()) + len((root / "labels" / image.name).with_suffix(".txt").read_bytes())
with concurrent.futures.{}PoolExecutor(4) as pool:
    print(sum(pool.map(look, sorted((root / "images").iterdir()))))
"""


def python(code: str) -> list[str]:
    return [sys.executable, "-c", f"import concurrent.futures, pathlib\nroot = pathlib.Path()\n{code}"]


# Each runs in the dataset's folder.
WALKS = {
    "find -size": ["sh", "-c", "find tree -type f -size +1k | wc -l"],
    "rglob, then stat": python("print(sum(path.stat().st_size for path in sorted((root / 'tree').rglob('*.bin'))))"),
    "grep -r": ["sh", "-c", "grep -rc text tree | wc -l"],
    "images and labels in threads": python(SCAN.format("Thread")),
    "images and labels in processes": python(SCAN.format("Process")),
    "headers": python("print(sum(len(path.open('rb').read(512)) for path in sorted((root / 'large').iterdir())))"),
}


def make_dataset(root: Path) -> None:
    for i in range(1800):
        write_backdated(root / "tree" / f"{i % 18}" / f"{i % 360}" / f"{os.urandom(6).hex()}.bin", os.urandom(4096))
    for name in (os.urandom(6).hex() for _ in range(1500)):
        write_backdated(root / "images" / f"{name}.jpg", os.urandom(10_000))
        write_backdated(root / "labels" / f"{name}.txt", os.urandom(40))
    for i in range(500):
        write_backdated(large := root / "large" / f"{i:03d}.bin", os.urandom(4096))
        os.truncate(large, 4_000_000)
    backdate(root)


def timed(command: list[str], folder: Path) -> tuple[float, bytes]:
    began = time.perf_counter()
    printed = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    return time.perf_counter() - began, printed


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print("| | local | nfs | under GoFetch | the bucket under GoFetch |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        make_dataset(data := Path(scratch, "data"))
        for name, command in WALKS.items():
            seconds, expected = timed(command, data)
            cells = [f"{seconds:.2f} s"]
            for storage, helped in ("nfs", False), ("nfs", True), ("bucket", True):
                with slowed(data, storage) as mount, tempfile.TemporaryDirectory() as cache:
                    prefix = [str(GOFETCH), "run", "--cache-dir", cache, "--"] if helped else []
                    seconds, printed = timed([*prefix, *command], mount.path)
                    cells.append(f"{seconds:.1f} s, {mount.sent() / 1e6:.1f} MB")
                if printed != expected:
                    sys.exit(f"{name} printed {printed!r} on {storage}, and {expected!r} on local disk")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
