"""Random programs for the differential test. A seed decides everything."""

import random
import signal
from dataclasses import dataclass

from step_job import CHUNK

LONG_AGO = 1_000_000_000
FOLDERS = "old", "new", "live"  # only the files in the first begin with old modification times
NAMES = [f"{i}.bin" for i in range(5)]
SIZES = 0, 1, 100, 100, 100, 4096, 4096, 4096, 70_000, 70_000, 600_000
READS = "pread", "buffered", "stdio", "mmap", "openat"
WRITES = "rewrite", "append", "patch", "truncate", "replace"
OWN_WRITES = *WRITES, "shell", "spawn"
CLOCKS = "right", "behind", "ahead", "kept"
FAULTS = "kill_engine", "stop_engine", "delete_cache", "fill_cache", "shorten_copies", "delete_copies", "spoil_index"
SETTINGS = {
    "--revalidate": ["0", "30ms", "1h"],
    "--cache-size": ["0", "40kB", "1MB", "1GB"],
    "--memory-size": ["0", "1MB"],
    "--max-inflight": ["1", "4"],
    "--predictor": ["plan", "markov"],
    "--exclude": ["1.bin", "**/new/*"],
}


@dataclass(frozen=True)
class Program:
    """Steps that are methods of Run (in differential.py) are the test's to take; the others are the job's."""

    files: dict[str, int]  # sizes, by path
    steps: list[list]
    flags: tuple[str, ...] = ()
    still: bool = (
        False  # whether the mount hides change times, so that old files look as if they had not changed for years
    )
    delay: float = 0  # of each read from the mount


def generate(seed):
    """One seed in eight gives a program that keeps large files open."""
    return (_LargeFiles if seed % 8 == 7 else _Generator)(seed).program()


class _Generator:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.files = {f"{folder}/{name}": draw.choice(SIZES) for folder in FOLDERS for name in NAMES[:-1]}
        self.recent = [draw.choice(list(self.files))]
        self.tag = 100
        # Each program leaves some kinds of step out, so that the others meet more often.
        kinds = {
            self.stat: 3, self.list: 1, self.open: 3, self.use: 4, self.write: 4, self.rename: 1, self.link: 1,
            self.delete: 1, self.attributes: 1, self.folder: 0.4, self.fork: 1, self.announce: 2, self.other_node: 4,
            self.signal: 0.5, self.fault: 0.6, self.pause: 1, self.restart: 0.1,
        }  # fmt: skip
        self.kinds = {kind: weight for kind, weight in kinds.items() if draw.random() < 0.6} | {self.read: 12}

    def program(self):
        draw = self.draw
        flags = tuple(f"{flag}={draw.choice(values)}" for flag, values in SETTINGS.items() if draw.random() < 0.3)
        steps = [["announce", *self.files], ["await_copies"]]
        if draw.random() < 0.5:
            steps += [["read", path, "pread"] for path in self.files]
        for _ in range(draw.randrange(20, 70)):
            steps += self.prefetched_change() if draw.random() < 0.06 else [self.step(self.kinds)]
        steps += [["read", path, "buffered"] for path in self.files]
        steps += [["end", draw.choice([0, 0, 3, -signal.SIGTERM.value])]]
        return Program(self.files, steps, flags, still=draw.random() < 0.5, delay=draw.choice([0.001, 0.001, 0.004]))

    def step(self, kinds):
        return self.draw.choices(list(kinds), list(kinds.values()))[0]()

    def prefetched_change(self):
        """A file changes just when a copy of it is ready, which chance alone would seldom arrange."""
        path = self.file()
        reads = [["read", path, self.draw.choice(READS)] for _ in range(2)]
        change = self.draw.choice([
            ["other_writes", path, *self.change(WRITES), self.draw.choice(CLOCKS)],
            ["write", self.spelling(path), *self.change(OWN_WRITES)],
        ])  # fmt: skip
        return [["announce", path], ["pause", 0.02], *reads[: self.draw.randrange(2)], change, reads[1]]

    def file(self):
        """Often one that was named lately, since faults show where steps meet."""
        fresh = f"{self.draw.choice(FOLDERS)}/{self.draw.choice(NAMES)}"
        self.recent.append(self.draw.choice(self.recent[-3:]) if self.draw.random() < 0.6 else fresh)
        return self.recent[-1]

    def path(self, second=True):
        return self.spelling(self.file(), second)

    def spelling(self, path, second=True):
        """One of the ways to name a file. "alias" is a link to a folder."""
        others = [
            f"./{path}",
            f"new/../{path}",
            f"alias/{path.partition('/')[2]}",
            f"second/{path}" if second else path,
        ]
        return path if self.draw.random() < 0.7 else self.draw.choice(others)

    def change(self, ways):
        """How, with which bytes, and how many: often as many as before, so that only the contents differ."""
        self.tag += 1
        same = self.files.get(self.recent[-1], 100)
        return self.draw.choice(ways), self.tag, same if self.draw.random() < 0.5 else self.draw.choice(SIZES)

    def read(self):
        return ["read", self.path(), self.draw.choice(READS)]

    def stat(self):
        return ["stat", self.path(), self.draw.choice(["stat", "stat", "lstat", "access"])]

    def list(self):
        return ["list", self.draw.choice([*FOLDERS, "alias"])]

    def open(self):
        return ["open", self.draw.randrange(2), self.path(second=False), self.draw.random() < 0.4]

    def use(self):
        how = self.draw.choice(["read", "read", "pread", "mapping", "fstat"])
        return ["use", self.draw.randrange(2), how, self.draw.choice(SIZES)]

    def write(self):
        return ["write", self.path(), *self.change(OWN_WRITES)]

    def rename(self):
        return ["rename", self.path(second=False), self.path(second=False)]

    def link(self):
        if self.draw.random() < 0.4:
            return ["link", self.file(), f"{self.draw.choice(FOLDERS)}/{NAMES[-1]}"]
        if self.draw.random() < 0.3:
            return ["symlink", self.draw.choice(FOLDERS), "alias"]
        return ["symlink", f"../{self.file()}", self.file()]

    def delete(self):
        return ["delete", self.path()]

    def attributes(self):
        self.tag += 1
        return self.draw.choice([["chmod", self.path(), 0o600], ["utime", self.path(), LONG_AGO + self.tag]])

    def folder(self):
        one, other = self.draw.sample(FOLDERS, 2)
        swap = ["fork", ["rename", one, "aside"], ["rename", other, one], ["rename", "aside", other]]
        return self.draw.choice([swap, ["empty_folder", one]])

    def fork(self):
        kinds = {self.read: 4, self.use: 2, self.write: 2, self.rename: 1, self.delete: 1, self.stat: 1}
        return ["fork", *(self.step(kinds) for _ in range(self.draw.randrange(1, 5)))]

    def announce(self):
        return ["announce", *(self.path() for _ in range(self.draw.randrange(1, 8)))]

    def other_node(self):
        if self.draw.random() < 0.2:
            return self.draw.choice([["other_deletes", self.file()], ["other_renames", self.file(), self.file()]])
        return ["other_writes", self.file(), *self.change(WRITES), self.draw.choice(CLOCKS)]

    def signal(self):
        return ["send_signal", self.draw.choice(["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGTERM"]), self.draw.random() < 0.5]

    def fault(self):
        return [self.draw.choice(FAULTS)]

    def pause(self):
        return ["pause", self.draw.choice([0.005, 0.04])]

    def restart(self):
        return ["restart"]


