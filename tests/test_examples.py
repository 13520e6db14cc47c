"""Runs the manual's examples. Only the places that they name, such as /mnt/nfs, are replaced."""

import contextlib
import random
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import GOFETCH, PREAMBLE, REPOSITORY, backdate, environment, write_blobs
from manual import PAGES, blocks, name_of, relocated, shell_lines
from s3_server import serve
from valkey_server import FLAVOUR, Server

pytestmark = pytest.mark.full

# What a page takes for granted, and what it leaves running.
BEFORE = {"metrics.md": "gofetch run --summary run.json --metrics-csv other.csv -- python train.py"}
AFTER = {"commands.md": "kill $!; wait $!"}
# The defaults take minutes, and need several machines.
SHORTER = {
    "gofetch bench": "gofetch bench --dataset thumbnails --samples 64 --modes standard,plan --work-dir bench",
    "--nnodes 8 ...": "--nnodes 1 --master-addr 127.0.0.1",
    "--nnodes 3 --nproc-per-node 8": "--nnodes 1 --nproc-per-node 1",
    "node0:29400": "127.0.0.1:0",
    " &\n": " &\nuntil gofetch daemon --check --socket /run/gofetch/daemon.sock; do kill -0 $!; sleep 0.1; done\n",
}
# The names that the Python examples take for granted.
GIVEN = """
import itertools, types, safetensors.torch
paths, load, train_on = Blobs().files, lambda path: open(path, "rb").read(), absorb
path, block, coming_starts = "shard.bin", 16, [0, 512]
dataset = validation_set = TensorDataset(torch.rand(600, 4), torch.arange(600))
loader, rank, world_size, epochs = DataLoader(Blobs(), 8), 0, 1, 2
DLRM = lambda: torch.nn.ModuleDict({"user": torch.nn.EmbeddingBag(900, 4), "item": torch.nn.EmbeddingBag(50, 8)})
for name in "model", "next":
    safetensors.torch.save_model(DLRM(), f"{name}.safetensors")
torch.save(DLRM().state_dict(), "model.pt")
new_rows = torch.rand(900, 4)
np.save("table.npy", torch.rand(200_000, 4).numpy())
np.save("item.npy", torch.rand(50, 8).numpy())
indices, offsets, matrix_of_ids = torch.arange(4), torch.tensor([0, 3]), torch.randint(50, (2, 3))
keyed_jagged_tensor = types.SimpleNamespace(
    keys=lambda: ["user", "item"], values=lambda: indices, offsets=lambda: torch.arange(5), weights_or_none=lambda: None
)
"""


def pages_with(examples):
    return pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=name_of)


@pytest.fixture
def env(work):
    path = f"{GOFETCH.parent}:{Path(sys.executable).parent}:{environment()['PATH']}"
    return {"PATH": path, "GOFETCH_CACHE_DIR": str(work.cache)}


def furnish(work, mount):
    """The files of someone who follows the manual."""
    source = work.path / "source"
    for folder in "imagenet/train/n01440764", "imagenet/val", "shards", "unpacked-today":
        write_blobs(source / folder, 16)
    (source / "imagenet/train/n01440764/1.JPEG").write_text("a photo")
    (source / "shards/0.tar").write_text("a shard")
    shutil.copytree(backdate(source), work.path / "buckets/datasets")
    (source / "scratch").mkdir()
    (work.path / "mnt").mkdir()
    (work.path / "mnt/nfs").symlink_to(mount(source).path)
    (work.path / "mnt/data").symlink_to(work.path / "mnt/nfs/imagenet")
    write_blobs(work.path / "data", 20)
    (work.path / "tool").write_text("#!/bin/sh\ncat data/* data/* | sha256sum\n")
    (work.path / "tool").chmod(0o755)
    (work.path / "train.py").write_text(PREAMBLE + "train(DataLoader(Blobs('mnt/data/val'), 4, shuffle=True))\n")
    (work.path / "train.txt").write_text("val/00001.bin\n")
    draw = random.Random(0)
    (work.path / "trace.txt").write_text("".join(f"{int(draw.paretovariate(0.3)) % 500}\n" for _ in range(4000)))


@pages_with(shell_lines)
def test_the_commands_run(page, work, mount, env):
    furnish(work, mount)
    script = "\n".join([BEFORE.get(page.name, ""), *shell_lines(page), AFTER.get(page.name, "")])
    for shown, shorter in SHORTER.items():
        script = script.replace(shown, shorter)
    with contextlib.ExitStack() as servers:
        if "s3://" in script:
            env |= servers.enter_context(serve(work.path / "buckets"))
        if "redis://" in script:
            if not FLAVOUR:
                pytest.skip("neither valkey-server nor redis-server is installed")
            script = re.sub(r"redis://\S+", servers.enter_context(Server(work.path)).url, script)
        run = work.plain(["bash", "-e", "-o", "pipefail", "-c", relocated(script, work)], env=env)
    assert run.stdout.count(work.plain(["python", "train.py"], env=env).stdout) >= script.count("train.py")


@pages_with(lambda page: blocks(page, "python"))
def test_the_python_runs(page, work, env):
    import torch

    code = relocated("\n".join(blocks(page, "python")), work).replace("1 << 30", "1 << 12")
    if not torch.cuda.is_available():
        code = code.replace('"cuda"', '"cpu"')
    (work.path / "shard.bin").write_bytes(bytes(8192))
    env["PYTHONPATH"] = f"{environment()['PYTHONPATH']}:{REPOSITORY / 'python'}"
    assert work.plain(work.script(GIVEN + code, write_blobs(work.path / "data", 20)), env=env).stderr == ""


@pages_with(lambda page: blocks(page, "yaml"))
def test_the_config_files_load(page, work):
    for text in blocks(page, "yaml"):
        (work.path / "config.yaml").write_text(text)
        run = work.run(["echo", "ran"], "--config", "config.yaml", "--s3-endpoint", "http://127.0.0.1:9")
        assert run.stdout == "ran\n"
