"""Sources that are mounted at one path in turn never share copies, and one that is mounted again keeps its own."""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess

import pytest

from harness import wait_until
from s3_server import KEY, SECRET, serve
from slow_mount import slow_mount
from warming import ask, command, copies

NAMES = ["a.bin", "b.bin"]
READER = """
import hashlib
from announced import *
gofetch.announce(paths := sorted(ROOT.iterdir()))
for path in paths:
    print(hashlib.sha256(path.read_bytes()).hexdigest())
"""


def need(*programs):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse") or not all(map(shutil.which, programs)):
        pytest.skip(f"needs root, FUSE and {', '.join(programs)}")


def twins(root):
    """Two folders whose files differ in nothing but their bytes."""
    for name in NAMES:
        for twin in "one", "two":
            path = root / twin / "data" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(f"{twin} {name}".encode())
            os.utime(path, (1e9, 1e9))
    return root / "one", root / "two"


@contextlib.contextmanager
def mounted(point, *command, **options):
    """Runs a command that mounts something at the point, in the foreground or as a daemon."""
    with subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL, **options) as server:
        try:
            wait_until(lambda: point.is_mount() or server.poll())
            if not point.is_mount():
                pytest.skip(f"{command[0]} cannot mount here")
            yield
        finally:
            subprocess.run(["umount", "--lazy", point], check=False)
            server.terminate()


def image(folder):
    path = folder / "image.sqsh"
    if not path.exists():
        subprocess.run(["mksquashfs", folder / "data", path, "-all-time", "0", "-quiet", "-no-progress"], check=True)
    return path


def squashfuse(folder, point):
    need("mksquashfs", "squashfuse")
    return mounted(point, "squashfuse", "-f", image(folder), point)


def squashfuse_daemon(folder, point):
    """Both twins have one command line."""
    need("mksquashfs", "squashfuse")
    return mounted(point, "squashfuse", image(folder).name, point, cwd=folder)


def slowfs(folder, point):
    return slow_mount(folder / "data", point)


def bucket(folder, point):
    """Both twins are "store:data", and only the settings file says at which address."""
    need("rclone")
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    words = ["rclone", "--config", "rclone.conf", "mount", "--read-only", "store:data", point]
    return mounted(point, *words, cwd=folder, env=env | {"AWS_EC2_METADATA_DISABLED": "true"})


def fetched_by_warm(work, point, source):
    fetched = ask(work, "warm", point)["fetched"]["files"]
    assert {copy.read_bytes() for copy in copies(work)} == {(source / "data" / name).read_bytes() for name in NAMES}
    return fetched


@pytest.mark.parametrize("mounter", [squashfuse, squashfuse_daemon, slowfs, bucket])
def test_a_copy_belongs_to_one_source(work, mounter):
    one, two = twins(work.path / "sources")
    (point := work.path / "mounted").mkdir()
    with contextlib.ExitStack() as servers:
        for source in (one, two) if mounter is bucket else ():
            url = servers.enter_context(serve(source))["AWS_ENDPOINT_URL"]
            keys = f"access_key_id = {KEY}\nsecret_access_key = {SECRET}\n"
            (source / "rclone.conf").write_text(f"[store]\ntype = s3\nprovider = Rclone\nendpoint = {url}\n{keys}")
        for source, expected in (one, len(NAMES)), (one, 0), (two, len(NAMES)):
            with mounter(source, point):
                assert fetched_by_warm(work, point, source) == expected


def test_a_job_reads_the_image_that_is_mounted_even_if_another_has_taken_its_name(work):
    need("mksquashfs", "squashfuse")
    one, two = twins(work.path / "sources")
    (point := work.path / "mounted").mkdir()
    current = work.path / "current.sqsh"
    shutil.copy(image(one), current)
    for source in one, two:
        with mounted(point, "squashfuse", "-f", current, point):
            if source is one:
                image(two).rename(current)
            fetched_by_warm(work, point, source)
            printed = work.run(work.script(READER, point, torch=False)).stdout.split()
        assert printed == [hashlib.sha256((source / "data" / name).read_bytes()).hexdigest() for name in NAMES]


def test_a_server_that_cannot_be_seen_keeps_its_copies_for_one_mounting(work):
    need("mksquashfs", "squashfuse", "unshare")
    one, two = twins(work.path / "sources")
    (point := work.path / "mounted").mkdir()
    apart = ["unshare", "--pid", "--fork", "--mount-proc"]
    if work.plain([*apart, "true"], check=False).status != 0:
        pytest.skip("no PID namespaces here")
    for source in one, two:
        with squashfuse(source, point):
            for expected in len(NAMES), 0:
                printed = work.plain([*apart, *command(work, "warm", point, "--json")]).stdout
                assert json.loads(printed)["fetched"]["files"] == expected
