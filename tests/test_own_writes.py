"""The job sees its own changes, whichever of its processes makes them and by whatever way."""

import shutil
import textwrap

import pytest

from harness import backdate, compiled, write_blobs

# Each case has a file of its own, which is open, duplicated, streamed and mapped when the change is made.
JOB = """
    import ctypes, mmap, os, subprocess
    from announced import *

    OTHER, STATIC = Path(sys.argv[2]), sys.argv[3]
    libc = ctypes.CDLL(None)
    libc.fopen.restype = libc.freopen.restype = ctypes.c_void_p

    def overwrite(path):
        with open(path, "r+b") as file:
            file.write(b"new!")

    def shell(path):
        return f"printf new! 1<> {path}"

    def through_mapping(path):
        with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
            memory[:4] = b"new!"
            memory.flush()

    def through_stream(stream):
        libc.fputs(b"new!", ctypes.c_void_p(stream))
        libc.fclose(ctypes.c_void_p(stream))

    def in_running_child(change):
        done, tell = os.pipe()
        if os.fork() == 0:
            change()
            os.write(tell, b".")
            os._exit(0)
        os.read(done, 1)

    def unseen(change, pause=lambda: time.sleep(0.001)):  # no wrapper sees a wait for the child, only the pauses
        done = mmap.mmap(-1, 1)
        if os.fork() == 0:
            try:
                change()
            finally:
                done[0] = 1
                os._exit(0)
        while not done[0]:
            pause()

    def spawn_onto(path):
        onto = [(os.POSIX_SPAWN_OPEN, 1, path, os.O_WRONLY, 0)]
        os.waitpid(os.posix_spawn("/usr/bin/printf", ["printf", "new!"], os.environ, file_actions=onto), 0)

    def after_renaming_folder(path):
        overwrite(path.parent.rename(ROOT / "moved") / path.name)
        (ROOT / "moved").rename(path.parent)

    def recreate(path):
        path.unlink()
        path.write_bytes(b"another file")

    def show(change, path, *more):
        print(change, path.read_bytes()[:6], path.stat().st_size, *more)
"""

CHECK = """
    paths = cached(*(f"set/{number:05d}.bin" for number in range(len(CHANGES) + 1)))
    for change, path in zip(CHANGES, paths):
        with open(path, "rb") as file:
            expect_copy(file)
            address = libc_mmap(None, 4096, mmap.PROT_READ, mmap.MAP_PRIVATE, file.fileno(), 0)
        with open(path, "rb", buffering=0) as file:
            expect_copy(file)
            fd, duplicate = file.fileno(), os.dup(file.fileno())
            shared = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
            stream = ctypes.c_void_p(libc.fopen(bytes(path), b"r"))
            file.read(1)
            exec(change)
            seen = shared[:4], ctypes.string_at(address, 4), file.read(1), os.read(duplicate, 2), libc.fgetc(stream)
            show(change, path, *seen)
    # A file that is checked while its folder has another name counts as changed.
    if "renaming_folder" not in change:
        expect_copy(open(paths[-1]))
"""

LIBC_MMAP = """
    libc_mmap = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p, ctypes.c_size_t], *[ctypes.c_long] * 4)(
        ("mmap", libc)
    )
"""

WRITER = """
    #include <fcntl.h>
    #include <unistd.h>
    int main(int count, char **words) { return write(open(words[1], O_WRONLY), "new!", 4) != 4; }
"""


@pytest.fixture
def data(tmp_path):
    root = tmp_path / "data"
    write_blobs(root / "set", count=16, size=5000)
    return root


def link_each(root):
    for kind in "hard", "soft":
        (root / kind).mkdir()
    for path in (root / "set").iterdir():
        (root / "hard" / f"{path.name}.link").hardlink_to(path)
        (root / "soft" / f"{path.name}.link").symlink_to(f"../set/{path.name}")


@pytest.fixture
def alike(work, mount, data):
    """Runs a script under GoFetch and on a twin without, each with two mounts, and demands equal output."""

    def run(*parts, links=False):
        command = work.script("import sys\n" + "".join(map(textwrap.dedent, (JOB, *parts))), torch=False)
        writer = compiled(work.path, "writer", WRITER, "-static")
        runs = []
        for start, source in (work.plain, shutil.copytree(data, data.with_name("twin"))), (work.run, data):
            if links:
                link_each(source)
            backdate(source)
            runs.append(start([*command, mount(source, read=0).path, mount(source, read=0).path, writer]))
        assert runs[1].stdout.splitlines() == runs[0].stdout.splitlines() != []
        return runs[0].stdout.splitlines()

    return run


