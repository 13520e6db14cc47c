"""Random walks by a user who is not root, in which libc must answer as the kernel does."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from scene import SYSTEM_PYTHON, USER, needs_root
from slow_mount import slow_mount

CASES = {
    *("seekdir", "rewinddir", "dirfd", "changed", "link", "not UTF-8"),
    *("create", "mkdir", "symlink", "delete", "rename", "EACCES", "ELOOP", "ENOENT", "ENOTDIR"),
}


def plant(root, draw):
    for kind in range(40):
        for part in b"a", b"b\xff\n", b"c" * 255:
            os.makedirs(folder := os.fsencode(root) + b"/kind%d/" % kind + part)
            for number in range(draw.choice([3, 3, 3, 300])):
                Path(os.fsdecode(folder), f"{number}.txt").touch()
        link = root / f"kind{kind}/link"
        link.symlink_to(["..", "link", "missing", "a/0.txt", f"../kind{draw.randrange(40)}"][kind % 5])
    for path in root, *root.rglob("*"):
        os.lchown(path, USER, USER)
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
    for kind in range(5, 40, 7):
        (root / f"kind{kind}/a").chmod([0, 0o100, 0o400][kind % 3])


@needs_root
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 12))])
def test_a_random_walk_sees_what_the_kernel_shows(scene, seed):
    plant(tree := scene.path / "tree", random.Random(seed))
    script = shutil.copy(Path(__file__).with_name("listing_job.py"), scene.path)
    os.chmod(script, 0o644)
    with slow_mount(tree, scene.path / "walked", lookup=0.0005, no_ctime=True, allow_other=True) as slow:
        # A rank is given listings even where the walk has not been foreseen.
        run = scene.run([SYSTEM_PYTHON, "-B", script, slow.path, seed], env={} if seed % 2 else {"RANK": "0"})
    assert {case for case, count in json.loads(run.stdout).items() if count} >= CASES
    assert run.summary["folders"]["served"] > (0 if seed % 2 else 10)
