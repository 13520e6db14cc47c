"""Builds both images with podman, and runs an unchanged script in them.

GOFETCH_TEST_BASE and GOFETCH_TEST_VALKEY name the images to use. Otherwise make-base.sh makes stand-ins.
"""

import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from nodes import PASSWORD, size_of

from harness import REPOSITORY, wait_until, write_blobs
from manual import blocks

pytestmark = pytest.mark.full

IMAGE = "localhost/gofetch-test"
BASE = os.environ.get("GOFETCH_TEST_BASE", f"{IMAGE}-base")
VALKEY = os.environ.get("GOFETCH_TEST_VALKEY", f"{IMAGE}-store")
# podman's default limits are more than a nested machine may grant.
LIMITS = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
TRAIN = """
from loop import *
train(torch.utils.data.DataLoader(Blobs(), batch_size=8, shuffle=True, num_workers=1), pause=0.05)
"""
SCRIPT = "/app/models/train.py", "/app/data"
PAGE = REPOSITORY / "docker" / "README.md"
SHORT_BENCHMARK = "--dataset=thumbnails", "--samples=64", "--modes=standard,plan"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def run(*arguments):
    return call("podman", "run", "--rm", "--network=none", "--pull=never", *LIMITS, *arguments)


@pytest.fixture(scope="module")
def images():
    if not shutil.which("podman"):
        pytest.skip("podman is not installed")
    if "GOFETCH_TEST_BASE" not in os.environ and (os.geteuid() != 0 or not shutil.which("debootstrap")):
        pytest.skip("making a base image needs root and debootstrap; or name one in GOFETCH_TEST_BASE")
    flags = " ".join(["DOCKER_FLAGS=--network=host", *LIMITS])
    with (REPOSITORY / "build" / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # each of pytest's workers comes here
        if "GOFETCH_TEST_BASE" not in os.environ:
            call(Path(__file__).with_name("make-base.sh"), BASE, VALKEY)
        call("make", "-C", REPOSITORY, "images", "DOCKER=podman", f"IMAGE={IMAGE}", f"BASE={BASE}", flags)
    return f"{IMAGE}:pytorch-latest", f"{IMAGE}:daemon-latest"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    shutil.copy(REPOSITORY / "tests" / "jobs" / "loop.py", folder)
    (folder / "train.py").write_text(TRAIN)
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("data") / "blobs")


@pytest.fixture(scope="module")
def expected(images, data, models):
    plain = run(
        "-e", "GOFETCH_AUTO=0", f"-v={data}:/app/data", f"-v={models}:/app/models", images[0], "python", *SCRIPT
    )
    assert "gofetch:" not in plain.stderr and len(plain.stdout) == 65
    return plain.stdout


@pytest.fixture
def slow(mount, data):
    return mount(data, allow_other=True)


def check(job, slow, expected):
    assert job.stdout == expected
    assert "gofetch: " in job.stderr and "without prefetching" not in job.stderr
    assert slow.stats().total.job_opens == 0 and slow.stats().total.bytes == size_of(slow.source)


def volumes(slow, models):
    return f"-v={slow.path}:/app/data:ro", f"-v={models}:/app/models"


def test_an_unchanged_script_is_prefetched(images, slow, models, expected):
    check(run("--cap-drop=all", *volumes(slow, models), images[0], "python", *SCRIPT), slow, expected)


def documented(words, image, folder, dataset=""):
    """The arguments of the page's `docker run` that has the words, less the GPU."""
    lines = re.findall(r"^ {4}docker run (.*)", PAGE.read_text().replace("\\\n", ""), re.MULTILINE)
    (line,) = [line for line in lines if words in line]
    places = {"--gpus all": "", "gofetch:pytorch-latest": image, "$PWD": folder, "/mnt/nfs/imagenet": dataset}
    for shown, ours in places.items():
        line = line.replace(shown, str(ours))
    return shlex.split(line)


def test_the_documented_job(images, slow, models, expected):
    check(run(*documented("train.py", images[0], models, slow.path)), slow, expected)


def benchmark_in(folder):
    (results,) = (folder / "benchmarks").iterdir()
    assert (results / "report.html").exists()
    return results, json.loads((results / "summary.json").read_text())


def test_the_documented_benchmark_leaves_its_results_on_the_host(tmp_path, images):
    job = run(*documented("benchmarks.run_all", images[0], tmp_path), *SHORT_BENCHMARK)
    _, summary = benchmark_in(tmp_path)
    assert "local disk was measured" not in json.dumps(summary) and "GoFetch, plan" in job.stdout


@pytest.mark.parametrize("command", ["python -m benchmarks.run_all", "gofetch bench"])
def test_a_benchmark_needs_neither_root_nor_a_certain_folder(tmp_path, images, command):
    os.chown(tmp_path, user := 54321 if os.geteuid() == 0 else os.geteuid(), -1)
    mapped = [] if os.geteuid() == 0 else ["--userns=keep-id"]
    options = *mapped, f"--user={user}", "--workdir=/", f"-v={tmp_path}:/app/models"
    run(*options, images[0], *command.split(), *SHORT_BENCHMARK)
    assert benchmark_in(tmp_path)[0].stat().st_uid == user


