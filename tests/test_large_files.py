"""Large files that the job keeps open or mapped at their source are served from chunks in the cache."""

import mmap
import os
import random
import sqlite3
import textwrap
from pathlib import Path

import lmdb
import pytest

from harness import backdate, wait_until, write_blobs
from slow_mount import ENGINE
from valkey_server import FLAVOUR, Server
from warming import ask, copies

MIB = 1 << 20
SIZE, CHUNK = 40 * MIB + 123, 8 * MIB
CHUNKS = 6

# It reads at random until the test writes a line, and then reads everything.
JOB = """
import ctypes, mmap, os, random, select, sys, time, zlib
path = sys.argv[1]
libc = ctypes.CDLL(None)
libc.fopen.restype = libc.mmap.restype = libc.mremap.restype = ctypes.c_void_p
fd, size = os.open(path, os.O_RDONLY), os.path.getsize(path)
stream = ctypes.c_void_p(libc.fopen(path.encode(), b"rb"))
view = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
view.madvise(mmap.MADV_RANDOM)

def by_read(at, length):
    os.lseek(fd, at, os.SEEK_SET)
    return os.read(fd, length)

def by_stdio(at, length):
    buffer = ctypes.create_string_buffer(length)
    libc.fseek(stream, ctypes.c_long(at), 0)
    return buffer[: libc.fread(buffer, ctypes.c_size_t(1), ctypes.c_size_t(length), stream)]

read = {
    "read": by_read, "stdio": by_stdio,
    "pread": lambda at, length: os.pread(fd, length, at), "mapping": lambda at, length: view[at : at + length],
}[sys.argv[2]]

def roam():
    print("roaming", flush=True)
    while not select.select([sys.stdin], [], [], 0.004)[0]:
        read(random.randrange(size), 1000)
    sys.stdin.readline()

def sweep(step=30_000):
    crc = 0
    for at in range(0, size, step):
        crc = zlib.crc32(read(at, 30_000), crc)
    print(crc, flush=True)

def chunks_mapped():
    return open("/proc/self/maps").read().count("/gofetch-1/")
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("large"), 1, SIZE)


def job(work, body, folder, way="pread"):
    return work.script(JOB + textwrap.dedent(body), folder / "00000.bin", way, torch=False)


def fetched(work):
    return work.engines()[0]["bytes_fetched"]


def await_chunks(work, count):
    """The engine counts a chunk's bytes just before it lists the chunk, and a mapping takes it up within a second."""
    wait_until(lambda: fetched(work) >= min(count * CHUNK, SIZE) and len(copies(work)) >= count)


@pytest.mark.parametrize("forked", [False, True], ids=["main process", "worker"])
@pytest.mark.parametrize("way", ["read", "pread", "stdio", "mapping"])
def test_what_was_opened_before_the_copy_moves_over(work, mount, data, way, forked):
    body = f"""
        if {forked} and (child := os.fork()):
            sys.exit(os.waitpid(child, 0)[1])
        roam()
        while "GOFETCH_BOARD" in os.environ and chunks_mapped() < {CHUNKS}:
            time.sleep(0.01)
        print("served", flush=True)
        sys.stdin.readline()
        sweep()
    """
    expected, slow = work.plain(job(work, body, data, way), input="\n\n").stdout, mount(data, read=0.002)
    with work.start(job(work, body, slow.path, way)) as running:
        running.expect("roaming")
        await_chunks(work, CHUNKS)
        running.resume()
        running.expect("served")
        assert slow.stats().total.bytes_by[ENGINE] <= SIZE + MIB
        os.close(os.open(slow.path / "00000.bin", os.O_RDONLY))  # the mount forgets the file's pages
        slow.reset()
        running.resume()
        done = running.finish()
    assert "roaming\nserved\n" + done.stdout == expected and slow.stats().total.bytes == 0
    served = done.summary["extents"]["overlaid_bytes_estimated" if way == "mapping" else "bytes"]
    assert served > 0.9 * SIZE and done.summary["notes"] == []
    assert any("of the bytes used were local" in line for line in done.own_lines)

    again = work.run(job(work, "sweep()", slow.path, way))
    assert again.stdout == done.stdout and slow.stats().total.bytes == 0


