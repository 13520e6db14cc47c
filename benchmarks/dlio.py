"""Runs DLIO, the code behind MLPerf Storage, unchanged and scaled down. These are not official results.

    pip install tensorflow-cpu nvidia-dali-cuda130 mpich mpi4py hydra-core pandas h5py psutil pydftracer==1.0.2
    pip install --no-deps dlio_benchmark==2.0.0
    make build && python benchmarks/dlio.py [WORKLOAD...]

Each run is one epoch, with a cold mount and an empty cache. Needs rclone on PATH.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rig import GOFETCH, NFS, backdate, slow_bucket, slow_mount

# What differs from DLIO's own settings for one A100. Each job wants 80 to 105 MB/s.
WORKLOADS = {
    "unet3d": {
        "dataset.record_length": 7_330_031,
        "dataset.record_length_stdev": 3_417_090,
        "dataset.record_length_resize": 104_857,
    },
    "resnet50": {"dataset.num_files_train": 16, "dataset.num_samples_per_file": 600},
    "cosmoflow": {"dataset.num_files_train": 400, "reader.batch_size": 4, "train.computation_time": 0.11},
}
STORAGE = ("local", "nfs", "bucket")


def dlio(name: str, data: Path, *prefix: object, generate: bool = False) -> dict[str, float]:
    settings = WORKLOADS[name] | {"dataset.data_folder": data, "train.epochs": 1, "workflow.checkpoint": False}
    settings |= {"workflow.generate_data": generate, "workflow.train": not generate}
    program = Path(sys.executable).with_name("dlio_benchmark")
    command = [*map(str, prefix), str(program), f"workload={name}_a100", "hydra.run.dir=out"]
    command += (f"++workload.{key}={value}" for key, value in settings.items())
    with tempfile.TemporaryDirectory() as scratch:
        # The generator would import TensorFlow anew for each file, to make an index that only DALI reads.
        Path(scratch, "tfrecord2idx").symlink_to("/bin/true")
        variables = os.environ | {"PATH": f"{scratch}:{os.environ['PATH']}", "UCX_TLS": "self,sm"}
        began = time.perf_counter()
        done = subprocess.run(command, cwd=scratch, env=variables, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(done.stderr)
        if generate:
            return {}
        sys.stderr.writelines(line for line in done.stderr.splitlines(True) if line.startswith("gofetch:"))
        metric = json.loads(Path(scratch, "out", "summary.json").read_text())["metric"]
        return {"accelerator use": round(metric["train_au_mean_percentage"], 1), "seconds": round(seconds, 1)}


@contextlib.contextmanager
def cold(storage: str, data: Path) -> Iterator[Path]:
    if storage == "nfs":
        with slow_mount(data, *NFS) as mount:
            yield mount
    else:
        with slow_bucket(data) as bucket, bucket.mount() as mount:
            yield mount


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--storage", action="append", choices=STORAGE, help="default: all")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload named {min(unknown)}")
    for name in options.workloads or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            dlio(name, data := Path(folder, "data"), generate=True)
            backdate(data)
            os.sync()
            for storage in options.storage or STORAGE:
                if storage == "local":
                    runs = {"plain": dlio(name, data)}
                else:
                    with cold(storage, data) as mount:
                        runs = {"plain": dlio(name, mount)}
                    with cold(storage, data) as mount, tempfile.TemporaryDirectory() as cache:
                        runs["gofetch"] = dlio(name, mount, GOFETCH, "run", f"--cache-dir={cache}", "--")
                print(json.dumps({f"{name} on {storage}": runs}), flush=True)


if __name__ == "__main__":
    main()
