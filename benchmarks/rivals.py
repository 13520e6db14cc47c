"""Times whole commands that read the same photos from the same bucket, with GoFetch and with its rivals.

    python benchmarks/rivals.py [--photos N] [--json FILE] [CONTENDER...]

Needs rclone, juicefs and redis-server on PATH, and the packages webdataset, litdata, mosaicml-streaming and ffcv.
Each contender runs from cold with each of its settings, and its best is printed, as a row of docs/speed.md.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rival_jobs
from PIL import Image
from rig import GOFETCH, Bucket, backdate, free_port, listens, mounted, serving, slow_bucket

# How a job comes by its data.
ACCESS = {
    "local": "",
    "mount": "on the mount",
    "gofetch": "on the mount",
    "direct": "with `--s3-mount`",
    "copy": "after `rclone copy`",
    "cache": "with `--vfs-cache-mode full`",
    "juicefs": "on its own mount",
    "warmup": "after `juicefs warmup`",
}


class Contender(NamedTuple):
    name: str
    form: str
    """A loader of rival_jobs.py, or "juicefs"."""
    settings: list[tuple[str, int]]
    """Each is an access and a number of workers."""


CONTENDERS = {
    "local": Contender("local disk, warm", "files", [("local", 2)]),
    "gofetch": Contender("GoFetch", "files", [("gofetch", 2), ("direct", 2)]),
    "workers": Contender("DataLoader", "files", [("mount", 32), ("mount", 64)]),
    "copy": Contender("copying first", "files", [("copy", 2)]),
    "rclone": Contender("rclone's cache", "files", [("cache", 16), ("cache", 32)]),
    "webdataset": Contender("WebDataset", "webdataset", [("mount", 4), ("cache", 2)]),
    "litdata": Contender("LitData", "litdata", [("mount", 2), ("mount", 4)]),
    "streaming": Contender("MosaicML Streaming", "streaming", [("mount", 2), ("mount", 4)]),
    "juicefs": Contender("JuiceFS", "juicefs", [("juicefs", 16), ("warmup", 2)]),
    "ffcv": Contender("FFCV", "ffcv", [("cache", 2), ("copy", 2)]),
}


def photo(number: int) -> bytes:
    """About 100 kB, like ImageNet's."""
    random = np.random.default_rng(number)
    shapes = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8)).resize(
        (500, 375), Image.Resampling.BICUBIC
    )
    pixels = np.asarray(shapes) + random.normal(0, 12, (375, 500, 3))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


class Volume(NamedTuple):
    """A JuiceFS file system. Its metadata is in a Redis server with no delay, which flatters it."""

    metadata: str

    def point_at(self, bucket: Bucket) -> None:
        keys = f"--access-key={bucket.key}", f"--secret-key={bucket.key}"
        call(
            "juicefs",
            "format",
            "--storage=minio",
            f"--bucket={bucket.endpoint}/{bucket.name}",
            *keys,
            self.metadata,
            "photos",
        )

    def mount(self, cache: Path) -> contextlib.AbstractContextManager[Path]:
        quiet = "--quiet", "--no-syslog", "--no-agent", "--no-usage-report", "--no-bgjob", "--backup-meta=0"
        trusting = "--attr-cache=3600", "--entry-cache=3600", "--open-cache=3600", "--free-space-ratio=0.01"
        return mounted("juicefs", "mount", *quiet, *trusting, f"--cache-dir={cache}", self.metadata)