@pytest.fixture
def chunked(work, mount, data):
    """A mount whose file has all its chunks in the cache."""
    slow = mount(data, read=0.002)
    with work.start(job(work, "roam()", slow.path)) as running:
        wait_until(work.engines)
        await_chunks(work, CHUNKS)
        wait_until(lambda: ask(work, "cache", "verify")["checked"]["files"] == CHUNKS)
        running.finish()
    slow.reset()
    return slow


def test_the_commands_understand_chunks(work, chunked):
    assert ask(work, "warm", chunked.path)["present"] == {"files": 1, "bytes": SIZE}
    damaged = max(copies(work), key=lambda path: path.stat().st_size)
    damaged.chmod(0o1600)
    with open(damaged, "r+b") as file:
        file.write(b"damage")
    damaged.chmod(0o1400)
    assert ask(work, "cache", "verify", check=False)["damaged"]["files"] == 1
    assert ask(work, "warm", chunked.path, "--pin")["pinned"] == {"files": 1, "bytes": SIZE}
    assert chunked.stats().total.bytes == CHUNK
    (row,) = ask(work, "cache", "ls")
    assert row["dataset"] == str(chunked.path) and SIZE < row["bytes"] == row["pinned_bytes"] < SIZE + MIB
    assert ask(work, "cache", "clear", chunked.path)["removed"]["files"] == CHUNKS and not copies(work)


def test_a_mapping_that_is_resized_is_one_again(work, chunked, data):
    body = """
        length = ctypes.c_size_t(20 << 20)
        start = libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(1 << 20))
        print(chunks_mapped(), file=sys.stderr)
        start = libc.mremap(ctypes.c_void_p(start), length, ctypes.c_size_t(30 << 20), 1)
        print(zlib.crc32(ctypes.string_at(start, 30 << 20)))
    """
    run = work.run(job(work, body, chunked.path))
    assert run.stdout == work.plain(job(work, body, data)).stdout and int(run.job_stderr) == CHUNKS + 3


def test_chunks_give_way_to_the_jobs_own_mappings(work, chunked, data):
    if (limit := int(Path("/proc/sys/vm/max_map_count").read_text())) > 1 << 20:
        pytest.skip("this machine allows too many mappings to use them up")
    body = f"""
        views = [mmap.mmap(fd, 0, prot=mmap.PROT_READ) for _ in range(100)]
        print(chunks_mapped(), file=sys.stderr)
        made = 0
        # Neighbours with the same protection would count as one.
        while made < {limit} and libc.mmap(None, 4096, made % 2, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0) < 1 << 63:
            made += 1
        os.write(1, b"%d %d" % (made, zlib.crc32(views[-1])))
        os._exit(0)
    """
    plain, run = work.plain(job(work, body, data)), work.run(job(work, body, chunked.path))
    (made_plainly, expected), (made, crc) = (map(int, done.stdout.split()) for done in (plain, run))
    assert int(run.job_stderr) == 101 * CHUNKS and crc == expected and made > made_plainly - 100


def test_a_file_that_is_larger_than_the_cache_keeps_a_fixed_part(work, mount, data):
    slow, flags = mount(data, read=0.002), ("--cache-size", "20MiB", "--memory-size", "1MiB")
    body = """
        print("roaming", flush=True)
        while not select.select([sys.stdin], [], [], 0.004)[0]:
            read(random.randrange(size), 200_000)
    """
    with work.start(job(work, body, slow.path), *flags) as running:
        running.expect("roaming")
        await_chunks(work, 2)
        wait_until(lambda: work.engines()[0]["extents"]["bytes"] > 2 * SIZE)
        running.finish()
    kept = copies(work)
    assert len(kept) == 2 and slow.stats().total.bytes_by[ENGINE] < 2 * CHUNK + MIB
    shuffled = "[read(at, 1 << 16) for at in random.sample(range(0, size, 1 << 16), size >> 16)]"
    run = work.run(job(work, shuffled, slow.path), *flags)
    assert run.summary["extents"]["bytes"] >= 1.95 * CHUNK and copies(work) == kept


@pytest.mark.parametrize("way", ["read", "pread"])
def test_a_reader_in_order_is_followed_and_its_file_not_copied_from_the_start(work, mount, data, way):
    body = """
        view.close()
        crc = 0
        for at in range(16 << 20, size, 1 << 17):
            crc = zlib.crc32(read(at, 1 << 17), crc)
            time.sleep(0.01)
        print(crc)
    """
    slow = mount(data, read=0.002)
    assert work.run(job(work, body, slow.path, way)).stdout == work.plain(job(work, body, data, way)).stdout
    assert slow.stats().total.bytes_by[ENGINE] > 0
    assert (data / "00000.bin").read_bytes()[:CHUNK] not in map(Path.read_bytes, copies(work))


