"""Reads the same photos from the same slowed mount with GoFetch and with its rivals.

    python benchmarks/rivals.py [--photos N] [--json FILE] [CONTENDER...]

Needs rclone and vmtouch on PATH, and the packages webdataset and litdata. Prints the table in docs/speed.md.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from rig import GOFETCH, OBJECT_STORE, slow_mount, write_backdated

EPOCHS, SHARDS = 3, 8
CONTENDERS = {
    "plain": "DataLoader, 2 workers",
    "workers": "DataLoader, 32 workers",
    "vmtouch": "`vmtouch -t` first",
    "copy": "`rclone copy --transfers 64` first",
    "rclone": "`rclone mount` with its cache, 32 workers",
    "webdataset": "WebDataset",
    "litdata": "LitData",
    "gofetch": "GoFetch",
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


def prepare(image: Image.Image) -> Any:
    return np.array(image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR))


def job(kind: str, root: str, workers: int, count: int, epochs: int, scratch: str) -> None:
    from torch.utils.data import DataLoader, Dataset

    class Photos(Dataset[Any]):
        def __len__(self) -> int:
            return count

        def __getitem__(self, index: int) -> Any:
            with open(f"{root}/{index:06d}.jpg", "rb") as file:
                return prepare(Image.open(file))

    warnings.simplefilter("ignore")
    options: dict[str, Any] = {"batch_size": 16, "num_workers": workers, "persistent_workers": True}
    if kind == "webdataset":
        import webdataset

        shards = webdataset.WebDataset([f"{root}/{shard}.tar" for shard in range(SHARDS)], shardshuffle=SHARDS)
        loader = DataLoader(shards.shuffle(100).map(lambda one: prepare(Image.open(io.BytesIO(one["jpg"])))), **options)
    elif kind == "litdata":
        import litdata

        class Chunks(litdata.StreamingDataset):
            def __getitem__(self, index: Any) -> Any:
                return prepare(Image.open(io.BytesIO(super().__getitem__(index)["jpg"])))

        loader = litdata.StreamingDataLoader(Chunks(f"local:{root}", cache_dir=scratch, shuffle=True), **options)
    else:
        loader = DataLoader(Photos(), shuffle=True, **options)
    times = []
    for _ in range(epochs):
        began = time.perf_counter()
        if (seen := sum(len(batch) for batch in loader)) != count:
            sys.exit(f"{kind} gave {seen} of {count} photos")
        times.append(time.perf_counter() - began)
    print(json.dumps(times))


def convert(kind: str, photos: Path, out: Path) -> float:
    """Packs the photos from a warm local folder, which flatters the conversion, and returns its seconds."""
    out.mkdir()
    files = sorted(photos.iterdir())
    if kind == "litdata":
        from litdata.streaming.cache import Cache
    began = time.perf_counter()
    if kind == "litdata":
        chunks = Cache(str(out), chunk_size=len(files) // SHARDS)
        for index, file in enumerate(files):
            chunks[index] = {"jpg": file.read_bytes()}
        chunks.done()
        chunks.merge()
    else:
        for shard in range(SHARDS):
            with tarfile.open(out / f"{shard}.tar", "w") as archive:
                for file in files[shard::SHARDS]:
                    archive.add(file, file.name)
    return time.perf_counter() - began


@contextlib.contextmanager
def rclone_cache(source: Path, scratch: Path) -> Iterator[Path]:
    mount = Path(tempfile.mkdtemp(dir=source.parent))
    flags = "--config=", "--read-only", "--vfs-cache-mode=full", f"--cache-dir={scratch}", "--log-level=ERROR"
    with subprocess.Popen(["rclone", "mount", *flags, source, mount]) as server:
        try:
            while not os.path.ismount(mount):
                if server.poll() is not None:
                    sys.exit("rclone did not mount")
                time.sleep(0.02)
            yield mount
        finally:
            server.terminate()


def measure(kind: str, photos: Path, count: int) -> dict[str, float]:
    source, scratch, conversion = photos, Path(tempfile.mkdtemp(dir=photos.parent)), 0.0
    if kind in ("webdataset", "litdata"):
        conversion = convert(kind, photos, source := photos.with_name(kind))
    with contextlib.ExitStack() as mounts:
        root, began = mounts.enter_context(slow_mount(source, *OBJECT_STORE)), time.perf_counter()
        if kind == "vmtouch":
            subprocess.run(["vmtouch", "-qt", root], check=True)
        elif kind == "copy":
            subprocess.run(["rclone", "copy", "--config=", "-q", "--transfers=64", root, root := scratch], check=True)
        elif kind == "rclone":
            root = mounts.enter_context(rclone_cache(root, scratch))
        waited = time.perf_counter() - began
        # Where nothing is kept, each epoch is like the first, and slow.
        workers, epochs = 32 if kind in ("workers", "rclone") else 2, 1 if kind in ("plain", "vmtouch") else EPOCHS
        prefix = [GOFETCH, "run", "--quiet", "--cache-dir", scratch, "--"] if kind == "gofetch" else []
        arguments = json.dumps([kind, str(root), workers, count, epochs, str(scratch)])
        output = subprocess.check_output([*prefix, sys.executable, __file__, "--job", arguments])
    times = json.loads(output.splitlines()[-1])
    return {"first": count / (waited + times[0]), "last": count / times[-1], "conversion": conversion}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contenders", nargs="*", default=list(CONTENDERS), help=", ".join(CONTENDERS))
    parser.add_argument("--photos", type=int, default=1024, help=f"a multiple of {16 * SHARDS}")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    if options.job:
        job(*json.loads(options.job))
        return
    results = {}
    print("| | first epoch | last epoch | conversion |")
    with tempfile.TemporaryDirectory() as name:
        for number in range(options.photos):
            write_backdated(Path(name, "photos", f"{number:06d}.jpg"), photo(number))
        for kind in options.contenders:
            results[CONTENDERS[kind]] = result = measure(kind, Path(name, "photos"), options.photos)
            conversion = f"{result['conversion']:.1f} s" if result["conversion"] else "none"
            print(f"| {CONTENDERS[kind]} | {result['first']:.0f} | {result['last']:.0f} | {conversion} |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