@pytest.mark.parametrize(
    "changes",
    [
        [
            "overwrite(path)",
            "through_mapping(path)",
            "through_stream(libc.fopen(bytes(path), b'r+'))",
            "through_stream(libc.freopen(None, b'r+', ctypes.c_void_p(libc.fopen(bytes(path), b'r'))))",
            "overwrite(f'/proc/self/fd/{fd}')",
            "os.write(libc.creat(bytes(path), 0o644), b'new!')",
            "overwrite(ROOT / 'soft' / f'{path.name}.link')",
            "overwrite(ROOT / 'hard' / f'{path.name}.link')",
            "after_renaming_folder(path)",
        ],
        [
            "in_running_child(lambda: overwrite(path))",
            "subprocess.run(shell(path), shell=True, check=True)",
            "subprocess.run(shell(path), shell=True, check=True, env={})",
            "subprocess.run([STATIC, path], check=True)",
            "os.system(f'exec {STATIC} {path}')",
            "os.waitid(os.P_PID, os.posix_spawn(STATIC, [STATIC, path], os.environ), os.WEXITED)",
            "spawn_onto(path)",
        ],
    ],
    ids=["same process", "children"],
)
def test_what_is_open_or_mapped_sees_the_jobs_write(alike, changes):
    lines = alike(LIBC_MMAP, f"CHANGES = {changes!r}\n", CHECK, links=True)
    assert all(line.endswith("b'new!' b'new!' b'e' b'w!' 110") for line in lines)


def test_a_change_through_a_second_mount_is_seen(alike):
    alike(
        """
        changes = [
            "overwrite(other)",
            "other.write_bytes(b'new!' * 1250)",
            "overwrite(OTHER / 'hard' / f'{path.name}.link')",
            "overwrite(OTHER / 'soft' / f'{path.name}.link')",
        ]
        for change, path in zip(changes, cached(*(f"set/{number:05d}.bin" for number in range(4)))):
            with open(path) as file:
                expect_copy(file)
            other = OTHER / "set" / path.name
            exec(change)
            show(change, path)
        """,
        links=True,
    )


def test_what_is_open_keeps_its_bytes_when_another_file_takes_the_name(alike):
    alike("""
        changes = [
            "recreate(path)",
            "in_running_child(lambda: recreate(path))",
            "subprocess.run(f'echo other > {path}.new && mv {path}.new {path}', shell=True, env={})",
        ]
        for change, path in zip(changes, cached(*(f"set/{number:05d}.bin" for number in range(3)))):
            with open(path, "rb", buffering=0) as file:
                expect_copy(file)
                exec(change)
                show(change, path, file.read(6))
    """)


@pytest.mark.parametrize("protection", ["mmap.PROT_READ | mmap.PROT_WRITE", "mmap.PROT_READ"])
def test_a_private_mapping_keeps_the_pages_written_through_it_and_follows_the_file_in_the_rest(alike, protection):
    body = f"""
        with open(path := cached("set/00000.bin"), "rb") as file:
            expect_copy(file)
            address = libc_mmap(None, 5000, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, file.fileno(), 0)
        ctypes.memmove(address + 4096, b"mine", 4)
        libc.mprotect(ctypes.c_void_p(address), 5000, {protection})
        overwrite(path)
        print(ctypes.string_at(address, 4), ctypes.string_at(address + 4096, 4))
    """
    assert alike(LIBC_MMAP, body) == ["b'new!' b'mine'"]


def test_a_thread_loses_no_write_to_a_private_mapping(alike):
    alike("""
        import threading
        for path in cached(*(f"set/{number:05d}.bin" for number in range(8))):
            with open(path, "rb") as file:
                expect_copy(file)
                private = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            opener = threading.Thread(target=lambda: os.close(os.open(path, os.O_WRONLY)))
            count, private[:8] = 0, bytes(8)
            opener.start()
            while opener.is_alive():
                memoryview(private)[:8].cast("q")[0] += 1
                count += 1
            print(int.from_bytes(private[:8], "little") - count)
    """)


