"""The jobs that commands.py times, and their datasets: `command_jobs.py NAME FOLDER` runs one.

Each is its framework's usual recipe with a tiny model, and calls `batch` for every step of training.
"""

import hashlib
import itertools
import json
import os
import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DRAW = np.random.default_rng(0)
REFERENCE = Path(os.environ.get("TORCHVISION_SOURCE", "vision"), "references/classification/train.py")
Report = Callable[[Any], None]


def place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_photo(path: Path) -> None:
    from PIL import Image

    Image.fromarray(DRAW.integers(0, 256, (24, 32, 3), np.uint8)).resize((256, 192)).save(place(path), quality=90)


def make_ultralytics(root: Path) -> None:
    for split, count in ("train", 1536), ("val", 64):
        for _ in range(count):
            name, (x, y) = DRAW.bytes(8).hex(), DRAW.uniform(0.3, 0.7, 2)
            write_photo(root / "images" / split / f"{name}.jpg")
            place(root / "labels" / split / f"{name}.txt").write_text(f"0 {x:.3f} {y:.3f} 0.3 0.3\n")


def ultralytics(root: Path, scratch: Path, batch: Report) -> None:
    # With a font in its settings folder it downloads none.
    place(scratch / "Ultralytics/Arial.ttf").touch()
    os.environ.update(YOLO_OFFLINE="true", YOLO_CONFIG_DIR=str(scratch), YOLO_VERBOSE="false")
    from ultralytics import YOLO

    data = scratch / "data.yaml"
    data.write_text(json.dumps({"path": str(root), "train": "images/train", "val": "images/val", "names": ["thing"]}))
    model = YOLO("yolo11n.yaml")
    model.add_callback("on_train_batch_end", lambda trainer: batch(trainer.loss.item()))
    options = {"pretrained": False, "amp": False, "plots": False, "device": "cpu", "project": str(scratch)}
    model.train(data=str(data), epochs=1, imgsz=64, batch=32, close_mosaic=0, **options)


def make_imagefolder(root: Path) -> None:
    for i in range(1024):
        write_photo(root / "train" / f"kind{i % 16:02d}" / f"{DRAW.bytes(8).hex()}.jpg")


def imagefolder(root: Path, scratch: Path, batch: Report) -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(scratch), TQDM_DISABLE="1")
    import datasets
    import torch
    import transformers as hf

    def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        pixels = torch.from_numpy(np.stack([np.asarray(row["image"].resize((64, 64))) for row in rows]))
        return {"pixel_values": pixels.permute(0, 3, 1, 2) / 255, "labels": torch.tensor([r["label"] for r in rows])}

    class Watch(hf.TrainerCallback):
        def on_step_end(self, *_: Any, model: Any, **__: Any) -> None:
            batch(model.classifier.weight.sum().item())

    rows = datasets.load_dataset("imagefolder", data_dir=str(root), split="train")
    hf.set_seed(0)
    sizes = {"hidden_size": 96, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 192}
    model = hf.ViTForImageClassification(hf.ViTConfig(image_size=64, patch_size=8, num_labels=16, **sizes))
    options = {"remove_unused_columns": False, "save_strategy": "no", "report_to": "none", "use_cpu": True}
    arguments = hf.TrainingArguments(
        str(scratch), num_train_epochs=1, per_device_train_batch_size=32, dataloader_num_workers=2, **options
    )
    hf.Trainer(model, arguments, train_dataset=rows, data_collator=collate, callbacks=[Watch()]).train()


def make_monai(root: Path) -> None:
    """Laid out as the Medical Segmentation Decathlon is."""
    import nibabel

    cases = []
    for number in DRAW.permutation(2000)[:400]:
        volume = DRAW.integers(0, 1000, (40, 48, 40), np.int16)
        cases.append({"image": f"imagesTr/case_{number}.nii.gz", "label": f"labelsTr/case_{number}.nii.gz"})
        for key, values in ("image", volume), ("label", (volume > 900).astype(np.uint8)):
            nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), place(root / cases[-1][key]))
    (root / "dataset.json").write_text(json.dumps({"training": cases}))


