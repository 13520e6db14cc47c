"""The jobs that startup.py times, and their datasets: `startup_jobs.py NAME FOLDER` runs one.

Each is its framework's usual recipe with a tiny model, and calls `batch` for every step of training.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DRAW = np.random.default_rng(0)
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


JOBS = {
    "ultralytics": (make_ultralytics, ultralytics),
    "imagefolder": (make_imagefolder, imagefolder),
    "monai": (make_monai, monai),
}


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
