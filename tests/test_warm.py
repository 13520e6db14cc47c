import contextlib
import json
import os
import pty
import shutil
import signal
import sqlite3
import subprocess

import pytest

from harness import TIMEOUT, backdate, environment, wait_until, write_blobs
from warming import ask, command, copies, digests, gofetch, read_in_job

CHARGE = 4096 + 256


@pytest.fixture
def data(tmp_path, mount):
    """A remote dataset of 30 files in train/ and 10 in val/."""
    write_blobs(tmp_path / "data" / "train", 30)
    write_blobs(tmp_path / "data" / "val", 10)
    return mount(tmp_path / "data", lookup=0, read=0)


def fetched(mount):
    return sorted(path for path, counts in mount.stats().paths.items() if counts.bytes)


def test_a_job_finds_warmed_copies_under_any_spelling(work, data):
    (work.path / "link").symlink_to(data.path / "val")
    assert ask(work, "warm", "link/../train/")["fetched"] == {"files": 30, "bytes": 30 * 4096}
    data.reset()
    files = sorted((data.source / "train").iterdir())
    folders = [f"{data.path}//train/.", "link/../train", f"{data.path.name}/val/../train"]
    run = read_in_job(work, [f"{folders[i % 3]}/{file.name}" for i, file in enumerate(files)])
    assert run.stdout == digests(files)
    assert data.stats().total.bytes == 0
    assert [(d["dataset"], d["files"]) for d in ask(work, "cache", "ls")] == [(f"{data.path}/train", 30)]


def test_a_second_warm_fetches_only_what_is_missing_or_changed(work, data):
    gofetch(work, "warm", data.path)
    copies(work)[0].unlink()
    (data.path / "val" / "new.bin").write_bytes(b"only just written")
    result = ask(work, "warm", data.path)
    assert (result["fetched"]["files"], result["present"]["files"], result["complete"]) == (2, 39, True)


def test_too_much_is_refused_with_the_figures_and_evicts_nothing(work, data):
    gofetch(work, "warm", data.path / "val")
    data.reset()
    run = gofetch(work, "warm", data.path / "train", "--cache-size", "20000", check=False)
    assert run.status == 1
    assert all(part in run.stderr for part in ["30 files", f"{30 * CHARGE:,} bytes", "20,000 bytes", "--share 14%"])
    assert (data.stats().total.bytes, len(copies(work))) == (0, 10)


def test_pinned_files_outlast_other_datasets_until_unpinned(work, data, mount, tmp_path):
    other = mount(write_blobs(tmp_path / "other", 35), lookup=0, read=0)
    budget = ["--cache-size", 40 * CHARGE]
    gofetch(work, "warm", data.path / "val", *budget)
    assert ask(work, "warm", "--pin", data.path / "val", *budget)["pinned"]["files"] == 10
    gofetch(work, "warm", data.path / "train", *budget)
    assert "other pinned files take" in gofetch(work, "warm", other.path, *budget, check=False).stderr
    gofetch(work, "warm", f"{other.path}/000[0-2]*", *budget)
    listed = {d["dataset"]: (d["files"], d["pinned_bytes"]) for d in ask(work, "cache", "ls")}
    assert listed == {f"{data.path}/val": (10, 10 * CHARGE), str(other.path): (30, 0)}
    assert ask(work, "cache", "unpin", data.path / "val")["unpinned"]["files"] == 10
    assert ask(work, "warm", other.path, *budget)["fetched"]["files"] == 5


def test_a_pinned_dataset_that_fills_the_cache_can_be_brought_up_to_date(work, data):
    gofetch(work, "warm", "--pin", data.path, "--cache-size", 40 * CHARGE)
    for path in data.path.glob("*/*"):
        os.utime(path, (0, 0))
    assert ask(work, "warm", data.path, "--cache-size", 40 * CHARGE)["fetched"]["files"] == 40
    assert ask(work, "cache", "ls")[0]["pinned_bytes"] == 40 * CHARGE


def test_patterns_links_and_exclusions(work, data):
    (data.source / "val" / "loop").symlink_to("..")
    (data.source / "val" / "twin").symlink_to("00000.bin")
    os.mkfifo(data.source / "val" / "pipe")
    gofetch(work, "warm", f"{data.path}/*/0000[12].bin", "--exclude", "val/00002.*")
    assert fetched(data) == ["train/00001.bin", "train/00002.bin", "val/00001.bin"]
    assert ask(work, "warm", data.path)["selected"]["files"] == 40


