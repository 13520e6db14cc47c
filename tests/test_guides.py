"""Runs the tutorial and the guides, and matches the output that they show against the real output."""

import contextlib
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from bucket_mount import BUCKET, bucket_mount
from harness import GOFETCH, REPOSITORY, backdate, environment
from manual import PAGES, files, name_of, relocated, transcript
from s3_server import serve

pytestmark = pytest.mark.full

GUIDES = REPOSITORY / "docs/guides"
STAND_INS = {
    "srun": 'exec "$@"',
    "sbatch": 'test "$1 $2" = "--wait --output" && exec bash "$4" > "$3" 2>&1',
}


@pytest.fixture
def env(work):
    tools = work.path / "tools"
    tools.mkdir()
    for name, body in STAND_INS.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    path = f"{tools}:{GOFETCH.parent}:{Path(sys.executable).parent}:{environment()['PATH']}"
    return {"PATH": path, "GOFETCH_CACHE_DIR": str(work.cache), "HF_HUB_OFFLINE": "1"}


@pytest.fixture
def images(work):
    """A folder with a dataset named imagenet, and beside it a train.py that reads one."""
    from PIL import Image

    for number in range(256):
        path = work.path / f"source/imagenet/{number % 2}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.effect_noise((28, 28), 64).save(path)
    shutil.copy(REPOSITORY / "examples/train.py", work.path)
    return backdate(work.path / "source")


def follow(page, work, env, chosen=lambda command: True):
    """Types a page's commands into one shell, checks what it shows of their output, and returns all of that."""
    for name, text in files(page).items():
        (work.path / name).write_text(relocated(text, work))
    steps = [step for step in transcript(page) if chosen(step.command)]
    outputs = [work.path / f"step{number}.txt" for number in range(len(steps))]
    script = ["trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT"]
    for step, output in zip(steps, outputs, strict=True):
        script.append(f"{{ {relocated(step.command, work)}\n}} > {output} 2>&1")
        if step.command.endswith("&"):
            script.append(f"until test -s {output}; do kill -0 $!; sleep 0.1; done")
    run = work.plain(["bash", "-e", "-o", "pipefail", "-c", "\n".join(script)], env=env, check=False, timeout=1500)
    printed = [output.read_text() for output in outputs if output.exists()]
    assert run.status == 0, f"{steps[len(printed) - 1].command}\n{printed[-1]}{run.stderr}"
    for step, output in zip(steps, printed, strict=True):
        assert (line := step.first_missing(output)) is None, f"{step.command}\ndid not print\n{line}\nbut\n{output}"
    return printed


def test_every_page_with_a_transcript_is_followed():
    source = Path(__file__).read_text()
    assert [name_of(page) for page in PAGES if transcript(page) and f'{page.name}"' not in source] == []


def test_the_tutorial(work, env):
    if not shutil.which("fusermount3") or not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("this needs FUSE")
    tracked = work.plain(["git", "ls-files", "-z"], cwd=REPOSITORY).stdout.split("\0")
    for name in filter(lambda name: (REPOSITORY / name).is_file(), tracked):
        (work.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(REPOSITORY / name, work.path / name)
    env["PATH"] = env["PATH"].replace(f"{GOFETCH.parent}:", "")  # the reader has built nothing yet
    printed = "".join(follow(REPOSITORY / "docs/tutorial.md", work, env))
    epochs = re.findall(r"^epoch 1: .*", printed, re.MULTILINE)
    assert len(epochs) == 4 and len(set(epochs)) == 1
    shares = re.findall(r"([\d.]+)% of 2,000 opens found their data local", printed)
    assert len(shares) == 2 and min(map(float, shares)) > 80


def test_troubleshooting(work, env, images, mount):
    (work.path / "mnt").mkdir()
    (work.path / "mnt/nfs").symlink_to(mount(images, read=0.03).path)
    follow(GUIDES / "troubleshooting.md", work, env)


def test_slurm(work, env, images, mount):
    (work.path / "lustre").symlink_to(mount(images, lookup=0.015, read=0.03).path)
    follow(GUIDES / "slurm.md", work, env, lambda command: "apptainer" not in command)
    assert len(list(work.cache.rglob("*"))) > 200


@pytest.mark.skipif(not shutil.which("apptainer"), reason="apptainer is not on PATH")
@pytest.mark.parametrize("outer", ["apptainer", "gofetch"])
def test_apptainer(work, env, images, mount, outer):
    for name in "usr", "etc", "tmp", "proc", "sys", "dev", "root", "var/tmp":
        (work.path / "image.sif" / name).mkdir(parents=True)  # an empty image, into which this machine is bound
    for name in "bin", "lib", "lib64":
        (work.path / "image.sif" / name).symlink_to(f"usr/{name}")
    for name in "local", "opt/venv":
        (work.path / name).mkdir(parents=True)
    slow = mount(images)
    (work.path / "lustre").symlink_to(slow.path)
    bound = {"/usr", REPOSITORY, sys.prefix, sys.base_prefix, *sys.path[1:]}
    env["APPTAINER_BIND"] = ",".join(sorted(str(path) for path in bound if os.path.isdir(path)))
    env["APPTAINERENV_PREPEND_PATH"] = f"{GOFETCH.parent}:{Path(sys.executable).parent}"
    env["APPTAINER_USERNS"] = "1"  # as for a user who is not root
    [_] = follow(GUIDES / "slurm.md", work, env, lambda command: command.startswith(outer))
    assert slow.stats().total.job_opens < 128


def test_kubernetes(work, env, images):
    import yaml

    job = yaml.safe_load(relocated(files(GUIDES / "kubernetes.md")["job.yaml"], work))
    [container] = job["spec"]["template"]["spec"]["containers"]
    volumes = job["spec"]["template"]["spec"]["volumes"]
    assert {each["name"] for each in container["volumeMounts"]} == {each["name"] for each in volumes}
    shutil.copytree(images, work.path / "buckets/datasets")
    shutil.copytree(images / "imagenet", work.path / "buckets" / BUCKET)
    (work.path / "mnt").mkdir()
    with contextlib.ExitStack() as running:
        env |= running.enter_context(serve(work.path / "buckets"))
        proxy = running.enter_context(bucket_mount("rclone", env["AWS_ENDPOINT_URL"], work.path / "mnt/data"))
        env |= {each["name"]: each["value"] for each in container["env"]}
        run = work.plain(container["command"], env=env)
        assert sum(traffic.gets for traffic in proxy.traffic.values()) < 128, run.stderr


def test_weights(work, env, mount):
    transformers = pytest.importorskip("transformers")
    model = transformers.GPT2Model(transformers.GPT2Config(n_layer=1, n_embd=192))
    model.save_pretrained(work.path / "source/models/gpt2")
    (work.path / "mnt").mkdir()
    slow = mount(backdate(work.path / "source"), read=0.002)
    (work.path / "mnt/nfs").symlink_to(slow.path)
    follow(GUIDES / "weights.md", work, env)
    assert slow.stats().paths["models/gpt2/model.safetensors"].job_bytes < 1 << 20
