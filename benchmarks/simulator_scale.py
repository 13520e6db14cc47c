"""Measures the peak memory of `gofetch sim` on 100 million requests for 64-bit ids.

    python benchmarks/simulator_scale.py [--distinct]

Speed without reading is measured by `go test ./internal/embedding/sim -run - -bench Policies`.
"""

import argparse
import resource
import subprocess
import sys
import time

import numpy as np
from numpy.lib import format as npy

from gofetch._runtime.program import find

CHUNK = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--millions", type=int, default=100)
    parser.add_argument("--distinct", action="store_true", help="no id repeats, which takes the most memory")
    parser.add_argument("--policy", default="opt,lru")
    options = parser.parse_args()
    requests, random = options.millions * CHUNK, np.random.default_rng(0)
    start = time.perf_counter()
    with subprocess.Popen([find(), "sim", "-", "--policy", options.policy], stdin=subprocess.PIPE) as sim:
        assert sim.stdin
        npy.write_array_header_1_0(sim.stdin, {"descr": "<u8", "fortran_order": False, "shape": (requests,)})
        for first in range(0, requests, CHUNK):
            ranks = np.arange(first, first + CHUNK) if options.distinct else requests ** random.random(CHUNK)
            sim.stdin.write((ranks.astype("<u8") * np.uint64(0x9E3779B97F4A7C15)).data)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"peak memory {peak / 1e9:.2f} GB, {time.perf_counter() - start:.0f} s with generating and reading")
    sys.exit(sim.returncode)


if __name__ == "__main__":
    main()
