"""`gofetch run` outside, and the job inside a user namespace, all as a user who is not root."""

import os
import pwd
import shutil
import subprocess

import pytest

from harness import environment, wait_until
from scene import OTHER, SYSTEM_PYTHON, USER, as_user, needs_root

pytestmark = needs_root

READ = """
paths = sorted(ROOT.iterdir())[:32]
gofetch.announce(paths)
pause()
for path in paths:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        print(hash(tuple(file.read())), status.st_uid, status.st_gid, path.stat().st_uid, path.stat().st_gid)
        print(is_copy(file), file=sys.stderr)
print(sorted(os.listdir("/proc/self/fd")))
"""


@pytest.fixture(autouse=True)
def user_namespaces():
    if subprocess.run([*as_user(USER), "unshare", "-Urmpf", "--mount-proc", "true"], capture_output=True).returncode:
        pytest.skip("this machine gives users no namespaces")


def compare(scene, container):
    """Runs the job in the container, once its files are fetched, and demands the output of a plain run."""
    for path in sorted(scene.mount.source.iterdir())[:32:2]:  # the namespace renumbers one owner and hides the other
        os.chown(path, scene.user, scene.user)
    command, home = [*container, *scene.job(READ)], {"HOME": str(scene.path)}
    with scene.start(command, env=environment(**home)) as job:
        job.expect("paused")
        wait_until(lambda: scene.engines()[0]["files_fetched"] == 32)
        job.resume()
        run = job.finish()
    assert "paused\n" + run.stdout == scene.plain([*as_user(scene.user), *command], input="", env=home).stdout
    return run


def expect_prefetching(scene, container):
    run = compare(scene, container)
    assert (run.job_stderr.count("True"), run.summary["notes"]) == (32, [])


@pytest.mark.parametrize(
    "flags",
    ["--map-current-user", "--map-root-user --pid --fork --mount-proc", "--map-root-user unshare --map-user=7"],
)
def test_a_job_in_a_user_namespace_is_prefetched(scene, flags):
    expect_prefetching(scene, ["unshare", *flags.split()])


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("apptainer"), reason="apptainer is not on PATH")
@pytest.mark.parametrize("flags", ["--userns", "--userns --pid --fakeroot"])
def test_a_job_in_apptainer_is_prefetched(scene, flags):
    image = scene.path / "image"  # an empty one, into which this machine's programs are bound
    for name in "usr", "etc", "tmp", "proc", "sys", "dev", "root", "var/tmp":
        (image / name).mkdir(parents=True)
    for name in "bin", "lib", "lib64":
        (image / name).symlink_to(f"usr/{name}")
    scene.user = pwd.getpwnam("daemon").pw_uid  # Apptainer wants a user with an account
    os.chown(scene.path, scene.user, scene.user)
    container = [shutil.which("apptainer"), "--silent", "exec", "--no-home", "--bind", "/usr,/tmp", *flags.split()]
    expect_prefetching(scene, [*container, image])


def test_a_container_without_the_cache_directory_reads_the_source_and_is_told(scene):
    scene.cache.mkdir()
    os.chown(scene.cache, USER, USER)
    run = compare(scene, ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', scene.cache])
    assert "the job cannot see the cache directory" in run.stderr and "True" not in run.job_stderr
    assert run.summary["files_fetched"] == 32


def test_the_summary_says_when_the_job_could_not_attach(scene):
    run = scene.run(["unshare", "--map-root-user", "--net", *scene.job("print('ran')")])
    assert run.stdout == "ran\n" and run.summary["reason"].startswith("no Python process attached")


def test_the_board_is_handed_only_to_its_user_with_its_token(scene):
    ask = """if True:
        import socket, sys
        token, offered = (int(word, 16) for word in sys.argv[1:])
        with socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.connect("\\0gofetch-board/%x" % (token & 0xFFFFFFFF))
            try:
                supervisor.sendall(offered.to_bytes(8, "little"))
                print(len(socket.recv_fds(supervisor, 1, 1)[1]))
            except ConnectionError:
                print(0)
    """
    with scene.start(["sh", "-c", "echo $GOFETCH_BOARD; read line"]) as job:
        token = job.process.stdout.readline().partition(":")[0]
        wrong = f"{int(token, 16) ^ 1 << 40:x}"
        for user, offered, descriptors in (USER, token, 1), (USER, wrong, 0), (OTHER, token, 0):
            assert scene.plain([*as_user(user), SYSTEM_PYTHON, "-c", ask, token, offered]).stdout == f"{descriptors}\n"
        job.resume()
        job.finish()