def monai(root: Path, _: Path, batch: Report) -> None:
    import torch

    if not hasattr(torch.jit, "interface"):  # MONAI 1.6 decorates a network that is not used here with it
        torch.jit.interface = lambda kind: kind
    from monai import data, losses, networks, transforms, utils

    utils.set_determinism(0)
    keys = ["image", "label"]
    steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.ScaleIntensityd("image"),
        transforms.RandSpatialCropd(keys, (24, 24, 24)),
    ]
    cases = data.load_decathlon_datalist(root / "dataset.json")
    dataset = data.CacheDataset(cases, transforms.Compose(steps), num_workers=2, progress=False)
    model, loss = networks.nets.UNet(3, 1, 1, (4, 8), (2,)), losses.DiceLoss(sigmoid=True)
    optimizer = torch.optim.Adam(model.parameters())
    for sample in data.DataLoader(dataset, batch_size=8, shuffle=True, num_workers=2):
        optimizer.zero_grad()
        (value := loss(model(sample["image"]), sample["label"])).backward()
        optimizer.step()
        batch(value.item())


def make_reference(root: Path) -> None:
    """Photos of ImageNet's usual size."""
    from PIL import Image

    for split, count in ("train", 1024), ("val", 128):
        for i in range(count):
            coarse = Image.fromarray(DRAW.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375))
            pixels = (np.asarray(coarse) + DRAW.integers(-28, 29, (375, 500, 1))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(place(root / split / f"kind{i % 16:02d}" / f"{i:05d}.jpg"), quality=92)


def reference(root: Path, scratch: Path, batch: Report) -> None:
    """Runs torchvision's own script as it is."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(lambda optimizer, *_: batch(optimizer.param_groups[0]["params"][0].sum().item()))
    torch.manual_seed(0)
    flags = "--model=shufflenet_v2_x0_5 --device=cpu --epochs=2 --workers=2"
    sizes = "--train-crop-size=96 --val-crop-size=96 --val-resize-size=104"
    sys.argv = [str(REFERENCE), f"--data-path={root}", f"--output-dir={scratch}", *flags.split(), *sizes.split()]
    sys.path.insert(0, str(REFERENCE.parent))
    runpy.run_path(str(REFERENCE), run_name="__main__")


def make_arrow(root: Path) -> None:
    import datasets

    datasets.Dataset.from_dict({"blob": [DRAW.bytes(32768) for _ in range(40_000)]}).save_to_disk(root)


def arrow(root: Path, _: Path, batch: Report) -> None:
    """A sleep stands for each step."""
    import datasets
    import torch

    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(datasets.load_from_disk(root), batch_size=32, shuffle=True, num_workers=2)
    for rows in itertools.islice(loader, 500):
        time.sleep(0.03)
        batch([blob[::4096] for blob in rows["blob"]])


def make_tokens(root: Path) -> None:
    DRAW.integers(0, 1024, 600_000_000, np.uint16).tofile(place(root / "train.bin"))


def tokens(root: Path, _: Path, batch: Report) -> None:
    """Maps the file anew for each batch, as nanoGPT does."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 2, 128, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(1024, 64), layer, nn.Linear(64, 1024))
    optimizer = torch.optim.AdamW(model.parameters())
    for _step in range(800):
        text = np.memmap(root / "train.bin", np.uint16, "r")
        starts = torch.randint(len(text) - 129, (12,)).tolist()
        windows = torch.from_numpy(np.stack([text[at : at + 129] for at in starts]).astype(np.int64))
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())).backward()
        optimizer.step()
        batch(loss.item())


JOBS = {
    "reference": (make_reference, reference),
    "ultralytics": (make_ultralytics, ultralytics),
    "imagefolder": (make_imagefolder, imagefolder),
    "monai": (make_monai, monai),
    "arrow": (make_arrow, arrow),
    "tokens": (make_tokens, tokens),
}
LARGER_THAN_MEMORY = "arrow", "tokens"


def main(name: str, root: str) -> None:
    times, digest = [], hashlib.sha256()

    def batch(value: Any) -> None:
        times.append(time.time())
        digest.update(repr(value).encode())

    with tempfile.TemporaryDirectory() as scratch:
        JOBS[name][1](Path(root), Path(scratch), batch)
    print("\n" + json.dumps({"first_batch_at": times[0], "digest": digest.hexdigest()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
