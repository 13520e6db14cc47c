"""Each way of getting GoFetch works outside the checkout, with no compiler, for a user who is not root."""

import fcntl
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

import gofetch
from harness import REPOSITORY, backdate
from scene import SYSTEM_PYTHON, USER, as_user
from slow_mount import ENGINE, slow_mount

pytestmark = pytest.mark.full

RELEASE = f"gofetch-{gofetch.__version__}"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
SOURCE_DATE = "1700000000"
FILES = 256
AS_ROOT = os.geteuid() == 0

REPORT_ATTACHMENTS = """
import json, os, sys
modules = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
print(json.dumps({"modules": [os.path.realpath(path) for path in modules], "maps": open("/proc/self/maps").read()}))
"""

READ_DATASET = """
import sys, time
from pathlib import Path
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import DatasetFolder

torch.manual_seed(0)
dataset = DatasetFolder(sys.argv[1], loader=lambda path: int(Path(path).read_bytes()), extensions=(".bin",))
for numbers, _ in DataLoader(dataset, batch_size=8, shuffle=True):
    print(numbers.tolist())
    time.sleep(0.02)
"""


def wheel_name(machine):
    return f"{RELEASE}-py3-none-manylinux_2_17_{machine}.whl"


def archive_name(machine):
    return f"{RELEASE}-linux-{machine}.tar.gz"


def run(*command, cwd="/", **variables):
    """Runs a command with no way to import from the checkout, and returns its standard output."""
    dropped = "PYTHONPATH", "GOFETCH_", "XDG_"
    env = {key: value for key, value in os.environ.items() if not key.startswith(dropped)} | variables
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result.stdout


class User:
    """Whoever runs the tests or, in root's place, someone who owns nothing but an empty home."""

    python = SYSTEM_PYTHON if AS_ROOT else sys.executable

    def __init__(self, home):
        self.home = home

    def run(self, *command, reads_anything=False, **options):
        """The right to read stands in for a PyTorch of the user's own, since ours may be in root's home."""
        if not AS_ROOT:
            return run(*command, **options)
        rights = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"] if reads_anything else []
        program, *flags = as_user(USER)
        places = {"HOME": str(self.home), "GOPATH": "", "GOCACHE": "", "GOMODCACHE": "", "PATH": os.defpath}
        return run(shutil.which(program), *flags, *rights, *command, **places | options)

    def new_folder(self):
        return Path(self.run("mktemp", "-d", "-p", self.home).strip())

    def give(self, path):
        if AS_ROOT:
            run("chown", "-R", f"{USER}:{USER}", path)
        return path

    def install(self, venv, *arguments):
        """Makes a fresh environment whose `bin`, with git added, is all of PATH."""
        self.run(self.python, "-m", "venv", venv)
        (venv / "bin" / "git").symlink_to(shutil.which("git"))
        self.run(venv / "bin" / "python", "-m", "pip", "install", *arguments, PATH=str(venv / "bin"))


@pytest.fixture(scope="module")
def user():
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        made = User(Path(home).resolve())
        made.give(home)
        yield made


