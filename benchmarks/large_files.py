"""How near large files come to what the link and the cache's disk allow, and the processor time that they take.

    make build && python benchmarks/large_files.py [--runs N]

The source is a slowed mount of files in memory. `warm` writes straight to the disk; a job's files go through memory.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import GOFETCH, NFS, backdate, slow_mount

FILES, SIZE = 24, 64 << 20
LINK = 300  # MB/s
PACKAGES = Path(__file__).resolve().parents[1] / "python"
# The job reads each file's copy in the kernel, so that nearly all the time that is counted is the engine's.
JOB = """
import glob, os, sys
sys.path.append(sys.argv[2])
import gofetch
files = sorted(glob.glob(sys.argv[1] + "/*"))
gofetch.announce(files)
with open(os.devnull, "wb") as nowhere:
    for path in files:
        with open(path, "rb") as file:
            os.sendfile(nowhere.fileno(), file.fileno(), 0, os.fstat(file.fileno()).st_size)
"""


def timed(*command: object) -> tuple[float, float]:
    """MB/s, and cores for each GB/s."""
    os.sync()
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    used = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return FILES * SIZE / 1e6 / seconds, used / (FILES * SIZE / 1e9)


def measure(source: Path, what: str, *flags: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as cache, slow_mount(source, *NFS, *flags) as mount:
        if what == "disk":
            return timed(
                "dd", "if=/dev/zero", f"of={cache}/file", "bs=4M", f"count={FILES * SIZE >> 22}", "oflag=direct"
            )
        if what == "warm":
            return timed(GOFETCH, "warm", f"--cache-dir={cache}", mount)
        return timed(GOFETCH, "run", f"--cache-dir={cache}", "--", sys.executable, "-c", JOB, mount, PACKAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        content, source = os.urandom(SIZE), Path(name)
        for number in range(FILES):
            (source / f"{number:02d}.bin").write_bytes(content)
        backdate(source)
        time.sleep(3)  # a file that has only just changed is not copied
        for what, *flags in ["disk"], ["warm"], ["job"], ["warm", f"--mbps={LINK}"], ["job", f"--mbps={LINK}"]:
            rates, cores = zip(*(measure(source, what, *flags) for _ in range(runs)), strict=True)
            figures = {"MB/s": sorted(map(round, rates)), "cores for each GB/s": round(statistics.median(cores), 2)}
            print(json.dumps({" ".join([what, *flags]): figures}), flush=True)


if __name__ == "__main__":
    main()