def test_a_sparse_terabyte_costs_what_is_read(work, mount, tmp_path):
    (folder := tmp_path / "sparse").mkdir()
    with open(folder / "00000.bin", "wb") as file:
        file.truncate(1 << 40)
    slow = mount(backdate(folder), read=0.001)
    with work.start(job(work, "roam()", slow.path, "mapping")) as running:
        running.expect("roaming")
        wait_until(lambda: slow.stats().total.job_bytes > 500 * 4096)
        status = Path(f"/proc/{work.engines()[0]['pid']}/status").read_text()
        running.finish()
    assert int(status.split("VmHWM:")[1].split()[0]) < 100_000
    assert slow.stats().total.bytes_by[ENGINE] < MIB and not copies(work)


def test_nodes_share_chunks(tmp_path, work, mount, data):
    if not FLAVOUR:
        pytest.skip("neither valkey-server nor redis-server is installed")
    with Server(tmp_path) as server:
        ask(work, "warm", mount(data, read=0.001).path, "--shared", server.url)
        ask(work, "cache", "clear")
        slow = mount(data, read=0.002)
        with work.start(job(work, "roam()", slow.path), "--shared", server.url) as running:
            running.expect("roaming")
            wait_until(lambda: work.engines()[0]["shared"]["bytes_read"] >= SIZE)
            running.finish()
    assert slow.stats().total.bytes_by[ENGINE] < MIB


LMDB_JOB = """
    import lmdb, sys, zlib
    with lmdb.open(sys.argv[1], readonly=True, lock=sys.argv[2] == "lock") as env, env.begin() as reading:
        print(sum(zlib.crc32(value) for _, value in reading.cursor()))
"""


def test_lmdb_is_served_unless_its_readers_lock_out_a_writer(work, mount, tmp_path):
    (folder := tmp_path / "data").mkdir()
    with lmdb.open(str(folder), map_size=1 << 26) as env, env.begin(write=True) as change:
        for i in range(200):
            change.put(b"%d" % i, random.Random(i).randbytes(60_000))
    slow = mount(backdate(folder), read=0.001)
    expected = work.plain(work.script(LMDB_JOB, folder, "none", torch=False)).stdout
    assert ask(work, "warm", slow.path / "data.mdb")["fetched"]["files"] == 1
    for lock, from_source in ("none", False), ("lock", True):
        slow.reset()
        assert work.run(work.script(LMDB_JOB, slow.path, lock, torch=False)).stdout == expected
        assert (slow.stats().paths["data.mdb"].bytes > 0) == from_source


def test_a_locked_database_gets_no_chunks(work, mount, tmp_path):
    (folder := tmp_path / "data").mkdir()
    with sqlite3.connect(folder / "rows.db") as database:
        database.execute("create table rows as select randomblob(4000) as row from json_each(?)", [str([0] * 4000)])
    database.close()
    body = """
        import random, select, sqlite3, sys
        database = sqlite3.connect(f"file:{sys.argv[1]}/rows.db?mode=ro", uri=True)
        while not select.select([sys.stdin], [], [], 0.002)[0]:
            database.execute("select row from rows where rowid = ?", [random.randrange(4000)]).fetchall()
    """
    slow = mount(backdate(folder), read=0.002)
    with work.start(work.script(body, slow.path, torch=False)) as running:
        wait_until(lambda: slow.stats().total.reads > 500)
        assert running.finish().summary["extents"]["reads"] == 0 and not copies(work)


def test_a_private_mapping_keeps_what_the_job_wrote(work, chunked, data):
    body = f"""
        own = mmap.mmap(fd, 0, access={mmap.ACCESS_COPY})
        own[{CHUNK - 2} : {CHUNK + 2}] = b"mine"
        os.utime(path)  # which sends the mapping back to the source
        print(chunks_mapped(), zlib.crc32(own))
    """
    times = (data / "00000.bin").stat()
    try:
        assert work.run(job(work, body, chunked.path)).stdout == work.plain(job(work, body, data)).stdout
    finally:
        os.utime(data / "00000.bin", ns=(times.st_atime_ns, times.st_mtime_ns))
