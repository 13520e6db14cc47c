"""GoFetch needs no root, and gives other users nothing."""

import json
import os
from pathlib import Path

import pytest

from scene import OTHER, SYSTEM_PYTHON, USER, as_user, needs_root

pytestmark = needs_root


def test_a_training_job_is_prefetched_without_root(scene):
    # The right to read stands in for an interpreter of the user's own, since this one may be in root's home.
    reach = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = scene.script("train(DataLoader(Blobs(), batch_size=8, shuffle=True, num_workers=2), pause=0.05)")
    prefix = scene.prefix("--summary", scene.path / "summary.json")
    run = scene.plain([*prefix[:4], *reach, *prefix[4:], *command, scene.mount.path], env={"HOME": str(scene.path)})
    assert run.stdout == scene.plain([*command, scene.mount.source]).stdout
    summary = json.loads((scene.path / "summary.json").read_text())
    assert summary["hits"] > 180 and summary["notes"] == [] and scene.mount.stats().total.job_opens == 0


def test_the_engine_leaves_most_of_a_users_task_slots_to_the_job(scene):
    job = scene.job("cached('00000.bin')\nprint(engine()['max_inflight'])")
    run = scene.plain(["prlimit", "--nproc=1000", *scene.prefix(), *job])
    assert 2 <= int(run.stdout) < 1000 / 4


def test_another_user_can_neither_read_the_cache_nor_reach_the_engine(scene):
    scene.cache.mkdir(mode=0o755)
    os.chown(scene.cache, USER, USER)
    body = "cached('00000.bin')\nprint(os.environ['GOFETCH_BOARD'], flush=True)\npause()\nprint(engine()['planned'])"
    with scene.start(scene.job(body)) as job:
        board = job.process.stdout.readline().strip().partition(":")[2]
        job.expect("paused")
        (copy,) = scene.cache.glob("gofetch-1/??/*")
        for path in copy, scene.cache / "gofetch-1/index", board:
            assert "Permission denied" in scene.plain([*as_user(OTHER), "cat", path], check=False).stderr
        status = [scene.path / "build/bin/gofetch", "status", "--json", "--cache-dir", scene.cache]
        assert json.loads(scene.plain([*as_user(OTHER), *status]).stdout) == []

        (name,) = {
            w for w in Path("/proc/net/unix").read_text().split() if w.startswith(f"@gofetch/{USER}/{job.process.pid}/")
        }
        send = f"""if True:
            import contextlib, socket, struct
            path = b"{scene.mount.path}/00001.bin"
            body = b'{{"kind": "stream", "plan": 1}}\\n' + struct.pack("<qqqH", 0, 0, 0, len(path)) + path
            with socket.socket(socket.AF_UNIX) as engine, contextlib.suppress(ConnectionError):
                engine.connect("\\0{name[1:]}")
                engine.sendall(struct.pack("<I", len(body)) + body)
                engine.recv(1)
        """
        for user in OTHER, USER:  # the same message counts only when the owner sends it
            scene.plain([*as_user(user), SYSTEM_PYTHON, "-c", send])
        job.resume()
        assert job.finish().stdout == "2\n"


@pytest.mark.parametrize(
    ("owner", "mode", "cause"), [(OTHER, 0o777, "belongs to another user"), (USER, 0o500, "permission denied")]
)
def test_a_cache_directory_that_cannot_be_used_costs_one_line(scene, owner, mode, cause):
    scene.cache.mkdir()
    scene.cache.chmod(mode)
    os.chown(scene.cache, owner, owner)
    body = (
        "paths = sorted(ROOT.iterdir())[:32]\ngofetch.announce(paths)\nprint(sum(len(p.read_bytes()) for p in paths))"
    )
    run = scene.run(scene.job(body))
    assert (run.stdout, run.job_stderr) == (f"{32 * 4096}\n", "")
    assert len(run.own_lines) == 1 and cause in run.own_lines[0] and str(scene.cache) in run.own_lines[0]
    assert list(scene.cache.iterdir()) == []


def test_a_file_made_unreadable_is_not_served_from_its_copy(scene):
    read = """
import time
for attempt in range(2):
    gofetch.announce([ROOT / "00000.bin"])
    try:
        print(len((ROOT / "00000.bin").read_bytes()), flush=True)
    except OSError as error:
        print(error.strerror, flush=True)
    pause()
    time.sleep(0.3)
"""
    scene.run(scene.job("cached('00000.bin')"))
    with scene.start(scene.job(read), "--revalidate", "0.2") as job:
        job.expect("4096")
        job.expect("paused")
        (scene.mount.source / "00000.bin").chmod(0o600)
        job.resume()
        job.expect("Permission denied")
        job.finish()
    assert scene.run(scene.job(read), input="").stdout == "Permission denied\npaused\n" * 2