def test_a_share_depends_only_on_its_seed_and_grows_by_adding(work, data, mount):
    def drawn(*flags):
        fresh = mount(data.source, lookup=0, read=0)
        gofetch(work, "warm", fresh.path, *flags)
        return set(fetched(fresh))

    quarter = drawn("--share", "25%", "--seed", 1)
    assert len(quarter) == 10
    assert quarter == drawn("--share", "0.25", "--seed", 1) != drawn("--share", "0.25", "--seed", 2)
    assert quarter < drawn("--share", "0.5", "--seed", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_lists_as_people_save_them(work, data, encoding):
    (data.source / "val" / "caf\u00e9 1.bin").write_bytes(b"x")
    backdate(data.source)
    text = 'train/00001.bin\r\n\r\n# a comment\r\n  "val/caf\u00e9 1.bin" \r\ntrain/00001.bin\r\ntrain/00002.bin'
    (work.path / "list.txt").write_text(text, encoding=encoding, newline="")
    gofetch(work, "warm", "--list", "list.txt", "--base", data.path)
    assert fetched(data) == ["train/00001.bin", "train/00002.bin", "val/caf\u00e9 1.bin"]


def test_files_that_fail_are_named_as_text_and_the_rest_is_warmed(work, data):
    run = gofetch(work, "warm", "-", input=f"{data.path}/val\n{data.path}/gone\x1b[2J\n", check=False)
    assert (run.status, run.stdout, len(copies(work))) == (1, "", 10)
    assert "gone\\x1b[2J" in run.stderr and "\x1b" not in run.stderr
    data.break_reads("eio")
    result = ask(work, "warm", data.path, check=False)
    assert (result["complete"], result["failed"], len(copies(work))) == (False, 30, 10)
    assert "train/00000.bin: input/output error" in result["failures"][0]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_warm_resumes(work, data, ending):
    data.set_delays(read=0.1)
    slow = command(work, "warm", data.path, "--max-inflight", 1)
    with subprocess.Popen(slow, stderr=subprocess.PIPE, text=True, env=environment()) as warm:
        wait_until(lambda: data.stats().total.opens >= 3)
        warm.send_signal(ending)
        said = warm.communicate(timeout=TIMEOUT)[1]
    if ending == signal.SIGINT:
        assert warm.returncode == 130 and "run the same command to resume" in said
    data.set_delays(read=0)
    result = ask(work, "warm", data.path)
    assert 2 <= result["present"]["files"] == 40 - result["fetched"]["files"] < 40
    assert ask(work, "cache", "verify")["checked"]["files"] == len(copies(work)) == 40


def test_deleting_the_cache_ends_a_warm_with_the_cause(work, data):
    data.set_delays(read=0.1)
    slow = command(work, "warm", data.path, "--max-inflight", 1)
    with subprocess.Popen(slow, stderr=subprocess.PIPE, text=True, env=environment()) as warm:
        wait_until(lambda: copies(work))
        shutil.rmtree(work.cache.rename(work.path / "doomed"), ignore_errors=True)
        assert "cannot use the cache directory" in warm.communicate(timeout=TIMEOUT)[1]
    assert warm.returncode == 1


def test_a_terminal_gets_a_bar(work, data):
    data.set_delays(read=0.1)
    ours, theirs = pty.openpty()
    slow = command(work, "warm", data.path, "--max-inflight", 4, "--json")
    subprocess.run(["stty", "cols", "100", "rows", "24"], stdin=theirs, check=True)
    with subprocess.Popen(slow, stderr=theirs, stdout=subprocess.PIPE, env=environment(TERM="xterm")) as warm:
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError):
            while True:
                screen += os.read(ours, 4096)
        assert json.loads(warm.stdout.read())["complete"]
    os.close(ours)
    assert b"of 164 kB" in screen and b"=>" in screen


def test_local_files_go_into_memory_and_make_no_cache(work, tmp_path):
    root = write_blobs(tmp_path / "local", 3, 1 << 20)
    if subprocess.check_output(["stat", "-fc%T", root], text=True).strip() in ("tmpfs", "overlayfs"):
        pytest.skip("the test's folder is not directly on a disk")
    for path in root.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert "raise --memory-size" in gofetch(work, "warm", root, "--memory-size", "1MB", check=False).stderr
    assert "only copies can be pinned" in gofetch(work, "warm", root, "--pin", check=False).stderr
    assert "never open a copy" in gofetch(work, "warm", root, "--into", "disk", check=False).stderr
    assert ask(work, "warm", root)["loaded"]["files"] == 3
    assert ask(work, "warm", root)["present"]["files"] == 3
    assert not work.cache.exists()


