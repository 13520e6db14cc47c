"""Runs a program plainly and under GoFetch, a step at a time, and compares what the job saw.

GOFETCH_UNDER_TEST names another `gofetch` program than this checkout's.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import step_job
from programs import LONG_AGO

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("GOFETCH_UNDER_TEST", REPOSITORY / "build" / "bin" / "gofetch")).resolve()
PATIENCE = 240
OPEN_FILE_DELAY = 0.1  # within which a file that is open need not show what another node has appended
CLOCK_SKEW = {"behind": -600, "ahead": 600}

_numbers = itertools.count()


@dataclass(frozen=True)
class Storage:
    """One folder as the job sees it, by two mounts, and as another node does; and a local folder for caches."""

    mount: Path
    second: Path
    other_node: Path
    local: Path


@dataclass
class Comparison:
    difference: str | None
    opens: int
    from_copies: int
    from_chunks: int


def compare(program, storage):
    expected = Run(program, storage, gofetch=False).results()
    run = Run(program, storage, gofetch=True)
    seen = run.results(expected)
    difference = None
    if seen != expected:
        at = len(seen) - 1
        difference = f"step {at}, {program.steps[at]}\n  plainly:       {expected[at]}\n  under GoFetch: {seen[at]}"
    return Comparison(difference, run.opens, run.from_copies, run.from_chunks)


def shrink(program, differs):
    """Drops flags and steps for as long as the program still differs."""
    for field in "flags", "steps":
        width = len(getattr(program, field))
        while width:
            at = 0
            while at < len(parts := getattr(program, field)):
                smaller = dataclasses.replace(program, **{field: parts[:at] + parts[at + width :]})
                program, at = (smaller, at) if differs(smaller) else (program, at + width)
            width //= 2
    return program


def within(seconds, condition):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return result


class Run:
    """One run of a program, in a new folder. Its public methods, but for `results`, are steps."""

    def __init__(self, program, storage, gofetch):
        self._program, self._gofetch = program, gofetch
        self._folder, self._second, self._other, self._local = (
            place / f"{os.getpid()}-{number}" for number in [next(_numbers)] for place in dataclasses.astuple(storage)
        )
        self._cache = self._local / "cache"
        self._stopped = None
        self._small_disk = self._announced = self._holds_files = False
        self.opens = self.from_copies = self.from_chunks = 0

    def results(self, expected=None):
        """What each step saw, up to the first that is not as expected."""
        self._make_files()
        seen = []
        with self._cache_disk():
            self._start()
            try:
                for at, step in enumerate(self._program.steps):
                    seen.append(getattr(self, step[0])(*step[1:]) if hasattr(Run, step[0]) else self._ask(*step))
                    if expected and seen[at] != expected[at]:
                        break
                    if not self._gofetch and self._job.poll() is not None and step[0] != "end":
                        raise RuntimeError(f"the plain job failed at {step}: {seen[at]}")
            finally:
                self._finish(0)
        return seen

    def _make_files(self):
        for tag, (name, size) in enumerate(self._program.files.items()):
            path = self._other / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(step_job.content(tag, size))
            # Without a ctime, only the mtime tells two files of one size apart.
            modified = LONG_AGO + tag * self._program.still if name.startswith("old/") else time.time() - 300
            os.utime(path, (modified, modified))
        (self._other / "alias").symlink_to("old")
        for folder in self._other, *self._other.iterdir():
            if folder.name not in ("new", "live"):
                os.utime(folder, (LONG_AGO, LONG_AGO), follow_symlinks=False)

    @contextlib.contextmanager
    def _cache_disk(self):
        """A program that fills the cache's disk gets a small one, where this user may mount it."""
        self._cache.mkdir(parents=True)
        if self._gofetch and ["fill_cache"] in self._program.steps:
            mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "none", self._cache]
            self._small_disk = subprocess.run(mount, capture_output=True).returncode == 0
        try:
            yield
        finally:
            if self._small_disk:
                subprocess.run(["umount", "--lazy", self._cache], check=True)
            shutil.rmtree(self._local, ignore_errors=True)

    def _start(self):
        command = [sys.executable, "-S", step_job.__file__, self._folder, self._second]
        if self._gofetch:
            own = "--quiet", "--cache-dir", self._cache, "--summary", self._local / "summary.json"
            command = [PROGRAM, "run", *own, *self._program.flags, "--", *command]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GOFETCH_")}
        # A checkout's program goes with that checkout's package, and an installed one with the installed package.
        environment["PYTHONPATH"] = os.pathsep.join([str(PROGRAM.parents[2] / "python"), *sys.path])
        with open(self._local / "stderr", "w") as stderr:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr, "bufsize": 0}
            self._job = subprocess.Popen(command, env=environment, cwd=self._local, start_new_session=True, **pipes)
        if (reply := self._ask("close", 0)) is not None:
            raise RuntimeError(f"the job did not start: {reply}")

    def _ask(self, *step):
        self._keep_close_to_open(step)
        self._holds_files |= step[0] == "open"
        with contextlib.suppress(BrokenPipeError):
            self._job.stdin.write(json.dumps(step).encode() + b"\n")
        if not select.select([self._job.stdout], [], [], PATIENCE)[0]:
            os.killpg(self._job.pid, signal.SIGKILL)
            return "the job hung"
        if line := self._job.stdout.readline():
            return json.loads(line)
        lines = (self._local / "stderr").read_text().splitlines()
        return {"status": self._job.wait(PATIENCE), "stderr": [x for x in lines if not x.startswith("gofetch: ")]}

    def _keep_close_to_open(self, step):
        """Closes the job's files before they are changed through its second mount."""
        if step[0] == "fork":
            for inner in step[1:]:
                self._keep_close_to_open(inner)
        elif step[0] in ("write", "chmod", "utime") and step[1].startswith("second/"):
            self._ask("close", 0)
            self._ask("close", 1)

    def _finish(self, status):
        self._continue_engine()
        result = self._ask("end", status)
        with self._job:
            pass
        with contextlib.suppress(FileNotFoundError):
            summary = json.loads((self._local / "summary.json").read_text())
            (self._local / "summary.json").unlink()
            self.opens += summary["opens"]
            self.from_copies += summary["hits"] + summary["late"]
            self.from_chunks += summary.get("extents", {}).get("reads", 0)
        return result

    def end(self, status):
        result = self._finish(status)
        self._finish = lambda _: result
        return result

    def restart(self):
        """Another job takes over, with the same cache."""
        result = self._finish(0)
        self._start()
        return result

    def announce(self, *names):
        self._announced = self._gofetch
        return self._ask("announce", *names) if self._gofetch else None

    def pause(self, seconds):
        time.sleep(seconds * self._gofetch)

    def send_signal(self, name, to_every_process):
        (os.killpg if to_every_process else os.kill)(self._job.pid, signal.Signals[name])
        return self._ask("signals")

    def await_copies(self):
        """Gives the engine time to copy what was announced. Some settings allow no copies, so none need come."""
        limited = any(flag.startswith(("--cache-size", "--exclude", "--predictor=m")) for flag in self._program.flags)
        # The engine may stop at a large file, until it knows how the job reads those.
        wanted = sum(map(bool, itertools.takewhile(lambda size: size < 100_000, self._program.files.values())))
        if self._announced:
            within(0.05 if limited else 20, lambda: len(self._copies()) >= wanted)

    def await_chunks(self):
        """Has the job read its open files until chunks of them come, if the settings and the disk allow any."""
        seeds = itertools.count()

        def two_have_come():
            for handle in 0, 1:
                self._ask("roam", handle, next(seeds))
            return sum(copy.stat().st_size >= step_job.CHUNK for copy in self._copies() if copy.exists()) >= 2

        if self._gofetch:
            with contextlib.suppress(FileNotFoundError):
                within(0.7 if self._program.flags or self._small_disk else 20, two_have_come)
            self.pause(0.1)

    def await_engine_reading(self, folder):
        def reading():
            with contextlib.suppress(OSError):
                return any(fd.readlink().parent == self._folder / folder for fd in descriptors.iterdir())

        if self._gofetch:
            descriptors = Path(f"/proc/{self._engine()}/fd")
            assert within(PATIENCE, reading), "the engine never opened a file"

    # The other node.

    def _may_change(self, *names):
        """A file with an old modification time may be replaced unseen between two checks, so it is left alone."""
        if "--revalidate=0" in self._program.flags:
            return True
        paths = [self._other / name for name in names]
        return not any(path.exists() and path.stat().st_mtime < time.time() - step_job.DAY for path in paths)

    def _before_removal(self, name):
        """The link count of an open file that another node removes is not promised: NFS itself answers ESTALE."""
        with contextlib.suppress(FileNotFoundError):
            self._ask("ignore_links", (self._other / name).lstat().st_ino)

    def other_writes(self, name, how, tag, size, clock):
        path = self._other / name
        if not self._may_change(name):
            return
        before = path.stat() if path.exists() else None
        if before and how not in ("append", "replace"):
            self._ask("close_inode", before.st_ino)  # What an open file shows of this depends on the kernel's caches.
        if how == "replace":
            self._before_removal(name)
        with contextlib.suppress(OSError):
            step_job.write(path, how, tag, size)
            if clock in CLOCK_SKEW:
                os.utime(path, (time.time() + CLOCK_SKEW[clock],) * 2)
            elif clock == "kept" and before and not self._program.still and how != "append":  # as `cp -p` can leave it
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        if self._holds_files:
            self.pause(OPEN_FILE_DELAY)

    def other_deletes(self, name):
        if self._may_change(name):
            self._before_removal(name)
            (self._other / name).unlink(missing_ok=True)

    def other_renames(self, name, to):
        if self._may_change(name, to):
            self._before_removal(to)
            with contextlib.suppress(FileNotFoundError):
                os.rename(self._other / name, self._other / to)

    # Faults, which a plain run is spared.

    def _engine(self):
        """The supervisor's child that runs the same program, or None between two of them."""
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{self._job.pid}/task").glob("*/children"):
                for pid in children.read_text().split():
                    if self._gofetch and Path(f"/proc/{pid}/exe").readlink() == PROGRAM:
                        return int(pid)
        return None

    def _copies(self):
        with contextlib.suppress(OSError):
            return list(self._cache.glob("gofetch-*/??/*"))
        return []

    def _signal_engine(self, number):
        """Gives a descriptor for the engine, which unlike its id cannot come to mean another process."""
        with contextlib.suppress(ProcessLookupError):
            if pid := self._engine():
                engine = open(os.pidfd_open(pid), "rb", buffering=0)  # noqa: SIM115
                signal.pidfd_send_signal(engine.fileno(), number)
                return engine
        return None

    def _continue_engine(self):
        if self._stopped:
            with self._stopped, contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._stopped.fileno(), signal.SIGCONT)
        self._stopped = None

    def kill_engine(self):
        if engine := self._signal_engine(signal.SIGKILL):
            engine.close()

    def stop_engine(self):
        """Stops it, or lets it go on if it is stopped."""
        if self._stopped:
            self._continue_engine()
        else:
            self._stopped = self._signal_engine(signal.SIGSTOP)

    def delete_cache(self):
        shutil.rmtree(self._cache, ignore_errors=True)

    def clear_cache(self):
        if self._gofetch:
            subprocess.run([PROGRAM, "cache", "clear", "--cache-dir", self._cache], capture_output=True)

    def fill_cache(self):
        self.delete_copies()
        if self._small_disk:
            with contextlib.suppress(OSError), open(self._cache / "filler", "ab", buffering=0) as filler:
                while True:
                    filler.write(bytes(1 << 16))

    def delete_copies(self):
        for copy in self._copies():
            copy.unlink(missing_ok=True)

    def shorten_copies(self):
        """Puts half of each copy in its place. No check can help a copy that is open, so those keep their bytes."""
        for copy in self._copies():
            with contextlib.suppress(OSError):
                half, data = self._cache / "half", copy.read_bytes()
                half.write_bytes(data[: len(data) // 2])
                half.chmod(copy.stat().st_mode)
                half.rename(copy)

    def spoil_index(self):
        for index in self._cache.glob("gofetch-*/index"):
            with contextlib.suppress(OSError):
                index.write_bytes(b"\xff" * 1000)
