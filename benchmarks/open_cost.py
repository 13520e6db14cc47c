"""Measures what GoFetch adds to an open, with and without a trace, to a read from chunks, and to a start and exit.

Needs FUSE and `make build`. The remote files are in the cache before they are timed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import GOFETCH, slow_mount, write_backdated

FILES = 2000

# Bursts, with pauses for the engine to take the events: a full ring would make opens look cheaper.
JOB = f"""
import os, statistics, sys, time
names, times = [f"{{sys.argv[1]}}/{{i}}.bin" for i in range({FILES})], []
for burst in range(14):
    began = time.perf_counter()
    for name in names:
        fd = os.open(name, os.O_RDONLY)
        os.read(fd, 4096)
        os.close(fd)
    times.append((time.perf_counter() - began) / len(names) * 1e6)
    time.sleep(0.15)
print(statistics.median(times[3:]))
"""


# The first passes have the file copied.
READS = """
import os, random, statistics, sys, time
fd, times = os.open(sys.argv[1] + "/large", os.O_RDONLY), []
places = [random.randrange(4096) * 4096 for _ in range(20_000)]
for burst in range(20):
    began = time.perf_counter()
    for at in places:
        os.pread(fd, 4096, at)
    times.append((time.perf_counter() - began) / len(places) * 1e6)
    time.sleep(0.1)
print(statistics.median(times[10:]))
"""


def seconds_of(command: list[object]) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True)
    return time.perf_counter() - began


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        local = Path(name, "local")
        for number in range(FILES):
            write_backdated(local / f"{number}.bin", bytes(4096))
        write_backdated(local / "large", bytes(64 << 20))
        run = [GOFETCH, "run", "--quiet", "--cache-dir", Path(name, "cache")]
        traced = [*run, "--traces", Path(name, "traces.db")]
        with slow_mount(local, "--read=1ms") as remote:
            for label, prefix, folder in [
                ("local, plain", [], local),
                ("local, GoFetch", run, local),
                ("local, traced", traced, local),
                ("redirected", run, remote),
                ("redirected, traced", traced, remote),
            ]:
                cost = float(subprocess.check_output([*prefix, sys.executable, "-c", JOB, folder]))
                print(f"open, read and close, {label}: {cost:.1f} µs")
            for label, prefix, folder in [("local, plain", [], local), ("from chunks", run, remote)]:
                cost = float(subprocess.check_output([*prefix, sys.executable, "-c", READS, folder]))
                print(f"pread of 4 KiB, {label}: {cost:.1f} µs")
        idle = [sys.executable, "-c", "pass"]
        added = statistics.median(seconds_of([*run, *idle]) - seconds_of([*idle]) for _ in range(15))
        print(f"added to start and exit: {added:.3f} s")


if __name__ == "__main__":
    main()
