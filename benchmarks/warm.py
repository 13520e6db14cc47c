"""Times `gofetch warm` against `rclone copy` on many small files behind a mount as slow as an object store.

    make build && python benchmarks/warm.py [--data FOLDER]

Each run gets a fresh mount and an empty target, and the two programs take turns to go first.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import GOFETCH, OBJECT_STORE, slow_mount, write_backdated


def make_files(root: Path, count: int) -> None:
    draw = random.Random(0)
    for i in range(count):
        write_backdated(root / str(i % 10) / f"{i}.bin", draw.randbytes(600))


def contents(folder: Path, pattern: str) -> list[bytes]:
    return sorted(path.read_bytes() for path in folder.glob(pattern) if path.is_file())


def run_once(program: str, data: Path) -> float:
    """Returns the seconds from start to exit, once the copies have been compared with the source."""
    with tempfile.TemporaryDirectory() as scratch, slow_mount(data, *OBJECT_STORE) as point:
        target = Path(scratch, "target")
        commands: dict[str, list[str | Path]] = {
            "gofetch": [GOFETCH, "warm", "--quiet", "--cache-dir", target, point],
            "rclone": ["rclone", "copy", "--config", "", "--transfers", "64", point, target],
        }
        began = time.perf_counter()
        subprocess.run(commands[program], check=True)
        seconds = time.perf_counter() - began
        if contents(target, "*/??/*" if program == "gofetch" else "**/*") != contents(data, "**/*"):
            sys.exit(f"{program}'s copies differ from the source")
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="the files to copy (default: 8,000 made-up ones in ten folders)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("rclone") or not GOFETCH.exists():
        sys.exit("this needs rclone on the PATH, and `make build`")
    seconds: dict[str, list[float]] = {"gofetch": [], "rclone": []}
    with tempfile.TemporaryDirectory() as made:
        if not options.data:
            make_files(Path(made), 8000)
        for turn in range(options.rounds):
            for program in sorted(seconds, reverse=turn % 2 == 1):
                seconds[program].append(round(run_once(program, options.data or Path(made)), 2))
                print(program, seconds[program][-1], "s", file=sys.stderr)
    medians = {program: statistics.median(runs) for program, runs in seconds.items()}
    print(
        json.dumps({"seconds": seconds, "medians": medians, "ratio": round(medians["rclone"] / medians["gofetch"], 1)})
    )


if __name__ == "__main__":
    main()
