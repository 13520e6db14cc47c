"""Ultralytics' own dataset and loader, with mosaic and mixup, on a cache that is smaller than the data."""

import numpy as np
import pytest
from offline import needs
from PIL import Image

from harness import backdate

pytestmark = [pytest.mark.full, pytest.mark.integration, needs("ultralytics")]

IMAGES, BATCH, STEPS = 400, 4, 150
JOB = f"""
    import itertools, os, sys
    from paced import ROOT, absorb, loop, settle, status
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    settings = get_cfg(overrides=dict(imgsz=32, mixup=float(os.environ["MIXUP"])))
    dataset = build_yolo_dataset(settings, ROOT + "/images", {BATCH}, dict(names={{0: "thing"}}, channels=3))
    settle(anew=True)
    before = status()
    batches = itertools.chain.from_iterable(itertools.repeat(build_dataloader(dataset, {BATCH}, workers=1)))
    for step in range({STEPS}):
        batch = next(batches)
        absorb([batch["img"], batch["bboxes"]])
        settle()
    loop.train([0])
    if before:
        print(*(status()[key] - before[key] for key in ("hits", "opens")), file=sys.stderr)
"""


@pytest.mark.parametrize("mixup", [0, 0.5])
def test_mosaic(work, mount, mixup):
    draw, root = np.random.default_rng(0), work.path / "data"
    for folder in "images", "labels":
        (root / folder).mkdir(parents=True)
    for _ in range(IMAGES):
        name, size = draw.bytes(8).hex(), draw.integers(24, 48, 2)
        Image.fromarray(draw.integers(256, size=(*size, 3), dtype=np.uint8)).save(root / f"images/{name}.jpg")
        (root / f"labels/{name}.txt").write_text(f"0 0.5 0.5 {draw.uniform(0.2, 0.8):.2f} 0.4\n")
    env = {"MIXUP": str(mixup), "YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false", "YOLO_CONFIG_DIR": str(work.path)}
    slow = mount(backdate(root), lookup=0.001, read=0.03)
    run = work.compare(JOB, slow, "--cache-size", IMAGES * 4096 // 3, env=env)
    hits, opens = map(int, run.job_stderr.split()[-2:])
    assert hits >= 0.95 * opens >= 0.95 * 0.8 * STEPS * BATCH
