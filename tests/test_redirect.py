"""A job cannot tell a copy from its source, and never reads a stale one after its own change."""

import shutil
import sqlite3
import subprocess
import textwrap
import time
from pathlib import Path

import pytest

from harness import backdate, compiled, write_blobs

PREAMBLE = "import ctypes, fcntl, mmap, os, shutil, subprocess, sys\nfrom announced import *\n"


@pytest.fixture
def data(tmp_path):
    root = write_blobs(tmp_path / "data", count=4, size=5000)
    (root / "00001.bin").chmod(0o640)
    (root / "link.bin").symlink_to("00002.bin")
    write_blobs(root / "old", count=2, size=10)
    write_blobs(root / "new", count=2, size=20)
    (root / "current").symlink_to("old")
    return backdate(root)


@pytest.fixture
def alike(work, mount, data):
    """Runs a script on one mount under GoFetch and on a twin without, and demands equal output."""

    def run(body, *flags):
        command = work.script(PREAMBLE + textwrap.dedent(body), torch=False)
        twin = shutil.copytree(data, data.with_name("twin"), symlinks=True)
        slow = mount(data)
        expected, ours = work.plain([*command, mount(twin).path]), work.run([*command, slow.path], *flags)
        assert ours.stdout == expected.stdout != ""
        return slow.stats()

    return run


def test_every_way_of_opening_gets_the_copy(alike):
    stats = alike("""
        path = cached("00000.bin")
        os.chdir(ROOT)
        libc = ctypes.CDLL(None)
        libc.fopen.restype = libc.fopen64.restype = ctypes.c_void_p
        name, here = os.fsencode(path), -100
        descriptors = [os.open(spelling, os.O_RDONLY) for spelling in (path, "00000.bin", ".//./00000.bin")]
        descriptors += [getattr(libc, call)(name, 0) for call in ("open", "open64", "__open_2", "__open64_2")]
        descriptors += [getattr(libc, call)(here, name, 0) for call in ("openat", "openat64", "__openat_2")]
        descriptors += [libc.fileno(ctypes.c_void_p(call(name, b"rb"))) for call in (libc.fopen, libc.fopen64)]
        for fd in descriptors:
            expect_copy(fd)
            print(fd, os.get_inheritable(fd), os.read(fd, 8), mmap.mmap(fd, 0, prot=mmap.PROT_READ)[-8:])
    """)
    assert stats.total.job_opens == 0 and stats.total.bytes == 5000


def test_a_copy_has_its_sources_facts(work, mount, data):
    body = """
        paths = cached("00001.bin", "link.bin")
        for path in paths:
            with open(path, "rb") as file:
                expect_copy(file)
                for facts in os.fstat(file.fileno()), os.fstat(os.dup(file.fileno())), os.stat(path), os.lstat(path):
                    print(facts[:7], facts.st_mtime_ns, facts.st_ctime_ns, facts.st_blocks, facts.st_blksize)
                print(os.access(path, os.R_OK), os.access(path, os.X_OK), flush=True)
                subprocess.run(["stat", "-L", "-c", "%a %i %s %y", "-", path], stdin=file, check=True)
        try:
            os.open(paths[1], os.O_RDONLY | os.O_NOFOLLOW)
        except OSError as error:
            print(error.errno)
    """
    command = work.script(PREAMBLE + textwrap.dedent(body), mount(data).path, torch=False)
    assert work.run(command).stdout == work.plain(command).stdout


def test_stat_of_a_checked_file_costs_no_round_trip(work, mount, data):
    slow = mount(data, ttl=0, no_ctime=True)  # a file with a new ctime is trusted for only a second
    body = "path = cached('00000.bin'); open(path).close(); pause(); print(path.exists(), os.path.getsize(path))"
    with work.start(work.script(PREAMBLE + body, slow.path, torch=False)) as job:
        job.expect("paused")
        slow.reset()
        job.resume()
        assert job.finish().stdout == "True 5000\n"
    assert slow.stats().total.lookups == 0


def test_cp_and_tar_work_on_copies(alike):
    stats = alike("""
        import tempfile
        path = cached("00001.bin")
        out = Path(tempfile.mkdtemp(dir="."), "out")
        subprocess.run(["cp", "--preserve=mode,timestamps", path, out], check=True)
        print(oct(out.stat().st_mode), out.stat().st_mtime, out.read_bytes() == path.read_bytes(), flush=True)
        subprocess.run("tar c 00001.bin | tar tv", shell=True, cwd=ROOT, check=True)
    """)
    assert stats.total.job_bytes == 0


@pytest.mark.parametrize(
    "change",
    [
        "path.write_bytes(b'new')",
        "(ROOT / 'old/../00002.bin').write_bytes(b'by another spelling')",
        "(ROOT / 'link.bin').write_bytes(b'through a link')",
        "os.truncate(path, 3)",
        "os.replace(ROOT / '00000.bin', path)",
        "path.rename(ROOT / 'elsewhere')",
        "path.unlink()",
        "os.unlink(path.name, dir_fd=os.open(ROOT, os.O_RDONLY))",
        "path.chmod(0o600)",
        "os.fchmod(os.open(path, os.O_RDONLY), 0o600)",
        "subprocess.run(['sh', '-c', 'echo more >> \"$0\"', path])",
    ],
)
def test_the_jobs_own_change_takes_effect_at_once(alike, change):
    alike(f"""
        path = cached("00002.bin")
        expect_copy(open(path))
        {change}
        print(path.exists() and (path.read_bytes()[-16:], path.stat().st_size, path.stat().st_mode))
    """)


