import json
import sys

import pytest
from watching import AWKWARD, AWKWARD_SHOWN

from harness import GOFETCH, write_blobs


def doctor(work, path, *flags, python="/bin/false"):
    command = [GOFETCH, "doctor", path, "--cache-dir", work.cache, "--python", python, *flags]
    run = work.plain(command)
    return json.loads(run.stdout) if "--json" in flags else run.stdout


def test_an_object_store_mount_is_found_out(work, mount, blobs):
    slow = mount(blobs(200, 16384), lookup=0.01, read=0.03)
    found = doctor(work, slow.path, "--json", python=sys.executable)
    assert (found["mount"]["kind"], found["mount"]["type"]) == ("remote", "fuse.slowfs")
    assert (found["dataset"]["files"], found["dataset"]["bytes"]) == (200, 200 * 16384)
    assert found["storage"]["latency_seconds"] >= 0.04 and found["storage"]["keeps_pages"] is False
    assert found["storage"]["parallel_rate"] > 2 * found["storage"]["serial_rate"]
    assert found["budgets"]["disk_bytes"] > 0 and found["budgets"]["memory_bytes"] > 0
    assert [found["hooks"][key] for key in ("interposer", "dataloader", "order", "problem")] == [True, True, True, ""]
    assert found["strategy"]["name"] == "copy" and "all of them fit" in found["strategy"]["reason"]


def test_a_narrow_link_and_a_small_cache(work, mount, blobs):
    slow = mount(blobs(120, 100_000), lookup=0, read=0, mbps=10, forget=False)
    found = doctor(work, slow.path, "--json", "--cache-size=3MB")
    assert found["storage"]["keeps_pages"] is True and found["storage"]["parallel_rate"] < 10.5e6
    assert found["budgets"]["disk_bytes"] == 3_000_000 and "24% of them stay" in found["strategy"]["reason"]


@pytest.mark.parametrize(
    ("cache", "memory", "name", "reason"),
    [
        ("64MB", "1MB", "copy", "in chunks"),
        ("8MB", "64MB", "warm", "fit in memory"),
        ("8MB", "1MB", "ranges", "35% of them is copied in chunks"),
        ("0", "1MB", "ranges", "do not fit in memory"),
    ],
)
def test_files_that_stay_open_get_what_the_budgets_allow(work, mount, cache, memory, name, reason):
    slow = mount(write_blobs(work.path / "tokens", 2, 10_000_000), lookup=0, read=0, forget=False)
    strategy = doctor(work, slow.path, "--json", "--cache-size", cache, "--memory-size", memory)["strategy"]
    assert strategy["name"] == name and reason in strategy["reason"]


def test_local_data_and_a_python_that_skips_the_hooks(work):
    data = write_blobs(work.path / AWKWARD, 16)
    before = sorted(data.iterdir())
    isolated = work.path / "python"
    isolated.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    isolated.chmod(0o755)
    text = doctor(work, data, python=isolated)
    assert AWKWARD_SHOWN in text and "\x1b" not in text and sorted(data.iterdir()) == before
    assert "PROBLEM" in text and "--python" in text and "GPUDirect" in text


def test_links_to_folders_are_followed_once(work):
    data, links = write_blobs(work.path / "data", 16), work.path / "links"
    links.mkdir()
    for name, target in {"train": data, "again": data, "up": work.path, "labels": data / "00000.bin"}.items():
        (links / name).symlink_to(target)
    (data / "loop").symlink_to(data)
    assert doctor(work, links, "--json")["dataset"]["files"] == 17


@pytest.mark.parametrize(("path", "cause"), [("missing", "no such file"), ("/proc", "not data")])
def test_a_wrong_path_is_named(work, path, cause):
    run = work.plain([GOFETCH, "doctor", path], check=False)
    assert run.status == 1 and path in run.stderr and cause in run.stderr
