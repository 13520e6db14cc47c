"""Times whole commands of training frameworks: on local disk, on slow storage, and there under GoFetch.

    pip install ultralytics monai nibabel datasets transformers accelerate
    make build && python benchmarks/commands.py [--storage bucket] [JOB...]

The `nfs` storage takes 2 ms for a lookup or an open, and 4 ms for a read. The `bucket` is `rclone mount` of an S3
server on loopback. Each run on either has a cold mount and an empty cache, and all runs must train alike.

The job `reference` needs TORCHVISION_SOURCE to name torchvision's unpacked source. The jobs `arrow` and `tokens` get
memory for half their data on slow storage, which needs root, or a delegated cgroup v2 folder given as --cgroup.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import command_jobs
from rig import GOFETCH, NFS, Mount, backdate, counted_mount, memory_cgroup, slow_bucket

LEGS = "local", "plain", "gofetch"


class Run(NamedTuple):
    first_step: float
    """Seconds from the command's start to the end of that step."""
    whole: float
    digest: str
    source_bytes: int = 0


def timed(name: str, root: Path, prefix: list[str | Path], most_seconds: float) -> Run | None:
    """None if the job had to be stopped."""
    began = time.time()
    command = [*prefix, sys.executable, "-B", command_jobs.__file__, name, root]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, start_new_session=True) as job:
        try:
            output, _ = job.communicate(timeout=most_seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if job.poll() is None:
                os.killpg(job.pid, signal.SIGKILL)
    whole = time.time() - began
    if job.returncode:
        sys.exit(f"{name} ended with status {job.returncode}")
    printed = json.loads(output.splitlines()[-1])
    return Run(printed["first_batch_at"] - began, whole, printed["digest"])


@contextlib.contextmanager
def slowed(data: Path, storage: str) -> Iterator[Mount]:
    if storage == "nfs":
        with counted_mount(data, *NFS) as mount:
            yield mount
    else:
        with slow_bucket(data) as bucket, bucket.mount() as path:
            yield Mount(path, bucket.sent)


def run_leg(name: str, data: Path, leg: str, options: argparse.Namespace) -> Run | None:
    for left in data.rglob("*.cache"):  # Ultralytics would skip its scan
        left.unlink()
    backdate(data)
    if leg == "local":
        return timed(name, data, [], options.most_seconds)
    with contextlib.ExitStack() as stack:
        mount = stack.enter_context(slowed(data, options.storage))
        prefix: list[str | Path] = []
        if name in command_jobs.LARGER_THAN_MEMORY:
            size = sum(path.stat().st_size for path in data.rglob("*"))
            group = stack.enter_context(memory_cgroup(size // 2, options.cgroup))
            prefix += "sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"
        if leg == "gofetch":
            prefix += GOFETCH, "run", "--cache-dir", stack.enter_context(tempfile.TemporaryDirectory()), "--"
        run = timed(name, mount.path, prefix, options.most_seconds)
        return run and run._replace(source_bytes=mount.sent())


def measure(name: str, options: argparse.Namespace) -> dict[str, list[Run]]:
    """A leg that was stopped has no runs, and is not tried again."""
    runs: dict[str, list[Run]] = {leg: [] for leg in LEGS}
    with tempfile.TemporaryDirectory() as scratch:
        command_jobs.JOBS[name][0](data := Path(scratch, "data"))
        os.sync()
        for turn in range(options.rounds):
            for leg in LEGS:
                if turn == 0 or runs[leg]:
                    run = run_leg(name, data, leg, options)
                    runs[leg] = [*runs[leg], run] if run else []
    if len({run.digest for each in runs.values() for run in each}) > 1:
        sys.exit(f"{name}'s results differ: {runs}")
    return runs


def cells(runs: list[Run], most_seconds: float) -> str:
    if not runs:
        return f" | over {most_seconds:.0f} | "
    first, whole, _, sent = zip(*runs, strict=True)
    spread = f"{statistics.median(whole):.1f} ({min(whole):.1f} to {max(whole):.1f})"
    return f"{statistics.median(first):.1f} | {spread} | {statistics.median(sent) / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(command_jobs.JOBS)} (default: all)")
    parser.add_argument("--storage", choices=["nfs", "bucket"], default="nfs")
    parser.add_argument("--rounds", type=int, default=3, help="of which the medians are given")
    parser.add_argument("--most-seconds", type=float, default=300, help="after which a run is stopped")
    parser.add_argument("--cgroup", type=Path)
    options = parser.parse_args()
    names = options.jobs or list(command_jobs.JOBS)
    if unknown := set(names) - set(command_jobs.JOBS):
        parser.error(f"there is no job named {min(unknown)}")
    if "reference" in names and not command_jobs.REFERENCE.is_file():
        parser.error(f"there is no {command_jobs.REFERENCE}: set TORCHVISION_SOURCE, or name other jobs than reference")
    if set(names) & set(command_jobs.LARGER_THAN_MEMORY):
        with memory_cgroup(1 << 30, options.cgroup):
            pass  # a lack of rights is to show at once
    print("| job | run | first step ends, s | whole command, s | from the source, MB |\n" + "| --- " * 5 + "|")
    for name in names:
        for leg, runs in measure(name, options).items():
            print(f"| {name} | {leg} | {cells(runs, options.most_seconds)} |", flush=True)


if __name__ == "__main__":
    main()
