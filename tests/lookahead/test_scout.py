"""Looking ahead leaves no mark: whatever a dataset or sampler does, it does as often as without GoFetch."""

import os
import socket
import sys
import threading

import pytest
from corpus import COUNT

from harness import environment, wait_until

pytestmark = pytest.mark.matrix

# `act` is called before and after each open, and for each index that the sampler gives.
ACTING = """
inner = blobs()

def get(i):
    act(i)
    sample = inner[i]
    act(i)
    return sample

class Order:
    def __iter__(self):
        for i in random.sample(range(192), 192):
            act(i)
            yield i

train(DataLoader(Indexed(get), 4, sampler=Order()), every=16)
"""

# name: code that defines `act`, and an expression for the marks that it has left
EFFECTS = {
    "prints": ("def act(i): print(i); os.write(1, b'.'); print(i, file=sys.stderr)", "0"),
    "buffered output": (
        "sys.stdout.reconfigure(write_through=False); print('pending', end='')\ndef act(i): sys.__stdout__.flush()",
        "0",
    ),
    "open log": (
        "import logging; logging.basicConfig(filename='log', level=0, force=True)\nact = logging.info",
        "Path('log').read_text()",
    ),
    "log opened each time": ("def act(i): print(i, file=open('log', 'a'))", "Path('log').read_text()"),
    "file opened for update": (
        "Path('log').write_text('x'); log = open('log', 'r+b', 0)\ndef act(i): log.write(b'%d' % i); log.truncate()",
        "Path('log').read_text()",
    ),
    "files made and removed": (
        "def act(i): os.makedirs(f'made/{i}', exist_ok=True); os.rmdir(f'made/{i}'); os.rename('count', 'count'); "
        "os.unlink(f'spare/{spare.pop()}')\n"
        "Path('count').touch(); os.mkdir('spare'); spare = list(range(600))\n"
        "[Path(f'spare/{n}').touch() for n in spare]",
        "sorted(os.listdir('spare')), os.listdir('made')",
    ),
    "shared value": (
        "count = multiprocessing.Value('q')\ndef act(i):\n with count.get_lock(): count.value += 1",
        "count.value",
    ),
    "shared tensor": ("counts = torch.zeros(1 << 20).share_memory_()\ndef act(i): counts[i] += 1", "counts.sum()"),
    "mapped file": (
        "counts = np.memmap('counts', 'i8', 'w+', shape=192)\n"
        "def act(i): counts[i] += 1; np.memmap('counts', 'i8', 'r+')[0] += 1",
        "counts.sum()",
    ),
    "mapping of an open file": (
        "import mmap; Path('counts').write_bytes(bytes(192)); file = open('counts', 'r+b')\n"
        "def act(i): mmap.mmap(file.fileno(), 0)[i] += 1",
        "sum(file.read())",
    ),
    "pipe": ("out, into = os.pipe()\ndef act(i): os.write(into, b'.')", "len(os.read(out, 9999))"),
    "socket": (
        "import socket; near, far = socket.socketpair()\ndef act(i): i % 8 or near.sendall(b'.')",
        "len(far.recv(9999))",
    ),
    "offset of an open file": (
        "seen = []; file = open(ROOT + '/containers/rows.npy', 'rb', 0)\ndef act(i): seen.append(file.read(3))",
        "seen, file.tell()",
    ),
    "temporary folder": (
        "import gc, tempfile; gc.disable(); loop = [tempfile.TemporaryDirectory(dir='.')]; loop.append(loop)\n"
        "name, job = loop[0].name, os.getpid(); del loop\n"
        "def act(i): os.getpid() == job or gc.collect()",
        "os.path.exists(name)",
    ),
    "signal": (
        "import signal; seen, job = [], os.getpid(); signal.signal(signal.SIGUSR2, lambda *_: seen.append(1))\n"
        "def act(i): os.kill(job, signal.SIGUSR2)",
        "len(seen)",
    ),
    "exit handler": ("import atexit; atexit.register(print, 'bye')\ndef act(i): pass", "0"),
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_effects_happen_as_often_as_without(jobs, effect):
    setup, marks = EFFECTS[effect]
    folder = "import multiprocessing, sys\nos.mkdir(own := 'for ' + Path(ROOT).name); os.chdir(own)\n"
    run = jobs.planned(f"{folder}{setup}\n{ACTING}print({marks})")
    assert run.job_stderr == jobs.plain.stderr


def test_no_connection_and_no_child_comes_from_a_scout(jobs):
    messages = []
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as server:

        def listen():
            while (message := server.accept()[0].makefile().read()) != "end":
                messages.append(message)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        setup = f"""
import contextlib, socket
def act(i):
    if i % 8 == 0:
        with socket.create_connection({server.getsockname()}) as connection:
            connection.sendall(Path(ROOT).name.encode())
        with contextlib.suppress(OSError):
            os.system("echo child")
"""
        jobs.planned(setup + ACTING)
        with socket.create_connection(server.getsockname()) as last:
            last.sendall(b"end")
        listener.join()
    assert len(messages) == 2 * messages.count(jobs.mount.path.name) == 2 * 3 * COUNT // 8


@pytest.mark.parametrize(
    "fault",
    ["lock.acquire(); lock.acquire()", "ctypes.string_at(0)", "os._exit(1)"],
    ids=["deadlock", "crash", "exit"],
)
def test_a_sample_that_cannot_finish_in_a_scout_is_still_planned(jobs, fault):
    jobs.planned(f"""
        import ctypes, threading
        inner, job, lock = blobs(), os.getpid(), threading.Lock()

        def get(i):
            sample = inner[i]
            if os.getpid() != job:
                {fault}
            return sample

        loader = DataLoader(Indexed(get), 2, shuffle=True)
        for step, batch in enumerate(loader):
            absorb(batch)
            if step < 8:
                settle()
                time.sleep(0.25)  # a scout's death is looked for only after that much silence
        train([])
    """)


def test_a_scout_that_spins_holds_nothing_up_and_ends_with_the_job(jobs):
    run = jobs.compare("""
        inner, job = blobs(), os.getpid()

        def get(i):
            while os.getpid() != job:
                pass
            return inner[i]

        for step, batch in enumerate(DataLoader(Indexed(get), 4)):
            absorb(batch)
            if step == 0:
                Path("scouts").write_text(" ".join(map(str, scouts())))
        train([])
    """)
    (scout,) = (jobs.work.path / "scouts").read_text().split()
    assert run.summary["batches"] == COUNT // 4
    wait_until(lambda: not os.path.exists(f"/proc/{scout}/cwd"))


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_file_that_the_job_has_closed_is_unlocked(jobs, mode):
    """HDF5 locks by `flock`, which lasts until the last process has closed the descriptor."""
    jobs.compare(f"""
        import h5py
        with h5py.File("order.h5", "w") as file:
            file["order"] = np.random.permutation(192)
        inner, job = blobs(), os.getpid()

        def get(i):
            sample = inner[file["order"][i]]
            while os.getpid() != job:
                pass
            return sample

        with h5py.File("order.h5", "{mode}") as file:
            absorb(next(batches := iter(DataLoader(Indexed(get), 4))))
        with h5py.File("order.h5", "a") as file:
            assert scouts() or not status()
        train([])
    """)


def test_a_scout_keeps_no_lock_on_the_source_of_a_copy(jobs):
    jobs.compare("""
        import fcntl
        inner, job = blobs(), os.getpid()
        train(DataLoader(inner, 64))

        def get(i):
            while os.getpid() != job:
                pass
            return inner[i]

        with open(inner.files[100], "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            next(batches := iter(DataLoader(Indexed(get), 4)))
        with open(inner.files[100], "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert scouts() or not status()
    """)


def test_a_scout_can_read_a_locked_file(jobs):
    jobs.planned("""
        import fcntl
        Path("order").write_bytes(bytes(random.sample(range(192), 192)))
        fcntl.flock(fd := os.open("order", os.O_RDONLY), fcntl.LOCK_EX)
        inner = blobs()
        train(DataLoader(Indexed(lambda i: inner[os.pread(fd, 1, i)[0]]), 4), every=16)
    """)


def test_a_dataset_that_needs_an_answer_from_outside_is_reported(jobs):
    run = jobs.compare("""
        import multiprocessing
        with multiprocessing.get_context("fork").Manager() as manager:
            files = manager.list(blobs().files)
            train(DataLoader(Indexed(lambda i: Path(files[i]).read_bytes()), 4, shuffle=True), steps=4)
    """)
    assert len([note for note in run.summary["notes"] if "ahead of the job" in note]) == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_a_warning_of_an_iterator_names_the_same_place(jobs, workers):
    body = f"""
        import sys
        class Warns(data.SequentialSampler):
            def __iter__(self):
                frame = sys._getframe(1)
                while frame.f_code.co_name != "__init__":
                    frame = frame.f_back
                print(frame.f_back.f_code.co_filename)  # where stacklevel=2 points
                self.__class__ = data.SequentialSampler
                return iter(self)
        dataset = blobs()
        train(DataLoader(dataset, None, sampler=Warns(dataset), num_workers={workers}))
    """
    jobs.compare(body)


def test_the_job_sees_no_child_no_signal_no_descriptor_and_no_warning(jobs):
    body = """
        import signal, threading
        threading.Thread(target=time.sleep, args=[999], daemon=True).start()  # Python warns of a fork beside threads
        signals, before = [], os.listdir("/proc/self/fd")
        signal.signal(signal.SIGCHLD, lambda *_: signals.append(1))
        for batch in DataLoader(blobs(), 4, shuffle=True):
            absorb(batch)
            try:
                print(os.waitpid(-1, os.WNOHANG))
            except ChildProcessError:
                pass
            while scouts():
                time.sleep(0.01)
        print(signals, os.listdir("/proc/self/fd") == before, threading.active_count())
        train([])
    """
    run = jobs.compare(body, python=[sys.executable, "-W", "error"])
    assert run.summary["planned"] > COUNT / 2
    assert run.job_stderr == jobs.plain.stderr == ""


def test_tracebacks_are_those_of_a_plain_run(jobs):
    jobs.compare("""
        import traceback

        def failing(_):
            yield 0
            raise KeyError("on purpose")

        class Stream(IterableDataset):
            __iter__ = failing

        class Order:
            __iter__ = failing

        for options in {}, {"num_workers": 1, "multiprocessing_context": "fork"}:
            for loader in (
                DataLoader(Indexed(lambda i: 1 / (3 - i)), **options),
                DataLoader(Stream(), **options),
                DataLoader(range(9), sampler=Order(), **options),
            ):
                try:
                    list(loader)
                except Exception:
                    print(traceback.format_exc())
    """)


def test_a_finished_epoch_frees_its_iterator_and_descriptors_without_the_collector(jobs):
    run = jobs.compare("""
        import gc, weakref
        gc.disable()
        for options in {}, {"num_workers": 1, "multiprocessing_context": "fork"}:
            iterator = iter(DataLoader(range(8), 2, shuffle=True, **options))
            for batch in iterator:
                pass
            iterator = weakref.ref(iterator)
            print(iterator() is None)
    """)
    assert run.stdout.split() == ["True", "True"]


def test_a_loader_made_for_each_step_does_not_fork_each_time(jobs):
    run = jobs.compare("""
        import sys
        forks = []
        if native := sys.modules.get("_gofetch._runtime.native"):
            fork = native.fork_scout
            native.fork_scout = lambda *arguments: forks.append(1) or fork(*arguments)
        began = time.monotonic()
        for step in range(1000):
            absorb(next(iter(DataLoader(range(step, step + 8), 4))))
        assert bool(native) <= len(forks) <= 101 + 5 * (time.monotonic() - began + 1), len(forks)
        train([])
    """)
    assert run.summary["batches"] == 1000


@pytest.mark.parametrize("name", ["_next_index", "_sampler_iter", "_MapDatasetFetcher"])
def test_a_torch_whose_hooks_have_moved_gets_one_line(jobs, name):
    """The installed torch, with one private name changed throughout its data package as it is imported."""
    site = jobs.work.path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(f"""
from importlib.machinery import SourceFileLoader
real = SourceFileLoader.get_code

def get_code(self, module):
    if not module.startswith("torch.utils.data"):
        return real(self, module)
    return compile(self.get_source(module).replace("{name}", "{name}_moved"), self.path, "exec")

SourceFileLoader.get_code = get_code
""")
    path = f"{site}:{environment()['PYTHONPATH']}"
    body = "train(DataLoader(blobs(), 4, shuffle=True), epochs=2, steps=1)"
    run = jobs.compare(body, python=[sys.executable], env={"PYTHONPATH": path})
    assert len([line for line in run.own_lines if "is not as GoFetch knows it" in line]) == 1
    assert run.job_stderr == jobs.plain.stderr
