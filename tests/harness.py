"""Runs jobs in real subprocesses, with and without the program that `make build` made."""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
GOFETCH = REPOSITORY / "build" / "bin" / "gofetch"
TIMEOUT = 240
PREAMBLE = "from loop import *\nfrom torch.utils.data import *\n"


def environment(**extra):
    """The tests' own environment, less any setting of GoFetch's, with `loop` importable.

    Numerical libraries get one thread, unless TEST_THREAD_POOLS leaves them their defaults.
    """
    kept = {name: value for name, value in os.environ.items() if not re.match("GOFETCH_(?!LOG)", name)}
    quiet = {"PYTHONWARNINGS": "ignore:This DataLoader will create"}
    threads = {} if {**kept, **extra}.get("TEST_THREAD_POOLS") else {"OMP_NUM_THREADS": "1"}
    return {**kept, **quiet, **threads, "PYTHONPATH": str(REPOSITORY / "tests" / "jobs"), **extra}


def backdate(root):
    """GoFetch does not copy a file that has only just been written."""
    yesterday = time.time() - 86400
    for path in Path(root).rglob("*"):
        os.utime(path, (yesterday, yesterday), follow_symlinks=False)
    return root


def write_blobs(root, count=256, size=4096):
    root.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)
    for i in range(count):
        (root / f"{i:05d}.bin").write_bytes(draw.randbytes(size))
    return backdate(root)


def compiled(folder, name, source, *flags):
    """Builds a program or library from C source, and returns its path."""
    subprocess.run(["gcc", "-xc", "-", "-o", folder / name, *flags], input=source, text=True, check=True)
    return folder / name


def wait_until(condition):
    """Polls for something that is bound to happen, and returns it."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    summary: dict | None = None

    @property
    def own_lines(self):
        """What GoFetch said."""
        return [line for line in self.stderr.splitlines() if line.startswith("gofetch: ")]

    @property
    def job_stderr(self):
        return "".join(line for line in self.stderr.splitlines(True) if not line.startswith("gofetch: "))


class Workspace:
    """A test's folder, with a cache directory and its jobs' scripts."""

    def __init__(self, path):
        self.path = path
        self.cache = path / "cache"
        self._count = 0

    def _new(self, suffix):
        self._count += 1
        return self.path / f"job{self._count}{suffix}"

    def script(self, body, *arguments, torch=True):
        """The command that runs a script. With torch, it starts with tests/jobs/loop.py and torch.utils.data."""
        path = self._new(".py")
        path.write_text((PREAMBLE if torch else "") + textwrap.dedent(body))
        return [sys.executable, str(path), *map(str, arguments)]

    def prefix(self, *flags):
        return [str(GOFETCH), "run", "--cache-dir", str(self.cache), *map(str, flags), "--"]

    def plain(self, command, *, check=True, env=None, **options):
        options = {"cwd": self.path, "capture_output": True, "text": True, "timeout": TIMEOUT, **options}
        done = subprocess.run(
            list(map(str, command)), env=environment(**env or {}), errors="surrogateescape", **options
        )
        assert not check or done.returncode == 0, done.stderr
        return Run(done.returncode, done.stdout, done.stderr)

    def run(self, command, *flags, **options):
        """Runs a command under `gofetch run` with the flags."""
        summary = self._new(".json")
        run = self.plain([*self.prefix("--summary", summary, *flags), *command], **options)
        run.summary = json.loads(summary.read_text()) if summary.exists() else None
        return run

    def compare(self, body, mount, *flags, **options):
        """Runs a script plainly on the mount's source and under GoFetch on the mount, and demands equal output."""
        command = self.script(body)
        expected = self.plain([*command, mount.source], **options)
        run = self.run([*command, mount.path], *flags, **options)
        assert run.stdout == expected.stdout != ""
        return run

    def engines(self):
        return json.loads(self.plain([GOFETCH, "status", "--json", "--cache-dir", self.cache]).stdout)

    @contextlib.contextmanager
    def start(self, command, *flags, **options):
        """Starts a command under `gofetch run`, in a process group of its own, for the test to act on meanwhile."""
        summary = self._new(".json")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = {"cwd": self.path, "env": environment(), "start_new_session": True, **pipes, **options}
        with subprocess.Popen([*self.prefix("--summary", summary, *flags), *map(str, command)], **options) as process:
            try:
                yield Running(process, summary)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


@dataclass
class Running:
    process: subprocess.Popen
    summary: Path

    def expect(self, line):
        got = self.process.stdout.readline()
        assert got == line + "\n", got or self.process.stderr.read()

    def resume(self):
        print(file=self.process.stdin, flush=True)

    def finish(self, check=True):
        stdout, stderr = self.process.communicate(timeout=TIMEOUT)
        assert not check or self.process.returncode == 0, stderr
        summary = json.loads(self.summary.read_text()) if self.summary.exists() else None
        return Run(self.process.returncode, stdout, stderr, summary)