def test_a_descriptor_that_a_new_program_inherits_sees_the_jobs_write(alike):
    lines = alike("""
        import shlex
        def program(fd):
            steps = "os.read(fd, 1); os.write(os.open(sys.argv[1], os.O_WRONLY), b'new!'); print(os.read(fd, 3))"
            return [sys.executable, "-Sc", f"import os, sys; fd = {fd}; {steps}", str(path)]
        def spawn(fd, *actions):
            os.waitpid(os.posix_spawn(sys.executable, program(fd), os.environ, file_actions=actions), 0)
        starts = [
            "subprocess.run(program(0), stdin=fd)",
            "subprocess.run(['env', *program(fd)], pass_fds=[fd])",
            "spawn(0, (os.POSIX_SPAWN_DUP2, fd, 0))",
            "os.set_inheritable(fd, True); spawn(fd)",
            "os.set_inheritable(fd, True); os.system(shlex.join(program(fd)))",
        ]
        for start, path in zip(starts, cached(*(f"set/{number:05d}.bin" for number in range(len(starts))))):
            expect_copy(fd := os.open(path, os.O_RDONLY))
            exec(start)
    """)
    assert lines == ["b'ew!'"] * 5


def test_a_mapping_sees_the_write_of_a_process_that_says_so_by_socket_or_semaphore(alike):
    lines = alike("""
        import multiprocessing, socket
        ours, theirs = socket.socketpair()
        semaphore, send = multiprocessing.Semaphore(0), lambda: theirs.send(b".")
        ways = [
            (send, lambda: ours.recv(1)),
            (send, lambda: ours.recvfrom(1)),
            (send, lambda: ours.recvmsg(1)),
            (semaphore.release, semaphore.acquire),
            (semaphore.release, lambda: semaphore.acquire(timeout=200)),
        ]
        for (tell, hear), path in zip(ways, cached(*(f"set/{number:05d}.bin" for number in range(len(ways))))):
            with open(path, "rb") as file:
                expect_copy(file)
                shared = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            if os.fork() == 0:
                overwrite(path)
                tell()
                os._exit(0)
            hear()
            print(shared[:4], flush=True)
    """)
    assert lines == ["b'new!'"] * 5


def test_a_descriptor_from_before_the_job_counts_as_its_own(work, mount, data):
    slow = mount(data)
    body = """
        from announced import *
        gofetch.announce([path := ROOT / "set/00000.bin"])
        cached("set/00001.bin")
        path.read_bytes()
        os.write(int(sys.argv[2]), b"new!")
        print(path.read_bytes()[:4])
    """
    with open(slow.path / "set/00000.bin", "r+b") as file:
        run = work.run(work.script(body, slow.path, file.fileno(), torch=False), pass_fds=[file.fileno()])
    assert run.stdout == "b'new!'\n"


def test_threads_that_are_reading_lose_no_byte_when_the_file_moves_to_its_source(alike):
    alike("""
        import threading, zlib
        for path in cached(*(f"set/{number:05d}.bin" for number in range(8))):
            with open(path, "rb", buffering=0) as file:
                expect_copy(file)
                parts = [file.read(1)]
                reader = threading.Thread(target=lambda: parts.extend(iter(lambda: file.read(1), b"")))
                reader.start()
                os.close(os.open(path, os.O_WRONLY))
                reader.join()
                print(zlib.crc32(b"".join(parts)), is_copy(file))
    """)


@pytest.mark.parametrize(
    "start", ["if (!vfork()) _exit(child(0))", "clone(child, stack + sizeof stack, CLONE_VM | SIGCHLD, 0)"]
)
def test_a_child_that_shares_memory_does_not_close_its_parents_file(alike, work, start):
    source = f"""
        #define _GNU_SOURCE
        #include <sched.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static int fd;
        static _Alignas(16) char stack[1 << 16];
        static int child(void *unused) {{ return close(fd); }}
        void close_in_child(int given) {{ fd = given; {start}; wait(0); }}
    """
    library = compiled(work.path, "child.so", source, "-shared", "-fPIC")
    lines = alike(f"""
        expect_copy(fd := os.open(path := cached("set/00000.bin"), os.O_RDONLY))
        for _ in range(100):  # until the interposer has stopped expecting the children of earlier calls
            open(path).close()
        ctypes.CDLL("{library}").close_in_child(fd)
        overwrite(path)
        print(os.read(fd, 4))
    """)
    assert lines == ["b'new!'"]


