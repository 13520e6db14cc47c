"""Times whole commands of frameworks that first scan their dataset: locally, on a slow mount, and under GoFetch.

    pip install ultralytics monai nibabel datasets transformers accelerate
    make build && python benchmarks/startup.py [JOB...]

The mount takes 2 ms for a lookup or an open, and 4 ms for a read. Each run has a cold mount and an empty cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import startup_jobs
from rig import GOFETCH, NFS, backdate, slow_mount


def make_dataset(name: str, root: Path) -> None:
    startup_jobs.JOBS[name][0](root)
    backdate(root)


def timed(name: str, root: Path, *prefix: str | Path) -> dict[str, Any]:
    """Seconds from the command's start to the end of its first step and to its exit, and a digest of its steps."""
    began = time.time()
    command = [*prefix, sys.executable, "-B", startup_jobs.__file__, name, root]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    printed = json.loads(subprocess.check_output(command, env=env).splitlines()[-1])
    seconds = {"first_batch": printed["first_batch_at"] - began, "whole": time.time() - began}
    return {key: round(value, 1) for key, value in seconds.items()} | {"digest": printed["digest"][:12]}


def measure(name: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        make_dataset(name, data := Path(scratch, "data"))
        runs = {}
        for leg, prefix in ("local", ()), ("mount", ()), ("gofetch", (GOFETCH, "run", f"--cache-dir={scratch}", "--")):
            if leg == "local":
                runs[leg] = timed(name, data)
            else:
                with slow_mount(data, *NFS) as point:
                    runs[leg] = timed(name, point, *prefix)
            for left in data.rglob("*.cache"):  # Ultralytics would skip its scan
                left.unlink()
                os.utime(left.parent, (time.time() - 7 * 86400,) * 2)
    if len({run["digest"] for run in runs.values()}) > 1:
        sys.exit(f"{name}'s results differ: {runs}")
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(startup_jobs.JOBS)} (default: all)")
    names = parser.parse_args().jobs or list(startup_jobs.JOBS)
    if unknown := set(names) - set(startup_jobs.JOBS):
        parser.error(f"there is no job named {min(unknown)}")
    for name in names:
        print(json.dumps({name: measure(name)}), flush=True)


if __name__ == "__main__":
    main()