@pytest.mark.parametrize(
    "change",
    [
        "(ROOT / 'current').unlink(); (ROOT / 'current').symlink_to('new')",
        "(ROOT / 'old').rename(ROOT / 'gone'); (ROOT / 'new').rename(ROOT / 'old')",
        "shutil.rmtree(ROOT / 'old')",
    ],
)
def test_a_change_to_a_folder_or_link_takes_effect_at_once(alike, change):
    alike(f"""
        path = cached("current/00000.bin")
        expect_copy(open(path))
        {change}
        print(path.exists() and path.read_bytes())
    """)


def test_a_file_that_is_open_for_reading_sees_the_jobs_write(alike):
    alike("""
        path = cached("00000.bin")
        reader = open(path, "rb", buffering=0)
        expect_copy(reader)
        reader.read(4)
        with open(path, "r+b") as writer:
            writer.write(b"0123456789")
        print(reader.read(6))
    """)


@pytest.mark.parametrize(("lock", "stays_copy"), [("LOCK_SH", True), ("LOCK_EX", False)])
def test_a_lock_on_a_copy_excludes_others_from_the_source(alike, lock, stays_copy):
    alike(f"""
        path = cached("00000.bin")
        def free():
            return subprocess.run(["flock", "--nonblock", path, "true"], env={{"PATH": os.defpath}}).returncode == 0
        with open(path, "rb", buffering=0) as file:
            file.read(2)
            fcntl.flock(file, fcntl.{lock})
            assert is_copy(file) == ({stays_copy} and "GOFETCH_BOARD" in os.environ)
            assert not free()
            print(file.read(4))
        while not free():  # FUSE releases in the background
            pass
    """)


@pytest.mark.parametrize("then", ["LOCK_UN", "LOCK_EX"])
def test_a_forked_child_does_not_hold_up_the_end_of_a_shared_lock(alike, then):
    alike(f"""
        file = open(path := cached("00000.bin"), "rb")
        fcntl.flock(file, fcntl.LOCK_SH)
        expect_copy(file)
        end, alive = os.pipe()
        if os.fork() == 0:
            os.close(alive)
            os.read(end, 1)
            os._exit(0)
        fcntl.flock(file, fcntl.{then})
        if "{then}" == "LOCK_UN":
            fcntl.flock(open(path, "rb"), fcntl.LOCK_EX)
        print(file.read(4))
    """)


def test_a_child_that_closes_a_locked_file_keeps_its_memory_and_its_parents_lock(alike):
    alike("""
        file = open(path := cached("00000.bin"), "rb")
        fcntl.flock(file, fcntl.LOCK_SH)
        if os.fork() == 0:
            pages = [mmap.mmap(-1, 1) for _ in range(1000)]  # one takes the place of the lock's
            file.close()
            os._exit(sum(page[0] for page in pages))
        print(os.wait()[1], subprocess.run(["flock", "--nonblock", path, "true"], env={"PATH": os.defpath}).returncode)
    """)


def test_a_record_lock_is_taken_on_the_source(alike):
    alike("""
        file = open(cached("00000.bin"), "rb")
        expect_copy(file)
        fcntl.lockf(file, fcntl.LOCK_SH)
        assert not is_copy(file)
        print(file.read(4))
    """)


def test_a_duplicate_sees_the_jobs_own_write(alike):
    alike("""
        duplicate = os.dup(os.open(path := cached("00000.bin"), os.O_RDONLY))
        expect_copy(duplicate)
        os.write(os.open(path, os.O_WRONLY), b"changed")
        print(os.pread(duplicate, 7, 0))
    """)


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_a_lock_does_not_lead_to_a_file_that_has_taken_the_name(alike, lock):
    alike(f"""
        file = open(path := cached("00000.bin"), "rb", buffering=0)
        expect_copy(file)
        subprocess.run(["mv", ROOT / "00003.bin", path], env={{"PATH": os.defpath}}, check=True)
        fcntl.{lock}(file, fcntl.LOCK_SH)
        print(file.read(8))
    """)


def test_a_file_that_is_opened_for_each_sample_is_not_loaded_each_time(work, mount):
    slow = mount(write_blobs(work.path / "large", 1, 8 << 20), lookup=0, read=0)
    body = """
        gofetch.announce([path := ROOT / "00000.bin"])
        while not engine()["planned"]:
            time.sleep(0.02)
        for sample in range(20):
            with open(path, "rb", buffering=0) as file:
                os.pread(file.fileno(), 4096, sample * 200_000)
            subprocess.run(["sleep", "0.05"])
    """
    run = work.run(work.script(PREAMBLE + textwrap.dedent(body), slow.path, torch=False), "--cache-size", 0)
    assert run.summary["misses"] == 20
    assert run.summary["bytes_warmed"] <= 3 * (8 << 20)