def test_the_documented_dockerfile(tmp_path, images, slow, models, expected):
    context = shutil.copytree(models, tmp_path / "context")
    (text,) = blocks(PAGE, "dockerfile")
    (context / "Dockerfile").write_text(text.replace("gofetch:pytorch-latest", images[0]))
    call("podman", "build", "--network=host", *LIMITS, "--tag", f"{IMAGE}:documented", context)
    loop = f"-v={models}/loop.py:/app/loop.py"
    check(run(f"-v={slow.path}:/app/data:ro", loop, f"{IMAGE}:documented", "/app/data"), slow, expected)


def test_in_a_derived_image_with_its_own_entry_point_path_and_user(tmp_path, images, slow, models, expected):
    lines = (
        f"FROM {images[0]}",
        "RUN python -c 'import gofetch'",
        "ENV PYTHONPATH=/app",
        "USER 54321",
        'ENTRYPOINT ["false"]',
    )
    (tmp_path / "image").mkdir()
    (tmp_path / "image" / "Dockerfile").write_text("\n".join(lines))
    call("podman", "build", "--network=none", *LIMITS, "--tag", f"{IMAGE}:derived", tmp_path / "image")
    shell = "--entrypoint=sh", f"{IMAGE}:derived", "-c", " ".join(["python", *SCRIPT])
    check(run(*volumes(slow, models), *shell), slow, expected)


def test_other_programs_are_left_in_peace(images):
    script = (
        "python -c 'print(1); exit(3)'; echo $?; python -m pip --version >/dev/null; ls /opt/gofetch/benchmarks/warm.py"
    )
    job = run(images[0], "sh", "-c", script)
    assert (job.stdout, job.stderr) == ("1\n3\n/opt/gofetch/benchmarks/warm.py\n", "")


def test_through_the_sidecar(images, slow, models, expected):
    name = f"gofetch-test-{uuid.uuid4().hex}"
    both = *volumes(slow, models), f"-v={name}-cache:/cache", f"-v={name}-socket:/run/gofetch", "--user=54321"
    try:
        run("--detach", f"--name={name}", *both, images[1])
        probe = ["podman", "exec", name, "gofetch", "daemon", "--check"]
        wait_until(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
        check(run("-e", "GOFETCH_DAEMON=/run/gofetch/daemon.sock", *both, images[0], "python", *SCRIPT), slow, expected)
        (engine,) = json.loads(call("podman", "exec", name, "gofetch", "status", "--json").stdout)
        assert engine["files_fetched"] == 256 and engine["notes"] == []
    finally:
        subprocess.run(["podman", "volume", "rm", "--force", f"{name}-cache", f"{name}-socket"], capture_output=True)
    assert int(call("podman", "image", "inspect", "--format={{.Size}}", images[1]).stdout) < 60e6


def test_make_asks_for_both_images_to_be_pushed(tmp_path):
    docker = tmp_path / "docker"
    docker.write_text(f'#!/bin/sh\n[ "$1" = build ] || echo "$@" >> {tmp_path}/calls\n')
    docker.chmod(0o755)
    assert subprocess.run(["make", "-C", REPOSITORY, "push", f"DOCKER={docker}"], capture_output=True).returncode != 0
    call("make", "-C", REPOSITORY, "push", f"DOCKER={docker}", "IMAGE=registry.example.com/team/gofetch")
    pushed = [f"push registry.example.com/team/gofetch:{kind}-latest" for kind in ("pytorch", "daemon")]
    assert (tmp_path / "calls").read_text().splitlines() == pushed


@contextlib.contextmanager
def podman_service():
    """The address of an API that Docker's Compose can drive."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "podman.sock")
        with subprocess.Popen(["podman", "system", "service", "--time=0", f"unix://{socket}"]) as service:
            try:
                wait_until(socket.exists)
                yield f"unix://{socket}"
            finally:
                service.terminate()


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
def test_compose(tmp_path, images, slow, models, expected):
    """The containers share one loopback interface in place of a bridge, so that the test changes no network."""
    limits = {"ulimits": {"nofile": 4096, "nproc": 4096}}
    store = f"redis://:{PASSWORD}@127.0.0.1"
    services = {
        "valkey": {**limits, "network_mode": "none"},
        "daemon": {**limits, "network_mode": "service:valkey", "environment": {"GOFETCH_SHARED": store}},
        "job": {**limits, "network_mode": "none"},
    }
    (tmp_path / "override.json").write_text(json.dumps({"services": services}))
    files = "-f", REPOSITORY / "docker" / "compose.yaml", "-f", tmp_path / "override.json"
    project = f"gofetch-test-{uuid.uuid4().hex}"
    compose = "docker-compose", "-p", project, *files
    with podman_service() as address:
        given = {"IMAGE": IMAGE, "VALKEY_IMAGE": VALKEY, "VALKEY_PASSWORD": PASSWORD, "DOCKER_HOST": address}
        env = {**os.environ, **given, "DATA": str(slow.path), "MODELS": str(models)}
        try:
            call(*compose, "up", "--detach", "daemon", env=env)
            # podman leaves the timing of health checks to systemd, which may not be running.
            probe = ["podman", "healthcheck", "run", f"{project}-daemon-1"]
            wait_until(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
            job = call(*compose, "run", "--rm", "-T", "job", "python", *SCRIPT, env=env, stdin=subprocess.DEVNULL)
            status = call(*compose, "exec", "-T", "daemon", "gofetch", "status", env=env, stdin=subprocess.DEVNULL)
        finally:
            call(*compose, "down", "--volumes", "--timeout", 1, env=env)
    check(job, slow, expected)
    assert "added 1.0 MB to it" in job.stderr and PASSWORD not in job.stderr
    assert "daemon" in status.stdout and PASSWORD not in status.stdout