def test_children_get_their_own_arguments_environment_and_status(alike):
    alike("""
        def status_of(call):
            if os.fork() == 0:
                call()
                os._exit(ctypes.get_errno() or 99)
            return os.wait()[1]
        script, variables = b'echo $0 $1 $A; exit 7', (ctypes.c_char_p * 2)(b"A=given", None)
        print(
            status_of(lambda: libc.execl(b"/bin/sh", b"sh", b"-c", script, b"zero", b"one", None)),
            status_of(lambda: libc.execlp(b"sh", b"sh", b"-c", script, None)),
            status_of(lambda: libc.execle(b"/bin/sh", b"sh", b"-c", script, None, variables)),
            status_of(lambda: libc.execl(b"/absent", b"absent", None)),
            subprocess.check_output("/usr/bin/env", env={}),
            os.system("kill -TERM $$"),
        )
    """)


def test_a_call_that_fails_keeps_its_error_when_a_mapping_moves(alike):
    lines = alike("""
        import errno, socket
        def mapped(path):
            with open(path, "rb") as file:
                return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        Path("f" * 64).write_bytes(b"named by a digest, which is too large for a number")
        blob = mapped("f" * 64)
        checked, ours, room = ctypes.CDLL(None, use_errno=True), socket.socketpair(), bytes(64)
        ours[0].setblocking(False)
        calls = [
            lambda: checked.sem_trywait(room),
            lambda: checked.recv(ours[0].fileno(), room, 1, 0),
            lambda: checked.read(ours[0].fileno(), room, 1),
        ]
        for call, path in zip(calls, cached(*(f"set/{number:05d}.bin" for number in range(len(calls))))):
            expect_copy(file := open(path, "rb"))
            shared = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            unseen(lambda: overwrite(path))
            print(call(), errno.errorcode[ctypes.get_errno()], shared[:4])
    """)
    assert lines == ["-1 EAGAIN b'new!'"] * 3


@pytest.mark.parametrize("spare", [0, 1])
def test_a_move_that_finds_no_free_descriptor_is_made_later(alike, spare):
    lines = alike(f"""
        import contextlib, resource
        expect_copy(file := open(path := cached("set/00000.bin"), "rb", buffering=0))
        shared = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        taken = []
        with contextlib.suppress(OSError):
            while True:
                taken.append(os.open("/dev/null", os.O_RDONLY))
        def release(count):
            for _ in range(count):
                os.close(taken.pop())
        release({spare})
        unseen(lambda: (release(10), overwrite(path)))
        os.pread(file.fileno(), 4, 0)
        release(10)
        print(file.read(4), shared[:4])
    """)
    assert lines == ["b'new!' b'new!'"]


def test_what_is_open_sees_a_write_under_the_name_that_a_child_gave_it(alike):
    lines = alike("""
        def rotate(path):
            old = path.rename(path.with_suffix(".old"))
            path.write_bytes(b"another file")
            overwrite(old)
        changes = [
            lambda: unseen(lambda: overwrite(path.rename(path.with_suffix(".1")).rename(path.with_suffix(".2")))),
            lambda: unseen(lambda: rotate(path)),
        ]
        for change, path in zip(changes, cached("set/00000.bin", "set/00001.bin")):
            expect_copy(file := open(path, "rb", buffering=0))
            change()
            print(file.read(4))
    """)
    assert lines == ["b'new!'"] * 2


def test_a_rename_that_fails_does_not_hide_the_name_that_a_file_has(alike):
    lines = alike("""
        import contextlib
        def change():
            moved = path.rename(path.with_suffix(".1"))
            with contextlib.suppress(FileNotFoundError):
                moved.rename(ROOT / "no such folder" / "name")
            overwrite(moved)
        expect_copy(file := open(path := cached("set/00000.bin"), "rb", buffering=0))
        unseen(change, os.sched_yield)
        print(file.read(4))
    """)
    assert lines == ["b'new!'"]


def test_an_open_file_that_could_not_be_found_is_found_after_its_next_rename(alike):
    lines = alike("""
        expect_copy(file := open(path := cached("set/00000.bin"), "rb", buffering=0))
        (ROOT / "a").mkdir()
        unseen(lambda: path.rename(ROOT / "a" / "name").parent.rename(ROOT / "b"), os.sched_yield)
        os.pread(file.fileno(), 4, 0)
        unseen(lambda: overwrite((ROOT / "b" / "name").rename(ROOT / "name")))
        print(file.read(4))

        expect_copy(file := open(path := cached("set/00001.bin"), "rb", buffering=0))
        unseen(lambda: overwrite(path.parent.rename(ROOT / "away") / path.name), os.sched_yield)
        os.pread(file.fileno(), 4, 0)
        unseen(lambda: (ROOT / "away").rename(path.parent))
        print(file.read(4))
    """)
    assert lines == ["b'new!'"] * 2