def test_remote_files_into_memory(work, data, mount):
    assert ask(work, "warm", data.path, "--into", "memory")["fetched"]["files"] == 40
    assert "forgets" in gofetch(work, "warm", data.path, "--cache-size", 0, check=False).stderr
    keeping = mount(data.source, forget=False)
    gofetch(work, "warm", keeping.path, "--cache-size", 0)
    keeping.reset()
    assert digests(sorted(keeping.path.glob("*/*"))) == digests(sorted(data.source.glob("*/*")))
    assert keeping.stats().total.bytes == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name what to warm"),
        (["missing"], "no such file"),
        (["*.none"], "there are no files at"),
        (["--list", "missing"], "cannot read the list"),
        (["--list", os.devnull], "names no files"),
        ([".", "--share", "30"], "such as 0.3 or 30%"),
        ([".", "--share", "nan"], "such as 0.3 or 30%"),
        ([".", "--into", "tape"], "disk, memory or auto"),
        (["gs://bucket"], "gs:// is not supported"),
    ],
)
def test_bad_input_names_its_cause(work, arguments, cause):
    run = gofetch(work, "warm", *arguments, check=False)
    assert run.status == 1 and cause in run.stderr
    assert not work.cache.exists()


@pytest.mark.parametrize("verb", ["ls", "verify", "clear", "unpin"])
def test_cache_commands_make_no_cache(work, verb):
    assert "there is no cache" in gofetch(work, "cache", verb).stderr
    assert ask(work, "cache", verb) is not None
    assert not work.cache.exists()


def test_verify_removes_damage_and_says_so_by_its_status(work, data):
    gofetch(work, "warm", data.path)
    torn = copies(work)[0]
    torn.chmod(0o600)
    torn.write_bytes(bytes(4096))
    torn.chmod(0o1400)
    run = gofetch(work, "cache", "verify", "--json", check=False)
    assert (run.status, json.loads(run.stdout)["damaged"]["files"], torn.exists()) == (1, 1, False)
    assert "39 files" in gofetch(work, "cache", "verify").stderr


def test_clear_takes_one_dataset_or_all_and_nothing_else(work, data):
    gofetch(work, "warm", data.path / "train", data.path / "val")
    mine = [work.cache / "notes", work.cache / "gofetch-1" / "notes", copies(work)[0].parent / "notes"]
    for path in mine:
        path.write_text("mine")
    assert f"{data.path}/train" in gofetch(work, "cache", "ls").stdout
    assert "no dataset at or below" in gofetch(work, "cache", "clear", data.path / "va", check=False).stderr
    assert ask(work, "cache", "clear", f"{data.path.name}/val/")["removed"] == {"files": 10, "bytes": 10 * CHARGE}
    assert ask(work, "cache", "clear")["removed"]["files"] == 30
    assert (copies(work), ask(work, "cache", "ls")) == ([], [])
    assert all(path.read_text() == "mine" for path in mine)


def test_clear_spares_what_is_leased(work, data):
    gofetch(work, "warm", data.path / "val")
    data.break_reads("hang")
    with subprocess.Popen(command(work, "warm", "-q", data.path), env=environment()) as warm:
        try:
            wait_until(lambda: len(copies(work)) == 40)
            assert all(dataset["in_use"] for dataset in ask(work, "cache", "ls"))
            assert "spared 40 files" in gofetch(work, "cache", "clear").stderr
        finally:
            data.heal()
    assert (warm.returncode, len(copies(work))) == (0, 40)


def test_a_database_that_a_job_reads_evicts_no_warmed_copy(work, tmp_path, mount):
    write_blobs(tmp_path / "data" / "files", 12, 100_000)
    with contextlib.closing(sqlite3.connect(tmp_path / "data" / "labels.sqlite")) as database, database:
        database.execute("create table labels as select randomblob(400000)")
    slow = mount(backdate(tmp_path / "data"))
    size = "--cache-size", "1400kB"
    gofetch(work, "warm", slow.path / "files", *size)
    warmed = copies(work)
    run = read_in_job(work, [slow.path / "labels.sqlite"] * 2, *size)
    assert run.stdout == digests([slow.source / "labels.sqlite"] * 2)
    assert slow.stats().paths["labels.sqlite"].bytes_by["gofetch"] > 0
    assert copies(work) == warmed and len(warmed) == 12


def test_a_mount_that_keeps_failing_is_not_asked_for_every_file(work, tmp_path, mount):
    slow = mount(write_blobs(tmp_path / "data", 400), lookup=0, read=0)
    slow.break_reads("eio")
    result = ask(work, "warm", slow.path, "--max-inflight", "32", check=False)
    assert "100 failures in a row" in result["error"]
    assert slow.stats().total.opens <= 100 + 32
