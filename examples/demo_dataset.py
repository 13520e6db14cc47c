"""Writes the demo's dataset: Fashion-MNIST where Debian's package has put it, and generated patterns elsewhere."""

import argparse
import gzip
import os
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28
CLASSES = 10
DAY = 24 * 60 * 60

Labelled = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def write_dataset(folder: Path, count: int) -> str:
    """Writes `count` images, one subfolder a class, and returns the dataset's name."""
    try:
        name, (images, labels) = "Fashion-MNIST", read_fashion_mnist(count)
    except FileNotFoundError:
        name, (images, labels) = "generated patterns", generate_patterns(count)

    # GoFetch does not copy files that may still be changing.
    yesterday = time.time() - DAY
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / str(label) / f"{index:05}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        os.utime(path, (yesterday, yesterday))
    return name


def read_fashion_mnist(count: int) -> Labelled:
    def read(name: str, header: int, size: int) -> NDArray[np.uint8]:
        with gzip.open(FASHION_MNIST / name) as file:
            return np.frombuffer(file.read(header + size), np.uint8, offset=header)

    images = read("train-images-idx3-ubyte.gz", 16, count * SIDE * SIDE)
    return images.reshape(-1, SIDE, SIDE), read("train-labels-idx1-ubyte.gz", 8, count)


def generate_patterns(count: int) -> Labelled:
    """Each class is a pattern of squares under heavy noise."""
    random = np.random.default_rng(0)
    patterns = np.kron(random.uniform(-25, 25, (CLASSES, SIDE // 4, SIDE // 4)), np.ones((4, 4)))
    labels = random.integers(CLASSES, size=count, dtype=np.uint8)
    images = patterns[labels] + random.normal(128, 50, (count, SIDE, SIDE))
    return images.clip(0, 255).astype(np.uint8), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder for the images")
    parser.add_argument("--images", type=int, default=2000, help="size of the dataset (default: %(default)s)")
    args = parser.parse_args()
    if not 1 <= args.images <= 60_000:
        parser.error("--images must be from 1 to 60000")
    if args.folder.exists():
        parser.error(f"{args.folder} exists already; name a new folder")
    write_dataset(args.folder, args.images)
    print(f"wrote {args.images:,} images to {args.folder}")


if __name__ == "__main__":
    main()
