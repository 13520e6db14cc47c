"""One job in each rival's own terms, and the conversion that the rival needs. rivals.py runs it."""

import io
import itertools
import json
import os
import sys
import tarfile
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

EPOCHS, SHARDS, BATCH, SIDE = 3, 16, 16, 224


def prepare(data: bytes) -> Any:
    return np.array(Image.open(io.BytesIO(data)).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def loading(workers: int) -> dict[str, Any]:
    return {"batch_size": BATCH, "num_workers": workers, "persistent_workers": True}


def files(root: str, count: int, workers: int, scratch: str) -> Iterable[Any]:
    from torch.utils.data import DataLoader, Dataset

    class Photos(Dataset[Any]):
        def __len__(self) -> int:
            return count

        def __getitem__(self, index: int) -> Any:
            return prepare(Path(root, f"{index:06d}.jpg").read_bytes())

    return DataLoader(Photos(), shuffle=True, **loading(workers))


def webdataset(root: str, count: int, workers: int, scratch: str) -> Iterable[Any]:
    from torch.utils.data import DataLoader
    from webdataset import WebDataset

    shards = WebDataset([f"{root}/{shard}.tar" for shard in range(SHARDS)], shardshuffle=SHARDS)
    return DataLoader(shards.shuffle(100).map(lambda one: prepare(one["jpg"])), **loading(workers))


def to_webdataset(photos: list[Path], out: Path) -> None:
    for shard in range(SHARDS):
        with tarfile.open(out / f"{shard}.tar", "w") as archive:
            for photo in photos[shard::SHARDS]:
                archive.add(photo, photo.name)


def litdata(root: str, count: int, workers: int, scratch: str) -> Iterable[Any]:
    from litdata import StreamingDataLoader, StreamingDataset

    class Chunks(StreamingDataset):
        def __getitem__(self, index: Any) -> Any:
            return prepare(super().__getitem__(index)["jpg"])

    chunks = Chunks(f"local:{root}", cache_dir=scratch, shuffle=True, max_pre_download=4)
    loader: Iterable[Any] = StreamingDataLoader(chunks, **loading(workers))
    return loader


def to_litdata(photos: list[Path], out: Path) -> None:
    from litdata.streaming.cache import Cache

    chunks = Cache(str(out), chunk_size=len(photos) // SHARDS)
    for index, photo in enumerate(photos):
        chunks[index] = {"jpg": photo.read_bytes()}
    chunks.done()
    chunks.merge()


def streaming(root: str, count: int, workers: int, scratch: str) -> Iterable[Any]:
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    class Shards(StreamingDataset):
        def __getitem__(self, index: Any) -> Any:
            return prepare(super().__getitem__(index)["jpg"])

    return DataLoader(
        Shards(remote=root, local=scratch, shuffle=True, batch_size=BATCH, predownload=256), **loading(workers)
    )


def to_streaming(photos: list[Path], out: Path) -> None:
    from streaming import MDSWriter

    size = sum(photo.stat().st_size for photo in photos) // SHARDS
    with MDSWriter(out=str(out), columns={"jpg": "bytes"}, size_limit=size) as shards:
        for photo in photos:
            shards.write({"jpg": photo.read_bytes()})


def ffcv(root: str, count: int, workers: int, scratch: str) -> Iterable[Any]:
    """It has its own decoder, so its pixels differ from the others'."""
    from ffcv.fields.decoders import CenterCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption

    pipelines = {"image": [CenterCropRGBImageDecoder((SIDE, SIDE), 1)]}
    loader = Loader(f"{root}/photos.beton", BATCH, workers, order=OrderOption.RANDOM, pipelines=pipelines)

    class Batches:
        def __iter__(self) -> Any:
            return (images for (images,) in loader)

    return Batches()


def to_ffcv(photos: list[Path], out: Path) -> None:
    from ffcv.fields import RGBImageField
    from ffcv.writer import DatasetWriter

    class Pictures:
        def __len__(self) -> int:
            return len(photos)

        def __getitem__(self, index: int) -> Any:
            return (Image.open(photos[index]),)

    writer = DatasetWriter(str(out / "photos.beton"), {"image": RGBImageField("jpg", jpeg_quality=90)}, num_workers=2)
    writer.from_indexed_dataset(Pictures())


LOADERS = {loader.__name__: loader for loader in (files, webdataset, litdata, streaming, ffcv)}
CONVERTERS: dict[str, Callable[[list[Path], Path], None]] = {
    "webdataset": to_webdataset,
    "litdata": to_litdata,
    "streaming": to_streaming,
    "ffcv": to_ffcv,
}


def train(kind: str, root: str, count: int, workers: int, scratch: str) -> None:
    """Prints each epoch's seconds. The first includes making the loader, but not the imports."""
    for library in "torch", *{kind} - {"files"}:
        __import__(library)
    marks = [time.perf_counter()]
    loader = LOADERS[kind](root, count, workers, scratch)
    for _ in range(EPOCHS):
        if (seen := sum(len(batch) for batch in loader)) != count:
            sys.exit(f"{kind} gave {seen} of {count} photos")
        marks.append(time.perf_counter())
    print(json.dumps([end - start for start, end in itertools.pairwise(marks)]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    action, kind, *arguments = json.loads(sys.argv[1])
    if action == "convert":
        CONVERTERS[kind](sorted(Path(arguments[0]).iterdir()), Path(arguments[1]))
    else:
        train(kind, *arguments)