@pytest.fixture(scope="module")
def release(user):
    folder = user.new_folder()
    (REPOSITORY / "build").mkdir(exist_ok=True)
    with (REPOSITORY / "build" / "dist.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # each of pytest's workers comes here
        run("make", "dist", f"DIST={folder}", cwd=REPOSITORY, SOURCE_DATE_EPOCH=SOURCE_DATE)
    return user.give(folder)


@pytest.fixture(scope="module")
def repository(user):
    """The working tree as a git repository of its own, so that uncommitted changes are tested too."""
    folder = user.new_folder()
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    user.give(folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Snapshot"]):
        user.run("git", *identity, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "wheel in a path with spaces", "archive", "sdist", "git"])
def installed(request, user, release):
    """A prefix that holds GoFetch and nothing else."""
    prefix, machine = user.new_folder() / request.param, platform.machine()
    if request.param == "archive":
        user.run("mkdir", prefix)
        user.run("tar", "-xzf", release / archive_name(machine), "--strip-components=1", "-C", prefix)
    elif request.param == "sdist":
        user.install(prefix, release / f"{RELEASE}.tar.gz")
    elif request.param == "git":
        user.install(prefix, f"git+{request.getfixturevalue('repository').as_uri()}")
    else:
        user.install(prefix, "--no-index", release / wheel_name(machine))
    return prefix


@pytest.fixture
def mount(user):
    folder = user.new_folder()
    (folder / "dataset" / "class").mkdir(parents=True)
    for number in range(FILES):
        (folder / "dataset" / "class" / f"{number}.bin").write_text(str(number))
    dataset = backdate(user.give(folder / "dataset"))
    with slow_mount(dataset, folder / "mount", lookup=0.005, open=0.005, read=0.01, allow_other=AS_ROOT) as made:
        yield made


def test_a_release_has_its_files_and_their_checksums(release):
    names = [f"{RELEASE}.tar.gz", *(name(machine) for name in (wheel_name, archive_name) for machine in ELF_MACHINES)]
    assert sorted(os.listdir(release)) == sorted([*names, "SHA256SUMS"])
    checked = run("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=release, LC_ALL="C")
    assert sorted(checked.splitlines()) == sorted(f"{name}: OK" for name in names)


@pytest.mark.parametrize("machine", ELF_MACHINES)
def test_a_wheel_keeps_the_promises_of_its_tag_and_its_archive_has_the_same_code(release, machine):
    with zipfile.ZipFile(release / wheel_name(machine)) as wheel:
        program, library = wheel.read(f"{RELEASE}.data/scripts/gofetch"), wheel.read("gofetch/libgofetch.so")
        notices = wheel.read("gofetch/THIRD_PARTY_NOTICES")
    for binary in program, library:
        assert binary.startswith(b"\x7fELF") and int.from_bytes(binary[18:20], "little") == ELF_MACHINES[machine]
    assert b"GLIBC_" not in program
    assert max(int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library)) <= 17
    linked = set(re.findall(rb"\ndep\t(\S+)\t", program))
    assert linked and linked | {b"Go"} == set(re.findall(rb"^==== ([^@:]+)", notices, re.MULTILINE))
    with tarfile.open(release / archive_name(machine)) as archive:
        for name, content in ("bin/gofetch", program), ("lib/gofetch/libgofetch.so", library):
            assert archive.extractfile(f"{RELEASE}-linux-{machine}/{name}").read() == content
        assert f"{RELEASE}-linux-{machine}/lib/gofetch/LICENSE" in archive.getnames()


def test_the_sdist_builds_the_same_release_elsewhere_in_place_of_an_older_one(release, tmp_path):
    run("tar", "-xzf", release / f"{RELEASE}.tar.gz", "-C", tmp_path)
    (tmp_path / RELEASE / "checkpoint.pt").touch()
    (again := tmp_path / "again").mkdir()
    for name in "gofetch-0.0.1.tar.gz", "gofetch-notes.txt":
        (again / name).touch()
    (again / "SHA256SUMS").write_text(run("sha256sum", "gofetch-0.0.1.tar.gz", cwd=again))
    python = REPOSITORY / "build/.dist-venv/bin/python"
    run(python, tmp_path / RELEASE / "tools/dist.py", again, SOURCE_DATE_EPOCH=SOURCE_DATE)
    assert (again / "SHA256SUMS").read_text() == (release / "SHA256SUMS").read_text()
    assert set(os.listdir(again)) == {*os.listdir(release), "gofetch-notes.txt"}


def test_other_systems_are_told_why_not(tmp_path):
    code = "import platform, hatchling.build as b, sys; platform.system = lambda: 'Darwin'; b.build_wheel(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=REPOSITORY, capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("GoFetch runs only on Linux, and this is Darwin.")


def test_program_has_the_version_of_the_package(user, installed):
    assert user.run(installed / "bin" / "gofetch", "--version").split()[-1] == gofetch.__version__


@pytest.mark.parametrize("linked", [False, True], ids=["in place", "linked as by pipx"])
def test_run_attaches_to_another_environment(user, installed, linked):
    program, folder = installed / "bin" / "gofetch", user.new_folder()
    if linked:
        program = folder / "gofetch"
        program.symlink_to(installed / "bin" / "gofetch")
    job = [user.python, "-c", REPORT_ATTACHMENTS]
    attached = json.loads(user.run(program, "run", "--cache-dir", folder / "cache", "--", *job))
    assert re.search(rf"{re.escape(str(installed))}/.*/libgofetch.so", attached["maps"])
    assert any(Path(module).is_relative_to(installed) for module in attached["modules"])


def test_a_pytorch_job_is_prefetched(user, installed, mount):
    prefix = installed / "bin" / "gofetch", "run", "--cache-dir", user.new_folder(), "--"
    job = sys.executable, "-c", READ_DATASET
    assert user.run(*prefix, *job, mount.path, reads_anything=True) == run(*job, mount.source)
    stats = mount.stats()
    assert stats.total.job_opens < FILES / 4
    assert stats.peak_by[ENGINE] > 1  # The job reads one file at a time, so the engine was ahead of it.


def test_a_program_that_is_not_python_is_served(user, installed, mount):
    program, cache = installed / "bin" / "gofetch", f"--cache-dir={user.new_folder()}"
    job = "sh", "-c", 'cat "$0"/class/*'
    user.run(program, "warm", cache, mount.path)
    assert user.run(program, "run", cache, "--", *job, mount.path) == user.run(*job, mount.source)
    assert mount.stats().total.job_opens == 0