@contextlib.contextmanager
def metadata_server() -> Iterator[Volume]:
    port = free_port()
    with serving(lambda: listens(port), "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""):
        yield Volume(f"redis://127.0.0.1:{port}/0")


def convert(form: str, photos: Path, out: Path, volume: Volume) -> float:
    """Returns its seconds. It reads a warm local folder, and all but JuiceFS write to one, which flatters them."""
    out.mkdir()
    began = time.perf_counter()
    if form == "juicefs":
        with slow_bucket(out) as bucket, tempfile.TemporaryDirectory() as cache:
            volume.point_at(bucket)
            with volume.mount(Path(cache)) as mount:
                call("rclone", "copy", "--config=", "--transfers=64", "--inplace", photos, mount)
    else:
        call(sys.executable, rival_jobs.__file__, json.dumps(["convert", form, str(photos), str(out)]))
    backdate(out)
    return time.perf_counter() - began


def gofetch_prefix(access: str, cache: Path, root: object, bucket: Bucket) -> list[object]:
    run = [GOFETCH, "run", f"--cache-dir={cache}"]
    if access == "direct":
        keys = f"AWS_ACCESS_KEY_ID={bucket.key}", f"AWS_SECRET_ACCESS_KEY={bucket.key}"
        return ["env", *keys, *run, f"--s3-endpoint={bucket.endpoint}", f"--s3-mount={root}=s3://{bucket.name}", "--"]
    return [*run, "--"] if access == "gofetch" else []


def measure(form: str, access: str, workers: int, source: Path, count: int, volume: Volume) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        scratch, bucket = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            stack.enter_context(slow_bucket(source)),
        )
        root: object = {"local": source, "copy": scratch / "copy"}.get(access)
        if form == "juicefs":
            volume.point_at(bucket)
            root = stack.enter_context(volume.mount(scratch))
        elif root is None:
            cache = "--vfs-cache-mode=full", f"--cache-dir={scratch}", "--use-server-modtime"
            root = stack.enter_context(bucket.mount(*cache if access == "cache" else ()))
        os.sync()
        began = time.perf_counter()
        if access == "copy":
            many = (
                "--transfers=128",
                "--multi-thread-cutoff=16M",
                "--multi-thread-streams=16",
                "--multi-thread-chunk-size=8M",
            )
            call("rclone", "copy", "--config=", *many, "--use-server-modtime", "--ignore-checksum", bucket.remote, root)
        elif access == "warmup":
            call("juicefs", "warmup", "--threads=128", root)
        waited = time.perf_counter() - began
        prefix = gofetch_prefix(access, scratch, root, bucket)
        job = json.dumps(["train", "files" if form == "juicefs" else form, str(root), count, workers, f"{scratch}/own"])
        printed = call(*prefix, sys.executable, rival_jobs.__file__, job)
        times = json.loads(printed.splitlines()[-1])
        return {
            "setting": f"{workers} workers {ACCESS[access]}".strip(),
            "whole": time.perf_counter() - began,
            "first": count / (waited + times[0]),
            "last": count / times[-1],
            "sent": bucket.sent(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contenders", nargs="*", default=list(CONTENDERS), help=", ".join(CONTENDERS))
    parser.add_argument(
        "--photos", type=int, default=2048, help=f"a multiple of {rival_jobs.BATCH * rival_jobs.SHARDS}"
    )
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    if unknown := set(options.contenders) - set(CONTENDERS):
        parser.error(f"there is no contender named {min(unknown)}")
    results = {}
    print("| | best setting | whole command | first epoch | last epoch | from the bucket | conversion |")
    with tempfile.TemporaryDirectory() as folder, metadata_server() as volume:
        (photos := Path(folder, "files")).mkdir()
        for number in range(options.photos):
            (photos / f"{number:06d}.jpg").write_bytes(photo(number))
        backdate(photos)
        for name, form, settings in (CONTENDERS[key] for key in options.contenders):
            source = Path(folder, form)
            conversion = 0.0 if source == photos else convert(form, photos, source, volume)
            runs = [measure(form, *setting, source, options.photos, volume) for setting in settings]
            print(*(f"{name}, {run['setting']}: {run['whole']:.1f} s" for run in runs), sep="\n", file=sys.stderr)
            results[name] = best = min(runs, key=lambda run: run["whole"]) | {"conversion": conversion}
            figures = f"{best['whole']:.1f} s | {best['first']:.0f} | {best['last']:.0f} | {best['sent'] / 1e6:.0f} MB"
            print(
                f"| {name} | {best['setting']} | {figures} | {f'{conversion:.0f} s' if conversion else 'none'} |",
                flush=True,
            )
            if options.json:
                options.json.write_text(json.dumps(results, indent=2))
            if source != photos:
                shutil.rmtree(source)


if __name__ == "__main__":
    main()