class _LargeFiles(_Generator):
    """Programs whose descriptors and mappings come to be served from chunks, while those and their sources change."""

    SIZES = 9_000_001, 2 * CHUNK, 20_000_000

    def __init__(self, seed):
        super().__init__(seed)
        self.files = {name: self.draw.choice(self.SIZES) for name in ("old/0.bin", "new/0.bin")}
        self.kinds = {
            self.roam: 10, self.use: 4, self.stream: 3, self.open: 2, self.write: 1, self.rename: 0.3, self.delete: 0.2,
            self.fork: 1, self.other_node: 0.7, self.fault: 1.5, self.pause: 1, self.restart: 0.4,
        }  # fmt: skip

    def program(self):
        draw = self.draw
        settings = {**SETTINGS, "--cache-size": ["12MB", "25MB"]}
        flags = tuple(f"{flag}={draw.choice(values)}" for flag, values in settings.items() if draw.random() < 0.2)
        steps = [
            ["open", handle, name, draw.choice([False, True, True, "private"])]
            for handle, name in enumerate(self.files)
        ]
        steps += [["scribble", 0, 0], ["await_chunks"]]
        steps += [self.step(self.kinds) for _ in range(draw.randrange(15, 40))]
        steps += [["roam", 0, 0], ["roam", 1, 0], ["end", 0]]
        return Program(self.files, steps, flags, still=draw.random() < 0.5, delay=0.0001)

    def file(self):
        self.recent.append(self.draw.choice(list(self.files)))
        return self.recent[-1]

    def change(self, ways):
        self.tag += 1
        return self.draw.choice(ways), self.tag, self.draw.choice([self.files.get(self.recent[-1], 9), 9, CHUNK + 5])

    def open(self):
        return ["open", self.draw.randrange(2), self.path(second=False), self.draw.choice([False, True, "private"])]

    def roam(self):
        return ["roam", self.draw.randrange(2), self.draw.randrange(1000)]

    def use(self):
        handle, seed = self.draw.randrange(2), self.draw.randrange(1000)
        return self.draw.choice([["seek", handle, seed], *[["use", handle, "read", self.draw.choice(SIZES)]] * 2])

    def stream(self):
        return ["stream", self.path(second=False), self.draw.randrange(1000)]

    def fork(self):
        kinds = {self.roam: 4, self.use: 2, self.write: 1}
        return ["fork", *(self.step(kinds) for _ in range(self.draw.randrange(1, 4)))]

    def fault(self):
        return [self.draw.choice([*FAULTS, "clear_cache"])]