def test_what_is_never_redirected(work, mount, data):
    for name in "code.py", "skip.json", "young.bin":
        (data / name).write_text("1")
    with sqlite3.connect(data / "table.bin") as database:
        database.execute("create table t (x)")
    backdate(data)
    body = """
        # the young file is touched by a process that GoFetch does not see
        subprocess.run(["touch", ROOT / "young.bin"], env={"PATH": os.defpath}, check=True)
        others = [ROOT / name for name in ("young.bin", "code.py", "skip.json", "table.bin", "old/00000.bin")]
        gofetch.announce(others)
        print(is_copy(open(others[0])), is_copy(open(cached("00000.bin"))))
        print([is_copy(open(path)) for path in others[1:]], is_copy(os.open(ROOT / "00000.bin", os.O_RDWR)))
    """
    command = work.script(PREAMBLE + textwrap.dedent(body), mount(data).path, torch=False)
    run = work.run(command, "--exclude", "*.json", "--exclude", "old")
    assert run.stdout == "False True\n[False, False, False, False] False\n"


def test_a_job_that_closes_every_descriptor_and_forks(alike):
    stats = alike("""
        paths = cached("00000.bin", "00001.bin")
        os.closerange(3, 4096)
        own = open("own", "w+b", buffering=0)
        if os.fork() == 0:
            expect_copy(open(paths[0]))
            os._exit(0)
        print(os.wait()[1], paths[1].read_bytes()[:4], (ROOT / "00003.bin").read_bytes()[:4], os.path.getsize("own"))
    """)
    assert stats.total.job_opens == 0


def test_a_change_by_another_process_is_seen_after_the_revalidation_time(work, mount, data):
    body = """
        import time
        path = cached("00000.bin")
        pause()
        time.sleep(0.3)
        print(path.read_bytes(), (ROOT / "00001.bin").exists())
    """
    command = work.script(PREAMBLE + textwrap.dedent(body), mount(data).path, torch=False)
    with work.start(command, "--revalidate", "0.2") as job:
        job.expect("paused")
        (data / "00000.bin").write_bytes(b"changed")
        (data / "00001.bin").unlink()
        backdate(data)
        job.resume()
        assert job.finish().stdout == "b'changed' False\n"


def test_results_that_other_nodes_rewrite_each_round_are_never_stale(work, mount):
    (results := work.path / "results").mkdir()
    body = """
        paths = [ROOT / f"rank-{rank}.txt" for rank in range(32)]
        for _ in range(3):
            pause()
            print(*{path.read_text() for path in paths}, flush=True)
    """
    with work.start(work.script(PREAMBLE + textwrap.dedent(body), mount(results, ttl=0).path, torch=False)) as job:
        for number in range(3):
            job.expect("paused")
            for rank in range(32):
                (results / f"rank-{rank}.txt").write_text(str(number))
            time.sleep(2.2)  # the files become old enough to be copied
            job.resume()
            job.expect(str(number))
        job.finish()


# Preloaded after the interposer, it hides what glibc 2.27 lacks.
OLD_GLIBC = """
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <string.h>
    void *dlsym(void *handle, const char *name) {
        if ((strstr(name, "stat") && *name != '_') || !strcmp(name, "fcntl64")) return NULL;
        void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
        return real(handle, name);
    }
"""

STATS = """
    #define _GNU_SOURCE
    #include <assert.h>
    #include <errno.h>
    #include <fcntl.h>
    #include <sys/stat.h>
    #define CHECK(stat, lstat, fstat, fstatat) {                                                  \\
        struct stat s;                                                                            \\
        assert(!stat("link.bin", &s) && s.st_size == 5000);                                       \\
        assert(!lstat("link.bin", &s) && S_ISLNK(s.st_mode));                                     \\
        assert(!fstat(fd, &s) && s.st_size == 5000);                                              \\
        assert(!fstatat(AT_FDCWD, "link.bin", &s, AT_SYMLINK_NOFOLLOW) && S_ISLNK(s.st_mode));    \\
        assert(stat("missing", &s) == -1 && errno == ENOENT);                                     \\
    }
    int main(void) {
        int fd = open("link.bin", O_RDONLY);
        CHECK(stat, lstat, fstat, fstatat)
        CHECK(stat64, lstat64, fstat64, fstatat64)
        assert(fcntl64(fd, F_DUPFD, 50) == 50 && fcntl64(fd, F_GETFD) == 0);
    }
"""


def test_a_wrapper_works_where_glibc_is_too_old_to_have_its_function(tmp_path, data):
    interposer = Path(__file__).parents[1] / "python/gofetch/libgofetch.so"
    assert interposer.exists()
    old = compiled(tmp_path, "old.so", OLD_GLIBC, "-shared", "-fPIC")
    program = compiled(tmp_path, "stats", STATS)
    subprocess.run([program], env={"LD_PRELOAD": f"{interposer} {old}"}, cwd=data, check=True)
