"""What a fork could do to a job that would never have forked: to its libraries, its open files and its signals."""

import shutil
import sys
from pathlib import Path

import pytest
from corpus import COUNT

from harness import wait_until
from s3_server import rclone

pytestmark = pytest.mark.matrix

# Only a scout can plan these, since they keep no list of paths.
HIDDEN = "inner = blobs()\nloader = DataLoader(Indexed(lambda i: inner[i]), 4, shuffle=True)\n"


def test_fork_handlers_run_in_the_confined_scout_alone(jobs):
    """Hugging Face's tokenizers print a warning in the child."""
    jobs.planned("""
        import ctypes
        job, calls, inner = os.getpid(), [], blobs()

        def handler(name):
            return lambda: (calls.append(name), os.write(1, b"forked")) and None

        native = [ctypes.CFUNCTYPE(None)(handler(name)) for name in ("before", "parent", "child")]
        os.register_at_fork(before=handler("python before"), after_in_parent=handler("python parent"))
        ctypes.CDLL(None)["__register_atfork"](*native, None)

        def get(i):
            assert calls == ([] if os.getpid() == job else ["before", "child"])
            return inner[i]

        train(DataLoader(Indexed(get), 4, shuffle=True), every=16)
    """)


@pytest.mark.parametrize(
    "handler", ["libc.abort", "ctypes.CFUNCTYPE(None)(lambda: any(iter(int, 1)))"], ids=["aborts", "spins"]
)
def test_a_fork_handler_that_never_returns_costs_neither_the_job_nor_its_plan(jobs, handler):
    """libfabric's handler for EFA aborts on older kernels."""
    body = f"""
import ctypes
libc = ctypes.CDLL(None)
libc["__register_atfork"](handler := {handler}, None, None, None)
{HIDDEN}
for step, batch in enumerate(loader):
    absorb(batch)
    if step % 2 == 0 or step < 4:
        settle()
    if step < 4:
        time.sleep(0.25)  # a scout's death is looked for only after that much silence
train([])
"""
    run = jobs.compare(body, "--cache-size", COUNT * 4096 // 4)  # too small for any fallback to serve
    assert run.summary["hits"] >= 0.85 * COUNT


@pytest.mark.full
def test_thread_pools_of_the_libraries_defaults(jobs):
    """OpenBLAS's fork handler waits for its busy threads, and every pool is gone in a scout."""
    body = """
        import cv2, threading
        inner, square, done = blobs(), np.ones((256, 256)), threading.Event()

        def multiply():
            while not done.wait(0.001):
                square @ square

        def get(i):
            if i % 16 == 0 or os.getpid() != job:
                square @ square, torch.ones(1 << 17).exp(), cv2.resize(square, (512, 512))
            return inner[i]

        job = os.getpid()
        get(0)
        (thread := threading.Thread(target=multiply)).start()
        train(DataLoader(Indexed(get), 4, shuffle=True), every=16)
        done.set()
        thread.join()
    """
    jobs.planned(body, python=[sys.executable], env={"TEST_THREAD_POOLS": "1"})


def test_an_openmp_runtime_that_is_not_torchs(jobs):
    """A wheel brings a copy of its own, whose next parallel region would wait for threads that a scout has lost."""
    import torch

    found = [*Path(torch.__file__).parents[1].glob("torch*/**/libgomp*.so*")]
    if not found:
        pytest.skip("this torch brings no libgomp to copy")
    shutil.copy(found[0], jobs.work.path / "libgomp-0a1b2c3d.so.1.0.0")
    jobs.planned("""
        import ctypes
        inner, runtime = blobs(), ctypes.CDLL("./libgomp-0a1b2c3d.so.1.0.0")

        def get(i):
            runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
            return inner[i]

        get(0)
        train(DataLoader(Indexed(get), 4, shuffle=True), every=16)
    """)


@pytest.fixture
def uploads(tmp_path):
    """A folder, mounted at `uploads` as object stores are by default: the first flush ends a file's upload."""
    stored, point = tmp_path / "stored", tmp_path / "uploads"
    stored.mkdir(), point.mkdir()
    with rclone(tmp_path / "mount.log", {}, "mount", "--cache-dir", tmp_path / "rclone", stored, point) as mounter:
        wait_until(lambda: point.is_mount() or mounter.poll() is not None)
        if not point.is_mount():
            pytest.skip("rclone cannot mount here: " + (tmp_path / "mount.log").read_text())
        yield stored


@pytest.mark.parametrize(
    "mode, workers",
    [("w", ""), ("w+", ""), ("w", "num_workers=1, persistent_workers=True")],
    ids=["w", "w+", "workers"],
)
def test_a_log_on_an_object_stores_mount_stays_open_and_a_list_of_paths_is_planned(jobs, uploads, mode, workers):
    """The loop waits in place of `settle`, whose subprocess would itself flush the log."""
    run = jobs.compare(f"""
        loader = DataLoader(blobs(), 4, shuffle=True, {workers})
        with open("uploads/" + Path(ROOT).name, "{mode}", buffering=1) as log:
            print("start", file=log)
            for step, batch in enumerate(loader):
                absorb(batch)
                while scouts():
                    time.sleep(0.01)
                print(step, file=log)
        train([])
        settle()
    """)
    assert (uploads / jobs.mount.path.name).read_text().split() == ["start", *map(str, range(COUNT // 4))]
    assert len([note for note in run.summary["notes"] if "writing a file on a FUSE mount" in note]) == 1
    assert run.summary["planned"] > COUNT / 2


def test_scouts_are_sent_again_once_the_file_is_closed(jobs, uploads):
    run = jobs.compare(f"""
{HIDDEN}
with open("uploads/checkpoint", "w"):
    absorb(next(batches := iter(loader)))
time.sleep(1)  # a refusal stands for that long
train(batches, every=16)
""")
    assert run.summary["hits"] >= 0.85 * COUNT


@pytest.mark.parametrize("flags", [(), ("--prepared-cache",)], ids=["plain", "prepared"])
def test_a_signal_handlers_error_reaches_the_loop_from_every_line_of_the_hooks(jobs, flags):
    """Each pass of the loop is interrupted at the first line that no earlier pass was."""
    body = """
        import signal, sys, torchvision
        job, tried, lost, inner = os.getpid(), set(), [], blobs()
        package = sys.modules["_gofetch"].__path__[0]

        class Stop(OSError, LookupError, TypeError, ValueError):
            pass

        def stop(*_):
            raise Stop

        class Stream(IterableDataset):
            def __iter__(self):
                return map(inner.__getitem__, range(2))

        def trace(frame, event, _):
            if os.getpid() != job or not frame.f_code.co_filename.startswith(package):
                return None
            if event == "line" and (place := (frame.f_code.co_filename, frame.f_lineno)) not in tried:
                tried.add(place)
                raised.append(place)
                signal.raise_signal(signal.SIGALRM)
            return trace

        signal.signal(signal.SIGALRM, stop)
        folder = torchvision.datasets.DatasetFolder(ROOT + "/images", torchvision.io.read_file, (".png",))
        for dataset in data.Subset(inner, [0, 1]), data.Subset(folder, [0, 1]), Stream():
            raised = [None]
            while raised:
                raised = []
                sys.modules["_gofetch._lookahead.history"]._spent = 0
                try:
                    sys.settrace(trace)
                    for batch in DataLoader(dataset):
                        pass
                    lost += raised
                except Stop:
                    pass
                sys.settrace(None)
        assert not lost, lost
        print(*{Path(path).stem for path, _ in tried})
    """
    run = jobs.work.run([*jobs.command(body), jobs.mount.path], *flags)
    assert {"process", "limits", "stream", "loop", "prepared" if flags else "replay"} <= set(run.stdout.split())
    assert not [note for note in run.summary["notes"] if "as GoFetch knows it" in note]
